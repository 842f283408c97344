"""The events of CloudWatch Logs and the results of Logs Insights. A message is a plain span or log record."""

from collections.abc import Iterator
from typing import Any

from otel_agent_replay.ingest.decoding.signals import BadRecord
from otel_agent_replay.ingest.files.readers import plain
from otel_agent_replay.ingest.files.readers.spellings import parsed, snake_case
from otel_agent_replay.ingest.files.results import Ignored, ReadResult
from otel_agent_replay.traces.dialects.fields import first


def claims(fields: dict[str, Any]) -> bool:
    is_delivered = fields.keys() == {"id", "timestamp", "message"}  # By a subscription.
    return is_delivered or fields.keys() >= {"ingestion_time", "message"} or "@message" in fields


def read(fields: dict[str, Any], location: str) -> Iterator[ReadResult]:
    message = parsed(first(fields, "@message", "message"))
    record = snake_case(message) if isinstance(message, dict) else {}
    if "start_time_unix_nano" in record or plain.claims(record):
        yield from plain.read(record, location)
    elif isinstance(message, str) and message.startswith("{") and '"traceId"' in message:
        raise BadRecord("its message is not whole JSON")
    else:  # An agent's log group has its printed output too.
        yield Ignored()
