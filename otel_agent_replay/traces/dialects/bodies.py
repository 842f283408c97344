"""Parses content that an instrumentation copies into a span as it is.

That is a whole request or response, or, with MLflow and Langfuse, a traced function's inputs and outputs.
"""

from contextlib import suppress
from typing import Any

from otel_agent_replay import providers
from otel_agent_replay.model.errors import UNREADABLE
from otel_agent_replay.model.messages import Prompt, Reply
from otel_agent_replay.providers import gemini, parts, settings
from otel_agent_replay.traces.dialects import fields, normalize
from otel_agent_replay.traces.dialects.parsed_span import SIDES, ParsedSpan

_MESSAGE_KEYS = ("messages", "input", "prompt")
_LANGCHAIN_USAGE = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read.input_tokens": "cache_read",
    "cache_write.input_tokens": "cache_creation",
    "reasoning.output_tokens": "reasoning",
}


def read_reply(response: Any) -> Reply | None:
    """Parse a response of a known API, or LangChain's version of one. Return None for anything else."""
    with suppress(*UNREADABLE):
        if "generations" in response:
            return _langchain_reply(response)
        if api := _api_of_response(response):
            reply = providers.load(api).read_reply(_to_camel_case(response) if api == "gemini" else response)
            usage = parts.present({name: fields.count(reply.usage, name) for name in reply.usage})
            labels = {"id": reply.id, "model": reply.model}
            answers = normalize.answers(reply.messages)
            return Reply(fields.text(labels, "id"), fields.text(labels, "model"), answers, usage)
    return None


def read_prompt(request: Any, response: Any = None) -> Prompt | None:
    """Parse a request. The API is inferred from the response if there is one, or else from the request's keys."""
    with suppress(*UNREADABLE):
        match request:
            case {"messages": [list(batch)]}:  # LangChain
                return Prompt(messages=normalize.messages(batch))
            case list() if _api_of_response(response) == "openai_responses":
                request = {"model": None, "input": request, "instructions": response.get("instructions")}
        api = _api_of_response(response) or _api_of_request(request)
        arguments = settings.read(request) | ({"request.api": "responses"} if api == "openai_responses" else {})
        if api == "gemini":
            config = fields.mapping(request.get("config"))
            request = {**config, "generationConfig": config, **request}
        prompt = providers.load(api).read_prompt(request, "")
        prompt.model = fields.text(request, "model", "modelId")
        prompt.messages = normalize.messages(prompt.messages)
        prompt.parameters = arguments | prompt.parameters
        return prompt
    return None


def _api_of_response(response: Any) -> str | None:
    match response:
        case {"choices": [{"message": dict()}, *_]}:
            return "openai_chat"
        case {"output": list(), "id": str()}:
            return "openai_responses"
        case {"type": "message", "content": list()}:
            return "anthropic_messages"
        case {"candidates": list()}:
            return "gemini"
        case {"output": {"message": dict()}}:
            return "bedrock_converse"
    return None


def _api_of_request(request: dict[str, Any]) -> str:
    if "contents" in request:
        return "gemini"
    if "modelId" in request:
        return "bedrock_converse"
    if "messages" not in request:
        return "openai_responses"
    has_anthropic_tools = any("input_schema" in tool for tool in fields.objects(request.get("tools")))
    return "anthropic_messages" if "system" in request or has_anthropic_tools else "openai_chat"


def _to_camel_case(response: dict[str, Any]) -> dict[str, Any]:
    """Respell a response from Google's Python SDK, which uses snake case."""
    renamed = gemini.camel_case(response)
    candidates = [gemini.camel_case(candidate) for candidate in renamed["candidates"]]
    return renamed | {"candidates": candidates, "usageMetadata": gemini.camel_case(renamed.get("usageMetadata"))}


def _langchain_reply(result: dict[str, Any]) -> Reply:
    reply, metadata = Reply(), fields.mapping(result.get("llm_output"))
    for generation in result["generations"][0]:
        message = normalize.unwrap_langchain(generation.get("message") or {"content": generation["text"]})
        generation_info = fields.mapping(generation.get("generation_info"))
        metadata = generation_info | fields.mapping(message.get("response_metadata")) | metadata
        reply.messages += normalize.answers(message, fields.text(metadata, "finish_reason", "stop_reason"))
        counts = fields.mapping(message.get("usage_metadata"))
        counts = counts | fields.mapping(counts.get("input_token_details"))
        counts |= {"reasoning": fields.mapping(counts.get("output_token_details")).get("reasoning")}
        reply.usage = parts.present({name: fields.count(counts, key) for name, key in _LANGCHAIN_USAGE.items()})
    reply.id, reply.model = fields.text(metadata, "id"), fields.text(metadata, "model_name", "model")
    return reply


def prompt_from_inputs(inputs: Any) -> Prompt | None:
    """Parse text, messages, or arguments that hold either. Return None for any other shape."""
    if not isinstance(inputs, dict) or "role" in inputs:
        inputs = {"messages": inputs}
    messages = fields.first(inputs, *_MESSAGE_KEYS)
    if not _is_text_or_messages(messages):
        return read_prompt(inputs)
    functions = fields.first(inputs, "tools", "functions")
    system = normalize.message(fields.first(inputs, "system", "instructions"))["parts"]
    model, tools = fields.text(inputs, "model"), normalize.tools(functions)
    return Prompt(model, normalize.messages(messages), system, tools, settings.read(inputs) if model else {})


def reply_from_outputs(outputs: Any) -> Reply | None:
    """Parse a whole response, or just its text, message or items. Return None for any other shape."""
    if reply := read_reply(outputs):
        return reply
    return Reply(messages=normalize.answers(outputs)) if _is_text_or_messages(outputs) else None


def unwrap_tool(parsed: ParsedSpan) -> None:
    """Take a tool's result, its call id and its failure out of the message in which LangChain wraps them."""
    output = parsed.content.get("output")
    message = normalize.unwrap_langchain(output) if isinstance(output, dict) else {}
    if message.get("type") == "tool" and "tool_call_id" in message and "content" in message:
        parsed.content["output"] = fields.decode_structure(message["content"])
        parsed.call_id = parsed.call_id or fields.text(message, "tool_call_id")
        parsed.failed = parsed.failed or message.get("status") == "error"


def unwrap_retrieval(parsed: ParsedSpan) -> None:
    """Normalize a retrieval's query, and its documents if they are LangChain's, with `page_content`."""
    if isinstance(query := parsed.content.get("input"), str):
        parsed.content["input"] = {"query": query}
    documents = parsed.content.get("output")
    if isinstance(documents, list) and all("page_content" in fields.mapping(document) for document in documents):
        parsed.content["output"] = [
            {"id": document.get("id"), "content": document["page_content"], "metadata": document.get("metadata")}
            for document in map(fields.mapping, documents)
        ]


def _is_text_or_messages(value: Any) -> bool:
    """Return whether the value is text, messages or items of the Responses API."""
    items = value if isinstance(value, list) else [value]
    return all(isinstance(item, str) or (isinstance(item, dict) and item.keys() & {"role", "type"}) for item in items)


def mark_unreadable(parsed: ParsedSpan, *, input: tuple[Any, object], output: tuple[Any, object]) -> None:
    """Mark each side whose content could not be read. A side is given as its content and its reading."""
    for side, (content, reading) in zip(SIDES, (input, output), strict=True):
        if content is not None and reading is None:
            parsed.missing[side] = "malformed"
