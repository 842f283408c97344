"""A model call that runs in the background, whose answer a later request fetches."""

import pytest

MESSAGE = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Refunded."}]}
OUTPUT = {"type": "model_output", "content": [{"type": "text", "text": "Refunded."}]}
ANSWERS = {
    "responses": {"output": [MESSAGE], "usage": {"input_tokens": 70, "output_tokens": 30}},
    "interactions": {"steps": [OUTPUT], "usage": {"total_input_tokens": 70, "total_output_tokens": 30}},
}


@pytest.mark.parametrize("api", ANSWERS)
def test_the_answer_and_its_tokens_are_counted_once(project, api):
    project.provider.give("waiting", {"id": "r1", "model": "m", "status": "queued"})
    project.provider.give("done", {"id": "r1", "model": "m", "status": "completed", **ANSWERS[api]})
    project.provider.give("older", {"id": "r0", "model": "m", "status": "completed", **ANSWERS[api]})
    project.agent(f"""
        fetch("/given/waiting/v1/{api}", dict(model="m", input="Refund it.", background=True))
        for name, key in (("waiting", "r1"), ("done", "r1"), ("done", "r1"), ("older", "r0")):
            print(fetch(f"/given/{{name}}/v1/{api}/{{key}}")["status"])
    """)
    project.round_trip()

    steps = project.show()["steps"]
    assert [step["kind"] for step in steps] == ["model", "http", "model", "http", "http"]
    assert (steps[2]["name"], steps[2]["output"][0]["parts"][0]["content"]) == ("fetch_response m", "Refunded.")
    assert project.sql("select input_tokens, output_tokens from runs") == [{"input_tokens": 70, "output_tokens": 30}]
    project.script()
    assert project.replay_script().report["verdict"] == "identical"
