"""Detects what content a span lacks, why, and which setting would capture it.

Content is *withheld* if its sender replaced it on the way with a marker, a mask or a hash.
"""

import re
from collections.abc import Sequence
from typing import Any

from otel_agent_replay.model.messages import Part
from otel_agent_replay.model.span import Span
from otel_agent_replay.traces.dialects import fields
from otel_agent_replay.traces.dialects.parsed_span import SIDES, Cause, ParsedSpan, Side

_REFERENCES: dict[Side, tuple[str, ...]] = {
    "input": ("gen_ai.input.messages_ref", "gen_ai.system_instructions_ref"),
    "output": ("gen_ai.output.messages_ref",),
}
_CONTENT_FIELDS = {
    "text": "content",
    "tool_call": "arguments",
    "tool_call_response": "response",
    "blob": "content",
    "uri": "uri",
}
_NOUNS = {
    "model": {"input": "prompt", "output": "answer"},
    "tool": {"input": "arguments", "output": "result"},
    "retrieval": {"input": "query", "output": "documents"},
}
# What happened, and the remedy if it is not the instrumentation's switch for content.
_CAUSES: dict[Cause, tuple[str, str | None]] = {
    "not_captured": ("content was not captured", None),
    "withheld": ("the instrumentation hid content, or a Collector did", None),
    "media": ("an image or a file was left out", None),
    "truncated": (
        "a limit on length cut a value short",
        "unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT, or raise them",
    ),
    "tag_length": ("Zipkin's exporter cut a value short", "raise the exporter's max_tag_value_length"),
    "shortened": ("the instrumentation cut a text short", None),
    "dropped": (
        "a limit dropped some of the span's attributes or events",
        "raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT and OTEL_SPAN_EVENT_COUNT_LIMIT from 128 to, say, 10000",
    ),
    "uploaded": ("content was uploaded elsewhere, and the span only refers to it", None),
    "malformed": ("the span's attributes are malformed", "record the agent with `otr run`"),
    "vectors": ("the instrumentation recorded no vectors", "record the agent with `otr run`"),
    "tool_use": ("the instrumentation left out tool calls or their results", "record the agent with `otr run`"),
    "flattened": ("the instrumentation kept only one text of it", "record the agent with `otr run`"),
    "overwritten": ("each call overwrote the last one's attributes on the caller's span", None),
    "whole_loop": (
        "one span covers a whole loop of automatic function calling, without its middle turns",
        "call the model through `client.chats`, or set automatic_function_calling.disable=True and run the tools",
    ),
}
_MARKER_WORDS = (
    r"redacted|masked|scrubbed|filtered|elided|hidden|omitted|withheld|truncated|not serializable|blob substitute"
)
# A whole value, such as `<REDACTED>`, Sentry's `[Filtered]` or Langfuse's `<fully masked due to failed mask function>`.
_MARKER = re.compile(
    rf"\s*(?:data:[^,]*,)?(?:(?i:[<\[]+(?:\w+[ _])?(?:{_MARKER_WORDS})(?![a-z])[^<>\[\]\n]{{0,80}}[>\]]+)"
    r"|[_*]*(?:REDACTED|MASKED)[_*]*|\[This value has been dropped because .*\])\s*"
)
# These match only a whole value, since a service may itself mask one field, and an id may look like a hash.
_MASK = re.compile(r"\s*(?:\*{3,}|redacted)\s*")
_HASH = re.compile(r"[0-9a-f]{32}|[0-9a-f]{40}|[0-9a-f]{64}|[0-9a-f]{128}")
# A marker inside a text. The second line skips text that merely mentions a marker. The third is the mask of the
# Collector's redaction processor, and not a card's `**** 1234` or a rule in Markdown.
_INLINE_MARKER = re.compile(
    r"__REDACTED__|\[Scrubbed due to |redacted-by-litellm|litellm_truncated"
    r"""|(?:(?<=:")|(?<=: ")|(?<!["'`])(?<!with )(?<! as ))[<\[](?:[A-Z]+[ _])?(?:REDACTED|MASKED)[A-Z_ ]{0,30}[>\]]"""
    r"|(?<![*\w\n-])(?<!\* )\*{4}(?![*\w-]| [*\d])"
)
_INLINE_HINTS = ("REDACTED", "MASKED", "****", "[Scrubbed", "litellm")
# The attributes in which that processor lists what it has masked or hashed, and what it has deleted.
REDACTION_REPORT_KEYS = ("redaction.masked.keys", "redaction.redacted.keys")
# The attribute in which the import lists the tags that Zipkin's exporter has cut.
TRUNCATION_REPORT_KEY = "zipkin.truncated.keys"
# The import sets this resource attribute on another instrumentation's span from Langfuse: whether it has any content.
MOVED_CONTENT_KEY = "langfuse.content.moved"
_MOVED_CONTENT_REMEDY = "export the spans to `otr` as well, since Langfuse keeps only part of their content"
_CONTENT_KEYS: dict[Side, re.Pattern[str]] = {
    "input": re.compile(r"(?i)(?:inputs?|input_messages|prompt|system_instructions|arguments|args|query)(?:\.|$)"),
    "output": re.compile(r"(?i)(?:outputs?|output_messages|completion|result|documents)(?:\.(?!type)|$)"),
}


