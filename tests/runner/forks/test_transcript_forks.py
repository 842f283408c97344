"""Forks of a transcript, in process."""

import pytest

from otel_agent_replay.analysis import transcript
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.runner.forks.fork import fork
from otel_agent_replay.runner.forks.options import ForkOptions
from otel_agent_replay.runner.replay import ReplayOptions
from otel_agent_replay.service import comparisons, repository
from otel_agent_replay.service.selection import RunId
from tests.support import captures
from tests.support.contexts import context_for


def test_a_live_fork_of_a_trace_without_messages_is_incomplete(provider, tmp_path):
    run = captures.runs("otel_genai_nocontent__openai_chat")[0]

    report = fork(run, ReplayOptions(), ForkOptions(live_from=1, base_url=provider.url), tmp_path, Policy())

    assert (report.verdict, report.fork_trace_id, provider.log) == ("incomplete", None, [])
    assert "no model call with messages" in report.divergences[0].reason


@pytest.fixture
def run():
    """Steps 1, 4 and 6 ask the model. Steps 2, 3 and 5 are `lookup_order`, `get_policy` and `issue_refund`."""
    (run,) = captures.runs("otel_genai__openai_chat")
    return run


def test_a_stored_fork_has_call_ids_of_its_own(run, tmp_path):
    report = fork(run, ReplayOptions(), ForkOptions.parse(['6.output="Done."']), tmp_path, Policy())

    stored = repository.load(context_for(tmp_path), RunId(report.fork_trace_id))
    old_ids, new_ids = ({step.call_id for step in source.steps if step.kind == "tool"} for source in (run, stored))
    assert len(new_ids) == len(old_ids) == 3 and new_ids.isdisjoint(old_ids)
    last_prompt = stored.steps[-1].exchange.prompt
    assert {part["id"] for message in last_prompt.messages for part in message["parts"] if "id" in part} == new_ids
    assert transcript.replay(stored).verdict == "consistent"


def test_a_fork_that_stopped_is_cancelled_and_undecided(run, tmp_path):
    report = fork(run, ReplayOptions(), ForkOptions.parse(['3.output="No refunds."']), tmp_path, Policy())

    context = context_for(tmp_path)
    stored = repository.load(context, RunId(report.fork_trace_id))
    [row] = repository.fetch_rows(repository.open_store(context), "select status from runs")
    diff = comparisons.compare(run, stored, None)
    assert (row["status"], stored.outcome, diff.verdict) == ("cancelled", "cancelled", "undecided")
    assert [(change.change, change.steps) for change in diff.changes] == [("changed", (3, 3)), ("stopped", (4, None))]
    assert "No refunds." in diff.changes[1].actual.values()


@pytest.mark.parametrize(("stubs", "step", "reason"), [([], None, "--stub 'notify=JSON'"), (["notify=1"], 6, "prompt")])
def test_a_call_that_an_edited_reply_adds_needs_a_stub(run, tmp_path, stubs, step, reason):
    report = fork(
        run, ReplayOptions(), ForkOptions.parse(['4.output.0.parts.0.name="notify"'], stubs), tmp_path, Policy()
    )

    (divergence,) = report.divergences
    assert (report.verdict, report.steps_matched, divergence.step) == ("stopped", 3, step)
    assert reason in divergence.reason


def test_a_stub_does_not_hide_a_tool_step_that_contradicts_its_reply(run, tmp_path):
    run.steps[4].function.input = {"order_id": "another"}

    report = fork(run, ReplayOptions(), ForkOptions.parse(stubs=['issue_refund="done"']), tmp_path, Policy())

    assert (report.verdict, report.divergences[0].step) == ("stopped", 5)
