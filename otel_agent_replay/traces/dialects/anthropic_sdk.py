"""The spans that Anthropic's SDK makes by itself."""

from collections.abc import Sequence

from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.traces.dialects import blocks, fields, genai
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan

REMEDY = "set ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content"
_OWN_NAMES = ("anthropic.messages.", "anthropic.custom_tool_use ")


def claims(span: Span) -> bool:
    # Some exports have no scope.
    return span.scope.startswith("com.anthropic.sdk") if span.scope else span.name.startswith(_OWN_NAMES)


def read(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    result = fields.decode_structure(span.attributes.get("anthropic.tool_result.content"))
    overrides = {
        "gen_ai.response.finish_reasons": span.attributes.get("anthropic.message.stop_reason"),
        "gen_ai.tool.call.result": blocks.unwrap_result(result),
    }
    return genai.read_as(genai.operation_of(span), span, logs, **overrides)
