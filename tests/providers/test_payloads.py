"""Rich requests and replies. Each is first held to its SDK's own types, so none is a shape of our imagining."""

import base64
import json

import pytest
from pydantic import TypeAdapter

from tests.support.exchanges import read

PNG = base64.b64encode(b"\x89PNG\xfb\xff\xfe").decode()
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}}
# One conversation, which every API below holds in its own way.
TOOL = {"type": "function", "name": "lookup", "description": "Finds an order.", "parameters": SCHEMA}
QUESTION = {
    "role": "user",
    "parts": [
        {"type": "text", "content": "Is this mine?"},
        {"type": "blob", "modality": "image", "mime_type": "image/png", "content": PNG},
    ],
}
THOUGHT = {"type": "reasoning", "content": "Look it up.", "signature": "c2ln"}
CALL = {"type": "tool_call", "id": "c1", "name": "lookup", "arguments": {"id": "A-1"}}
FRAGMENTS = ['{"id"', ': "A-1"}']


def conforms(value, sdk_type):
    """A request's lists are validated lazily, so they are walked."""

    def walk(item):
        if not isinstance(item, str | bytes) and hasattr(item, "__iter__"):
            for inner in item.values() if isinstance(item, dict) else item:
                walk(inner)

    adapter = TypeAdapter(sdk_type, config=None)
    walk(adapter.validate_python(value))


def result(response, **more):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": response, **more}]}


def assert_conversation(exchange, model_turn, answered, usage):
    assert exchange.prompt.messages[-3:] == [QUESTION, {"role": "assistant", "parts": model_turn}, answered]
    assert exchange.prompt.tools == [TOOL]
    assert exchange.prompt.parameters["output.type"] == "json"
    assert exchange.prompt.parameters["request.max_tokens"] == 99
    assert exchange.reply.messages == [{"role": "assistant", "parts": model_turn, "finish_reason": "tool_call"}]
    assert exchange.reply.usage == {"input_tokens": 100, "output_tokens": 30, "cache_read.input_tokens": 80, **usage}
    assert exchange.reply.error is None


def test_an_answer_without_a_finish_reason_is_cut_only_in_a_stream():
    request, message = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}, {"content": "Hello"}
    responses = {"choices": [{"message": message}]}, [{"choices": [{"delta": message}]}]
    replies = [read("/v1/chat/completions", request, response).reply for response in responses]
    assert [reply.messages[0]["finish_reason"] for reply in replies] == ["stop", "error"]


def test_openai_chat():
    from openai.types.chat import ChatCompletion, ChatCompletionChunk, completion_create_params

    call = {"id": "c1", "type": "function", "function": {"name": "lookup", "arguments": "".join(FRAGMENTS)}}
    model_turn = {"role": "assistant", "content": None, "tool_calls": [call]}
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
    request = {
        "model": "gpt-5",
        "max_completion_tokens": 99,
        "response_format": {"type": "json_schema", "json_schema": {"name": "order", "schema": SCHEMA}},
        "tools": [{"type": "function", "function": {key: TOOL[key] for key in TOOL if key != "type"}}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Is this mine?"}, image]},
            model_turn,
            {"role": "tool", "tool_call_id": "c1", "content": "yes"},
        ],
    }
    usage = {
        "prompt_tokens": 100,
        "completion_tokens": 30,
        "total_tokens": 130,
        "prompt_tokens_details": {"cached_tokens": 80},
        "completion_tokens_details": {"reasoning_tokens": 20},
    }
    head = {"id": "r1", "created": 1, "model": "gpt-5"}
    choice = {"index": 0, "finish_reason": "tool_calls"}
    response = {
        **head,
        "object": "chat.completion",
        "choices": [{**choice, "message": model_turn}],
        "usage": usage,
    }
    fragments = [{**call, "function": {"name": "lookup"}}, *({"function": {"arguments": text}} for text in FRAGMENTS)]
    choices = [{"index": 0, "delta": {"tool_calls": [{"index": 0, **fragment}]}} for fragment in fragments]
    head["object"] = "chat.completion.chunk"
    events = [{**head, "choices": [item]} for item in [*choices, {**choice, "delta": {}}]]
    events.append({**head, "choices": [], "usage": usage})
    conforms(request, completion_create_params.CompletionCreateParamsNonStreaming)
    conforms(response, ChatCompletion)
    conforms(events, list[ChatCompletionChunk])

    for reply in (response, [*events, "[DONE]"]):
        exchange = read("/v1/chat/completions", request, reply)
        assert_conversation(exchange, [CALL], result("yes"), {"reasoning.output_tokens": 20})


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_a_compatible_server_that_does_not_number_its_tool_calls(index):
    fragments = [
        {"id": "c0", "function": {"name": "first", "arguments": "{}"}},
        {"id": "c1", "function": {"name": "lookup", "arguments": FRAGMENTS[0]}},
        {"function": {"arguments": FRAGMENTS[1]}},
    ]
    deltas = [{"reasoning_content": "Hm."}, *({"tool_calls": [{**index, **fragment}]} for fragment in fragments)]
    events = [{"choices": [{"delta": delta}]} for delta in deltas]

    exchange = read("https://api.deepseek.com/chat/completions", {"model": "m", "messages": []}, events)

    first = {"type": "tool_call", "id": "c0", "name": "first", "arguments": {}}
    assert exchange.reply.messages[0]["parts"] == [{"type": "reasoning", "content": "Hm."}, first, CALL]
    assert exchange.provider == "deepseek"


