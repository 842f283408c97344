"""Wherever a trace holds text, it stays text: on a terminal, in JUnit, in CSV and in a script."""

import ast
import csv
import io
import json
import random
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from otel_agent_replay.analysis import effects, json_view, transcript
from otel_agent_replay.analysis.json_view import run_as_json
from otel_agent_replay.analysis.provenance.origins import Origins
from otel_agent_replay.cli import main, reports, run_text
from otel_agent_replay.cli.commands import diff, why
from otel_agent_replay.model import attributes as names
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.report import Divergence, Report
from otel_agent_replay.model.validation import validate_run
from otel_agent_replay.service import comparisons, preview, repository, scripts
from otel_agent_replay.traces.runs import to_rebuilt_run, to_run
from tests.store import samples
from tests.support import captures
from tests.support.contexts import context_for

# A title for the window, a cleared screen in both spellings, a return, reversed text, and a way out of any literal.
STEERING = "\x1b]0;x\x07\x1b[2J\x9b2J\r\u202e\u2067\u200f"
HOSTILE = f"{STEERING}'''\"\"\"\\\n)\nplanted()#[/red]"


def assert_plain(text):
    assert not re.search(r"[\x07\x9b\r\u202e\u2067\u200f]|\x1b(?!\[\d+m)", text), text


