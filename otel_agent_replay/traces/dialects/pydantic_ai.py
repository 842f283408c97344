"""Pydantic AI: the conventions' keys, and the keys of its earlier formats."""

from collections.abc import Sequence
from typing import Any

from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.providers import settings
from otel_agent_replay.traces.dialects import fields, genai, genai_events
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan

REMEDY = "instrument the agent with InstrumentationSettings(include_content=True, include_binary_content=True)"
_OWN_KEYS = ("gen_ai.agent.call.id", "model_request_parameters", "pydantic_ai.all_messages", "tool_arguments")


def claims(span: Span) -> bool:
    # Some exports have no scope.
    return span.scope == "pydantic-ai" or not (span.scope or span.attributes.keys().isdisjoint(_OWN_KEYS))


def read(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    attributes = span.attributes
    legacy_operation = None
    if "gen_ai.tool.name" in attributes:
        legacy_operation = "execute_tool"
    elif "agent_name" in attributes:
        legacy_operation = "invoke_agent"
    overrides = {
        "gen_ai.agent.name": attributes.get("agent_name"),
        "gen_ai.tool.call.arguments": attributes.get("tool_arguments"),
        "gen_ai.tool.call.result": attributes.get("tool_response"),
    }
    parsed = genai.read_as(genai.operation_of(span) or legacy_operation, span, logs, **overrides)
    if parsed and parsed.kind == "agent":
        parsed.set_content("output", attributes.get("final_result"))
    elif parsed and parsed.kind == "model":
        # The first format lists the conventions' older events in one attribute.
        events = fields.objects(parsed.decode("input", attributes.get("events")))
        genai_events.add_messages(parsed, span, [LogRecord(None, None, "", 0, attributes=event) for event in events])
        prompt = parsed.exchange.prompt
        prompt.parameters = _settings(fields.mapping(attributes.get("model_request_parameters"))) | prompt.parameters
    return parsed


def _settings(request: dict[str, Any]) -> dict[str, Any]:
    """Return the output format and the tool choice that an agent's output type implies."""
    match request:
        case {"output_mode": "native", "output_object": {"json_schema": dict(schema)} as output}:
            return settings.read(
                {"format": {"schema": schema, "name": output.get("name"), "strict": output.get("strict")}}
            )
        case {"output_mode": "tool", "allow_text_output": False}:
            return {"request.tool_choice": "required"}
    return {}
