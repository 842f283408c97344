"""The operations of the GenAI conventions, and which of them a span is that has another name for it, or none."""

import re

from otel_agent_replay.model.run import Kind
from otel_agent_replay.model.span import Span
from otel_agent_replay.traces.dialects import fields

KINDS: dict[str | None, Kind] = {
    "chat": "model",
    "embeddings": "model",
    "generate_content": "model",
    "text_completion": "model",
    "execute_tool": "tool",
    "retrieval": "retrieval",
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
}
# These may name a model and hold messages or tokens, but only enclose calls or are no conversation.
_NOT_A_CHAT = re.compile(
    r"agent|workflow|framework|task|step|cycle|turn|chain|graph|session|conversation|memory|guard|eval|count|fetch"
    r"|image|audio|speech|transcri|transl|video|moderation|rank|batch|file|tuning|retriev|search|vector|tool"
)
_CHAT = re.compile(r"chat|completion|llm|generat|responses?$|messages|converse|inference")
_CALL_KEYS = frozenset(
    f"gen_ai.{key}" for key in "input.messages output.messages prompt usage.input_tokens usage.prompt_tokens".split()
)


def inferred(name: str | None, span: Span) -> str | None:
    """Return the operation that a span's attributes show, given its name outside the conventions, if any."""
    attributes, name = span.attributes, (name or "").lower()
    if not fields.text(attributes, "gen_ai.request.model", "gen_ai.response.model"):
        is_run = not name or ("tool" in name and "list" not in name)
        return "execute_tool" if is_run and "gen_ai.tool.name" in attributes else None
    if not name:
        has_messages = "gen_ai.output.messages" in attributes and "gen_ai.agent.name" not in attributes
        return "chat" if span.kind == "client" or has_messages else None
    if "embed" in name:
        return "embeddings"
    if _NOT_A_CHAT.search(name):
        return None
    if re.search("text.?completion", name):
        return "text_completion"
    return "chat" if _CHAT.search(name) or not _CALL_KEYS.isdisjoint(attributes) else None