def variants(value):
    """Yield the value with each key or leaf made hostile in turn. JSON in a string or in bytes is entered too."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from (value | {key: changed} for changed in variants(item))
        yield value | {HOSTILE: HOSTILE}
    elif isinstance(value, list):
        for at in {0, len(value) - 1} if value else ():
            yield from ([*value[:at], changed, *value[at + 1 :]] for changed in variants(value[at]))
    elif isinstance(value, str | bytes) and value[:1] in ("{", "[", b"{"):
        with suppress(ValueError):
            texts = map(json.dumps, variants(json.loads(value)))
            yield from (text.encode() if isinstance(value, bytes) else text for text in texts)
    else:
        yield HOSTILE


def hostile_traces(spans):
    for at, span in enumerate(spans):
        changed = [replace(span, attributes=attributes) for attributes in variants(span.attributes)]
        for one in (*changed, replace(span, name=HOSTILE, status="error", status_message=HOSTILE)):
            yield [*spans[:at], one, *spans[at + 1 :]]


def terminal_views(run, honest):
    """Each view apart, since one may refuse a run that another shows."""
    yield lambda: run_text.tree_lines(run_as_json(run))
    yield lambda: run_text.effect_lines(effects.list_effects(run, ()))
    yield lambda: [
        line for step in run.steps for origin in Origins(run).of_input(step) for line in why.origin_lines(origin)
    ]
    yield lambda: diff.diff_lines(comparisons.compare(honest, run, None))
    for step in (step for step in run.steps if step not in honest.steps):
        yield lambda step=step: run_text.step_lines(json_view.step_in_context(run, step))
    if run.entry is None:
        yield lambda: [reports.describe(transcript.replay(run))]


def assert_all_stay_text(honest, traces, read):
    reached = {"terminal": 0, "script": 0}
    for spans in traces:
        try:
            run = replace(read(spans), trusted=False)
            validate_run(run)
        except OtrError:
            continue
        for view in terminal_views(run, honest):
            with suppress(OtrError):
                assert_plain(text := "\n".join(view()))
                reached["terminal"] += "planted" in text
        with suppress(OtrError):
            assert_plain(source := scripts.render([run], HOSTILE).text)
            assert "planted" not in {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
            reached["script"] += source.count("planted") > 1
    assert min(reached.values()) > 5


def test_every_field_of_a_recorded_run(project):
    project.agent("""
        import otel_agent_replay as otr

        @otr.tool(effects=True)
        def refund(amount):
            otr.decision("limit", "allow", reason="small")
            open("receipt", "w").close()
            fetch("/refunds", {"order_id": "A-1001", "amount": amount})
            raise ValueError("too late")

        print(ask("Hello"))
        refund(5)
    """)
    project.record(status=1)
    reader = repository.open_store(context_for(project.store))
    ids = reader.find_run(None)
    spans = reader.spans(ids[0])
    # A run whose last span has not come is checked less.
    unfinished = [span for span in spans if span.attributes.get(names.STEP_KIND) == "decision"]

    def read(spans):
        return to_run(lambda _: spans, *ids)

    assert_all_stay_text(read(spans), [*hostile_traces(spans), *hostile_traces(unfinished)], read)


@pytest.mark.slow
@pytest.mark.parametrize("name", captures.COMPLETE[::9])
def test_fields_of_another_instrumentations_run(name):
    (spans, logs), honest = captures.load(name), captures.runs(name)[0]
    read = partial(to_rebuilt_run, logs=logs, trace_id=honest.trace_id, span_id=honest.span_id)
    assert_all_stay_text(honest, random.Random(0).choices([*hostile_traces(spans)], k=150), read)


def test_reports_and_junit():
    divergence = Divergence(1, HOSTILE, {HOSTILE: "]]>&<\0\ud800\uffff"}, {HOSTILE: HOSTILE})
    report = Report(HOSTILE, verdict="diverged", divergences=[divergence], warnings=[HOSTILE], files_changed=[HOSTILE])
    report.blocked, report.changed = [{"kind": "write", "target": HOSTILE}], {HOSTILE: {"recorded": 1, "today": 2}}
    assert_plain(reports.describe(report) + reports.describe_suite([report]))
    document = ElementTree.fromstring(reports.junit_xml([report]).encode())
    assert [element.tag for element in document.iter()] == ["testsuites", "testsuite", "testcase", "failure"]
    assert "planted()" in document.find(".//failure").text


def otr(store, *words):
    return CliRunner().invoke(main, [*words, "--store", str(store)], color=True).output


def test_lists_and_errors(tmp_path):
    runs = [samples.entry(1, called=HOSTILE), samples.entry(3, called=HOSTILE, steps=1)]
    lost = samples.step(1, "tool", {names.STEP_NAME: HOSTILE}, run=3, outcome="uncertain")
    samples.put(tmp_path, *runs, lost, origin="received")
    for words in (
        ["ls"],
        ["ls", "--json"],
        ["check"],
        ["show", "--trace-id", samples.TRACE],
        ["sql", "from runs"],
        ["sql", "select name from runs"],
        ["sql", "select name::int from runs"],
        ["sql", "pivot runs on name using count(*) group by status"],
    ):
        assert_plain(output := otr(tmp_path, *words))
        assert "]0;x" in output, words


def test_no_cell_of_a_csv_file_is_a_formula(tmp_path):
    formulas = ["=1+1", "+1", "-1+1", "@SUM(1)", "\t=1", "\r=1", " \n=1", "\0=1", "\uff1d1"]
    harmless = ['a","=1', "a\n=1", "1-1"]
    spans = [samples.span(number, name=name) for number, name in enumerate(formulas + harmless, 1)]
    samples.put(tmp_path, *spans, origin="received")
    otr(tmp_path, "sql", 'select name as "=name", -1 as n from spans order by span_id', "-o", tmp_path / "out.csv")
    rows = list(csv.reader(io.StringIO((tmp_path / "out.csv").read_bytes().decode(), newline="")))
    assert rows == [["'=name", "n"], *([f"'{name}", "-1"] for name in formulas), *([name, "-1"] for name in harmless)]


def test_text_that_is_cut_is_marked():
    (run,) = captures.runs("otel_genai_rooted__openai_chat")
    answer = "Do not refund." + " " * 3000 + "It is a fraud."
    run.steps[-1].exchange.reply.messages[0]["parts"] = [{"type": "text", "content": answer}]
    shown = run_as_json(replace(run, result={"answer": answer}))

    lines = "\n".join(run_text.tree_lines(shown))

    assert "answer: Do not refund." in lines and "1,028 characters left out" in lines and "It is a fraud." in lines
    assert "Do not refund. …" in lines
    assert preview.compact_preview(shown["steps"][-1]) == "Do not refund. …"
