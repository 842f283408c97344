"""The list of changes that an update accepts."""

from dataclasses import replace

from otel_agent_replay.codegen.revisions import Revision
from otel_agent_replay.model.run import Function, Run, Step


def run_of(order, state, checkpoints=1):
    steps = [Step(0, "tool", "lookup", Function({}, order))]
    steps += [Step(0, "db", "put checkpoint", Function({"state": state}))] * checkpoints
    return Run("1", steps=[replace(step, index=index) for index, step in enumerate(steps, 1)])


def test_an_absent_field_is_not_null():
    revision = Revision(run_of({"note": None, "fee": None}, 1), run_of({"fee": 2, "currency": "EUR"}, 1))
    assert revision.describe() == [
        'step 1 (lookup): result.note removed, result.fee null -> 2, result.currency added: "EUR"'
    ]


def test_checkpoints_are_listed_only_if_nothing_else_has_changed():
    assert Revision(run_of(1, "old"), run_of(2, "new", 2)).describe() == ["step 1 (lookup): result 1 -> 2"]
    [line] = Revision(run_of(1, "old"), run_of(1, "new")).describe()
    assert line.startswith("step 2 (put checkpoint)")