def test_openai_responses():
    from openai.types import responses

    summary = {"type": "summary_text", "text": "Look it up."}
    thought = {"type": "reasoning", "id": "rs1", "summary": [summary], "encrypted_content": "c2ln"}
    call = {"type": "function_call", "call_id": "c1", "name": "lookup", "arguments": "".join(FRAGMENTS)}
    image = {"type": "input_image", "detail": "auto", "image_url": f"data:image/png;base64,{PNG}"}
    request = {
        "model": "gpt-5",
        "max_output_tokens": 99,
        "previous_response_id": "r0",
        "text": {"format": {"type": "json_schema", "name": "order", "schema": SCHEMA}},
        "tools": [{**TOOL, "strict": False}],
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Is this mine?"}, image]},
            thought,
            call,
            {"type": "function_call_output", "call_id": "c1", "output": "yes"},
        ],
    }
    usage = {
        "input_tokens": 100,
        "output_tokens": 30,
        "total_tokens": 130,
        "input_tokens_details": {"cached_tokens": 80, "cache_write_tokens": 5},
        "output_tokens_details": {"reasoning_tokens": 20},
    }
    opening = {"id": "r1", "object": "response", "created_at": 1, "model": "gpt-5", "status": "in_progress"}
    opening |= {"output": [], "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    response = {**opening, "status": "completed", "output": [thought, call], "usage": usage}
    at = {"output_index": 0, "item_id": "rs1", "summary_index": 0}
    named = [
        ("created", {"response": opening}),
        ("output_item.added", {"output_index": 0, "item": {**thought, "summary": []}}),
        ("reasoning_summary_part.added", {**at, "part": {**summary, "text": ""}}),
        *(("reasoning_summary_text.delta", {**at, "delta": text}) for text in ("Look ", "it up.")),
        ("output_item.added", {"output_index": 1, "item": {**call, "arguments": ""}}),
        *(("function_call_arguments.delta", {"output_index": 1, "item_id": "f", "delta": text}) for text in FRAGMENTS),
        ("completed", {"response": response}),
    ]
    events = [{"type": f"response.{name}", "sequence_number": 0, **event} for name, event in named]
    failure = {"type": "error", "code": "server_error", "message": "Sorry", "sequence_number": 0}
    conforms(request, responses.response_create_params.ResponseCreateParamsNonStreaming)
    conforms([*events, failure], list[responses.ResponseStreamEvent])

    for reply in (response, events):
        exchange = read("/v1/responses", request, reply)
        counts = {"reasoning.output_tokens": 20, "cache_write.input_tokens": 5}
        assert_conversation(exchange, [THOUGHT | {"id": "rs1"}, CALL], result("yes"), counts)
    assert exchange.prompt.parameters["request.previous_response.id"] == "r0"
    failed = read("/v1/responses", request, [*events[:-1], failure]).reply
    assert failed.messages == [
        {"role": "assistant", "parts": [THOUGHT | {"id": "rs1"}, CALL], "finish_reason": "error"}
    ]
    assert (failed.id, failed.error) == ("r1", "server_error")


def test_anthropic():
    from anthropic import types
    from anthropic.types.beta import BetaMessageThreadParam

    thought = {"type": "thinking", "thinking": "Look it up.", "signature": "c2ln"}
    call = {"type": "tool_use", "id": "c1", "name": "lookup", "input": {"id": "A-1"}}
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    question = {"type": "text", "text": "Is this mine?", "cache_control": {"type": "ephemeral"}}
    request = {
        "model": "claude-haiku-4-5",
        "max_tokens": 99,
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
        "tools": [{"name": "lookup", "description": "Finds an order.", "input_schema": SCHEMA}],
        "messages": [
            {"role": "user", "content": [question, image]},
            {"role": "assistant", "content": [thought, call]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "yes"}]},
        ],
    }
    thread = {"type": "continue", "previous_message_id": "r0"}
    usage = {"input_tokens": 15, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 5, "output_tokens": 1}
    final = {"output_tokens": 30, "output_tokens_details": {"thinking_tokens": 20}}
    opening = {"id": "r1", "type": "message", "role": "assistant", "model": "claude", "content": [], "usage": usage}
    response = {**opening, "content": [thought, call], "stop_reason": "tool_use", "usage": usage | final}
    deltas = [
        (0, {"type": "thinking_delta", "thinking": "Look it up."}),
        (0, {"type": "signature_delta", "signature": "c2ln"}),
        *((1, {"type": "input_json_delta", "partial_json": text}) for text in FRAGMENTS),
    ]
    events = [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": {**thought, "thinking": "", "signature": ""}},
        {"type": "content_block_start", "index": 1, "content_block": {**call, "input": {}}},
        *({"type": "content_block_delta", "index": index, "delta": delta} for index, delta in deltas),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {**final, "input_tokens": None}},
    ]
    conforms(request, types.message_create_params.MessageCreateParamsNonStreaming)
    conforms(thread, BetaMessageThreadParam)
    conforms(response, types.Message)
    conforms(events, list[types.RawMessageStreamEvent])

    for reply in (response, events):
        exchange = read("/v1/messages?beta=true", {**request, "thread": thread}, reply)
        counts = {"reasoning.output_tokens": 20, "cache_write.input_tokens": 5}
        assert_conversation(exchange, [THOUGHT, CALL], result("yes"), counts)
    assert exchange.prompt.parameters["request.previous_response.id"] == "r0"


