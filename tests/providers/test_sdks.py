"""Each real SDK against the local provider: what the store says of its calls, and their replay."""

import json
import re

import pytest

from tests.support.preloading import preload

PRELUDE = """
import asyncio, os
URL = os.environ["PROVIDER_URL"]
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}}
ASK = [{"role": "user", "content": "Refund my order."}]
"""
OPENAI = """
import openai
client = openai.OpenAI(base_url=URL + "/v1", api_key="sk-test-key")
azure = openai.AzureOpenAI(azure_endpoint=URL, api_key="sk-test-key", api_version="2024-10-21")
tool = {"name": "lookup_order", "parameters": SCHEMA}
chat = dict(model="gpt-4o-mini", messages=[{"role": "system", "content": "Be brief."}, *ASK])
responses = dict(model="gpt-4o-mini", instructions="Be brief.", input=ASK)

print(azure.chat.completions.create(**chat).choices[0].message.content)
with client.chat.completions.stream(
    **chat, tools=[{"type": "function", "function": tool}], stream_options={"include_usage": True}
) as stream:
    print(stream.get_final_completion().choices[0].message.tool_calls)
print(azure.responses.create(**responses).output_text)
with client.responses.stream(**responses, tools=[{"type": "function", **tool}]) as stream:
    print(stream.get_final_response().output)
print(azure.embeddings.create(model="embedder", input=["a", "b"]).data)
with client.responses.stream(**responses) as stream:
    streamed = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
    print(streamed if streamed == stream.get_final_response().output_text else "they differ")
"""
ANTHROPIC = """
import anthropic
client = anthropic.Anthropic(base_url=URL, api_key="sk-test-key")
vertex = anthropic.AnthropicVertex(base_url=URL + "/v1", region="global", project_id="shop", access_token="test-token")
bedrock = anthropic.AnthropicBedrock(base_url=URL, aws_region="us-east-1", aws_access_key="id", aws_secret_key="key")
ask = dict(model="claude-haiku-4-5", max_tokens=99, system="Be brief.", messages=ASK)

print(client.messages.create(**ask).content)
with client.messages.stream(**ask, tools=[{"name": "lookup_order", "input_schema": SCHEMA}]) as stream:
    print(stream.get_final_message().content)
print(vertex.messages.create(**ask).content)
with bedrock.messages.stream(**ask) as stream:
    print(stream.get_final_text())
"""
GEMINI = """
import json, urllib.request
from google import genai
client = genai.Client(api_key="test-key", http_options={"base_url": URL})
ask = dict(model="gemini-2.5-flash", contents="Refund my order.", config={"system_instruction": "Be brief."})
tools = [{"function_declarations": [{"name": "lookup_order", "parameters_json_schema": SCHEMA}]}]

print(client.models.generate_content(**ask).text)
for chunk in client.models.generate_content_stream(**ask | {"config": ask["config"] | {"tools": tools}}):
    print(chunk.function_calls)
print(client.models.embed_content(model="gemini-embedding-001", contents=["a", "b"]).embeddings)
body = {"contents": [{"parts": [{"text": "Refund my order."}]}], "system_instruction": {"parts": {"text": "Be brief."}}}
address = URL + "/v1beta/models/gemini-2.5-flash:streamGenerateContent"
request = urllib.request.Request(address, json.dumps(body).encode(), {"Content-Type": "application/json"})
print(json.load(urllib.request.urlopen(request)))

async def through_aiohttp():
    print((await client.aio.models.generate_content(**ask)).text)
    print("".join([chunk.text async for chunk in await client.aio.models.generate_content_stream(**ask)]))
    await client.aio.aclose()

asyncio.run(through_aiohttp())
"""
BEDROCK = """
import boto3
client = boto3.client("bedrock-runtime", endpoint_url=URL)
ask = dict(
    modelId="arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.amazon.nova-pro-v1:0",
    system=[{"text": "Be brief."}, {"cachePoint": {"type": "default"}}],
    messages=[{"role": "user", "content": [{"text": "Refund my order."}]}],
)
tools = {"tools": [{"toolSpec": {"name": "lookup_order", "inputSchema": {"json": SCHEMA}}}]}

print(client.converse(**ask))
print(list(client.converse_stream(**ask, toolConfig=tools)["stream"]))
events = client.converse_stream(**ask)["stream"]
print("".join(event["contentBlockDelta"]["delta"]["text"] for event in events if "contentBlockDelta" in event))
"""
AZURE = "azure.ai.openai"
PROGRAMS = {
    "openai": (OPENAI, [AZURE, "openai", "openai", "openai", AZURE, "openai"]),
    "anthropic": (ANTHROPIC, ["anthropic", "anthropic", "gcp.vertex_ai", "aws.bedrock"]),
    "gemini": (GEMINI, ["gcp.gemini"] * 6),
    "bedrock": (BEDROCK, ["aws.bedrock"] * 3),
}
LIBRARIES = {"openai": "openai.resources", "anthropic": "anthropic", "gemini": "google.genai", "bedrock": "boto3"}
AWS = {
    "AWS_ACCESS_KEY_ID": "AKIATESTTESTTEST",
    "AWS_SECRET_ACCESS_KEY": "test-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
}
EDITED = "No refund today, and here are many more words to say so. "


