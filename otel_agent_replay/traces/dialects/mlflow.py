"""MLflow Tracing: each traced function's arguments and return value. Every attribute is JSON, even plain text."""

import re
from collections.abc import Sequence
from typing import Any

from otel_agent_replay.model.messages import Exchange, Prompt, Reply
from otel_agent_replay.model.run import Kind
from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.providers import parts, settings
from otel_agent_replay.traces.dialects import bodies, fields, genai, normalize, provider_names
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan, Side

REMEDY = "set the span's inputs and outputs, and pass `mlflow.tracing.configure` no span processor that masks them"
_ATTACHMENT_REMEDY = "set MLFLOW_TRACE_EXTRACT_ATTACHMENTS=false"
_SIDES: dict[Side, str] = {"input": "mlflow.spanInputs", "output": "mlflow.spanOutputs"}
_KINDS: dict[str | None, Kind] = {
    **dict.fromkeys(("CHAT_MODEL", "LLM", "EMBEDDING"), "model"),
    "TOOL": "tool",
    "RETRIEVER": "retrieval",
    "AGENT": "agent",
}
_USAGE = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read.input_tokens": "cache_read_input_tokens",
    "cache_write.input_tokens": "cache_creation_input_tokens",
}
_ATTACHMENT = re.compile(r'"mlflow-attachment://[\w-]+\?')
# An SDK's marker for an argument that was not given, as its repr.
_OMITTED = re.compile(r"NOT_GIVEN|<[\w.]+\.(Omit|NotGiven) object at \w+>")


def claims(span: Span) -> bool:
    return "mlflow.spanType" in span.attributes or span.scope.startswith("mlflow.")


def labels(span: Span) -> dict[str, Any]:
    """Return the span's attributes, parsed, except for its inputs and outputs."""
    attributes = {key: fields.parse_json(value) for key, value in span.attributes.items() if key not in _SIDES.values()}
    return {"session.id": fields.mapping(attributes.get("metadata")).get("thread_id"), **attributes}