def test_gemini():
    from google.genai import types

    call = {"functionCall": {"id": "c1", "name": "lookup", "args": {"id": "A-1"}}}
    model_turn = {
        "role": "model",
        "parts": [{"text": "Look it up.", "thought": True, "thoughtSignature": "c2ln"}, call],
    }
    image = {"inline_data": {"mime_type": "image/png", "data": PNG.replace("+", "-").replace("/", "_")}}
    answered = {"functionResponse": {"id": "c1", "name": "lookup", "response": {"mine": True}}}
    schema = {"type": "OBJECT", "properties": {"id": {"type": "STRING"}}}
    request = {
        "cachedContent": "cachedContents/1",
        "generationConfig": {"maxOutputTokens": 99, "responseMimeType": "application/json"},
        "tools": [
            {"functionDeclarations": [{"name": "lookup", "description": "Finds an order.", "parameters": schema}]}
        ],
        "contents": [
            {"parts": [{"text": "Is this mine?"}, image]},
            model_turn,
            {"role": "user", "parts": [answered]},
        ],
    }
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 80, "candidatesTokenCount": 10}
    usage["thoughtsTokenCount"] = 20
    response = {"candidates": [{"content": model_turn, "finishReason": "STOP"}], "usageMetadata": usage}
    pieces = [
        {"text": "Look ", "thought": True},
        {"text": "it up.", "thought": True, "thoughtSignature": "c2ln"},
        {"functionCall": {"id": "c1", "name": "lookup", "willContinue": True}},
        {"functionCall": {"partialArgs": [{"jsonPath": "$.id", "stringValue": "A-"}], "willContinue": True}},
        {"functionCall": {"partialArgs": [{"jsonPath": "$.id", "stringValue": "1"}]}},
    ]
    events = [{"candidates": [{"content": {"role": "model", "parts": [piece]}}]} for piece in pieces]
    events.append({**response, "candidates": [{"content": {"parts": [{"text": ""}]}, "finishReason": "STOP"}]})
    blocked = {"promptFeedback": {"blockReason": "SAFETY"}}
    conforms(request["contents"], list[types.Content])
    conforms(request["tools"], list[types.Tool])
    conforms(request["generationConfig"], types.GenerationConfig)
    conforms([response, blocked, *events], list[types.GenerateContentResponse])

    path = "/v1beta/models/gemini-3:streamGenerateContent"
    for target, reply in [(path.replace("streamG", "g"), response), (path, events), (f"{path}?alt=sse", events)]:
        exchange = read(target, request, reply)
        counts = {"reasoning.output_tokens": 20}
        assert_conversation(exchange, [THOUGHT, CALL], result({"mine": True}, name="lookup"), counts)
    assert exchange.prompt.messages[0]["parts"] == [{"type": "cached_content", "id": "cachedContents/1"}]
    assert read(path, request, events, cut=9).reply.messages[0]["parts"] == [THOUGHT, CALL]
    assert read(path, request, blocked).reply.messages[0]["finish_reason"] == "content_filter"
    assert (
        read(path, request, [events[0], {"error": {"code": 503, "status": "UNAVAILABLE"}}]).reply.error == "UNAVAILABLE"
    )


