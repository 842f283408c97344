"""The events of CloudWatch Logs and the results of Logs Insights. A message is a plain span or log record."""

from collections.abc import Iterator
from typing import Any

from otel_agent_replay.ingest.decoding.signals import BadRecord
from otel_agent_replay.ingest.files.readers import plain
from otel_agent_replay.ingest.files.readers.spellings import parsed, snake_case
from otel_agent_replay.ingest.files.results import Ignored, ReadResult
from otel_agent_replay.traces.dialects.fields import first

_EVENT_KEYS = {"timestamp", "message", "id", "event_id", "ingestion_time", "log_stream_name", "extracted_fields"}


def claims(fields: dict[str, Any]) -> bool:
    is_event = "message" in fields and type(fields.get("timestamp")) is int and fields.keys() <= _EVENT_KEYS
    return is_event or "@message" in fields


def read(fields: dict[str, Any], location: str) -> Iterator[ReadResult]:
    message = parsed(first(fields, "@message", "message"))
    if isinstance(message, dict) and plain.claims(record := snake_case(message)):
        yield from plain.read(record, location)
    elif isinstance(message, str) and message.startswith("{") and '"traceId"' in message:
        raise BadRecord("its message is not whole JSON")
    else:  # An agent's log group has its printed output too.
        yield Ignored()