def find_missing(parsed: ParsedSpan, span: Span) -> None:
    """Add to `parsed.missing` each side that is absent or withheld."""
    if parsed.kind == "agent":
        parsed.missing.clear()
        return
    for side in SIDES[:1] if parsed.failed or span.status == "error" else SIDES:
        if is_reported(span.attributes, side, [TRUNCATION_REPORT_KEY]) and not parsed.is_embedding:
            parsed.missing[side] = "tag_length"
        elif side not in parsed.missing and (cause := _cause(parsed, span, side)):
            parsed.missing[side] = cause
    if MOVED_CONTENT_KEY in span.resource and not {"withheld", "media", "shortened"} & set(parsed.missing.values()):
        # If any content arrived, the instrumentation's switch for it is already on.
        switch = "" if span.resource[MOVED_CONTENT_KEY] else f". If it is absent there too, {parsed.remedy}"
        parsed.remedy = _MOVED_CONTENT_REMEDY + switch


def explain(parsed: ParsedSpan) -> str:
    """Return a sentence for each cause of missing content, with its remedy."""
    sentences = []
    for cause in dict.fromkeys(parsed.missing.values()):
        sides = sorted(side for side in parsed.missing if parsed.missing[side] == cause)
        nouns = " and ".join(_NOUNS.get(parsed.kind, {}).get(side, side) for side in sides)
        description, remedy = _CAUSES[cause]
        sentences.append(f"It lacks its {nouns}: {description}. To capture it next time, {remedy or parsed.remedy}.")
    return " ".join(sentences)


def _cause(parsed: ParsedSpan, span: Span, side: Side) -> Cause | None:
    prompt, reply = parsed.exchange.prompt, parsed.exchange.reply
    if is_reported(span.attributes, side) and not parsed.is_embedding:
        return "withheld"
    if parsed.kind != "model":
        if all(is_hash(parsed.content.get(either_side)) for either_side in SIDES):
            return "withheld"
        return _absence_cause(span, side) if side not in parsed.content else withheld_cause(parsed.content[side])
    if parsed.is_embedding:
        return "vectors" if side == "output" and side not in parsed.content else None
    messages = prompt.messages if side == "input" else reply.messages
    if not messages and not (side == "input" and prompt.system_instructions and reply.messages):
        return _absence_cause(span, side)
    if side == "input":
        if _REFERENCES[side][1] in span.attributes and not prompt.system_instructions:
            return "uploaded"
        if any(not message["parts"] and message["role"] == "user" for message in messages):
            return "not_captured"
    elif not any(message["parts"] for message in messages) and (
        "input" in parsed.missing or any(message.get("finish_reason") == "tool_call" for message in messages)
    ):
        return _absence_cause(span, side)
    system = prompt.system_instructions if side == "input" else []
    parts = (*system, *(part for message in messages for part in message["parts"]))
    return next(filter(None, map(missing_cause, parts)), None)


def _absence_cause(span: Span, side: Side) -> Cause:
    if fields.first(span.attributes, *_REFERENCES[side]):
        return "uploaded"
    return "dropped" if span.dropped_attributes or span.dropped_events else "not_captured"


def missing_cause(part: Part) -> Cause | None:
    """Return why a part's content is missing, or None if it is there."""
    field = _CONTENT_FIELDS.get(part["type"])
    if field is None:
        return None
    if part["type"] in ("blob", "uri"):
        return "media" if not part.get(field) or withheld_cause(part[field]) else None
    if field not in part:
        return "not_captured"
    return "withheld" if part["type"] != "tool_call_response" and is_hash(part[field]) else withheld_cause(part[field])


def withheld_cause(value: Any) -> Cause | None:
    """Return `withheld` if a text, or any part of a structure, was replaced."""
    return "withheld" if (isinstance(value, str) and _MASK.fullmatch(value)) or _has_marker(value) else None


def is_hash(value: Any) -> bool:
    return isinstance(value, str) and bool(_HASH.fullmatch(value))


def is_reported(attributes: dict[str, Any], side: Side, reports: Sequence[str] = REDACTION_REPORT_KEYS) -> bool:
    """Return whether the span itself reports that an attribute with this side's content was changed."""
    keys = (key for name in reports for key in str(attributes.get(name, "")).split(","))
    return any(_CONTENT_KEYS[side].search(key) and "token" not in key for key in keys)


def _has_marker(value: Any) -> bool:
    if isinstance(value, str):
        may_be_inline = any(hint in value for hint in _INLINE_HINTS)
        return bool(_MARKER.fullmatch(value) or (may_be_inline and _INLINE_MARKER.search(value)))
    if isinstance(value, dict):
        return any(map(_has_marker, value.values()))
    return isinstance(value, list) and any(map(_has_marker, value))
