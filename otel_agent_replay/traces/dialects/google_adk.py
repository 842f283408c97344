"""Google's Agent Development Kit: the conventions' keys, and in its first schema whole requests and responses."""

from collections.abc import Sequence

from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.providers import settings
from otel_agent_replay.traces.dialects import blocks, fields, genai, normalize
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan

REMEDY = (
    "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY "
    "(under telemetry schema 1, ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true)"
)
_NAMESPACE = "gcp.vertex.agent"


def claims(span: Span) -> bool:
    return span.scope == _NAMESPACE or "gcp.vertex.agent.event_id" in span.attributes


def read(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    attributes = span.attributes
    if attributes.get("gen_ai.tool.name") == "(merged tools)":  # It repeats the results of tools that ran side by side.
        return None
    operation = "generate_content" if span.name == "call_llm" else genai.operation_of(span)
    if (parsed := genai.read_as(operation, span, logs)) is None:
        return None
    if parsed.kind == "model":
        _add_bodies(parsed, span)
    elif parsed.kind == "tool":
        # With content switched off, both are an empty object.
        if not parsed.content and attributes.get(f"{_NAMESPACE}.tool_response") not in (None, "{}"):
            parsed.set_content("input", attributes.get(f"{_NAMESPACE}.tool_call_args"))
            parsed.set_content("output", attributes.get(f"{_NAMESPACE}.tool_response"))
        match parsed.content.get("output"):
            case {"result": returned, **rest} if not rest and not isinstance(returned, dict):
                parsed.content["output"] = returned  # ADK wraps what is not an object.
    return parsed


def _add_bodies(parsed: ParsedSpan, span: Span) -> None:
    prompt, reply = parsed.exchange.prompt, parsed.exchange.reply
    if parsed.exchange.provider == _NAMESPACE:
        parsed.exchange.provider = ""
    if request := fields.mapping(parsed.decode("input", span.attributes.get(f"{_NAMESPACE}.llm_request"))):
        config = fields.mapping(request.get("config"))
        system = config.get("system_instruction")
        prompt.system_instructions = blocks.read(system.get("parts") if isinstance(system, dict) else system)
        prompt.messages = normalize.messages(request.get("contents"))
        prompt.tools = normalize.tools(config.get("tools"))
        prompt.parameters = settings.read(config) | prompt.parameters
    if response := fields.mapping(parsed.decode("output", span.attributes.get(f"{_NAMESPACE}.llm_response"))):
        reply.messages = normalize.answers(response.get("content"), response.get("finish_reason"))
        reply.model = reply.model or fields.text(response, "model_version")
        parsed.failed = parsed.failed or ("error_code" in response and not reply.messages)
