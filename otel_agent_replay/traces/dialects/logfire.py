"""Logfire's instrumentations of OpenAI, Anthropic and OpenAI Agents: the conventions' keys, or its first format.

A streamed call is a span that ends when the stream opens, and then a log with the prompt and the answer.
"""

from collections.abc import Sequence
from contextlib import suppress

from otel_agent_replay.model.errors import UNREADABLE
from otel_agent_replay.model.messages import Message, parts_of
from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.providers import anthropic_messages, openai_chat, parts
from otel_agent_replay.traces.dialects import bodies, fields, genai, normalize
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan

REMEDY = "pass version=2 to Logfire's instrument_* call, read each stream to its end, and configure scrubbing=False"
_SCOPES = ("logfire.openai", "logfire.anthropic", "logfire.openai_agents")
# By the start of a span's template, for the spans that name no operation.
_OPERATIONS = {
    "Function: ": "execute_tool",
    "Agent run: ": "invoke_agent",
    "Embedding Creation": "embeddings",
    **dict.fromkeys(("Chat Completion", "Chat completion", "Responses API", "Message with", "streaming resp"), "chat"),
}


def claims(span: Span) -> bool:
    span_type = span.attributes.get("logfire.span_type")
    return span.scope in _SCOPES or span_type == "pending_span" or bool(span_type and "request_data" in span.attributes)


def read(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    attributes = span.attributes
    if attributes.get("logfire.span_type") == "pending_span":  # It only announces that a span has started.
        return None
    template = fields.text(attributes, "logfire.msg_template") or span.name
    implied = next((operation for start, operation in _OPERATIONS.items() if template.startswith(start)), None)
    overrides = {
        "gen_ai.agent.name": attributes.get("name"),
        "gen_ai.tool.name": attributes.get("name"),
        "gen_ai.tool.call.arguments": attributes.get("input"),
        "gen_ai.tool.call.result": attributes.get("output"),
    }
    operation = genai.operation_of(span) if "gen_ai.operation.name" in attributes else implied
    parsed = genai.read_as(operation, span, logs, **overrides)
    if parsed is None or parsed.kind != "model" or parsed.is_embedding:
        return parsed
    _add_first_format(parsed, span)
    reply = parsed.exchange.reply
    response = fields.mapping(attributes.get("response_data"))
    if raw := fields.mapping(fields.first(attributes, "gen_ai.usage.raw") or response.get("usage")):
        api = anthropic_messages if _is_anthropic(span) else openai_chat
        with suppress(*UNREADABLE):
            reply.usage |= {name: count for name, count in api.read_usage(raw).items() if type(count) is int}
    if attributes.get("logfire.span_type") == "log":
        parsed.extent = "stream"
    elif not reply.messages:
        reply.model = None  # It is a copy of the requested one.
        if not (parsed.failed or span.status == "error"):
            parsed.extent = "request"
    return parsed


def _is_anthropic(span: Span) -> bool:
    return span.scope == "logfire.anthropic" or span.attributes.get("gen_ai.system") == "anthropic"


def _add_first_format(parsed: ParsedSpan, span: Span) -> None:
    attributes, exchange = span.attributes, parsed.exchange
    request = fields.mapping(parsed.decode("input", attributes.get("request_data")))
    if not exchange.prompt.messages and "messages" in request and (prompt := bodies.read_prompt(request)):
        exchange.prompt = prompt
    exchange.prompt.model = exchange.prompt.model or fields.text(request, "model")
    if whole := bodies.read_reply(fields.mapping(attributes.get("response"))):
        exchange.reply = whole
    # The Responses API's prompt and answer are one list, in which the answer is what the assistant said last.
    events = fields.objects(parsed.decode("input", attributes.get("events")))
    end = max((n + 1 for n, event in enumerate(events) if event.get("role") != "assistant"), default=0)
    exchange.prompt.messages = exchange.prompt.messages or normalize.messages(events[:end])
    reasons = fields.decode_structure(attributes.get("gen_ai.response.finish_reasons"))
    response = fields.mapping(parsed.decode("output", attributes.get("response_data")))
    answer = fields.first(response, "message", "combined_chunk_content", "text") or events[end:]
    if not exchange.reply.messages:
        exchange.reply.messages = normalize.answers(answer, next(iter(parts.as_list(reasons)), None))
        if "message" in response and _is_anthropic(span):
            _unwrap_arguments(exchange.reply.messages)
    answers = exchange.reply.messages
    if answers and answers[0].get("finish_reason") == "tool_call" and not parts_of(answers, "tool_call"):
        parsed.missing["output"] = "not_captured"


def _unwrap_arguments(messages: list[Message]) -> None:
    for call in parts_of(messages, "tool_call"):
        match call.get("arguments"):
            case {"input": arguments}:
                call["arguments"] = arguments