def test_gemini_interactions():
    from google.genai.interactions import CreateModelInteraction, Interaction

    image = {"type": "image", "mime_type": "image/png", "data": PNG}
    thought = {"type": "thought", "signature": "c2ln", "summary": [{"type": "text", "text": "Look it up."}]}
    call = {"type": "function_call", "id": "c1", "name": "lookup", "arguments": {"id": "A-1"}}
    steps = [
        {"type": "user_input", "content": [{"type": "text", "text": "Is this mine?"}, image]},
        thought,
        call,
        {"type": "function_result", "call_id": "c1", "result": "yes"},
    ]
    request = {"model": "gemini-3", "input": steps, "tools": [TOOL], "generation_config": {"max_output_tokens": 99}}
    request["response_format"] = {"type": "text", "mime_type": "application/json"}
    counts = {"input": 90, "tool_use": 10, "cached": 80, "output": 10, "thought": 20}
    ending = {
        "id": "i1",
        "status": "requires_action",
        "usage": {f"total_{name}_tokens": counts[name] for name in counts},
    }
    deltas = [
        (0, {"type": "thought_summary", "content": thought["summary"][0]}),
        (0, {"type": "thought_signature", "signature": "c2ln"}),
        *((1, {"type": "arguments_delta", "arguments": fragment}) for fragment in FRAGMENTS),
    ]
    events = [
        {"event_type": "interaction.created", "interaction": {"id": "i1", "status": "in_progress"}},
        {"event_type": "step.start", "index": 0, "step": {"type": "thought"}},
        {"event_type": "step.start", "index": 1, "step": call | {"arguments": {}}},
        *({"event_type": "step.delta", "index": index, "delta": delta} for index, delta in deltas),
        {"event_type": "interaction.completed", "interaction": ending},
    ]
    CreateModelInteraction.model_validate(request)
    Interaction.model_validate(whole := ending | {"steps": [*steps, thought, call]})

    for reply in (whole, events):
        exchange = read("/v1beta/interactions", request, reply)
        assert_conversation(exchange, [THOUGHT, CALL], result("yes"), {"reasoning.output_tokens": 20})
    assert read("/v1beta/interactions", request, events[:-1]).reply.messages[0]["finish_reason"] == "error"


