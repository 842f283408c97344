"""HTTP bodies: compression, and server-sent events."""

import json
import re
import zlib
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from otel_agent_replay.core.boundary import BODY_LIMIT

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


def event_data(body: bytes) -> list[Any]:
    """The JSON in each event. Other data, such as `[DONE]` or half an event, is left out."""
    values = []
    for event in split_events(body):
        data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:"))
        try:
            values.append(json.loads(data))
        except ValueError:
            continue
    return values
