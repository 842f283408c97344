"""A prompt written as a request in each API: valid by the SDK's types, and complete or saying what it lacks."""

import json
import re
from dataclasses import replace

import pytest

from otel_agent_replay import providers
from otel_agent_replay.model.messages import Prompt, Reply, parts_of
from otel_agent_replay.providers import parts, requests, settings
from otel_agent_replay.providers.requests import repairs
from tests.support import captures, request_types

# Each API's provider, and a model.
APIS = {
    "openai_chat": ("openai", "o3"),
    "openai_responses": ("openai", "o3"),
    "anthropic_messages": ("anthropic", "claude-sonnet-4-5"),
    "bedrock_converse": ("aws.bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
    "gemini": ("gcp.gemini", "gemini-3-pro"),
}
PNG, PDF, SIGNATURE = "iVBORw0KGgo=", "JVBERi0xLjQK", "c2lnbmVk"
SCHEMA = {"type": "object", "properties": {"refund": {"type": "number"}}, "required": ["refund"]}
LOOK = parts.function("look", "Finds an order.", {"type": "object", "properties": {"id": {"type": "string"}}})
ASK = parts.message("user", [parts.text("Refund it.")])
SETTINGS = {
    "request.max_tokens": 5000,
    "request.reasoning.level": "high",
    "request.tool_choice": {"name": "look"},
    "output.type": "json",
    "output.schema": {"schema": SCHEMA},
}
each_api = pytest.mark.parametrize("api", APIS)


def write(api, messages, parameters=None, tools=(LOOK,)):
    provider, model = APIS[api]
    body, omitted = requests.write(
        api, provider, Prompt(model, messages, [parts.text("Be kind.")], list(tools), parameters or {})
    )
    request_types.check(api, body)
    return body, omitted


def read_back(api, body):
    return providers.load(api).read_prompt(body, "").messages


def tool_turn(*reply_parts, result="found"):
    """As an inferred loop builds it, with a message for each part."""
    results = [parts.tool_response(part["id"], result) for part in reply_parts if part["type"] == "tool_call"]
    return [
        ASK,
        *(parts.message("assistant", [part]) for part in reply_parts),
        *(parts.message("tool", [part]) for part in results),
    ]


@each_api
def test_the_check_refuses_an_unknown_field_at_any_depth(api):
    body, _ = write(api, tool_turn(parts.tool_call("c1", "look", {})))
    last_message = (body.get("messages") or body.get("input") or body["contents"])[-1]

    for place in (body, last_message):
        place["extra"] = 1
        with pytest.raises(Exception, match="extra"):
            request_types.check(api, body)
        del place["extra"]


@each_api
def test_settings_are_carried_and_read_back(api):
    body, omitted = write(api, [ASK], SETTINGS)

    written = settings.read(body)
    written["output.schema"].pop("name", None)
    assert (written, omitted) == (SETTINGS, [])


@pytest.mark.parametrize("api", ["anthropic_messages", "bedrock_converse", "gemini"])
@pytest.mark.parametrize("budget", [0, settings.ADAPTIVE, 8000])
def test_a_thinking_budget_is_carried_and_leaves_room_for_an_answer(api, budget):
    body, omitted = write(api, [ASK], {"request.reasoning.budget": budget})

    written = settings.read(body)
    assert (written["request.reasoning.budget"], omitted) == (budget, [])
    assert written.get("request.max_tokens", 10**6) > budget


@each_api
def test_images_and_documents_are_carried_also_from_a_tools_result(api):
    ask = parts.message(
        "user", [parts.text("Read."), parts.blob("image", None, PNG), parts.blob("document", "application/pdf", PDF)]
    )
    screenshot = [{"type": "image", "source": {"type": "base64", "media_type": "image/gif", "data": "R0lGODlh"}}]

    body, omitted = write(api, [ask, *tool_turn(parts.tool_call("c1", "look", {}), result=screenshot)[1:]])

    blobs = [(part["modality"], part["mime_type"], part["content"]) for part in parts_of(read_back(api, body), "blob")]
    assert (blobs[:2], omitted) == ([("image", "image/png", PNG), ("document", "application/pdf", PDF)], [])
    assert re.search(r'[",]R0lGODlh"', json.dumps(body))  # Not inside a text, where its quote would be escaped.


@pytest.mark.parametrize(
    "rows",
    [[{"text": "A hit.", "score": 0.9}], [{"type": "file", "name": "a.txt"}], [{"type": "image", "id": 1}], [{}], [1]],
)
def test_a_result_that_only_resembles_content_blocks_is_sent_whole(rows):
    body, omitted = write("openai_chat", tool_turn(parts.tool_call("c1", "look", {}), result=rows))

    assert (json.loads(body["messages"][-1]["content"]), omitted) == (rows, [])


@each_api
def test_what_an_api_cannot_hold_is_named(api):
    ask = parts.message("user", [parts.text("Hi"), parts.blob("document", None, "AAAA"), {"type": "cached_content"}])
    parameters = {"request.reasoning.level": "ultra", "request.unknown": ["logit_bias"], "request.stream": True}

    _, omitted = write(api, [ask], parameters, [{"type": "web_search", "name": "web_search"}])

    assert set(omitted) == {
        "the inline document",
        "a part of type cached_content",
        "the setting reasoning.level",
        "the argument logit_bias",
        "the provider's tool web_search",
    }


@each_api
def test_parallel_calls_are_one_turn_with_ids_that_link_them_to_their_results(api):
    calls = [parts.tool_call(call_id, "look", {"id": str(n)}) for n, call_id in enumerate([None, "a:b", "c", "c"])]

    messages = read_back(api, write(api, tool_turn(parts.text("One moment."), *calls))[0])

    [reply] = [message for message in messages if message["role"] == "assistant"]
    call_ids, result_ids = (
        [part["id"] for part in parts_of(messages, kind)] for kind in ("tool_call", "tool_call_response")
    )
    assert (len(reply["parts"]), call_ids) == (5, result_ids)
    assert api == "gemini" or len({call_id for call_id in call_ids if re.fullmatch(r"\w+", call_id)}) == 4


CALL = parts.tool_call("c1", "look", {})
THINKING = [
    parts.reasoning("Hm.", SIGNATURE),
    parts.reasoning("", SIGNATURE),
    parts.redacted_reasoning(SIGNATURE),
    CALL,
]


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        ("anthropic_messages", THINKING),
        ("bedrock_converse", THINKING),
        ("openai_responses", [parts.reasoning("Hm.", SIGNATURE, "rs_1"), CALL]),
        ("gemini", [parts.signed(part, SIGNATURE) for part in (parts.text("Hm."), CALL | {"id": None})]),
    ],
)
def test_signed_reasoning_goes_back_as_it_came(api, reply):
    body, omitted = write(api, tool_turn(*reply))

    assert ([message["parts"] for message in read_back(api, body) if message["role"] == "assistant"], omitted) == (
        [reply],
        [],
    )
    assert not list(repairs.for_history(api, body, APIS[api][1]))


