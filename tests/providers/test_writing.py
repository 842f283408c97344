"""An answer written in each API: read back by our own readers, and by each real SDK."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_agent_replay.model.messages import Reply
from otel_agent_replay.model.run import Http
from otel_agent_replay.providers import exchange, failures, parts, responses

ASK = [{"role": "user", "content": "Refund my order."}]
CHAT = {"model": "m", "messages": ASK}
CLAUDE_ELSEWHERE = {"anthropic_version": "1", "messages": ASK}
GEMINI = {"contents": [{"parts": [{"text": "Refund my order."}]}]}
CONVERSE = {"messages": [{"role": "user", "content": [{"text": "Refund my order."}]}]}
REQUESTS = [
    ("/v1/chat/completions", CHAT),
    ("/v1/chat/completions", CHAT | {"stream": True, "stream_options": {"include_usage": True}}),
    ("/v1/responses", {"model": "m", "input": ASK}),
    ("/v1/responses", {"model": "m", "input": ASK, "stream": True}),
    ("/v1/messages", CHAT),
    ("/v1/messages", CHAT | {"stream": True}),
    ("/model/m/invoke-with-response-stream", CLAUDE_ELSEWHERE),
    ("/v1beta/models/m:generateContent", GEMINI),
    ("/v1beta/models/m:streamGenerateContent", GEMINI),
    ("/v1beta/models/m:streamGenerateContent?alt=sse", GEMINI),
    ("/model/m/converse", CONVERSE),
    ("/model/m/converse-stream", CONVERSE),
    ("/v1/agents/completions#stream", {"agent_id": "m", "messages": ASK, "stream": True}),
]

texts = st.text(min_size=1, max_size=30)
arguments = st.dictionaries(texts, st.none() | st.integers() | texts | st.lists(st.booleans(), max_size=2), max_size=3)
calls = st.lists(st.builds(parts.tool_call, texts, texts, arguments), max_size=3, unique_by=lambda call: call["id"])


@st.composite
def replies(draw):
    reply_parts = [kind(text) for kind in (parts.reasoning, parts.text) if (text := draw(st.none() | texts))] + draw(
        calls
    )
    answer = parts.answer(reply_parts, draw(st.sampled_from(["stop", "length", "content_filter"])), {})
    cached, fresh, output_tokens = (draw(st.integers(1, 10**6)) for _ in range(3))
    usage = {"input_tokens": cached + fresh, "output_tokens": output_tokens, "cache_read.input_tokens": cached}
    return Reply(draw(texts), draw(texts), [answer], usage)


def read_back(path, request, reply, message=""):
    url = f"http://localhost{path}"
    head, pieces = responses.respond(url, request, reply, message)
    call = {"method": "POST", "url": url, "headers": {}}
    return exchange.parse(Http(call, json.dumps(request).encode(), head, pieces)).reply


@given(replies())
@settings(derandomize=True, max_examples=100, deadline=None, database=None)
def test_what_is_written_is_read_back(reply):
    for path, request in REQUESTS:
        parsed = read_back(path, request, reply)

        parsed.usage = {name: count for name, count in parsed.usage.items() if count}
        assert parsed == (replace(reply, id=None, model=None) if "converse" in path else reply), path


@given(replies())
@settings(derandomize=True, max_examples=50, deadline=None, database=None)
def test_an_api_that_holds_less_keeps_the_text_and_the_calls(reply):
    def content(reply):
        kept = (part for part in reply.messages[0]["parts"] if part["type"] != "reasoning")
        return [part | {"id": None} for part in kept], reply.usage["input_tokens"], reply.usage["output_tokens"]

    requests = {
        "/api/chat": CHAT,
        "/v2/chat": CHAT,
        "/v1/chat": {"message": "Hi"},
        "/v1/conversations": {"inputs": "Hi"},
        "/v1beta/interactions": {"model": "m", "input": "Hi"},
    }
    for path, request in requests.items():
        for stream in (True, False):
            assert content(read_back(path, request | {"stream": stream}, reply)) == content(reply), path


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat", {"message": "Hello"}),
        ("/v1/chat", {"message": "Hello", "stream": False, "to": "ann"}),
        ("/v2/chat", {"messages": ASK}),
        ("/api/chat", {"messages": ASK}),
        ("/api/generate", {"model": "invoice"}),
        ("/v1/embed", {"model": "player", "url": "https://example.com"}),
        ("/v1/conversations", {"items": []}),
        ("/v1/interactions", {"customer": "ann", "input": "Hello"}),
    ],
)
def test_another_services_request_at_a_model_apis_path_is_no_model_call(path, body):
    call = {"method": "POST", "url": f"http://localhost{path}", "headers": {}}
    assert exchange.parse(Http(call, json.dumps(body).encode())) is None


def test_ids_that_the_trace_lacks_are_distinct_and_repeatable():
    reply = Reply(messages=[parts.answer([parts.tool_call(None, "a", {})] * 2, "stop", {})])

    parsed = read_back("/v1/chat/completions", CHAT, reply)

    assert parsed.model == "m"
    assert len({parsed.id, *(part["id"] for part in parsed.messages[0]["parts"])} - {None}) == 3
    assert parsed == read_back("/v1/chat/completions", CHAT, reply)


@pytest.mark.parametrize(
    ("error", "message", "status"),
    [
        ("429", "", 429),
        ("openai.RateLimitError", "", 429),
        ("InternalServerError", "Error code: 503 - {'error': {}}", 503),
        ("ClientError", "403 PERMISSION_DENIED. {}", 403),
        ("ClientError", "An error occurred (ThrottlingException) when calling the Converse operation", 429),
        ("ModelHTTPError", "status_code: 404, model_name: m", 404),
        ("overloaded_error", "", 529),
        ("invalid_api_key", "", 401),
        ("BadRequestError", "max_tokens must be at least 512", 400),
        ("_OTHER", "", 500),
    ],
)
def test_a_failures_status_comes_from_its_type_and_message(error, message, status):
    assert failures.status_of(error, message) == status


TEXT, CALL = "Merci,  Zoë!\n返金済み 🎉", parts.tool_call("call_1", "refund", {"order": "A 1", "amount": 1.5})
ANSWER = Reply(
    "id_1",
    "m-2024",
    [parts.answer([parts.reasoning("It is broken.", "c2ln"), parts.text(TEXT), CALL], "stop", {})],
    {"input_tokens": 7, "output_tokens": 3},
    vectors=[[0.5, -1.0], [0.25, 2.0]],
)
WANTED = TEXT, "call_1", "refund", CALL["arguments"], 7, 3
LIMITED = Reply(error="RateLimitError")


@pytest.fixture
def server():
    """Answers every request with its `reply`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            head, pieces = responses.respond(self.path, request, self.server.reply, "Slow down.")
            self.send_response(head["status"])
            for header in head["headers"]:
                self.send_header(*header)
            self.end_headers()
            self.wfile.writelines(pieces)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.reply, http_server.url = ANSWER, f"http://127.0.0.1:{http_server.server_port}"
        threading.Thread(target=http_server.serve_forever, args=(0.02,), daemon=True).start()
        yield http_server
        http_server.shutdown()


