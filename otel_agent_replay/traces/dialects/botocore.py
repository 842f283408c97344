"""OpenTelemetry's botocore instrumentation for Bedrock: a log record for each message."""

from collections.abc import Sequence

from otel_agent_replay.model.messages import parts_of
from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.traces.dialects import genai
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan

REMEDY = genai.V1_36_REMEDY


def claims(span: Span) -> bool:
    return span.scope.startswith("opentelemetry.instrumentation.botocore") and genai.claims(span)


def read(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    if (parsed := genai.read_standard(span, logs)) is None:
        return None
    parsed.omits = {"text"}
    # Each tool result has a record of its own, and is then repeated in the user's message.
    messages = parsed.exchange.prompt.messages
    kept = messages[:0]
    for message in messages:
        ids = {result["id"] for result in parts_of([message], "tool_call_response")}
        while kept and kept[-1]["role"] == "tool" and kept[-1]["parts"][0]["id"] in ids:
            kept.pop()
        kept.append(message)
    parsed.exchange.prompt.messages = kept
    return parsed