@pytest.mark.parametrize("api", ["anthropic_messages", "bedrock_converse", "gemini"])
def test_a_turn_without_its_signature_is_made_acceptable(api):
    body, _ = write(api, tool_turn(CALL), {"request.reasoning.budget": 2000})

    [lacking] = repairs.for_history(api, body, APIS[api][1])

    request_types.check(api, body)
    assert "sign" in lacking
    if api == "gemini":
        assert body["contents"][1]["parts"][0]["thoughtSignature"] == "skip_thought_signature_validator"
    else:
        assert "thinking" not in json.dumps(body)


def test_a_reasoning_item_whose_id_was_made_up_is_not_sent():
    reply = Reply(
        "resp_1",
        "o3",
        [parts.answer([parts.reasoning("Hm."), parts.reasoning("", SIGNATURE, "rs_1"), CALL], "stop", {})],
    )
    items = providers.load("openai_responses").write_reply(reply, {}, "")["output"]
    body = {"model": "o3", "input": items}

    assert list(repairs.for_history("openai_responses", body, "o3")) == ["the model's earlier reasoning"]
    assert body["input"] == items[1:]


def test_compatible_servers_get_their_own_spellings():
    reply = parts.reasoning("Hm."), parts.signed(CALL, SIGNATURE)
    prompt = Prompt(None, tool_turn(*reply), [], [LOOK], {"request.seed": 1, "request.max_tokens": 9})
    mistral, deepseek, gemini = (
        requests.write("openai_chat", provider, replace(prompt, model=model))[0]
        for provider, model in [
            ("mistral_ai", "mistral-large"),
            ("deepseek", "deepseek-reasoner"),
            ("openai", "gemini-3"),
        ]
    )

    assert (mistral["random_seed"], mistral["max_tokens"], mistral["messages"][1].keys()) == (
        1,
        9,
        {"role", "content", "tool_calls"},
    )
    assert re.fullmatch(r"[a-zA-Z0-9]{9}", mistral["messages"][2]["tool_call_id"])
    assert read_back("openai_chat", deepseek)[1]["parts"] == [reply[0], CALL]
    assert read_back("openai_chat", gemini)[1]["parts"] == [reply[1]]


def test_every_captured_prompt_is_a_valid_request_in_every_api():
    for name in captures.COMPLETE:
        prompt = [step for step in captures.runs(name)[0].steps if step.is_chat][-1].exchange.prompt
        prompt.parameters.pop(
            "request.temperature", None
        )  # Anthropic's SDK has dropped it, though older models take it.
        for api, (provider, model) in APIS.items():
            body, omitted = requests.write(api, provider, replace(prompt, model=model))

            request_types.check(api, body)
            assert not [
                text for text in omitted if not re.search("tool definitions|strict_tools|previous_resp", text)
            ], name
