"""`otr blame` and experiments, on an agent whose model slipped at step 2 of 3, and does not slip again."""

import json
import re
import shlex
import shutil

import pytest

from tests.support import captures, faults
from tests.support.project import Project

FAULT = faults.planted(3, 2, slip=1e-9)
CHECK = "--check", "checks:is_right"
AGENT = """
    import otel_agent_replay as otr

    messages = []

    def say():
        messages.append({"role": "user", "content": "Go on."})
        reply = fetch("/v1/messages", {"model": "claude-sonnet-4-6", "max_tokens": 9, "messages": messages})
        messages.append({"role": "assistant", "content": reply["content"][0]["text"]})
        return messages[-1]["content"]

    @otr.tool
    def look_up(note):
        return note

    say()
    if "done" in say():
        pass  # Only a fork gets here.
    print(say())
"""
CHECKS = """
    def is_right(report):
        assert "The total is right." in report.stdout

    def is_wrong(report):
        assert "The total is wrong." in report.stdout

    def is_never_met(report):
        assert not report.stdout

    def is_broken(report):
        report.no_such_field

    def breaks_on_a_fork(report):
        report.stdout.index("wrong")
        assert False

    def refunds_nothing(report):
        assert not report.tool_calls("issue_refund")
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with faults.serve(FAULT) as model:
        project = Project(tmp_path_factory.mktemp("slipped"), model)
        project.agent(AGENT)
        project.write("checks.py", CHECKS)
        model.is_unlucky = True
        project.record()
        model.is_unlucky = False
        yield project


@pytest.fixture
def slipped(recorded, tmp_path):
    recorded.provider.calls = 0
    return Project(shutil.copytree(recorded.folder, tmp_path / "project"), recorded.provider)


def blame(project, *flags, status):
    result = project.otr("blame", "--last", "--base-url", project.provider.url, "--json", *flags, status=status)
    found = json.loads(result.stdout)
    assert found["calls"] == project.provider.calls <= found["budget"]
    return found, result.stderr


def test_blame_names_the_step_stores_no_fork_and_gives_commands_that_work(slipped):
    found, text = blame(slipped, *CHECK, "--stub", 'spare={"password": "Zx81kq0Lm2"}', status=0)

    assert text.startswith("otr: The budget is 300 live calls") and "Part 2 is guessed" in text
    assert "Zx81kq0Lm2" not in text
    _, before, after = found["steps"]
    assert found["step"] == before["step"] == 2 and found["calls"] < 100
    assert before["failures"] == 0 and after["failures"] == after["forks"]
    assert before["interval"][1] < after["interval"][0]
    assert len(slipped.runs()) == 1
    show, why, fix = (shlex.split(words) for words in re.findall(r":  +otr (.*)", text))
    assert "Part 2 is guessed" in slipped.otr(*show).stdout and "Go on." in slipped.otr(*why).stdout
    slipped.edit("agent.py", "Go on.", "Do not guess.")
    assert "Pass rate 100%, 95% interval 34% to 100%" in slipped.otr(*fix, "--repeat", "2").stderr


def test_blame_makes_no_fork_if_the_recording_passes_or_no_longer_replays(slipped):
    assert blame(slipped, "--check", "checks:is_wrong", status=3)[0]["ending"] == "passes"
    slipped.edit("agent.py", "Go on.", "Carry on.")
    found, text = blame(slipped, *CHECK, status=3)
    assert (found["step"], found["ending"], found["calls"]) == (None, "unreplayable", 0) and "Carry" in text


@pytest.mark.slow
def test_blame_says_so_when_every_fork_fails(slipped):
    found, text = blame(slipped, "--check", "checks:is_never_met", status=3)
    assert (found["step"], found["ending"]) == (None, "no_cause") and "Look in the prompt" in text


def test_forks_that_loop_in_parallel_keep_to_the_budget(slipped):
    slipped.edit("agent.py", "pass  #", "while True: say()  #")
    found, _ = blame(slipped, *CHECK, "--budget", "25", "--jobs", "3", status=3)
    looped = found["steps"][:2]
    assert (
        found["step"] is None and sum(row["unfinished"] for row in looped) and not any(row["forks"] for row in looped)
    )


@pytest.mark.slow
def test_forks_that_stop_are_not_counted_and_name_their_stub(slipped):
    slipped.edit("agent.py", "pass  #", "look_up(1)  #")
    found, text = blame(slipped, *CHECK, status=3)
    assert (found["step"], found["ending"]) == (None, "unfinished") and "--stub look_up=" in text
    assert not any(row["forks"] for row in found["steps"][:2])


@pytest.mark.parametrize("command", [("blame", "--last"), ("replay", "--where", "true")])
@pytest.mark.parametrize("check", ["checks:is_broken", "absent:check"])
def test_a_broken_check_costs_no_live_call(slipped, command, check):
    result = slipped.otr(*command, "--check", check, "--base-url", slipped.provider.url, status=2)
    assert check in result.stderr and slipped.provider.calls == 0


def test_a_check_that_breaks_only_on_a_fork_ends_the_search_and_says_what_was_spent(slipped):
    flags = "--check", "checks:breaks_on_a_fork", "--base-url", slipped.provider.url
    text = slipped.otr("blame", "--last", *flags, status=2).stderr
    assert 0 < slipped.provider.calls < 20 and f"Spent {slipped.provider.calls} of 300" in text and "ValueError" in text


def test_blame_works_on_a_transcript(project):
    project.otr("import", captures.FOLDER / "otel_genai__openai_chat")
    project.write("checks.py", CHECKS)
    reply = {"role": "assistant", "content": "No refund."}
    project.provider.give("no", {"model": "gpt-4o-mini", "choices": [{"message": reply}]})
    trace_id = project.runs()[0]["trace_id"]
    flags = "--check", "checks:refunds_nothing", "--base-url", project.provider.url + "/given/no/v1"

    text = project.otr("blame", trace_id[:8], *flags).stdout

    assert "Step 4 decided the failure" in text and "calls issue_refund" in text
    assert "Cost: unknown." in text, "these answers report no tokens"


def test_a_fork_of_a_transcript_costs_only_its_live_calls(project):
    project.otr("import", captures.FOLDER / "otel_genai__openai_chat")
    project.fork("--live-from", "4", "--base-url", project.provider.url + "/v1")

    calls = project.sql(
        "select cost_usd from model_calls semi join (from runs where forked_from <> '') using (run_id) order by index"
    )
    assert [call["cost_usd"] > 0 for call in calls][:2] == [False, True]


def test_an_experiment_tabulates_each_run_and_leaves_out_earlier_forks(slipped):
    slipped.record()
    slipped.edit("agent.py", "pass  #", "look_up(1)  #")
    flags = "replay", "--where", "true", "--base-url", slipped.provider.url, *CHECK, "--json"
    stopped = slipped.otr(*flags, status=3)
    assert json.loads(stopped.stdout)["pass_rate"] is None and "--stub look_up=" in stopped.stderr
    slipped.provider.calls = 0

    result = slipped.otr(*flags, "--repeat", "2", "--stub", "look_up=1")

    table = json.loads(result.stdout)
    assert sorted(run["recorded_check"] for run in table["runs"]) == ["failed", "passed"]
    counts = {"forks": 4, "finished": 4, "passed": 4, "failed": 0, "actions_changed": 4, "answer_changed": 4}
    counts |= dict.fromkeys(("cost_usd", "recorded_run_cost_usd", "run_cost_usd"), 0.00198)
    assert table["totals"] == counts | {"live_calls": slipped.provider.calls, "recorded_tokens": 420, "tokens": 420}
    assert (table["pass_rate"], table["interval"]) == (1, [0.3424, 1]), "the interval is that of two trials, not four"
    [outcome] = table["runs"][0]["outcomes"]
    assert (outcome["count"], outcome["dropped"], outcome["added"]) == (2, [], ['look_up {"note": 1}'])
    diff = re.search(r"otr (diff \w+ \w+)", result.stderr)[1]
    assert "look_up" in slipped.otr(*diff.split(), status=1).stdout


def test_an_experiment_groups_wordings_by_the_check_and_names_only_a_stub_that_no_fork_used(slipped):
    slipped.record()
    slipped.edit("agent.py", 'if "done" in say()', 'if "guessed" in say()')
    slipped.edit("agent.py", "pass  #", "look_up(1)  #")
    flags = "--live-from", "3", "--repeat", "2", "--stub", "look_up=1", "--stub", "spare=1", *CHECK, "--json"

    result = slipped.otr("replay", "--where", "true", "--base-url", slipped.provider.url, *flags, status=1)

    table = json.loads(result.stdout)
    outcomes = [(outcome["check"], outcome["count"]) for run in table["runs"] for outcome in run["outcomes"]]
    assert sorted(outcomes) == [("failed", 2), ("passed", 2)] and table["pass_rate"] == 0.5
    [warning] = table["warnings"]
    assert "spare" in warning


def test_a_fork_whose_live_model_fails_passes_no_check_and_its_command_finds_the_store(project):
    project.agent("""
        try:
            ask("Refund?")
        except OSError:
            print("Sorry.")
    """)
    project.write("checks.py", CHECKS)
    project.record()
    (project.folder / ".otr").rename(project.folder / "my store")
    project.provider.give("down", {}, 500)
    flags = "--base-url", project.provider.url + "/given/down/v1", "--check", "checks:refunds_nothing"

    text = project.otr("replay", "--store", "my store", "--where", "true", *flags, status=3).stderr

    assert "no pass rate" in text and "last model call failed" in text
    assert project.otr(*shlex.split(re.search(r"otr (diff .*)", text)[1]), status=1).stdout


def test_json_takes_the_place_of_the_agents_output(slipped):
    report = json.loads(slipped.otr("replay", "--last", "--json").stdout)
    assert report["verdict"] == "identical" and "The total is wrong." in report["stdout"]


def test_repeats_end_when_the_first_fork_is_refused(refunded):
    refunded.provider.give("locked", {}, 401)
    url = refunded.provider.url + "/given/locked/v1"
    result = refunded.fork("--live-from", "12", "--repeat", "5", "--base-url", url, status=3)
    assert len(refunded.provider.log) == 1 and "Check the key" in result.stderr