def test_the_openai_sdk_reads_it(server):
    import openai

    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="key", _strict_response_validation=True)
    with client.chat.completions.stream(**CHAT, stream_options={"include_usage": True}) as stream:
        completions = [stream.get_final_completion(), client.chat.completions.create(**CHAT)]
    with client.responses.stream(model="m", input=ASK) as stream:
        assert "".join(event.delta for event in stream if event.type == "response.output_text.delta") == TEXT
        responses = [stream.get_final_response(), client.responses.create(model="m", input=ASK)]

    for response in completions:
        message, usage = response.choices[0].message, response.usage
        [call] = message.tool_calls
        used = call.id, call.function.name, json.loads(call.function.arguments)
        assert (message.content, *used, usage.prompt_tokens, usage.completion_tokens) == WANTED
    for response in responses:
        call, usage = response.output[-1], response.usage
        used = call.call_id, call.name, json.loads(call.arguments)
        assert (response.output_text, *used, usage.input_tokens, usage.output_tokens) == WANTED
    lenient = openai.OpenAI(base_url=f"{server.url}/v1", api_key="key")
    for options in ({}, {"encoding_format": "float"}):
        embedded = lenient.embeddings.create(model="m", input=["a", "b"], **options)
        assert [item.embedding for item in embedded.data] == ANSWER.vectors
    server.reply = LIMITED
    with pytest.raises(openai.RateLimitError, match="Slow down"):
        client.responses.create(model="m", input=ASK, stream=True)


def test_the_anthropic_sdk_reads_it(server):
    import anthropic

    client = anthropic.Anthropic(base_url=server.url, api_key="key", _strict_response_validation=True)
    bedrock = anthropic.AnthropicBedrock(base_url=server.url, aws_region="r", aws_access_key="a", aws_secret_key="b")

    for sdk in (client, bedrock):
        with sdk.messages.stream(**CHAT, max_tokens=9) as stream:
            messages = [stream.get_final_message(), sdk.messages.create(**CHAT, max_tokens=9)]
        for response in messages:
            thought, text, call = response.content
            assert (thought.thinking, thought.signature, response.stop_reason) == ("It is broken.", "c2ln", "tool_use")
            assert (
                text.text,
                call.id,
                call.name,
                call.input,
                response.usage.input_tokens,
                response.usage.output_tokens,
            ) == WANTED
    server.reply = LIMITED
    with pytest.raises(anthropic.RateLimitError, match="Slow down"):
        client.messages.create(**CHAT, max_tokens=9)


