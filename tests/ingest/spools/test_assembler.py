"""The assembler, given records directly."""

import itertools
import json
import random

import pytest

from otel_agent_replay.ingest.spools.assembler import Assembler
from otel_agent_replay.model import attributes as names
from otel_agent_replay.model import native
from otel_agent_replay.spool import frames
from otel_agent_replay.traces.native_runs import build_run

COMMAND = "c" * 16
# Sampling reads the last digits of a trace id, so at a rate of 0.5 it keeps the first of these alone.
LOW_TRACE, HIGH_TRACE = "1" * 32, "f" * 32
RUNNER, MAIN, WORKER = 1, 10, 20


def about(**settings):
    defaults = {"sample_rate": 1.0, "slow_seconds": 60.0, "weights": {}, "workflow_version": ""}
    return {"format": 2, "resource": {"service.name": "shop"}, "settings": defaults | settings}


class Spool:
    """Writes records as a recorder would. A step's id is its name."""

    def __init__(self):
        self.records, self._clock, self._traces = [], itertools.count(1), {COMMAND: LOW_TRACE}
        self.add("command", RUNNER, id=COMMAND, trace=LOW_TRACE, name="agent.py", entry={"command": ["agent.py"]})
        self.add("process", packages={}, command=["python", "agent.py"])

    def add(self, type, pid=MAIN, **fields):
        self.records.append({"type": type, "pid": pid, "time": next(self._clock), "body": b"", **fields})

    def begin(self, name, pid=MAIN, run=COMMAND, **fields):
        identity = {"id": name, "run": run, "trace": self._traces[run], "parent": run, "entry": None}
        call = {"kind": "tool", "name": name, "task": "", "input": {}, "setup": False, "reruns": False}
        self.add("begin", pid, **identity | call | {"attributes": {}, "correlation": {}} | fields)

    def begin_run(self, name, trace, pid=MAIN, entry="function", **fields):
        self._traces[name] = trace
        self.begin(name, pid, run=name, parent=None, entry=entry, kind="agent", **fields)

    def end(self, name, pid=MAIN, **fields):
        self.add("end", pid, **{"id": name, "output": name.upper(), "outcome": "ok", "unfinished": None} | fields)

    def step(self, name, pid=MAIN, run=COMMAND, **fields):
        self.begin(name, pid, run, **fields)
        self.end(name, pid)

    def note(self, source, site, value, pid=MAIN, run=COMMAND):
        self.add("notes", pid, notes=[[run, run, "", source, site, value]], redacted=[])

    def exit(self, status=0, stopped=False):
        self.add("exit", RUNNER, status=status, stopped=stopped)

    def spans(self, alive=frozenset(), **settings):
        return list(Assembler(about(**settings), []).assemble(json_copy(self.records), alive))


def json_copy(records):
    return [json.loads(json.dumps(record | {"body": None})) | {"body": record.get("body", b"")} for record in records]


def load(spans, run_id=COMMAND):
    [trace_id] = {span.trace_id for span in spans if native.run_id(span) == run_id}
    return build_run(lambda trace: [span for span in spans if span.trace_id == trace], trace_id, run_id)


def span_ids(spans, role):
    return [span.span_id for span in spans if native.role(span) == role]


def test_steps_are_paired_by_id_and_numbered_in_the_order_that_they_began():
    spool = Spool()
    spool.begin("outer")
    spool.begin("inner", parent="outer")
    spool.begin("beside")
    for name in ("beside", "inner", "outer"):
        spool.end(name)
    spool.exit()

    spans = spool.spans()

    assert [span.span_id for span in spans] == ["beside", "inner", "outer", COMMAND]
    run = load(spans)
    steps = [(step.index, step.name, step.parent, step.function.output) for step in run.steps]
    assert steps == [(1, "outer", 0, "OUTER"), (2, "inner", 1, "INNER"), (3, "beside", 0, "BESIDE")]
    assert (run.fidelity, run.gaps, run.result) == ("exact", [], {"exit_status": 0})


def test_a_response_keeps_its_chunks_and_an_error_status_fails_the_step():
    spool = Spool()
    spool.begin("get", kind="http", input={"method": "GET", "url": "http://shop/", "headers": {}}, body=b"query")
    spool.end("get", output={"status": 503, "headers": []}, cuts=[2, 0, 2], body=b"busy")

    [step] = load(spool.spans()).steps

    assert (step.http.body, step.http.chunks, step.outcome) == (b"query", [b"bu", b"", b"sy"], "error")


