"""any-agent: every span's output is in `gen_ai.output`, and only a trace's first model call has its prompt."""

from collections.abc import Sequence

from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.traces.dialects import fields, genai
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan

REMEDY = "instrument the model's SDK too, since any-agent records only a run's first prompt"


def claims(span: Span) -> bool:
    return "gen_ai.output" in span.attributes or span.attributes.get("gen_ai.operation.name") == "call_llm"


def read(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    output = fields.text(span.attributes, "gen_ai.output")
    overrides = {"gen_ai.completion": output and [{"content": output}], "gen_ai.tool.call.result": output}
    parsed = genai.read_as(genai.operation_of(span), span, logs, **overrides)
    if parsed:  # It describes the attribute, not what was asked of the model.
        parsed.exchange.prompt.parameters.pop("output.type", None)
    return parsed
