"""Helpers for HTTP messages: header look-up, decompression and the framings of event streams."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from otel_agent_replay.model.call import BODY_LIMIT
from otel_agent_replay.providers import aws_events
from otel_agent_replay.providers.compression import decompress_chunks

_INFLATED_LIMIT = 8 * BODY_LIMIT
_JSON_LINES_TYPE = re.compile(r"ndjson|jsonl|stream\+json")
_JSON_LINES_START = re.compile(rb"\{[^\n]*+(?<=[}\r])\n\{")
_EVENT_END = re.compile(rb"(?<=\n\n)(?!\n)|(?<=\r\n\r\n)")
_MODEL_FIELD = re.compile(rb'"model"\s*:')


def header(headers: Iterable[Iterable[str]], name: str) -> str:
    """Return the first value of a header, given in lower case, or "" if there is none."""
    for key, value in headers:
        if key.lower() == name:
            return value
    return ""


def names_model(body: bytes) -> bool:
    """Return whether a request's body names a model, as a call to a model API that is not known does."""
    return _MODEL_FIELD.search(body) is not None


def is_one_json_document(content_type: str) -> bool:
    return "json" in content_type and not _JSON_LINES_TYPE.search(content_type)


def decompress(body: bytes, encoding: str) -> bytes:
    """Decompress as much of a possibly truncated body as can be read. Raise ValueError if none of it can."""
    if encoding.strip().lower() in ("", "identity"):
        return body
    content = bytearray()
    try:
        for chunk in decompress_chunks([body], encoding):
            content += chunk
            if len(content) >= _INFLATED_LIMIT:
                break
    except ValueError:
        if not content:
            raise
    return bytes(content)


def split_events(body: bytes) -> list[bytes]:
    """Split a body into server-sent events, each with the empty line that ends it."""
    return [event for event in _EVENT_END.split(body) if event]


def events(body: bytes, content_type: str) -> list[dict[str, Any]] | None:
    """Return the JSON objects of a stream, skipping `[DONE]` and partial events, or None if it is not a stream."""
    if aws_events.CONTENT_TYPE in content_type:
        values = [_parse_aws_event(frame) for frame in aws_events.split(body)]
    elif "event-stream" in content_type or body.startswith((b"data:", b"event:")):
        values = [_parse_sse_event(event) for event in split_events(body)]
    elif _JSON_LINES_TYPE.search(content_type) or _JSON_LINES_START.match(body):
        values = [_parse_sse_event(line) for line in body.splitlines()]
    elif body.lstrip().startswith(b"["):
        values = _array_items(body.decode(errors="replace"))
    else:
        return None
    return [value for value in values if isinstance(value, dict)]


def _parse_aws_event(frame: bytes) -> Any:
    event = aws_events.read(frame)
    name = next(iter(event or ()), "")
    return {"error": {"type": name}} if aws_events.is_error(name) else event


def _parse_sse_event(event: bytes) -> Any:
    data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:"))
    try:
        return json.loads(data or event)  # Gemini ends a failed stream with bare JSON, and a line is that too.
    except ValueError:
        return None


def _array_items(text: str) -> list[Any]:
    """Return the objects in a JSON array, which may be truncated."""
    items, offset, decoder = [], 0, json.JSONDecoder()
    with suppress(ValueError):
        while True:
            item, offset = decoder.raw_decode(text, text.index("{", offset))
            items.append(item)
    return items