@pytest.mark.parametrize(
    ("status", "stopped", "outcome"),
    [(0, False, "ok"), (None, False, "ok"), (3, False, "error"), (-9, False, "uncertain"), (-2, True, "cancelled")],
)
def test_the_exit_status_decides_a_commands_outcome(status, stopped, outcome):
    spool = Spool()
    spool.exit(status, stopped)

    assert load(spool.spans()).outcome == outcome


def test_only_a_dead_processes_open_steps_are_closed_as_uncertain():
    spool = Spool()
    spool.begin("charge", WORKER)
    spool.begin("wait", MAIN)

    assert spool.spans(alive={RUNNER, MAIN, WORKER}) == []
    assert spool.spans(alive=None) == []
    [closed] = spool.spans(alive={RUNNER, MAIN})
    assert (closed.span_id, closed.attributes[names.OUTCOME]) == ("charge", "uncertain")
    assert names.OUTPUT not in closed.attributes
    run = load(spool.spans(alive=set()))
    assert [run.outcome, *(step.outcome for step in run.steps)] == ["uncertain"] * 3


def setup_of(spans, run_id):
    [root] = [span for span in spans if span.span_id == run_id]
    return [(call.name, call.output) for call in native.read_earlier_setup(root)]


def test_a_run_gets_the_setup_calls_of_its_process_and_of_its_parent_before_the_fork():
    spool, sibling = Spool(), WORKER + 1
    spool.step("before", setup=True)
    forked_at = spool.records[-1]["time"] + 1
    spool.step("after", setup=True)
    for pid in (WORKER, sibling):
        spool.add("process", pid, forked_from=MAIN, forked_at=forked_at)
    for pid in (WORKER, sibling):
        spool.begin("connect", pid, setup=True)
        spool.end("connect", pid, output=pid)
    for pid in (MAIN, WORKER, sibling):
        spool.begin_run(f"run {pid}", f"{pid:032}", pid)
        spool.end(f"run {pid}", pid)

    spans = spool.spans()

    assert setup_of(spans, f"run {MAIN}") == [("before", "BEFORE"), ("after", "AFTER")]
    for pid in (WORKER, sibling):
        assert setup_of(spans, f"run {pid}") == [("before", "BEFORE"), ("connect", pid)]


@pytest.mark.parametrize("start", [{"forked_from": MAIN, "forked_at": 1}, {"packages": {}}])
def test_a_process_gets_no_setup_call_of_an_earlier_one_with_its_pid(start):
    spool = Spool()
    spool.step("connect", WORKER, setup=True)
    spool.add("process", WORKER, **start)
    spool.begin_run("run", "a" * 32, WORKER)
    spool.end("run", WORKER)
    assert setup_of(spool.spans(), "run") == []


def test_the_setup_calls_of_a_dead_process_are_not_carried():
    spool, assembler = Spool(), Assembler(about(), [])
    spool.step("kept", setup=True)
    spool.step("dropped", WORKER, setup=True)
    list(assembler.assemble(json_copy(spool.records), {RUNNER, MAIN}))
    assert list(next(assembler.carry())["command"]["setup"]) == [str(MAIN)]


def test_interleaved_processes_keep_their_own_runs_and_prologues():
    spool = Spool()
    spool.note("clock", "main", 1)
    spool.add("process", WORKER, forked_from=MAIN)
    spool.note("clock", "worker", 2, WORKER)
    spool.begin_run("first", "a" * 32)
    spool.begin_run("second", "b" * 32, WORKER)
    spool.begin("one", MAIN, "first")
    spool.step("two", WORKER, "second")
    spool.note("env", "SHOP", "open", WORKER, "second")
    spool.step("three", MAIN, "first")
    spool.end("one")
    spool.end("second", WORKER)
    spool.end("first")
    spool.exit()

    spans = spool.spans()

    first, second = load(spans, "first"), load(spans, "second")
    assert [(step.index, step.name) for step in first.steps] == [(1, "one"), (2, "three")]
    assert [(step.index, step.name) for step in second.steps] == [(1, "two")]
    assert [reads.site for reads in first.reads] == ["main"]
    assert [reads.site for reads in second.reads] == ["main", "worker"]
    assert first.environment == second.environment == {"SHOP": "open"}
    assert span_ids(spans, "process") == [COMMAND]


