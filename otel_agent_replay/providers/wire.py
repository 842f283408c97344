"""HTTP bodies: compression, and the ways to stream events."""

import json
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from typing import Any

from otel_agent_replay.core.boundary import BODY_LIMIT
from otel_agent_replay.providers import aws_events

_INFLATED_LIMIT = 8 * BODY_LIMIT
_EVENT_END = re.compile(rb"(?<=\n\n)(?!\n)|(?<=\r\n\r\n)")


def header(headers: Iterable[Iterable[str]], name: str) -> str:
    return next((value for key, value in headers if key.lower() == name), "")


def decompress(body: bytes, encoding: str) -> bytes:
    """As much as can be read, since a body may be cut short. ValueError if the encoding cannot be read here."""
    try:
        match encoding.strip().lower():
            case "" | "identity":
                return body
            case "gzip" | "deflate":
                return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, _INFLATED_LIMIT)
            # An HTTP client offers these two only when the library is installed.
            case "br":
                return bytes(import_module("brotli").Decompressor().process(body))
            case "zstd":
                return bytes(import_module("zstandard").ZstdDecompressor().stream_reader(body).read(_INFLATED_LIMIT))
    except Exception as error:
        raise ValueError(f"the {encoding} body cannot be read: {error}") from error
    raise ValueError(f"the content encoding {encoding} is unknown")


def split_events(body: bytes) -> list[bytes]:
    """Each server-sent event, with the empty line that ends it."""
    return [event for event in _EVENT_END.split(body) if event]


def events(body: bytes, content_type: str) -> list[dict[str, Any]] | None:
    """The JSON in each event, without such things as `[DONE]` or half an event. None if the body is no stream."""
    if aws_events.CONTENT_TYPE in content_type:
        values = [_aws_event(frame) for frame in aws_events.split(body)]
    elif "event-stream" in content_type or body.startswith((b"data:", b"event:")):
        values = [_sent_event(event) for event in split_events(body)]
    elif body.lstrip().startswith(b"["):
        values = _array_items(body.decode(errors="replace"))
    else:
        return None
    return [value for value in values if isinstance(value, dict)]


def _aws_event(frame: bytes) -> Any:
    event = aws_events.read(frame)
    name = next(iter(event or ()), "")
    return {"error": {"type": name}} if aws_events.is_error(name) else event


def _sent_event(event: bytes) -> Any:
    data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:"))
    try:
        return json.loads(data or event)  # Gemini ends a failed stream with bare JSON.
    except ValueError:
        return None


def _array_items(text: str) -> list[Any]:
    """Also of an array that was cut short."""
    items, place, decoder = [], 0, json.JSONDecoder()
    with suppress(ValueError):
        while True:
            item, place = decoder.raw_decode(text, text.index("{", place))
            items.append(item)
    return items