@pytest.mark.parametrize("lists_the_message", [True, False])
def test_anthropics_compaction_adds_to_a_calls_tokens(lists_the_message):
    own = {"input_tokens": 20, "cache_read_input_tokens": 5, "output_tokens": 3}
    compaction = {"type": "compaction", "input_tokens": 900, "cache_creation_input_tokens": 70, "output_tokens": 40}
    usage = own | {"iterations": [compaction, *[own | {"type": "message"}] * lists_the_message]}
    stream = [
        {"type": "message_start", "message": {"usage": own}},
        {"type": "message_delta", "delta": {}, "usage": usage},
    ]

    for reply in ({"content": [], "usage": usage}, stream):
        assert read("/v1/messages", {"model": "m", "messages": []}, reply).reply.usage == {
            "input_tokens": 995,
            "output_tokens": 43,
            "cache_read.input_tokens": 5,
            "cache_write.input_tokens": 70,
        }


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        ({"prompt_cache_hit_tokens": 80}, {"cache_read.input_tokens": 80}),
        ({"cache_creation_input_tokens": 80}, {"cache_write.input_tokens": 80}),
        (
            {"total_tokens": 137, "completion_tokens_details": {"reasoning_tokens": 7}},
            {"output_tokens": 37, "reasoning.output_tokens": 7},
        ),
    ],
)
def test_a_compatible_server_that_counts_in_its_own_way(usage, counts):
    reply = {"usage": {"prompt_tokens": 100, "completion_tokens": 30, **usage}}
    exchange = read("/v1/chat/completions", {"model": "m", "messages": []}, reply)
    assert exchange.reply.usage == {"input_tokens": 100, "output_tokens": 30, **counts}