@pytest.mark.parametrize(
    ("trace", "step_end", "run_end", "is_stored"),
    [
        (LOW_TRACE, {}, {}, True),
        (HIGH_TRACE, {}, {}, False),
        (HIGH_TRACE, {"output": {"isError": True, "content": []}}, {}, True),
        (HIGH_TRACE, {}, {"outcome": "cancelled"}, True),
        (HIGH_TRACE, {}, {"time": 61 * 10**9}, True),
    ],
    ids=["sampled", "not sampled", "a step failed", "cancelled", "slow"],
)
def test_a_run_is_stored_whole_or_not_at_all(trace, step_end, run_end, is_stored):
    spool = Spool()
    spool.begin_run("run", trace)
    spool.step("early", run="run")
    spool.begin("late", run="run")
    spool.end("late", **step_end)
    spool.begin("outliving", run="run")
    spool.end("run", **run_end)
    spool.end("outliving")

    stored = [span.span_id for span in spool.spans(sample_rate=0.5) if native.run_id(span) == "run"]

    assert stored == (["early", "late", "run", "outliving"] if is_stored else [])


def test_a_request_is_a_run_only_if_it_calls_a_model_or_a_tool():
    spool = Spool()
    for name, trace, kind in (("health", "a" * 32, "db"), ("order", "b" * 32, "tool")):
        spool.begin_run(name, trace, entry="request", attributes={"http.request.method": "GET"})
        spool.step(f"in {name}", run=name, kind=kind)
        spool.end(name, output={"status": 200})

    spans = spool.spans()

    assert (span_ids(spans, "entry"), span_ids(spans, "step")) == (["order"], ["in order"])


@pytest.mark.parametrize("damage", [frames.GAP, {"type": "begin", "pid": MAIN}], ids=["lost", "malformed"])
def test_a_lost_or_malformed_record_makes_the_run_incomplete_and_blocks_nothing(damage):
    spool = Spool()
    spool.records.append(damage)
    spool.step("after")
    spool.exit()

    run = load(spool.spans())

    assert [step.name for step in run.steps] == ["after"]
    assert run.fidelity == "missing" and "the spool was damaged" in run.gaps[0]


def test_notes_that_pile_up_get_a_span_whose_loss_is_noticed():
    spool = Spool()
    spool.note("stdout", "", "x" * 5_000_000)
    spool.note("stdout", "", "!")
    spool.exit()

    notes_span, entry = spool.spans()

    assert [len(printed.text) for printed in load([notes_span, entry]).stdout] == [5_000_001]
    assert load([entry]).fidelity == "missing"


def random_spool(rng):
    spool, runs, steps = Spool(), {}, {}
    for number in range(40):
        name, pid, action = f"id{number}", rng.choice([MAIN, WORKER]), rng.random()
        run = rng.choice([COMMAND, *(run for run in runs if runs[run] == pid)])
        if action < 0.15:
            spool.begin_run(name, f"{rng.getrandbits(128):032x}", pid)
            runs[name] = pid
        elif action < 0.45:
            spool.begin(name, pid, run, setup=rng.random() < 0.2)
            steps[name] = pid
        elif action < 0.6:
            spool.note(rng.choice(["clock", "env"]), "site", str(number), pid, run)
        elif pending := (steps if action < 0.9 else runs):
            ended = rng.choice(list(pending))
            spool.end(ended, pending.pop(ended), outcome=rng.choice(["ok", "ok", "ok", "cancelled"]))
    spool.exit()
    return spool


@pytest.mark.parametrize("seed", range(20))
def test_the_spans_do_not_depend_on_where_batches_end(seed):
    rng = random.Random(seed)
    spool, sample_rate = random_spool(rng), rng.choice([0.5, 1])
    boundaries = [0, *sorted(rng.sample(range(len(spool.records)), 5)), len(spool.records)]
    spans, carried = [], []

    for start, end in itertools.pairwise(boundaries):
        assembler = Assembler(about(sample_rate=sample_rate), carried)
        alive = set() if end == len(spool.records) else {RUNNER, MAIN, WORKER}
        spans += assembler.assemble(json_copy(spool.records[start:end]), alive)
        carried = json_copy(assembler.carry())

    spans, expected = (
        sorted(one, key=lambda span: span.span_id) for one in (spans, spool.spans(sample_rate=sample_rate))
    )
    assert span_ids(spans, "step") and spans == expected