def test_the_google_sdk_reads_it(server):
    from google import genai

    client = genai.Client(vertexai=False, api_key="key", http_options={"base_url": server.url})
    ask = {"model": "m", "contents": "Refund my order."}

    for chunks in ([client.models.generate_content(**ask)], list(client.models.generate_content_stream(**ask))):
        text, [call], usage = (
            "".join(chunk.text or "" for chunk in chunks),
            chunks[-1].function_calls,
            chunks[-1].usage_metadata,
        )
        assert (text, call.id, call.name, call.args, usage.prompt_token_count, usage.candidates_token_count) == WANTED
    embedded = client.models.embed_content(model="m", contents=["a", "b"])
    assert [item.values for item in embedded.embeddings] == ANSWER.vectors
    server.reply = LIMITED
    with pytest.raises(genai.errors.ClientError, match=r"429 RESOURCE_EXHAUSTED.*Slow down"):
        client.models.generate_content(**ask)


def test_the_google_sdk_reads_an_interaction(server):
    from google import genai

    client = genai.Client(vertexai=False, api_key="key", http_options={"base_url": server.url})
    whole = client.interactions.create(model="m", input="Refund my order.")
    events = list(client.interactions.create(model="m", input="Refund my order.", stream=True))

    text = "".join(
        event.delta.text for event in events if event.event_type == "step.delta" and event.delta.type == "text"
    )
    for interaction in (whole, events[-1].interaction):
        call, usage = interaction.steps[-1], interaction.usage
        assert (text, call.id, call.name, call.arguments, usage.total_input_tokens, usage.total_output_tokens) == WANTED
    assert whole.steps[-2].content[0].text == text


def test_boto3_reads_it(server):
    import boto3
    from botocore.config import Config

    session = boto3.Session(aws_access_key_id="a", aws_secret_access_key="b", region_name="us-east-1")
    client = session.client("bedrock-runtime", endpoint_url=server.url, config=Config(retries={"max_attempts": 0}))

    response = client.converse(modelId="m", **CONVERSE)
    events = list(client.converse_stream(modelId="m", **CONVERSE)["stream"])

    (_, text, call), usage = response["output"]["message"]["content"], response["usage"]
    assert (text["text"], *call["toolUse"].values(), usage["inputTokens"], usage["outputTokens"]) == WANTED
    deltas = [event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event]
    assert "".join(delta.get("text", "") for delta in deltas) == TEXT
    assert json.loads("".join(delta["toolUse"]["input"] for delta in deltas if "toolUse" in delta)) == CALL["arguments"]
    assert (events[-2]["messageStop"]["stopReason"], events[-1]["metadata"]["usage"]) == ("tool_use", usage)
    server.reply = LIMITED
    with pytest.raises(client.exceptions.ThrottlingException, match="Slow down"):
        client.converse(modelId="m", **CONVERSE)


@pytest.mark.parametrize("path", ["/api/chat", "/api/generate", "/v1/chat", "/v2/chat", "/v1/conversations"])
def test_a_secret_that_is_split_between_deltas_is_redacted(project, path):
    key = "sk-" + "Ab3dEf6hIj9kLm2nOp5qRs8tUv1wXy4z"
    request = {"/v1/chat": {"message": "Hi"}, "/v1/conversations": {"inputs": "Hi"}}.get(path, CHAT | {"prompt": "Hi"})
    request |= {"stream": True}
    reply = Reply(messages=[parts.answer([parts.text(f"Use {key[:15]} {key[15:]} now.")], "stop", {})])
    chunks = responses.respond(f"http://localhost{path}", request, reply).chunks
    events = [
        json.loads(chunk[chunk.index(b"{") :].replace(b" " + key[15:].encode(), key[15:].encode())) for chunk in chunks
    ]
    project.provider.give("leak", events)
    project.env["OPENAI_API_KEY"] = key
    url = f"{project.provider.url}/given/leak{path}"
    project.agent(f"import httpx\nprint(httpx.post({url!r}, json={request!r}).status_code)")
    project.record()

    [call] = project.sql("select output_text from model_calls")
    assert call["output_text"].startswith("Use ") and key[15:] not in call["output_text"] + project.script()
