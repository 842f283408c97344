"""OTLP's two encodings, and the compression around them."""

import base64
import gzip
import io
import json
import math
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message

from otel_agent_replay.receiver.refusals import Malformed, TooLarge, Unsupported

MAX_REQUEST_BYTES = 64 * 2**20

_ID_KEYS = frozenset(("traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id"))
_HEX = re.compile("(?:[0-9a-fA-F]{2})*")
_BASE64_ID = re.compile("[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==")
_INTEGER = re.compile("-?[0-9]+")


@dataclass(frozen=True)
class Encoding:
    media_type: str
    read: Callable[[bytes, Message], None]
    write: Callable[[Message], bytes]


def check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise TooLarge(f"The request is over the limit of {MAX_REQUEST_BYTES // 2**20} MiB. Send smaller batches.")


def decompress(body: bytes, compression: str) -> bytes:
    """Never inflates more than one byte past the limit."""
    try:
        if compression == "gzip":
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_REQUEST_BYTES + 1)
        elif compression not in ("", "identity"):
            raise Unsupported(f"The compression {compression!r} is not supported. Use gzip, or none.")
    except (OSError, EOFError, zlib.error) as error:
        raise Malformed(f"The body is not valid {compression}: {error}") from None
    check_size(len(body))
    return body


def _read_protobuf(body: bytes, into: Message) -> None:
    try:
        into.ParseFromString(body)
    except DecodeError as error:
        raise Malformed(f"The body is not valid OTLP protobuf: {error}") from None


def _read_json(body: bytes, into: Message) -> None:
    try:
        document = json.loads(body, object_hook=_as_protobuf_json)
        if not isinstance(document, dict):
            raise ValueError("it is not an object")
        json_format.ParseDict(document, into, ignore_unknown_fields=True)
    except (json_format.ParseError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise Malformed(f"The body is not valid OTLP JSON: {ascii(str(error)[:300])[1:-1]}") from None


def _as_protobuf_json(fields: dict[str, Any]) -> dict[str, Any]:
    """Mend one object for protobuf's parser, which would misread its ids or refuse a batch over one value."""
    for key, value in fields.items():
        if key in _ID_KEYS and isinstance(value, str):
            fields[key] = _id_as_base64(value)
        elif isinstance(value, str) and not value.isascii():
            fields[key] = value.encode(errors="backslashreplace").decode()  # Half an emoji is not UTF-8.
        elif isinstance(value, float) and not math.isfinite(value):
            fields[key] = json.dumps(value)
    if "intValue" in fields and _overflows(digits := str(fields["intValue"])):
        return {"stringValue": digits}
    return fields


def _id_as_base64(text: str) -> str:
    if _HEX.fullmatch(text):
        return base64.b64encode(bytes.fromhex(text)).decode()
    # Some senders write base64 after all. Anything else becomes no id, which costs that span alone.
    return text if _BASE64_ID.fullmatch(text) else ""


def _overflows(digits: str) -> bool:
    return bool(_INTEGER.fullmatch(digits)) and not -(2**63) <= Decimal(digits) < 2**63


PROTOBUF = Encoding("application/x-protobuf", _read_protobuf, lambda message: message.SerializeToString())
JSON = Encoding("application/json", _read_json, lambda message: json.dumps(json_format.MessageToDict(message)).encode())
