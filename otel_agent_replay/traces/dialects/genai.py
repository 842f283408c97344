"""The OpenTelemetry GenAI conventions, by their old and new names. Other dialects build on this one."""

from collections.abc import Mapping, Sequence
from typing import Any

from otel_agent_replay.model import attributes as names
from otel_agent_replay.model.messages import Exchange, Prompt, Reply
from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.providers import parts, settings
from otel_agent_replay.traces.dialects import blocks, fields, genai_events, normalize, operations, provider_names, usage
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan

# Anyone may follow the conventions. Only OpenTelemetry's own instrumentations are known to have their variable.
REMEDY = "switch on the instrumentation's content capture, if it has any, or record the agent with `otr run`"
_OWN_SCOPES = ("opentelemetry.instrumentation.", "opentelemetry.util.genai", "@opentelemetry/instrumentation-")
_OWN_REMEDY = (
    "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY (with EVENT_ONLY, export the log records too)"
)
# For instrumentations that follow version 1.36 of the conventions, and name `gen_ai.system`.
V1_36_REMEDY = "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true, and export the log records too"

_KEYS = frozenset(("gen_ai.operation.name", "gen_ai.request.model", "gen_ai.tool.name"))
# The conventions' key comes first.
_TOOL_INPUT_KEYS = tuple(f"gen_ai.tool.{key}" for key in ("call.arguments", "arguments", "args", "input"))
_TOOL_OUTPUT_KEYS = tuple(f"gen_ai.tool.{key}" for key in ("call.result", "result", "output"))
_NAME_KEYS = {
    "tool": ("gen_ai.tool.name",),
    "retrieval": ("gen_ai.data_source.id",),
    "agent": ("gen_ai.agent.name", "gen_ai.workflow.name"),
}
_PARAMETERS = {
    f"gen_ai.{name}": name
    for name in """request.temperature request.top_p request.top_k request.max_tokens request.seed request.stream
    request.frequency_penalty request.presence_penalty request.stop_sequences request.choice.count
    request.reasoning.level request.previous_response.id request.encoding_formats output.type""".split()
}
# The attributes in which OpenLLMetry and others keep more arguments of the call.
_ARGUMENTS = {
    "gen_ai.request.reasoning_effort": "reasoning_effort",
    "llm.request.reasoning_effort": "reasoning_effort",
    "gen_ai.request.reasoning_summary": "summary",
    "gen_ai.request.structured_output_schema": "response_format",
    "gen_ai.openai.request.response_format": "response_format",
    "gen_ai.request.tool_choice": "tool_choice",
    "ai.prompt.toolChoice": "tool_choice",
    "llm.chat.stop_sequences": "stop",
    "llm.top_k": "top_k",
}


def claims(span: Span) -> bool:
    return not _KEYS.isdisjoint(span.attributes)


def read(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    parsed = read_standard(span, logs)
    if parsed and span.scope.startswith(_OWN_SCOPES):
        is_v1_36 = "gen_ai.system" in span.attributes and "gen_ai.provider.name" not in span.attributes
        parsed.remedy = V1_36_REMEDY if is_v1_36 else _OWN_REMEDY
    return parsed


def read_standard(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    """Parse a span by the conventions alone."""
    return read_as(operation_of(span), span, logs)


def operation_of(span: Span) -> str | None:
    """Return one of `operations.KINDS`, or None if the span is no step."""
    declared = fields.text(span.attributes, "gen_ai.operation.name")
    return declared if declared in operations.KINDS else operations.inferred(declared, span)


def read_as(operation: str | None, span: Span, logs: Sequence[LogRecord], **overrides: Any) -> ParsedSpan | None:
    """Parse a span as this operation. `overrides` holds what a dialect found elsewhere, by the conventions' keys."""
    if (kind := operations.KINDS.get(operation)) is None:
        return None
    attributes = genai_events.attributes(span, logs) | parts.present(overrides)
    name = fields.text(attributes, *_NAME_KEYS.get(kind, ())) or span.name
    parsed = ParsedSpan(kind, name, failed="error.type" in attributes)
    if kind == "model":
        _read_model_call(parsed, str(operation), attributes)
        genai_events.add_messages(parsed, span, logs)
        parsed.exchange.reply.usage = usage.read(attributes, span.scope)
    elif kind == "tool":
        parsed.call_id = fields.text(attributes, "gen_ai.tool.call.id")
        parsed.set_content("input", fields.first(attributes, *_TOOL_INPUT_KEYS))
        parsed.set_content("output", fields.first(attributes, *_TOOL_OUTPUT_KEYS))
    elif kind == "retrieval":
        if query := fields.text(attributes, "gen_ai.retrieval.query.text"):
            parsed.content["input"] = {"query": query}
        parsed.set_content("output", attributes.get("gen_ai.retrieval.documents"))
    return parsed


def provider_of(attributes: Mapping[str, Any]) -> str:
    name = fields.text(attributes, "gen_ai.provider.name", "gen_ai.system")
    return provider_names.standard(name, fields.text(attributes, "server.address", "gen_ai.openai.api_base"))


def _parameters(attributes: dict[str, Any]) -> dict[str, Any]:
    arguments, standard = (
        {name: fields.decode_structure(attributes[key]) for key, name in keys.items() if key in attributes}
        for keys in (_ARGUMENTS, _PARAMETERS)
    )
    api = {"request.api": "responses"} if attributes.get("openai.api.type") == "responses" else {}
    stored = fields.mapping(attributes.get(names.REQUEST_SETTINGS))
    extensions = {name: stored[name] for name in settings.EXTENSIONS if name in stored}
    return settings.read(arguments) | api | extensions | standard


def _read_model_call(parsed: ParsedSpan, operation: str, attributes: dict[str, Any]) -> None:
    messages = parsed.decode("input", fields.first(attributes, "gen_ai.input.messages", "gen_ai.prompt"))
    prompt = Prompt(
        model=fields.text(attributes, "gen_ai.request.model"),
        messages=normalize.messages(messages),
        system_instructions=blocks.read(parsed.decode("input", attributes.get("gen_ai.system_instructions"))),
        tools=normalize.tools(parsed.decode("input", attributes.get("gen_ai.tool.definitions"))),
        parameters=_parameters(attributes),
    )
    reasons = fields.decode_structure(attributes.get("gen_ai.response.finish_reasons"))
    answers = parsed.decode("output", fields.first(attributes, "gen_ai.output.messages", "gen_ai.completion"))
    reply = Reply(
        id=fields.text(attributes, "gen_ai.response.id"),
        model=fields.text(attributes, "gen_ai.response.model"),
        messages=normalize.answers(answers, reasons[0] if isinstance(reasons, list) and reasons else reasons),
    )
    parsed.exchange = Exchange(operation, provider_of(attributes), prompt, reply)
