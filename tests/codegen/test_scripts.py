"""Replay scripts: readable, editable, and free of the store."""

import shutil
import sys

import pytest

from tests.support.judge import PROGRAMS, judge


@pytest.mark.slow
def test_a_script_reads_well_runs_under_pytest_without_the_store_and_obeys_edits(project):
    shutil.copy(PROGRAMS / "agents" / "openai_chat_agent.py", project.folder / "agent.py")
    answer = project.record("--tool", "agent:get_policy").stdout.strip()
    text = project.script(name="test_refund.py")
    shutil.rmtree(project.store)

    assert text.count("You are a refund agent.") == text.count("Fetch an order by its id.") == 1
    assert f'reply="{answer}"' in text
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    assert "1 passed" in project.run(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "test_refund.py").stdout

    project.edit("test_refund.py", "is on its way", "was a rather longer story", count=1)
    assert "was a rather longer story" in project.replay_script(name="test_refund.py", status=1).stdout

    project.edit("test_refund.py", 'result="Policy on refunds: allowed', 'result="Policy on refunds: never')
    [divergence] = project.replay_script(name="test_refund.py", status=1).report["divergences"]
    assert "Policy on refunds: never" in divergence["actual"]["body.messages[4].content"]


def test_a_streamed_answer_is_whole_in_the_script_and_an_edit_of_it_is_streamed(project):
    project.agent("""
        request = {"model": "gpt-4o-mini", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
        call = urllib.request.Request(URL + "/v1/chat/completions", json.dumps(request).encode())
        call.add_header("Content-Type", "application/json")
        events = [json.loads(line[6:]) for line in urllib.request.urlopen(call) if line.startswith(b"data: {")]
        print("".join(event["choices"][0]["delta"].get("content", "") for event in events))
    """)
    answer = project.record().stdout.strip()

    assert f'reply="{answer}"' in project.script()
    project.edit("replay_test.py", answer, "Nothing is refunded today.")
    assert project.replay_script().stdout == "Nothing is refunded today.\n"


def test_text_from_a_trace_stays_text(project):
    project.write("payload.txt", '"""\'\'\'\\\n); open("owned", "w") #\r\u2028\x00{x}')
    project.agent("""
        import otel_agent_replay as otr
        text = open("payload.txt", newline="").read()
        print(ascii(otr.tool(name=text)(lambda **given: given)(**{text: text + "\\ud83d"})))
        print(fetch("/refunds", {text: [{text: text}]}))
    """)
    recorded = project.record()
    project.script()

    assert project.replay_script().stdout == recorded.stdout


def test_a_mistake_in_a_script_is_bad_input_and_no_divergence(project):
    project.agent("print(ask('Hello'))")
    project.record()
    project.script()

    project.edit("replay_test.py", "format=2", "format=99")
    assert "newer version" in project.replay_script(status=2).stderr
    project.edit("replay_test.py", "format=99", "format=2")
    project.edit("replay_test.py", "reply=", "reponse=")
    assert "reponse" in project.replay_script(status=2).stderr


@pytest.mark.slow
def test_an_image_goes_into_a_file_beside_the_script(project):
    judge(project, PROGRAMS / "hard" / "long_history.py", as_script=True)

    assert (project.folder / "replay_test.py").stat().st_size < 300_000
    assert [file.stat().st_size for file in (project.folder / "replay_test.files").glob("*.png")] == [7_500_000]
