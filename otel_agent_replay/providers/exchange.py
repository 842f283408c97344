"""Parses a recorded model call from its HTTP request and response."""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from otel_agent_replay import providers
from otel_agent_replay.model.errors import UNREADABLE
from otel_agent_replay.model.messages import Exchange, Prompt, Reply
from otel_agent_replay.model.run import Http, Step
from otel_agent_replay.providers import failures, wire

# Providers that serve another vendor's API, by a pattern for the start of the host and path.
_PROVIDERS = {
    r"[^/]*\.(openai|cognitiveservices)\.azure\.com/|.*/openai/deployments/": "azure.ai.openai",
    r"[^/]*\.services\.ai\.azure\.com/": "azure.ai.inference",
    r"[^/]*aiplatform\.googleapis\.com/|.*/publishers/[^/]+/models/": "gcp.vertex_ai",
    r"generativelanguage\.googleapis\.com/": "gcp.gemini",
    r"(vpce-[^/.]*\.)?bedrock-|.*/model/.+/invoke": "aws.bedrock",
    r"api\.deepseek\.com/": "deepseek",
    r"api\.groq\.com/": "groq",
    r"api\.mistral\.ai/": "mistral_ai",
    r"api\.perplexity\.ai/": "perplexity",
    r"api\.x\.ai/": "x_ai",
}


def read(step: Step) -> Exchange | None:
    """Return a step's messages, or None if it is not a call to a known model API."""
    if not isinstance(step.payload, Http):
        return step.exchange
    is_other_read = step.kind != "model" and step.payload.request["method"] == "GET"
    return None if is_other_read else parse(step.payload)


def parse(http: Http) -> Exchange | None:
    """Parse a request and its response, if it has one. Return None if it is not a call to a known model API."""
    url = (http.sent or http.request)["url"]
    if name := providers.identify_fetch(http.request["method"], url):  # An earlier call sent its prompt.
        api = providers.load(name)
        return Exchange("fetch_response", provider_at(url, api), Prompt(), _read_reply(api, http))
    if (name := providers.identify(http.request["method"], url)) is None:
        return None
    api = providers.load(name)
    try:
        prompt = api.read_prompt(json.loads(http.sent["body"]) if http.sent else request_body(http), url)
    except UNREADABLE:  # The bytes are kept all the same, so the call still replays.
        return None
    return Exchange(api.OPERATION, provider_at(url, api), prompt, _read_reply(api, http))


def provider_at(url: str, api: providers.Api) -> str:
    """Return the name of the provider that serves `api` at this URL."""
    return host_provider(url) or api.PROVIDER


def host_provider(url: str) -> str | None:
    """Return the name of the provider that a URL shows, whichever vendor's API it serves."""
    try:
        address = urlsplit(url)
    except ValueError:
        return None
    location = f"{address.hostname}{address.path or '/'}"
    return next((name for pattern, name in _PROVIDERS.items() if re.match(pattern, location)), None)


def request_body(http: Http) -> Any:
    """Return the parsed JSON body of a request."""
    return json.loads(wire.decompress(http.body, http.request["headers"].get("content-encoding", "")))


def response_body(http: Http) -> bytes:
    """Return the body of a response, decompressed if it can be."""
    body = b"".join(http.chunks)
    try:
        return wire.decompress(body, http.response_header("content-encoding"))
    except ValueError:
        return body


def _read_reply(api: providers.Api, http: Http) -> Reply:
    reply = Reply()
    if not http.response:
        return reply
    status, body = http.response["status"], response_body(http)
    content_type = http.response_header("content-type")
    if status < 300:
        with suppress(*UNREADABLE):
            events = wire.events(body, content_type)
            reply = api.read_reply(json.loads(body) if events is None else api.join_stream(events))
    reply.usage = {name: count for name, count in reply.usage.items() if _is_count(count)}
    failure = failures.in_body(body, content_type)
    if failure and failure.type != "error":
        reply.error = failure.type
    elif failure or status >= 400:
        aws_error = http.response_header("x-amzn-errortype").partition(":")[0]
        reply.error = aws_error or (str(status) if status >= 400 else "error")
    return reply


def _is_count(value: Any) -> bool:
    """Return whether a server's token count is a number that a span can hold."""
    return isinstance(value, int | float) and 0 <= value < 2**63