def test_bedrock():
    from botocore import session, validate

    thought = {"reasoningContent": {"reasoningText": {"text": "Look it up.", "signature": "c2ln"}}}
    use = {"toolUseId": "c1", "name": "lookup"}
    model_turn = {"role": "assistant", "content": [thought, {"toolUse": {**use, "input": {"id": "A-1"}}}]}
    image = {"image": {"format": "png", "source": {"bytes": PNG}}}
    cache = {"cachePoint": {"type": "default"}}
    spec = {"name": "lookup", "description": "Finds an order.", "inputSchema": {"json": SCHEMA}}
    structure = {"jsonSchema": {"schema": json.dumps(SCHEMA)}}
    request = {
        "inferenceConfig": {"maxTokens": 99},
        "outputConfig": {"textFormat": {"type": "json_schema", "structure": structure}},
        "toolConfig": {"tools": [{"toolSpec": spec}, cache]},
        "messages": [
            {"role": "user", "content": [{"text": "Is this mine?"}, image, cache]},
            model_turn,
            {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": [{"text": "yes"}]}}]},
        ],
    }
    usage = {"inputTokens": 15, "cacheReadInputTokens": 80, "cacheWriteInputTokens": 5, "outputTokens": 30}
    measures = {"usage": {**usage, "totalTokens": 130}, "metrics": {"latencyMs": 1}}
    response = {"output": {"message": model_turn}, "stopReason": "tool_use", **measures}
    thinking = [{"text": "Look "}, {"text": "it up."}, {"signature": "c2ln"}]
    events = [
        {"messageStart": {"role": "assistant"}},
        *({"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"reasoningContent": piece}}} for piece in thinking),
        {"contentBlockStart": {"contentBlockIndex": 1, "start": {"toolUse": use}}},
        *({"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"toolUse": {"input": text}}}} for text in FRAGMENTS),
        {"messageStop": {"stopReason": "tool_use"}},
        {"metadata": measures},
    ]
    failure = {"throttlingException": {"message": "Slow down"}}
    service = session.get_session().get_service_model("bedrock-runtime")
    validate.validate_parameters({**request, "modelId": "nova"}, service.operation_model("Converse").input_shape)
    validate.validate_parameters(response, service.operation_model("Converse").output_shape)
    for event in [*events, failure]:
        validate.validate_parameters({"stream": event}, service.operation_model("ConverseStream").output_shape)

    for action, reply in [("converse", response), ("converse-stream", events)]:
        exchange = read(f"/model/amazon.nova-pro-v1%3A0/{action}", request, reply)
        assert_conversation(exchange, [THOUGHT, CALL], result([{"text": "yes"}]), {"cache_write.input_tokens": 5})
    assert exchange.prompt.model == "amazon.nova-pro-v1:0"
    failed = read("/model/nova/converse-stream", request, [*events[:4], failure, events[4]], cut=9).reply
    assert failed.messages == [{"role": "assistant", "parts": [THOUGHT], "finish_reason": "error"}]
    assert failed.error == "throttlingException"
    named = [["x-amzn-ErrorType", "ValidationException:http://example.com/"]]
    refused = read("/model/nova/converse", request, {"message": "No"}, status=400, headers=named).reply
    assert (refused.messages, refused.error) == ([], "ValidationException")


@pytest.mark.parametrize(
    ("target", "body", "reply"),
    [
        ("/v1/embeddings", {"model": "embedding-1", "input": "a", "dimensions": 8}, {"usage": {"prompt_tokens": 3}}),
        (
            "/v1beta/models/embedding-1:embedContent",
            {"content": {"parts": [{"text": "a"}]}, "outputDimensionality": 8},
            {"usageMetadata": {"promptTokenCount": 3}},
        ),
        (
            "/v1/publishers/google/models/embedding-1:predict",
            {"instances": [{"content": "a"}], "parameters": {"outputDimensionality": 8}},
            {"predictions": [{"embeddings": {"statistics": {"token_count": 3.0}}}]},
        ),
    ],
)
def test_embeddings(target, body, reply):
    exchange = read(target, body, reply)

    assert (exchange.name, exchange.reply.usage) == ("embeddings embedding-1", {"input_tokens": 3})
    assert exchange.prompt.messages == [{"role": "user", "parts": [{"type": "text", "content": "a"}]}]
    assert exchange.prompt.parameters == {"embeddings.dimension.count": 8}


@pytest.mark.parametrize(
    ("target", "body"),
    [
        ("/v1/messages", {"to": "+15550100", "text": "Hello"}),
        ("/v1/messages", {"messages": [{"role": "customer", "content": "Hello"}]}),
        ("/v1/messages/count_tokens", {"model": "claude", "messages": []}),
        ("/surveys/1/responses", {"input": "Very satisfied"}),
        ("/cars/1/responses", {"model": "Corolla", "rating": 5}),
        ("/index/embeddings", {"input": "a", "vector": [0.1]}),
        ("/model/amazon.nova-pro-v1/invoke", {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}),
        ("/v1/chat/completions", ["not", "an", "object"]),
    ],
)
def test_a_similar_request_is_not_a_model_call(target, body):
    assert read(target, body, {}) is None


def test_an_ollama_stream_may_end_without_a_message_and_with_odd_counts():
    request = {"model": "m", "messages": [{"role": "tool", "name": "look", "content": "one"}]}
    last = {"done": True, "eval_count": 3, "prompt_eval_count": 2**70}
    call = read("/api/chat", request, [{"message": {"content": "Hello"}, "done": False}, last])

    assert call.prompt.messages[0]["parts"][0]["name"] == "look"
    assert call.reply.messages[0]["parts"] == [{"type": "text", "content": "Hello"}]
    assert call.reply.usage == {"output_tokens": 3}


def test_a_cohere_stream_may_start_its_blocks_with_null():
    def event(kind, **message):
        return {"type": kind, "index": 0, "delta": {"message": message}}

    events = [
        event("content-start", content={"type": "text", "text": None}),
        event("content-delta", content={"text": "Hello"}),
        event("tool-call-start", tool_calls={"id": "a", "function": {"name": "look", "arguments": None}}),
        event("tool-call-delta", tool_calls={"function": {"arguments": "{}"}}),
        {"type": "message-end", "delta": {"usage": {"tokens": {"input_tokens": float("inf"), "output_tokens": 3.0}}}},
    ]
    reply = read("/v2/chat", {"model": "m", "messages": []}, events).reply

    assert [part["type"] for part in reply.messages[0]["parts"]] == ["text", "tool_call"]
    assert reply.usage == {"output_tokens": 3}