def read(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    if "mlflow.spanType" not in span.attributes:
        return _read_genai_span(span, logs)
    attributes = labels(span)
    if (kind := _KINDS.get(fields.text(attributes, "mlflow.spanType"))) is None:
        return None
    parsed = ParsedSpan(kind, span.name, call_id=fields.text(attributes, "tool_call_id"))
    for side, key in _SIDES.items():
        _read_side(parsed, side, span.attributes.get(key))
    if kind == "tool":
        bodies.unwrap_tool(parsed)
    elif kind == "retrieval":
        bodies.unwrap_retrieval(parsed)
    elif attributes["mlflow.spanType"] == "EMBEDDING":
        _read_embedding(parsed, attributes)
    elif kind == "model":
        if span.name.endswith("Chat.send_message"):  # Gemini's chat. The calls that it makes have their own spans.
            return None
        _read_model_call(parsed, attributes)
    return parsed


def _read_side(parsed: ParsedSpan, side: Side, attribute: Any) -> None:
    """Store an attribute as one side's content, and note if it is truncated or refers to an attachment."""
    if attribute is None:
        return
    value = fields.parse_json(attribute)
    if isinstance(attribute, str) and value is attribute and attribute.startswith(('"', "{", "[")):
        parsed.missing[side] = "truncated"
        return
    parsed.content[side] = value
    if isinstance(attribute, str) and _ATTACHMENT.search(attribute):
        parsed.missing[side], parsed.remedy = "media", _ATTACHMENT_REMEDY


def _read_model_call(parsed: ParsedSpan, attributes: dict[str, Any]) -> None:
    inputs, outputs = parsed.content.pop("input", None), parsed.content.pop("output", None)
    flavor = fields.text(attributes, "mlflow.message.format")
    if flavor == "openai-agent" and isinstance(outputs, list):  # The response's other fields are attributes.
        outputs = {**attributes, "output": outputs}
    inputs = _request(inputs)
    prompt = bodies.read_prompt(inputs, outputs) or bodies.prompt_from_inputs(inputs)
    reply = bodies.reply_from_outputs(outputs)
    if inputs is not None and prompt is None:
        parsed.missing["input"] = "malformed"
    if outputs is not None and reply is None:
        parsed.missing["output"] = "malformed"
    prompt, reply = prompt or Prompt(), reply or Reply()
    if flavor == "langchain":
        invocation = fields.mapping(attributes.get("invocation_params"))
        prompt.tools, prompt.parameters = normalize.tools(invocation.get("tools")), settings.read(invocation)
        if choices := fields.objects(fields.mapping(outputs).get("choices")):  # They have no finish reason.
            reply.messages = normalize.answers([choice.get("message") for choice in choices])
    prompt.tools = prompt.tools or normalize.tools(attributes.get("mlflow.chat.tools"))
    if reply.model is None:  # This attribute has the response's model where MLflow saw one.
        prompt.model = prompt.model or fields.text(attributes, "mlflow.llm.model")
    reply.usage = _usage(attributes) | reply.usage
    operation = "generate_content" if flavor == "gemini" else "chat"
    parsed.exchange = Exchange(operation, _provider(attributes), prompt, reply)


def _request(inputs: Any) -> Any:
    """Return the request that an SDK method would make from these arguments."""
    if not isinstance(inputs, dict):
        return inputs
    request = {key: item for key, item in inputs.items() if not (isinstance(item, str) and _OMITTED.fullmatch(item))}
    if "contents" in request:
        # Gemini's SDK takes bare text and parts for one message, and functions as tools, which are reprs here.
        contents = request["contents"] if isinstance(request["contents"], list) else [request["contents"]]
        if not any("parts" in value for value in fields.objects(contents)):
            contents = [{"parts": [{"text": value} if isinstance(value, str) else value for value in contents]}]
        request |= {"contents": contents, "config": fields.mapping(request.get("config")) | {"tools": None}}
    return request


def _read_embedding(parsed: ParsedSpan, attributes: dict[str, Any]) -> None:
    inputs, outputs = (fields.mapping(parsed.content.pop(side, None)) for side in _SIDES)
    prompt = Prompt(fields.text(inputs, "model"), normalize.messages(inputs.get("input")))
    reply = Reply(model=fields.text(outputs, "model"), usage=_usage(attributes))
    parsed.exchange = Exchange("embeddings", _provider(attributes), prompt, reply)
    vectors = [item.get("embedding") for item in fields.objects(outputs.get("data"))]
    if vectors and all(isinstance(vector, list) for vector in vectors):
        parsed.content["output"] = vectors


def _read_genai_span(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    """Parse a span written with MLFLOW_ENABLE_OTEL_GENAI_SEMCONV, in which a tool's text is still quoted."""
    if (parsed := genai.read_as(genai.operation_of(span), span, logs)) is None:
        return None
    if parsed.kind == "tool":
        _read_side(parsed, "output", span.attributes.get("gen_ai.tool.call.result"))
        bodies.unwrap_tool(parsed)
    elif _ATTACHMENT.search(fields.text(span.attributes, "gen_ai.input.messages") or ""):
        parsed.missing["input"], parsed.remedy = "media", _ATTACHMENT_REMEDY
    # There, `gen_ai.request.model` holds the model that answered.
    parsed.exchange.prompt.model = fields.text(labels(span), "model") or parsed.exchange.prompt.model
    return parsed


def _usage(attributes: dict[str, Any]) -> dict[str, int]:
    usage = fields.mapping(attributes.get("mlflow.chat.tokenUsage"))
    return parts.present({name: fields.count(usage, key) for name, key in _USAGE.items()})


def _provider(attributes: dict[str, Any]) -> str:
    flavor = fields.text(attributes, "mlflow.message.format") or ""
    name = fields.text(attributes, "mlflow.llm.provider") or ("openai" if flavor.startswith("openai") else None)
    return provider_names.standard(name)
