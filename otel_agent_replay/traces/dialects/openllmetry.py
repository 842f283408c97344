"""OpenLLMetry (Traceloop): numbered attributes in older releases, the conventions' keys in newer ones."""

from collections.abc import Sequence
from typing import Any

from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.traces.dialects import bodies, fields, genai, normalize, operations
from otel_agent_replay.traces.dialects.parsed_span import SIDES, ParsedSpan, Side

REMEDY = "set TRACELOOP_TRACE_CONTENT=true (with use_legacy_attributes=False, export the log records too)"

# OpenLLMetry drops a whole prompt when its default uploader meets an image.
_IMAGE_REMEDY = "pass upload_base64_image=None to the instrumentor, if the prompt holds an image"
_KEYS = frozenset(
    "traceloop.span.kind traceloop.workflow.name llm.request.type gen_ai.is_streaming gen_ai.prompt.0.role "
    "gen_ai.prompt.0.content gen_ai.completion.0.role gen_ai.completion.0.content".split()
)
_SCOPES = frozenset(
    f"opentelemetry.instrumentation.{name}"
    for name in "anthropic bedrock cohere crewai google_generativeai groq langchain llamaindex mistralai ollama "
    "openai.v1 openai_agents together".split()
)
_OPERATIONS: dict[str | None, str] = {
    "completion": "text_completion",
    "embedding": "embeddings",
    "vector_db_retrieve": "retrieval",
    "tool": "execute_tool",
    "agent": "invoke_agent",
    "workflow": "invoke_workflow",
}
_BLOCK_TYPES = ("text", "image", "image_url", "tool_use", "tool_result", "thinking", "input_text", "output_text")


def claims(span: Span) -> bool:
    return span.scope in _SCOPES or not span.attributes.keys().isdisjoint(_KEYS)


def read(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    attributes = span.attributes
    declared = fields.text(attributes, "gen_ai.operation.name", "llm.request.type", "traceloop.span.kind")
    implied = "chat" if "gen_ai.prompt.0.role" in attributes else None
    operation = _OPERATIONS.get(declared, declared or implied)
    if operation and operation not in operations.KINDS:
        operation = operations.inferred(operation, span)
    if (parsed := genai.read_as(operation, span, logs)) is None:
        return None
    if parsed.kind == "model":
        add_numbered_messages(parsed, span)
        return parsed
    if parsed.name == span.name:
        parsed.name = fields.text(attributes, "traceloop.entity.name") or span.name
    for side in SIDES:
        if side not in parsed.content:
            parsed.set_content(side, fields.parse_json(attributes.get(f"traceloop.entity.{side}")))
    _unwrap_content(parsed)
    return parsed


def _unwrap_content(parsed: ParsedSpan) -> None:
    content = parsed.content
    match content.get("input"):
        case {"input_str": input_text, **rest}:
            content["input"] = rest.get("inputs") or fields.mapping(rest.get("kwargs")).get("inputs") or input_text
            parsed.call_id = parsed.call_id or fields.text(fields.mapping(rest.get("kwargs")), "tool_call_id")
        case {"args": list(positional), "kwargs": dict(named)}:
            content["input"] = positional or named
        case {"query": query} if parsed.kind == "retrieval":
            content["input"] = {"query": query}
    match content.get("output"):
        case {"output": returned, "kwargs": dict()} | {"outputs": returned, "kwargs": dict()}:
            content["output"] = returned
            bodies.unwrap_tool(parsed)
        case {"documents": documents} if parsed.kind == "retrieval":
            content["output"] = [
                {"content" if key == "page_content" else key: value for key, value in document.items()}
                for document in fields.objects(documents)
            ]


def add_numbered_messages(parsed: ParsedSpan, span: Span) -> None:
    attributes, prompt, reply = span.attributes, parsed.exchange.prompt, parsed.exchange.reply
    numbered_prompt = fields.indexed(attributes, "gen_ai.prompt")
    answers = fields.indexed(attributes, "gen_ai.completion")
    prompt.tools = prompt.tools or normalize.tools(list(fields.indexed(attributes, "llm.request.functions").values()))
    if not prompt.messages:
        prompt.messages = normalize.messages([_message(parsed, "input", flat) for flat in numbered_prompt.values()])
    if not reply.messages:
        reply.messages = normalize.answers([_message(parsed, "output", flat) for flat in answers.values()])
    if not prompt.messages and any(message["parts"] for message in reply.messages):
        parsed.remedy = _IMAGE_REMEDY
    if not (span.dropped_attributes and numbered_prompt):
        return
    # An SDK drops either the oldest keys or the newest, and the prompt's are set before the answer's.
    if not answers or "role" not in numbered_prompt.get(0, {}):
        parsed.missing["input"] = "dropped"
    elif "gen_ai.request.model" in attributes:
        parsed.missing["output"] = "dropped"


def _message(parsed: ParsedSpan, side: Side, flat: dict[str, Any]) -> dict[str, Any]:
    calls = [{"arguments": {}, **call} for call in fields.indexed(flat, "tool_calls").values()]
    if "function_call.name" in flat:
        calls.append({"name": flat["function_call.name"], "arguments": flat.get("function_call.arguments")})
    message = flat | {"tool_calls": calls}
    content = flat.get("content")
    if calls and content in ("null", "None", '""'):
        message["content"] = None
    elif isinstance(content, str) and content.startswith("[{") and flat.get("role") != "tool":
        inner = fields.objects(parsed.decode(side, content))
        if inner and all(block.get("type") in _BLOCK_TYPES for block in inner):
            message["content"] = inner
    return message
