"""The plan as JSON."""

import json
import marshal
import random

import pytest

from otel_agent_replay.model import plan
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.messages import Exchange, Prompt, Reply
from otel_agent_replay.model.plan import ForkPlan, ReplayPlan
from otel_agent_replay.model.run import Entry, FileChange, Function, Http, Printed, Reads, Run, Step

AWKWARD_VALUES = [
    bytes(range(256)),
    [[b"a", b"", b"\n"], [b"mixed", 1], []],
    (1, ("nested", b"")),
    {3},
    {1: "int key", "1": "text key", (1, 2): None},
    {"$": "bytes", "value": [0, 1]},
    {"$type": "typed JSON", "value": [1]},
    "\udcff lone \ud800",
    {"\ud83d\ude00": "two code points: \ud83d\ude00, and one: \U0001f600"},
    [float("nan"), float("inf"), -float("inf"), -0.0, 1.0, 1, True],
    [2**53 - 1, 2**53, -(2**64)],
]


def plan_holding(value):
    return ReplayPlan(Run("trace", entry=Entry(), steps=[Step(1, "tool", "look", Function(output=value))]), "/project")


def round_trip(value):
    return plan.decode(plan.encode(plan_holding(value))).run.steps[0].function.output


def test_every_part_of_a_plan_survives():
    request = {"method": "POST", "url": "http://model/v1", "headers": {}}
    steps = [
        Step(1, "model", "chat", Http(request, b"\xff{}", {"status": 200, "reason": "", "headers": []}, [b"a", b"b"])),
        Step(2, "model", "chat", Exchange("chat", "openai", Prompt("gpt"), Reply(vectors=[[0.5]]))),
        Step(3, "tool", "look", Function({"prompt": 1, "request": 2}, None, [1]), start_ns=1_800_000_000_123_456_789),
    ]
    run = Run("trace", entry=Entry("function", "main"), steps=steps, order=[1, (0, "task", "site")])
    run.reads = [Reads("clock", "main", [1.5])]
    run.stdout = [Printed("hello")]
    run.file_changes = [FileChange("write", "out.txt", "text")]
    fork = ForkPlan("/spool", 2, {"look": {"id": 1}}, [3], {1: ({"a": 1}, {"a": 2})})
    original = ReplayPlan(run, "/project", [run], ["look"], ports=[80], fork=fork, key=b"\x00key")
    assert plan.decode(plan.encode(original)) == original


@pytest.mark.parametrize("value", AWKWARD_VALUES, ids=range(len(AWKWARD_VALUES)))
def test_a_value_that_json_cannot_hold_survives(value):
    assert ascii(round_trip(value)) == ascii(value)
    assert marshal.dumps(round_trip(value), 2) == marshal.dumps(value, 2)


def test_an_integer_too_long_for_decimal_conversion_survives():
    assert round_trip(10**5000) == 10**5000


def test_nested_values_survive():
    generator = random.Random(1)

    def nested(depth):
        if depth == 0:
            return generator.choice(AWKWARD_VALUES)
        items = [nested(depth - 1) for _ in range(generator.randrange(3))]
        keys = generator.sample(["$", "value", "a", 1, None], len(items))
        return generator.choice([items, tuple(items), dict(zip(keys, items, strict=True))])

    for _ in range(200):
        value = nested(3)
        assert ascii(round_trip(value)) == ascii(value)


def test_a_plan_is_strict_json_that_loses_nothing_as_doubles():
    def exact(digits):
        assert float(digits) == int(digits)

    text = plan.encode(plan_holding([*AWKWARD_VALUES, 2**53 + 1])).partition(b"\n")[0].decode("ascii")
    json.loads(text, parse_constant=pytest.fail, parse_int=exact)


def test_a_value_of_another_type_is_refused():
    with pytest.raises(TypeError, match="type object"):
        plan.encode(plan_holding(object()))


@pytest.mark.parametrize(
    ("data", "version"), [(b'{"version": 2, "runs": []}\n', "2"), (b"{}\n", "unknown"), (marshal.dumps({}), "unknown")]
)
def test_a_plan_of_another_version_is_refused(data, version):
    with pytest.raises(OtrError, match=f"has version {version}, .* Install the same version"):
        plan.decode(data)
