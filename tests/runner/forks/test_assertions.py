"""Assertions on what today's code did: the report's API, `keep_answers` and `--check`."""

import os
import sys
from contextlib import chdir
from unittest import mock

import pytest

import otel_agent_replay as otr
from otel_agent_replay.model.report import Behaviour, Report
from otel_agent_replay.runner.forks.options import ForkOptions
from otel_agent_replay.service import report_checks

POLICY = "allowed within 30 days"


@pytest.fixture
def otr_replay(refunded, replay):
    """`otr.replay` of the refund. It must ask the provider nothing, and change no file."""

    def start(**options):
        with refunded.no_side_effects(), chdir(refunded.folder), mock.patch.dict(os.environ, refunded.env, clear=True):
            return otr.replay(refunded.trace_id, **options)

    return start


def test_a_replay_reports_what_a_skipped_tool_does(otr_replay):
    report = otr_replay()

    [refund] = report.tool_calls("issue_refund")
    assert [step.index for step in report.tool_calls()] == [2, 4, 7]
    assert [step.index for step in report.model_calls()] == [1, 6, 12]
    assert [effect.kind for effect in report.effects] == ["file", "http"]
    assert report.effects[-1].input["body"] == refund.input
    assert report.stdout == report.model_calls()[-1].output[0]["parts"][0]["content"] + "\n"
    assert report.to_json()["effects"][-1]["input"]["body"] == refund.input


def test_a_changed_prompt_keeps_its_answer_only_if_asked(refunded, otr_replay):
    refunded.edit("agent.py", POLICY, "never")

    strict, stopped, kept = otr_replay(), otr_replay(stub={"unused": 1}), otr_replay(keep_answers=True)

    assert [report.verdict for report in (strict, stopped, kept)] == ["diverged", "stopped", "forked"]
    for report in (strict, stopped):
        with pytest.raises(otr.OtrError, match="does not show all"):
            report.tool_calls("issue_refund")
    assert (kept.kept_answers, kept.fork_trace_id) == ([6, 12], None)
    assert kept.tool_calls("get_policy")[0].output.endswith("never.")
    assert "never." in str(kept.model_calls()[1].input)
    assert len(refunded.runs()) == 1


@pytest.mark.parametrize(
    ("edit", "options", "reason"),
    [
        (("    approve(amount)", "    1 / 0"), {}, "raised ZeroDivisionError"),
        (("    approve(amount)", "    amount = 1"), {"isolation": "guard"}, "its body could not run"),
    ],
)
def test_a_fork_that_crashes_or_skips_changed_code_shows_no_effects(refunded, otr_replay, edit, options, reason):
    refunded.edit("agent.py", *edit)
    report = otr_replay(keep_answers=True, **options)
    with pytest.raises(otr.OtrError, match=reason):
        assert not report.effects


@pytest.mark.parametrize(("line", "status"), [("amount = min(amount, limt)", 3), ("raise ValueError('too much')", 0)])
def test_a_tool_may_refuse_but_a_bug_in_it_passes_no_check_although_the_agent_catches_it(refunded, line, status):
    refunded.write("checks.py", "def none(report):\n    assert 'POST /refunds' not in [e.name for e in report.effects]")
    refunded.edit("agent.py", "    approve(amount)", f"    {line}")
    call = """result = globals()[call["function"]["name"]](**json.loads(call["function"]["arguments"]))"""
    refunded.edit("agent.py", call, f"with __import__('contextlib').suppress(Exception): {call}")

    refunded.replay("--keep-answers", "--check", "checks:none", status=status)


def test_a_check_of_the_effects_does_not_pass_because_a_stub_hid_them(refunded):
    refunded.write("checks.py", "def none(report):\n    assert 'POST /refunds' not in [e.name for e in report.effects]")
    flags = "--set", "6.output[0].parts[0].arguments.amount=900", "--stub", "issue_refund=1", "--keep-answers"

    result = refunded.replay(*flags, "--check", "checks:none", status=3)

    assert result.report["check"]["outcome"] == "undecided" and "--run-tool" in result.stderr


def test_what_todays_code_prints_is_redacted(refunded, otr_replay):
    refunded.edit("agent.py", "def main(order):", f"print('sk-proj-' + '{'a1B2' * 10}')\n\ndef main(order):")
    for report in (otr_replay(), otr_replay(keep_answers=True)):
        assert report.stdout.count("\n") == 2
        assert "a1B2" not in report.stdout + str(report.to_json())


def test_a_check_decides_the_exit_status_and_a_broken_one_costs_no_live_call(refunded):
    refunded.write(
        "checks.py", "def none(report):\n    assert not report.effects\ndef typo(report):\n    report.efects"
    )
    refunded.edit("agent.py", POLICY, "never")

    failed = refunded.replay("--keep-answers", "--check", "checks:none", status=1)
    assert "checks.py:2: assert not report.effects" in failed.stderr
    assert "tells nothing of what the model would answer" in failed.stderr
    assert "would have happened: step 10: POST" in failed.stderr
    stopped = refunded.replay("--trace-id", refunded.trace_id, "--stub", "x=1", "--check", "checks:none", status=3)
    assert stopped.report["check"]["outcome"] == "undecided"
    live = "--trace-id", refunded.trace_id, "--live-from", "6", "--base-url", refunded.provider.url + "/v1"
    assert "AttributeError" in refunded.replay(*live, "--check", "checks:typo", status=2).stderr


@pytest.mark.parametrize(
    ("source", "name", "problem"),
    [
        ("", "own_check", "names no function"),
        ("", "own_check:check", "Cannot import"),
        ("raise SystemExit(0)", "own_check:check", "Cannot import"),
        ("check = 1", "own_check:check", "not a function"),
        ("def check(report): raise SystemExit(0)", "own_check:check", "only by an assertion"),
        ("def check(report): return report.stdout == 'no'", "own_check:check", "must use `assert`"),
        ("async def check(report): assert False", "own_check:check", "did not run"),
        ("def check(report): yield; assert False", "own_check.py:check", "did not run"),
    ],
)
def test_a_check_that_could_not_fail_is_refused(tmp_path, monkeypatch, source, name, problem):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_check.py").write_text(source)
    with mock.patch.dict(sys.modules), pytest.raises(report_checks.BrokenCheck, match=problem):
        report_checks.load(name, tmp_path).apply(Report("1", verdict="forked", behaviour=Behaviour))


def test_a_write_around_the_entry_function_is_an_effect(project, replay):
    project.agent("""
        import otel_agent_replay as otr

        @otr.agent
        def decide():
            return len(ask("How much?"))

        fetch("/refunds", {"amount": decide()})
    """)
    project.record()
    for fork in (None, ForkOptions(keep_answers=True, is_stored=False)):
        assert [effect["name"] for effect in replay(fork).report["effects"]] == ["POST /refunds"]
