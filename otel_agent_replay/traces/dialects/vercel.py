"""The Vercel AI SDK: its own `ai.*` attributes, and its newer spans in the conventions' keys."""

from collections.abc import Sequence
from typing import Any

from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.providers import parts
from otel_agent_replay.traces.dialects import fields, genai, normalize
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan

REMEDY = "pass recordInputs: true and recordOutputs: true in the call's telemetry (or experimental_telemetry) option"

# By the last word of `ai.operationId`.
_OPERATIONS = {
    "doGenerate": "chat",
    "doStream": "chat",
    "doEmbed": "embeddings",
    "toolCall": "execute_tool",
    **dict.fromkeys(("generateText", "streamText", "generateObject", "streamObject"), "invoke_agent"),
}
_KEYS = {
    "gen_ai.provider.name": ("ai.model.provider",),
    "gen_ai.request.model": ("ai.model.id",),
    "gen_ai.response.id": ("ai.response.id",),
    "gen_ai.response.model": ("ai.response.model",),
    "gen_ai.usage.input_tokens": ("ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens"),
    "gen_ai.usage.output_tokens": ("ai.usage.outputTokens", "ai.usage.completionTokens"),
    "gen_ai.usage.total_tokens": ("ai.usage.totalTokens",),
    "gen_ai.usage.cache_read.input_tokens": (
        "ai.usage.inputTokenDetails.cacheReadTokens",
        "ai.usage.cachedInputTokens",
    ),
    "gen_ai.usage.cache_write.input_tokens": ("ai.usage.inputTokenDetails.cacheWriteTokens",),
    "gen_ai.usage.reasoning.output_tokens": ("ai.usage.outputTokenDetails.reasoningTokens", "ai.usage.reasoningTokens"),
    "gen_ai.input.messages": ("ai.prompt.messages",),
    "gen_ai.tool.definitions": ("ai.prompt.tools",),
    "gen_ai.agent.name": ("ai.telemetry.functionId",),
    "gen_ai.tool.name": ("ai.toolCall.name",),
    "gen_ai.tool.call.id": ("ai.toolCall.id",),
    "gen_ai.tool.call.arguments": ("ai.toolCall.args", "ai.toolCall.input"),
    "gen_ai.tool.call.result": ("ai.toolCall.result", "ai.toolCall.output"),
}


def claims(span: Span) -> bool:
    return "ai.operationId" in span.attributes or span.scope == "gen_ai"


def read(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    attributes = span.attributes
    operation_id = fields.text(attributes, "ai.operationId")
    operation = _OPERATIONS.get(operation_id.rpartition(".")[2]) if operation_id else genai.operation_of(span)
    overrides = {key: fields.first(attributes, *keys) for key, keys in _KEYS.items()}
    if (parsed := genai.read_as(operation, span, logs, **overrides)) is None:
        return None
    if isinstance(result := parsed.content.get("output"), str):
        parsed.content["output"] = fields.parse_json(result)
    if operation_id and parsed.kind == "model":
        _add_answer(parsed, attributes)
    return parsed


def _add_answer(parsed: ParsedSpan, attributes: dict[str, Any]) -> None:
    if isinstance(vectors := attributes.get("ai.embeddings"), list):
        parsed.set_content("output", [fields.parse_json(vector) for vector in vectors])
    text = fields.first(attributes, "ai.response.text", "ai.response.object", "ai.result.text", "ai.result.object")
    calls = parsed.decode("output", fields.first(attributes, "ai.response.toolCalls", "ai.result.toolCalls"))
    if text is not None or calls:
        thought = fields.text(attributes, "ai.response.reasoning")
        answer = {"content": [thought and parts.reasoning(thought), text], "tool_calls": calls}
        parsed.exchange.reply.messages = normalize.answers(answer, attributes.get("ai.response.finishReason"))
