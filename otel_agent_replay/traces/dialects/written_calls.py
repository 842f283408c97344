"""Tool calls that an instrumentation wrote as JSON in a message's text.

A model may write such JSON itself, so it counts only if a finish reason or a result shows that a tool was called.
"""

from itertools import pairwise
from typing import Any

from otel_agent_replay.model.messages import Exchange, Message, parts_of
from otel_agent_replay.traces.dialects import blocks, fields

# any-agent's keys, which no model would choose.
_OWN_KEYS = {"tool.name": "name", "tool.args": "arguments"}


def restore(exchange: Exchange) -> None:
    for message, following in pairwise(exchange.prompt.messages):
        if message["role"] == "assistant" and following["role"] == "tool":
            _convert(message, is_certain=True)
    for message in exchange.reply.messages:
        _convert(message, is_certain=message.get("finish_reason") == "tool_call")


def _convert(message: Message, is_certain: bool) -> None:
    texts = [part.get("content") for part in parts_of([message], "text")]
    if len(texts) != 1 or parts_of([message], "tool_call") or not (is_certain or '"tool.name"' in str(texts[0])):
        return
    written = fields.decode_structure(texts[0])
    if isinstance(written, dict):
        written = written.get("tool_calls", [written])
    items = fields.objects(written)
    converted = blocks.read([_as_block(item) for item in items])
    calls = [part for part in converted if part["type"] == "tool_call"]
    if calls and len(items) == len(written) and all(call["name"] for call in calls):
        message["parts"] = [part for part in message["parts"] if part["type"] != "text"] + converted


def _as_block(item: dict[str, Any]) -> dict[str, Any]:
    block = {_OWN_KEYS.get(key, key): value for key, value in item.items()}
    return {"type": "tool_call", **block} if block.keys() & {"name", "function"} else block