@pytest.mark.parametrize(
    "sdk", ["openai", "bedrock", *(pytest.param(sdk, marks=pytest.mark.slow) for sdk in ("anthropic", "gemini"))]
)
def test_an_sdks_calls_are_read_replayed_and_edited(project, sdk):
    program, providers = PROGRAMS[sdk]
    project.write("agent.py", PRELUDE + program)
    preload(project, LIBRARIES[sdk])
    usual, project.env = project.env, project.env | AWS
    recorded = project.record()
    project.env = usual
    assert "otr: warning" not in recorded.stderr

    calls = project.sql('from model_calls union all by name from embedding_calls order by "index"')
    assert [call["provider"] for call in calls] == providers
    for call, logged in zip(calls, project.provider.log, strict=True):
        if "embeddings" in logged["api"]:
            assert call["name"].startswith("embeddings ")
        else:
            _assert_reply(call, logged["reply"])
    assert len({call["prompt_hash"] for call in calls} - {None}) == 1

    script = project.script()
    assert "run.file(" not in script and "\\x00" not in script
    replayed = project.replay_script()
    assert (replayed.stdout, replayed.report["verdict"]) == (recorded.stdout, "identical")

    answer = recorded.stdout.splitlines()[-1]
    assert re.search(rf'reply=\[?\s*"{re.escape(answer)}"', script)
    project.edit("replay_test.py", f'"{answer}"', f'"{EDITED}"', 1)
    assert project.replay_script(status=1).stdout.splitlines()[-1] == EDITED


def _assert_reply(call, reply):
    for column in ("request_model", "input_tokens", "output_tokens"):
        assert call[column] == reply[column]
    assert call["response_model"] == (None if "nova" in call["request_model"] else reply["response_model"])
    assert _value(call["input_messages"])[-1] == {
        "role": "user",
        "parts": [{"type": "text", "content": "Refund my order."}],
    }
    tool_calls = [{"type": "tool_call", **requested} for requested in reply["tool_calls"]]
    assert _value(call["output_messages"]) == [
        {
            "role": "assistant",
            "parts": tool_calls or [{"type": "text", "content": reply["text"]}],
            "finish_reason": "tool_call" if tool_calls else "stop",
        }
    ]


def _value(column):
    return json.loads(column) if isinstance(column, str) else column


@pytest.mark.slow
def test_the_aiohttp_transports_of_openai_and_anthropic(project):
    project.write(
        "agent.py",
        PRELUDE
        + """
import anthropic, openai

async def main():
    transport = openai.DefaultAioHttpClient()
    async with openai.AsyncOpenAI(base_url=URL + "/v1", api_key="sk-test-key", http_client=transport) as client:
        print((await client.chat.completions.create(model="gpt-4o-mini", messages=ASK)).choices)
        async for chunk in await client.chat.completions.create(model="gpt-4o-mini", messages=ASK, stream=True):
            print(chunk.choices)
    transport = anthropic.DefaultAioHttpClient()
    async with anthropic.AsyncAnthropic(base_url=URL, api_key="sk-test-key", http_client=transport) as client:
        async with client.messages.stream(model="claude-haiku-4-5", max_tokens=99, messages=ASK) as stream:
            print(await stream.get_final_text())

asyncio.run(main())
""",
    )
    project.round_trip()

    texts = [call["output_text"] for call in project.sql('select output_text from model_calls order by "index"')]
    assert texts == [logged["reply"]["text"] for logged in project.provider.log]


def test_errors_kept_history_and_look_alikes(project):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    block = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Half"}}
    project.provider.give("midway", [block, overloaded])
    project.provider.give("refused", overloaded, 529)
    project.provider.give("sms", {"sid": "SM1"})
    project.agent("""
        import otel_agent_replay as otr
        request = {"model": "claude-haiku-4-5", "messages": [{"role": "user", "content": "Hi"}]}
        for name in ("midway", "refused"):
            try:
                fetch(f"/given/{name}/v1/messages", request)
            except ValueError as error:
                print(error)
            except OSError as error:
                print(error.read())
        print(fetch("/given/sms/v1/messages", {"to": "+15550100", "messages": [{"content": "Your parcel is here"}]}))
        kept = {"model": "gpt-4o-mini", "input": "Hi", "conversation": "conv_1"}
        fetch("/v1/responses", kept)
        with otr.correlate(conversation_id="ticket-42"):
            fetch("/v1/responses", kept)
    """)
    project.round_trip()

    midway, refused, sms, *_ = project.show()["steps"]
    assert midway["output"] == [
        {"role": "assistant", "parts": [{"type": "text", "content": "Half"}], "finish_reason": "error"}
    ]
    assert "Overloaded" in midway["response"]["body"]
    assert (refused["outcome"], refused["response"]["body"]) == ("error", overloaded)
    assert (sms["kind"], sms["output"]["body"]) == ("http", {"sid": "SM1"})
    spans = project.sql("select attributes from spans where name like 'chat %' order by started_at")
    calls = [_value(span["attributes"]) for span in spans]
    assert [attributes["error.type"] for attributes in calls[:2]] == ["overloaded_error"] * 2
    assert [attributes["gen_ai.conversation.id"] for attributes in calls[2:]] == ["conv_1", "ticket-42"]
