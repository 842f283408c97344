"""What a live fork sends, and where: model ids, URLs, APIs, credentials and signatures."""

import json
import os
from urllib.parse import quote, unquote

import pytest

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.messages import Exchange, Prompt, Reply
from otel_agent_replay.model.run import Http, Run, Step
from otel_agent_replay.model.span import Span
from otel_agent_replay.providers import exchange as exchanges
from otel_agent_replay.providers import parts, responses, settings
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.runner.forks import endpoints, keys
from otel_agent_replay.runner.forks.fork import fork
from otel_agent_replay.runner.forks.models import LiveFailure, LiveModels
from otel_agent_replay.runner.forks.options import ForkOptions
from otel_agent_replay.runner.replay import ReplayOptions
from otel_agent_replay.service import repository
from otel_agent_replay.service.selection import RunId
from otel_agent_replay.traces import dialects
from otel_agent_replay.traces.dialects import normalize
from otel_agent_replay.traces.rebuild import rebuild
from tests.support import request_types
from tests.support.contexts import context_for

PROFILE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
ARN = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc123"
ASK = [{"role": "user", "content": "Hello"}]
CHAT = {"model": "prod", "messages": ASK}
INVOKE = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": ASK}
CONVERSE = {"messages": [{"role": "user", "content": [{"text": "Hello"}]}]}
GEMINI = {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}
AWS_KEYS = {"AWS_ACCESS_KEY_ID": "AKIDMADEUP", "AWS_SECRET_ACCESS_KEY": "made-up-secret-111"}


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    """None of the machine's credentials, and no look-up of its metadata."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "OPENAI_", "GEMINI_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    files = {name: str(tmp_path / name) for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG")}
    for name, value in (files | {"AWS_EC2_METADATA_DISABLED": "true", "OTR_API_KEY": "general"}).items():
        monkeypatch.setenv(name, value)


def ask_live(url, request, **options):
    """Record that `version-1` answered this request, and make it again in a fork."""
    body = json.dumps(request).encode()
    reply = Reply("id", "version-1", [parts.answer([parts.text("Hi")], "stop", {})])
    recorded = Http({"method": "POST", "url": url, "headers": {}}, body, *responses.respond(url, request, reply))
    models = LiveModels(
        Run("ab" * 16, steps=[Step(1, "model", "chat", recorded)]), ForkOptions(live_from=1, **options), []
    )
    return models.ask(url, {}, body, 1), models.warnings


@pytest.mark.parametrize(
    ("path", "request_body", "model", "sent_path", "sent_model"),
    [
        ("/v1/chat/completions", CHAT, None, None, "version-1"),
        ("/openai/v1/chat/completions", CHAT, None, None, "prod"),
        ("/openai/v1/chat/completions", CHAT, "test", None, "test"),
        ("/openai/responses?api-version=2025-04-01", {"model": "prod", "input": "Hi"}, None, None, "prod"),
        ("/openai/deployments/prod/chat/completions?api-version=1", CHAT, None, None, "prod"),
        (
            "/openai/deployments/prod/chat/completions?api-version=1",
            CHAT,
            "test",
            "/openai/deployments/test/chat/completions?api-version=1",
            "test",
        ),
        (f"/model/{PROFILE}/invoke", INVOKE, None, None, None),
        (
            f"/model/{PROFILE}/invoke-with-response-stream",
            INVOKE,
            ARN,
            f"/model/{quote(ARN, safe='')}/invoke-with-response-stream",
            None,
        ),
        (
            f"/model/{ARN}/converse-stream",
            CONVERSE,
            "amazon.nova-pro-v1:0",
            "/model/amazon.nova-pro-v1%3A0/converse-stream",
            None,
        ),
        ("/v1/publishers/anthropic/models/claude@1:rawPredict", INVOKE, None, None, None),
        ("/v1beta/models/gemini:generateContent", GEMINI, None, "/v1beta/models/version-1:generateContent", None),
    ],
)
def test_the_model_is_named_as_its_provider_takes_it(provider, path, request_body, model, sent_path, sent_model):
    call, _ = ask_live(provider.url + path, request_body, model=model)

    assert call.sent["url"] == provider.url + (sent_path or path)
    assert provider.log[-1]["request"].get("model") == sent_model
    assert exchanges.parse(call).reply.messages[0]["parts"] == [parts.text(provider.log[-1]["reply"]["text"])]


AZURE = "https://shop.openai.azure.com"
DEPLOYMENT = f"{AZURE}/openai/deployments/prod/chat/completions?api-version=2024-10-21"


@pytest.mark.parametrize(
    ("url", "base_url", "expected"),
    [
        (DEPLOYMENT, "http://local", DEPLOYMENT.replace(AZURE, "http://local")),
        (DEPLOYMENT, "http://local/v1", "http://local/v1/chat/completions"),
        (DEPLOYMENT, "https://api.openai.com/v1", "https://api.openai.com/v1/chat/completions"),
        (
            f"{AZURE}/openai/responses?api-version=2025",
            "http://local",
            "http://local/openai/responses?api-version=2025",
        ),
        ("https://api.openai.com/v1/responses", AZURE, f"{AZURE}/openai/v1/responses"),
        ("https://api.anthropic.com/v1/messages?beta=true", "http://local/v1", "http://local/v1/messages?beta=true"),
        ("https://api.mistral.ai/v1/chat/completions", "http://local", "http://local/v1/chat/completions"),
        ("https://api.cohere.com/v2/chat", "http://local", "http://local/v2/chat"),
    ],
)
def test_a_base_url_is_taken_as_the_servers_sdk_takes_it(url, base_url, expected):
    assert endpoints.rebased(url, base_url, "prod") == expected


@pytest.mark.parametrize(
    ("name", "model", "variables", "expected"),
    [
        ("aws.bedrock", ARN, {}, f"https://bedrock-runtime.eu-west-1.amazonaws.com/model/{ARN}/converse"),
        (
            "anthropic",
            PROFILE,
            {"AWS_REGION": "us-west-2"},
            f"https://bedrock-runtime.us-west-2.amazonaws.com/model/{PROFILE}/converse",
        ),
        ("azure.ai.openai", "prod", {"AZURE_OPENAI_ENDPOINT": AZURE}, f"{AZURE}/openai/v1/chat/completions"),
        ("azure.ai.openai", "prod", {"AZURE_OPENAI_ENDPOINT": AZURE, "OPENAI_API_VERSION": "2024-10-21"}, DEPLOYMENT),
        (
            "",
            "gemini-3-pro",
            {},
            "https://generativelanguage.googleapis.com/v1beta/models/gemini-3-pro:generateContent",
        ),
    ],
)
def test_a_transcript_goes_where_the_providers_sdk_would(monkeypatch, name, model, variables, expected):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)

    assert (
        unquote(endpoints.for_trace(Exchange("chat", name, Prompt(model), Reply()), None, None).url(model)) == expected
    )


@pytest.mark.parametrize(
    ("base_url", "model", "expected"),
    [
        ("https://api.anthropic.com", "claude-x", "https://api.anthropic.com/v1/messages"),
        ("https://api.mistral.ai", "mistral-x", "https://api.mistral.ai/v1/chat/completions"),
        (
            "https://generativelanguage.googleapis.com/v1beta/openai/",
            "g",
            "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions",
        ),
        (
            "https://aiplatform.googleapis.com/v1/projects/p/locations/global",
            "claude@1",
            "https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers/anthropic/models/claude@1:rawPredict",
        ),
        (
            "https://bedrock-runtime.us-east-1.amazonaws.com",
            "m",
            "https://bedrock-runtime.us-east-1.amazonaws.com/model/m/converse",
        ),
    ],
)
def test_another_providers_server_gets_its_own_api(base_url, model, expected):
    assert (
        endpoints.for_other_model("https://api.openai.com/v1/responses", "openai", model, base_url).url(model)
        == expected
    )


@pytest.mark.parametrize(
    ("path", "request_body", "model", "base_path", "api"),
    [
        ("/v1/messages", CHAT | {"max_tokens": 9, "stream": True}, "llama3", "/v1", "openai_chat"),
        ("/v1beta/models/gemini:streamGenerateContent?alt=sse", GEMINI, "llama3", "/v1", "openai_chat"),
        (f"/model/{PROFILE}/converse", CONVERSE, "llama3", "/v1", "openai_chat"),
        (f"/model/{PROFILE}/invoke-with-response-stream", INVOKE, "amazon.nova-pro-v1:0", None, "bedrock_converse"),
    ],
)
def test_a_model_with_another_api_answers_in_the_agents(provider, path, request_body, model, base_path, api):
    call, _ = ask_live(provider.url + path, request_body, model=model, base_url=base_path and provider.url + base_path)

    [sent] = provider.log
    request_types.check(api, sent["request"])
    exchange = exchanges.parse(call)
    assert (exchange.prompt.model, exchange.reply.messages[0]["parts"]) == (model, [parts.text(sent["reply"]["text"])])


def test_settings_that_another_model_refuses_are_renamed_or_named(provider):
    _, warnings = ask_live(
        f"{provider.url}/v1/chat/completions", CHAT | {"max_tokens": 9, "temperature": 0}, model="o3"
    )

    assert provider.log[-1]["request"] == CHAT | {"model": "o3", "max_completion_tokens": 9}
    assert "without the setting temperature" in warnings[0]


def test_a_model_cannot_replace_a_stored_agent(provider):
    with pytest.raises(LiveFailure, match="--model cannot apply"):
        ask_live(f"{provider.url}/v1/agents/completions", {"agent_id": "a", "messages": ASK}, model="other")


def test_aws_credentials_from_a_profile_sign_only_for_bedrocks_hosts(monkeypatch, tmp_path):
    (tmp_path / "AWS_SHARED_CREDENTIALS_FILE").write_text(
        "[shop]\naws_access_key_id=AKIDSHOP\naws_secret_access_key=made-up\n"
    )
    monkeypatch.setenv("AWS_PROFILE", "shop")
    url = "https://bedrock-runtime.eu-west-1.amazonaws.com/model/m/converse"

    assert "Credential=AKIDSHOP/" in (signed := keys.headers(url, "aws.bedrock")["authorization"])
    assert "/eu-west-1/bedrock/aws4_request" in signed
    for other in (
        url.replace("https", "http"),
        url.replace(".com", ".com.example"),
        "https://bedrock-x.s3.amazonaws.com/",
    ):
        assert keys.headers(other, "aws.bedrock") == {"authorization": "Bearer general"}
    monkeypatch.setenv("AWS_PROFILE", "absent")
    with pytest.raises(OtrError, match="absent"):
        keys.headers(url, "aws.bedrock")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "token")
    assert keys.headers(url, "aws.bedrock") == {"authorization": "Bearer token"}


def test_a_fork_of_boto3_is_signed_for_the_body_that_is_sent(project):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    project.agent(f"""
        import boto3
        client = boto3.client("bedrock-runtime", endpoint_url=URL)
        events = client.converse_stream(modelId={ARN!r}, **{CONVERSE!r})["stream"]
        print("".join(event["contentBlockDelta"]["delta"]["text"] for event in events if "contentBlockDelta" in event))
    """)
    project.env |= {name: value for name, value in os.environ.items() if name.startswith(("AWS_", "BOTO_"))}
    project.env |= AWS_KEYS | {"AWS_SESSION_TOKEN": "made-up-token-222", "AWS_DEFAULT_REGION": "eu-west-1"}
    project.record()

    forked = project.fork("--live-from", 1, "--set", '1.input.0.parts.0.content="Bye"')

    sent = project.provider.log[-1]
    assert (forked.stdout.strip(), unquote(sent["path"])) == (sent["reply"]["text"], f"/model/{ARN}/converse-stream")
    headers = {name: sent["headers"][name] for name in ("x-amz-date", "x-amz-security-token")}
    request = AWSRequest("POST", project.provider.url + sent["path"], headers, json.dumps(sent["request"]).encode())
    request.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials(*AWS_KEYS.values()), "bedrock", "eu-west-1")
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    assert sent["headers"]["authorization"].endswith(f"Signature={signature}")
    assert (headers["x-amz-security-token"], "Bye" in str(sent["request"])) == ("made-up-token-222", True)


def span(attributes, number=1):
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in attributes.items()}
    return Span("ab" * 16, f"{number:016x}", None, "chat", number * 10, number * 10 + 1, attributes=texts)


@pytest.mark.parametrize(
    ("attributes", "name"),
    [
        ({"llm.provider": "google"}, "gcp.gemini"),
        ({"llm.provider": "google", "llm.system": "vertexai"}, "gcp.vertex_ai"),
        ({"llm.provider": "aws", "llm.system": "anthropic"}, "aws.bedrock"),
        ({"llm.provider": "azure", "llm.system": "openai"}, "azure.ai.openai"),
        ({"llm.system": "mistralai"}, "mistral_ai"),
        ({"llm.provider": "xai"}, "x_ai"),
        ({"gen_ai.system": "AWS"}, "aws.bedrock"),
        ({"gen_ai.system": "google-gla"}, "gcp.gemini"),
        ({"gen_ai.system": "openai", "server.address": "shop.openai.azure.com"}, "azure.ai.openai"),
        ({"ai.operationId": "ai.doGenerate", "ai.model.provider": "google.vertex.chat"}, "gcp.vertex_ai"),
        ({"ai.operationId": "ai.doGenerate", "ai.model.provider": "amazon-bedrock"}, "aws.bedrock"),
    ],
)
def test_providers_get_their_standard_names(attributes, name):
    kind = {"openinference.span.kind": "LLM"} if "llm." in str(attributes) else {"gen_ai.operation.name": "chat"}

    assert dialects.read(span(kind | attributes)).exchange.provider == name


SIGNED_CALL = {"name": "look", "args": {}}


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ({"function_call": SIGNED_CALL, "thought_signature": "c2ln"}, {}),
        ({"text": "Hm.", "thought_signature": "c2ln"}, {}),
        ({"type": "tool_call", **SIGNED_CALL, "signature": "c2ln"}, {}),
        ({"type": "tool-call", **SIGNED_CALL, "providerOptions": {"google": {"thoughtSignature": "c2ln"}}}, {}),
        ({"type": "function", "function": SIGNED_CALL, "extra_content": {"google": {"thought_signature": "c2ln"}}}, {}),
        ({"type": "redacted_thinking", "data": "c2ln"}, {"redacted": True}),
        ({"reasoningContent": {"redactedContent": "c2ln"}}, {"redacted": True}),
        (
            {"type": "reasoning", "id": "rs_1", "summary": [{"text": "Hm."}], "encrypted_content": "c2ln"},
            {"id": "rs_1", "content": "Hm."},
        ),
    ],
)
def test_a_signature_is_read_in_any_instrumentations_shape(block, expected):
    parsed = dialects.read(span({"gen_ai.operation.name": "chat", "gen_ai.output.messages": [{"parts": [block]}]}))

    assert parsed.exchange.reply.messages[0]["parts"][0].items() >= (expected | {"signature": "c2ln"}).items()


def test_langchains_signatures_are_read_from_beside_the_calls():
    extra = {"__gemini_function_call_thought_signatures__": {"c1": "c2ln"}}
    message = {"type": "ai", "content": "", "tool_calls": [SIGNED_CALL | {"id": "c1"}], "additional_kwargs": extra}

    assert normalize.message(message)["parts"] == [parts.signed(CALL, "c2ln")]


def chat_spans(provider_name, model, reply, attributes=None):
    """Two calls. The second prompt repeats the first reply's call without its reasoning, as many traces do."""
    ask, call = parts.message("user", [parts.text("Hello")]), parts.tool_call("c1", "look", {})
    history = [ask, parts.message("assistant", [call]), parts.message("tool", [parts.tool_response("c1", "found")])]
    common = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": provider_name, "gen_ai.request.model": model}
    common |= {"gen_ai.tool.definitions": [{"name": "look"}], **(attributes or {})}
    turns = [([ask], reply), (history, [parts.text("Done.")])]
    return [
        span(
            common | {"gen_ai.input.messages": prompt, "gen_ai.output.messages": [parts.answer(answer, "stop", {})]}, n
        )
        for n, (prompt, answer) in enumerate(turns, 1)
    ]


