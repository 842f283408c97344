"""The content on our spans has the fields that the GenAI conventions require, whatever API the agent used."""

import json

# By a part's type, its fields that must be text.
TEXT_FIELDS = {"text": ["content"], "reasoning": ["content"], "tool_call": ["name"], "blob": ["modality", "content"]}
AGENT = """
import otel_agent_replay as otr

@otr.retrieval
def search(query):
    return ["A text.", {"id": 7, "score": 0.5}, {"id": None, "title": "Returns"}]

search("lamps")
text, tool = "Order A-1 is broken.", {"name": "lookup_order", "description": "Finds it."}
ask = {"model": "m", "messages": [{"role": "user", "content": text}]}
fetch("/v1/chat/completions", ask | {"tools": [{"type": "function", "function": tool | {"parameters": {}}}]})
fetch("/v1/responses", {"model": "m", "input": text, "instructions": "Be brief."})
fetch("/v1/messages", ask | {"system": "Be brief.", "tools": [tool | {"input_schema": {}}]})
fetch("/v1beta/models/m:generateContent", {"contents": [{"parts": [{"text": text}]}]})
fetch("/model/m/converse", {"messages": [{"role": "user", "content": [{"text": text}]}], "system": [{"text": "Hi"}]})
"""


def assert_texts(item, *keys):
    assert all(isinstance(item[key], str) for key in keys), item


def test_messages_tools_and_documents_have_their_required_fields(project):
    project.agent(AGENT)
    project.record()

    calls = [row["attributes"] for row in project.sql("select attributes from spans")]
    calls = [attributes for attributes in calls if "gen_ai.provider.name" in attributes]
    assert len(calls) == 5
    for attributes in calls:
        keys = ("input.messages", "output.messages", "system_instructions", "tool.definitions")
        prompt, answers, system, tools = (json.loads(attributes.get(f"gen_ai.{key}", "[]")) for key in keys)
        assert {message["role"] for message in prompt} == {"user"}
        assert [message["finish_reason"] for message in answers] == ["tool_call" if tools else "stop"]
        for part in (*system, *(part for message in prompt + answers for part in message["parts"])):
            assert_texts(part, *TEXT_FIELDS[part["type"]])
        for tool in tools:
            assert_texts(tool, "type", "name")
    [retrieval] = project.sql("select documents from retrievals")
    assert retrieval["documents"] == [
        {"id": "0", "score": 0, "content": "A text."},
        {"id": "7", "score": 0.5},
        {"id": "2", "score": 0, "title": "Returns"},
    ]
