"""LiteLLM's `otel` callback.

A call has a raw span, with the provider's bodies as reprs. Its parent has the conventions' keys. That is a span of
LiteLLM's own, or else the caller's span, which each call overwrites.
"""

from collections.abc import Sequence
from typing import Any

from otel_agent_replay.model.messages import Exchange, Prompt, Reply, parts_of
from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.traces.dialects import (
    blocks,
    bodies,
    fields,
    genai,
    normalize,
    openllmetry,
    operations,
    provider_names,
    reprs,
)
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan

REMEDY = (
    "set USE_OTEL_LITELLM_REQUEST_SPAN=true and OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY, "
    "and leave litellm.turn_off_message_logging off"
)
_RAW_NAME = "raw_gen_ai_request"
_OWN_NAMES = (_RAW_NAME, "litellm_request")
# It writes these on the caller's span too.
_KEYS = frozenset(("litellm.call_id", "metadata.user_api_key_hash"))
_BODY_KEYS = ("messages", "contents", "input", "prompt", "choices", "output")


def claims(span: Span) -> bool:
    return span.scope == "litellm" or span.name in _OWN_NAMES or not _KEYS.isdisjoint(span.attributes)


def read(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    attributes = span.attributes
    if "gen_ai.request.model" not in attributes and (parsed := _raw_call(span)):
        return parsed
    operation = genai.operation_of(span) or operations.inferred(fields.text(attributes, "llm.request.type"), span)
    if (parsed := genai.read_as(operation, span, logs)) is None or parsed.kind != "model":
        return parsed
    parsed.omits = {"ids"}
    if "gen_ai.prompt.0.role" in attributes:  # Older releases keep only each message's role and text.
        openllmetry.add_numbered_messages(parsed, span)
        parsed.omits.add("calls")
    _add_numbered_fields(parsed, attributes)
    if parsed.exchange.reply.model == parsed.exchange.prompt.model:  # For a stream, it is a copy.
        parsed.exchange.reply.model = None
    if span.scope != "litellm" and span.name not in _OWN_NAMES and span.kind != "client":
        _mark_shared(parsed, attributes)
    return parsed


def _add_numbered_fields(parsed: ParsedSpan, attributes: dict[str, Any]) -> None:
    prompt, reply = parsed.exchange.prompt, parsed.exchange.reply
    tools = fields.indexed(attributes, "llm.request.functions") or fields.indexed(attributes, "gen_ai.tool")
    if (fields.count(attributes, "litellm.request.tools.declared") or 0) <= len(tools):  # Or it kept only the first.
        prompt.tools = prompt.tools or normalize.tools(list(tools.values()))
    answer = reply.messages[0] if reply.messages else None
    if answer and answer.get("finish_reason") in ("tool_call", None) and not parts_of([answer], "tool_call"):
        for flat in fields.indexed(attributes, "gen_ai.completion").values():
            call = {"name": flat.get("function_call.name"), "arguments": flat.get("function_call.arguments", {})}
            answer["parts"].append(blocks.call(call))


def _mark_shared(parsed: ParsedSpan, attributes: dict[str, Any]) -> None:
    """Keep only what is known to be of one call, in a span that any number of calls have written to."""
    parsed.extent, parsed.missing["input"] = "shared", "overwritten"
    if parsed.failed:
        # A failure writes its prompt over an earlier call's, and gives the call's id for a response's.
        if parsed.exchange.reply.id != attributes.get("litellm.call_id"):
            parsed.exchange.prompt.messages = []
        parsed.exchange.reply = Reply()


def _raw_call(span: Span) -> ParsedSpan | None:
    """Parse the attributes `llm.PROVIDER.FIELD`, in which the response's fields overwrite the request's."""
    keys = [key.split(".", 2) for key in span.attributes if key.startswith("llm.") and key.count(".") == 2]
    provider = next((provider for _, provider, name in keys if name in _BODY_KEYS), None)
    if provider is None and span.name != _RAW_NAME:
        return None
    # It writes None as empty text.
    body = {key[2]: reprs.parse(value) for key in keys if (value := span.attributes[".".join(key)]) != ""}
    reply = bodies.read_reply(body)
    is_cut_short = any(isinstance(value, str) and value.startswith("[{'") for value in body.values())
    prompt = None if is_cut_short else bodies.read_prompt(body, body)
    exchange = Exchange("chat", provider_names.standard(provider), prompt or Prompt(), reply or Reply())
    if reply and reply.model:
        exchange.prompt.model = None
    exchange.prompt.parameters.pop("request.unknown", None)
    if "input" in body and (body.get("object") == "list" or "encoding_format" in body):
        tokens = fields.count(fields.mapping(body.get("usage")), "prompt_tokens")
        exchange.operation, exchange.reply.usage = "embeddings", {} if tokens is None else {"input_tokens": tokens}
    parsed = ParsedSpan("model", exchange=exchange)
    if parsed.is_embedding and (items := fields.objects(body.get("data"))):
        parsed.content["output"] = [item.get("embedding") for item in items]
    return parsed
