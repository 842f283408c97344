"""The ways in which tools spell keys, times and nested values."""

import io
import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

from otel_agent_replay.ingest.decoding.json_stream import JsonStream, NotJson
from otel_agent_replay.ingest.decoding.signals import BadRecord

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WORD_START = re.compile("(?<=[a-z0-9])(?=[A-Z])")
_NUMBER = re.compile(r"\d{1,20}(?:\.\d{1,20})?")
_NANOSECOND_DIGITS = re.compile(r"[.,]\d{6}(\d{1,3})")
# Attributes whose value is one JSON text, which a backend may have parsed.
_JSON_KEY = re.compile(
    r"^metadata$|(?:^|\.)(?:document\.metadata|tool\.parameters|prompt_template\.variables|json_schema|invocation_parameters)$"
    r"|\.arguments$|^(?:in|out)put\.value$"
    r"|^gen_ai\.(?:\w+\.messages|system_instructions|tool\.definitions|tool\.call\.result|retrieval\.documents)$"
)
_TYPED_KEY = re.compile(r"gen_ai\.(?:request\.(?!model$)|usage\.|response\.finish_reasons)|llm\.token_count\.")
_TYPED_LISTS = ("ai.prompt.tools", "ai.embeddings", "embedding.vector")


def snake_case(fields: Any) -> dict[str, Any]:
    """Return an object with its own keys in snake case. A key with a dot is an attribute's, and is kept."""
    return {_snake_case(key): value for key, value in mapping(fields).items()}


@lru_cache(maxsize=1024)
def _snake_case(key: str) -> str:
    return key if "." in key else _WORD_START.sub("_", key).lower()


def parsed(value: Any) -> Any:
    """Return the value that a JSON text holds, within the import's limits. Anything else is unchanged."""
    if not isinstance(value, str):
        return value
    stream = JsonStream(io.BytesIO(value.encode(errors="backslashreplace")))
    try:
        inner = stream.value()
    except NotJson:
        return value
    if isinstance(inner, BadRecord):
        raise inner
    return value if stream.peek() else inner


def mapping(value: Any) -> dict[str, Any]:
    """Return an object that may be absent, JSON text or a Parquet map. Raises `BadRecord` for anything else."""
    value = parsed(value) or {}
    if isinstance(value, list) and all(isinstance(pair, tuple) for pair in value):
        return {str(key): item for key, item in value}
    if not isinstance(value, dict):
        raise value if isinstance(value, BadRecord) else BadRecord(f"{value!a:.60} stands where an object should")
    return value


def as_text(value: Any) -> str | None:
    """Return text or None as it is, and any other value as JSON."""
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def flattened(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return attributes that a backend has nested at their dots, as they were sent."""
    return dict(pair for key, value in attributes.items() for pair in _flatten(key, value))


def _flatten(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list) and _JSON_KEY.search(key):
        yield key, as_text(value)
    elif isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict) for item in value)):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(f"{key}.{name}", item)
    elif value is not None and value == value:  # A table has null or NaN for the attributes of its other rows.
        yield key, value


def retyped(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return attributes that a backend has stored as text, with a model call's numbers and lists restored."""
    return {
        key: parsed(value) if _TYPED_KEY.match(key) or key.endswith(_TYPED_LISTS) else value
        for key, value in attributes.items()
    }


def nanoseconds(time: Any) -> int:
    """Parse a time. One with no zone is in UTC, and a number's size shows its unit, for any time since 1973."""
    match time:
        case None:
            return 0
        case [int(seconds), int(fraction)]:  # JavaScript's high-resolution time.
            return seconds * 10**9 + fraction
        case datetime():
            return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000
        case str() if not _NUMBER.fullmatch(time):
            digits = _NANOSECOND_DIGITS.search(time)
            moment = datetime.fromisoformat(time.removesuffix(" UTC"))
            return nanoseconds(moment) + (int(digits[1].ljust(3, "0")) if digits else 0)
    if type(time) not in (int, float, str) or not 0 <= float(time) < 2**64:
        raise BadRecord(f"{time!a:.60} is not a time")
    number = Decimal(str(time))
    return int(number * next((unit for unit in (10**9, 10**6, 10**3) if number * unit < 10**20), 1))
