"""One model call, read from the bytes that crossed the wire."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from otel_agent_replay import providers
from otel_agent_replay.core.message import Prompt, Reply
from otel_agent_replay.core.run import Step
from otel_agent_replay.providers import wire

# What an unexpected shape raises. The bytes are kept all the same, so such a call still replays.
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_PROVIDERS_BY_HOST = {
    ".openai.azure.com": "azure.ai.openai",
    ".cognitiveservices.azure.com": "azure.ai.openai",
    ".services.ai.azure.com": "azure.ai.inference",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.perplexity.ai": "perplexity",
    "api.x.ai": "x_ai",
}


@dataclass(slots=True)
class Exchange:
    operation: str
    provider: str
    prompt: Prompt
    reply: Reply

    @property
    def prompt_hash(self) -> str | None:
        """Of the system prompt's text alone, so that it is the same across runs and APIs."""
        system = (message for message in self.prompt.messages if message["role"] in ("system", "developer"))
        parts = [*self.prompt.system_instructions, *(part for message in system for part in message["parts"])]
        return _digest([part.get("content", part) for part in parts]) if parts else None

    @property
    def tools_hash(self) -> str | None:
        tools = sorted(self.prompt.tools, key=lambda tool: str(tool.get("name")))
        return _digest(tools) if tools else None


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def response_body(step: Step) -> bytes:
    """An HTTP step's response, decompressed if it can be."""
    body = b"".join(step.pieces)
    try:
        return wire.decompress(body, wire.header((step.output or {}).get("headers", ()), "content-encoding"))
    except ValueError:
        return body


def read(step: Step) -> Exchange | None:
    """None if the request is not one of a model API that we know."""
    url = step.input["url"]
    if (name := providers.identify(step.input["method"], url)) is None:
        return None
    api = providers.load(name)
    try:
        body = wire.decompress(step.body, step.input["headers"].get("content-encoding", ""))
        prompt = api.read_prompt(json.loads(body), url)
    except _UNREADABLE:
        return None
    try:
        reply = _read_reply(api, step) if step.output and step.output["status"] < 300 else Reply()
    except _UNREADABLE:
        reply = Reply()
    host = urlsplit(url).hostname or ""
    provider = next((name for end, name in _PROVIDERS_BY_HOST.items() if host.endswith(end)), api.PROVIDER)
    return Exchange(api.OPERATION, provider, prompt, reply)


def _read_reply(api: providers.Api, step: Step) -> Reply:
    body = response_body(step)
    if "event-stream" in wire.header(step.output["headers"], "content-type"):
        return api.read_reply(api.join_stream(wire.event_data(body)))
    return api.read_reply(json.loads(body))