CALL = parts.tool_call("c1", "look", {})
SIGNED = [
    ("gcp.gemini", "gemini-3-pro", "", "gemini", [parts.signed(CALL, "c2lnbmVk")]),
    ("anthropic", "claude-x", "", "anthropic_messages", [parts.reasoning("Hm.", "c2lnbmVk"), CALL]),
    ("aws.bedrock", PROFILE, "", "bedrock_converse", [parts.reasoning("Hm.", "c2lnbmVk"), CALL]),
    ("openai", "o3", "/v1", "openai_responses", [parts.reasoning("Hm.", "c2lnbmVk", "rs_1"), CALL]),
]


@pytest.mark.parametrize(("name", "model", "base_path", "api", "reply"), SIGNED)
def test_a_recorded_signature_goes_to_its_own_vendor_alone(provider, tmp_path, name, model, base_path, api, reply):
    [run] = rebuild(chat_spans(name, model, reply, {"openai.api.type": "responses"} if name == "openai" else {}), [])
    last = run.steps[-1].index

    for options in ({"base_url": provider.url + base_path}, {"base_url": f"{provider.url}/v1", "model": "llama3"}):
        assert (
            fork(run, ReplayOptions(), ForkOptions(live_from=last, **options), tmp_path, Policy()).verdict == "forked"
        )

    own, other = (call["request"] for call in provider.log)
    request_types.check(api, own)
    request_types.check("openai_chat", other)
    assert ("c2lnbmVk" in str(own), "c2lnbmVk" in str(other)) == (True, False)


def test_a_transcripts_settings_reach_the_model_and_a_fork_of_the_fork(provider, tmp_path):
    output = {"type": "json_schema", "json_schema": {"name": "refund", "strict": True, "schema": {"type": "object"}}}
    carried = {"model": "o3", "reasoning_effort": "low", "response_format": output, "max_completion_tokens": 50}
    attributes = {
        "openinference.span.kind": "LLM",
        "llm.invocation_parameters": carried | {"logit_bias": {"1": 1}},
        **{f"llm.{side}_messages.0.message.content": "Hi" for side in ("input", "output")},
    }
    [run] = rebuild([span(attributes)], [])
    options = ForkOptions(live_from=1, base_url=f"{provider.url}/v1")

    report = fork(run, ReplayOptions(), options, tmp_path, Policy())
    fork(
        repository.load(context_for(tmp_path), RunId(report.fork_trace_id)),
        ReplayOptions(),
        options,
        tmp_path,
        Policy(),
    )

    assert [settings.read(call["request"]) for call in provider.log] == [settings.read(carried)] * 2
    assert provider.log[0]["request"].items() >= carried.items()
    assert "a live call was sent without the argument logit_bias." in report.warnings
