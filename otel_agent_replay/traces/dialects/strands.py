"""Strands Agents: content in span events, as Bedrock's blocks."""

from collections.abc import Sequence

from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.traces.dialects import blocks, fields, genai, genai_events
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan

REMEDY = "take gen_ai_unredacted_attributes out of OTEL_SEMCONV_STABILITY_OPT_IN, and keep the spans' events"
_SYSTEM = "strands-agents"


def claims(span: Span) -> bool:
    system = fields.first(span.attributes, "gen_ai.system", "gen_ai.provider.name")
    return span.scope.startswith("strands.") or system == _SYSTEM


def read(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    if (parsed := genai.read_as(genai.operation_of(span), span, logs)) is None:
        return None
    if parsed.exchange.provider == _SYSTEM:
        parsed.exchange.provider = ""
    if parsed.kind != "tool":
        return parsed
    parsed.failed = parsed.failed or fields.text(span.attributes, "gen_ai.tool.status", "tool.status") == "error"
    for name, body in genai_events.events(span, logs):
        if name == "gen_ai.tool.message":
            parsed.set_content("input", body.get("content"))
        elif name == "gen_ai.choice":
            parsed.set_content("output", body.get("message"))
    if "output" in parsed.content:
        parsed.content["output"] = fields.decode_structure(blocks.unwrap_result(parsed.content["output"]))
    return parsed
