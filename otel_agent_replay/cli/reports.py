"""Formats replay reports: one with a coloured diff of each divergence, many as a summary, or as JUnit XML."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any
from xml.etree import ElementTree

import click

from otel_agent_replay.cli.terminal import join_first
from otel_agent_replay.model.report import Divergence, Report, ReportedStep
from otel_agent_replay.model.text import counted, one_line, printable, truncate

_COLOURS = {
    "diverged": "red",
    "different": "red",
    "failed": "red",
    "incomplete": "yellow",
    "stopped": "yellow",
    "undecided": "yellow",
}
_KEPT_ANSWERS = "That tells nothing of what the model would answer."
_AT_COMMIT_HINT = "  This is not the recorded commit. To replay the code that ran then, add: --at-commit"
_MAX_ITEMS = 5
_MAX_EFFECTS = 20
_MAX_TRACE_IDS = 3
# In characters.
_DIFF_CONTEXT = 50
_MAX_DIFF_LENGTH = 300
_MAX_OUTCOME_LENGTH = 160
# Where an effect's input has its values.
_SENT_FIELDS = ("body", "parameters", "many", "sql", "content")
_WORD = re.compile(r"\w+|\W")


def coloured(verdict: str) -> str:
    return click.style(verdict, fg=_COLOURS.get(verdict, "green"), bold=True)


def describe(report: Report, store_flag: Sequence[str] = ()) -> str:
    """`store_flag` is what a suggested command needs to find the store."""
    return "\n".join(_report_lines(report, store_flag))


def _report_lines(report: Report, store_flag: Sequence[str]) -> Iterator[str]:
    if is_fork := report.verdict in ("forked", "stopped"):
        summary = f"{report.steps_matched} steps from the recording, {report.live_calls} from a live model"
    else:
        summary = f"{report.steps_matched} of {report.steps_recorded} steps matched"
    if report.isolation:
        summary += f", {report.isolation} isolation"
    if report.mode == "transcript":
        summary += ", in transcript mode"
    if report.not_run:
        summary += f"; bodies not run: {one_line(', '.join(report.not_run))}"
    yield f"otr: {coloured(report.verdict)}: {summary}"
    if fork := report.fork_trace_id:
        command = shlex.join(["otr", "diff", report.trace_id[:12], fork[:12], *store_flag])
        yield f"  The fork is run {fork}. Compare: {one_line(command)}"
    if report.mode == "transcript" and report.verdict == "consistent":
        yield "  This checked the transcript against itself. To run your agent's code on it, add: -- COMMAND"
    for divergence in report.divergences[:_MAX_ITEMS]:
        yield "  " + click.style(one_line(_with_step(divergence.step, divergence.reason)), bold=True)
        yield from _divergence_lines(divergence)
    yield from _overflow_line(len(report.divergences), "  ")
    if report.next_flag:
        yield f"  To carry on, add: {one_line(report.next_flag)}"
        if report.next_flag.startswith(("--stub", "--set")):
            yield "  The value is an example. Give the answer that this call should get."
    if _diverged_on_other_commit(report):
        yield _AT_COMMIT_HINT
    if report.kept_answers:
        yield f"  {counted(len(report.kept_answers), 'changed model request')} got the recorded answer. {_KEPT_ANSWERS}"
    effects = report.behaviour().effects if is_fork else []
    for effect in effects[:_MAX_EFFECTS]:
        yield f"  {click.style('would have happened:', dim=True)} {one_line(_effect_line(effect))}"
    yield from _overflow_line(len(effects), "  ", _MAX_EFFECTS)
    notes = {
        "volatile": [_with_step(field["step"], field["path"]) for field in report.volatile],
        "history": _history_lines(report),
        "blocked": [f"{entry['kind']} {entry['target']}" for entry in report.blocked],
        "differs today": [
            f"{name}: {change['recorded']} then, {change['today']} now" for name, change in report.changed.items()
        ],
        "read from the recording, and different today": report.files_changed,
        "not all effects are known": [f"{report.hidden_effects}."] if report.hidden_effects else [],
        "warning": report.warnings,
    }
    for label, lines in notes.items():
        yield from (f"  {click.style(label + ':', dim=True)} {one_line(line)}" for line in lines[:_MAX_ITEMS])
        yield from _overflow_line(len(lines), "  ")
    if check := report.check:
        yield f"  check {one_line(check.name)} {coloured(check.outcome)}: {one_line(check.message)}".removesuffix(": ")


def _diverged_on_other_commit(report: Report) -> bool:
    if report.verdict != "diverged" or not (commits := report.changed.get("commit")) or not commits["today"]:
        return False
    return str(commits["recorded"]).split()[:1] != str(commits["today"]).split()[:1]  # Without "with uncommitted…".


def _effect_line(effect: ReportedStep) -> str:
    sent = effect.input
    if isinstance(sent, dict) and effect.kind != "tool":
        sent = next((sent[key] for key in _SENT_FIELDS if sent.get(key)), None if effect.kind == "http" else sent)
    text = effect.name if sent is None else f"{effect.name} {json.dumps(sent, ensure_ascii=False, default=str)}"
    return _with_step(effect.index, truncate(text, _MAX_OUTCOME_LENGTH))


def _history_lines(report: Report) -> list[str]:
    runs = [entry["trace_id"][:12] for entry in report.history if entry["kind"] == "run"]
    reads = [entry["name"] for entry in report.history if entry["kind"] == "read"]
    lines = [f"{counted(len(runs), 'earlier run')} replayed first: {join_first(runs, _MAX_TRACE_IDS)}"] if runs else []
    if reads:
        lines.append(f"{counted(len(reads), 'earlier read')} used: {join_first(reads, _MAX_TRACE_IDS)}")
    return lines


def _with_step(step: int | None, text: str) -> str:
    return text if step is None else f"step {step}: {text}"


def _overflow_line(count: int, indent: str, shown: int = _MAX_ITEMS) -> Iterator[str]:
    if count > shown:
        yield f"{indent}and {count - shown} more; --report FILE has them all"


def _divergence_lines(divergence: Divergence) -> Iterator[str]:
    return field_lines(divergence.expected or {}, divergence.actual or {}, "expected", "actual  ")


def field_lines(old: dict[str, Any], new: dict[str, Any], old_label: str, new_label: str) -> Iterator[str]:
    """Yield a diff of two sets of values, each keyed by its path."""
    paths = list(old | new)
    for path in paths[:_MAX_ITEMS]:
        yield f"    {one_line(path)}"
        texts = (json.dumps(side[path], ensure_ascii=False) if path in side else "" for side in (old, new))
        old_text, new_text = _highlight_differences(*texts)
        if path in old:
            yield f"      {click.style(f'- {old_label}', fg='red')} {old_text}"
        if path in new:
            yield f"      {click.style(f'+ {new_label}', fg='green')} {new_text}"
    yield from _overflow_line(len(paths), "    ")


def _highlight_differences(old: str, new: str) -> tuple[str, str]:
    """Return both texts around their first difference, with the words that differ in colour."""
    first_difference = next((offset for offset, (a, b) in enumerate(zip_longest(old, new)) if a != b), len(old))
    start = max(first_difference - _DIFF_CONTEXT, 0)
    end = first_difference + _MAX_DIFF_LENGTH
    old_words = _WORD.findall(old[start:end])
    new_words = _WORD.findall(new[start:end])
    old_line = new_line = "…" if start else ""
    opcodes = SequenceMatcher(None, old_words, new_words, autojunk=False).get_opcodes()
    for tag, old_start, old_end, new_start, new_end in opcodes:
        old_line += _highlight(old_words[old_start:old_end], None if tag == "equal" else "red")
        new_line += _highlight(new_words[new_start:new_end], None if tag == "equal" else "green")
    return old_line + ("…" if len(old) > end else ""), new_line + ("…" if len(new) > end else "")


def _highlight(words: list[str], colour: str | None) -> str:
    text = one_line("".join(words))
    if text and colour:
        return click.style(text, fg=colour, bold=True, underline=True)
    if len(text) > 3 * _DIFF_CONTEXT:
        return f"{text[:_DIFF_CONTEXT]}…{text[-_DIFF_CONTEXT:]}"
    return text


def describe_suite(reports: list[Report]) -> str:
    """Count the verdicts, and group the failures by their first divergence."""
    counts = Counter(report.verdict for report in reports)
    summary = ", ".join(f"{count:,} {coloured(verdict)}" for verdict, count in counts.most_common())
    lines = [f"otr: {counted(len(reports), 'run')}: {summary}"]
    if checks := Counter(report.check.outcome for report in reports if report.check):
        lines[0] += "; check: " + ", ".join(f"{count:,} {coloured(name)}" for name, count in checks.most_common())
    failed = [(report.trace_id, report.check) for report in reports if report.check and report.check.message]
    lines += [one_line(f"  {run} {check.outcome}: {check.message}") for run, check in failed[:_MAX_ITEMS]]
    lines += _overflow_line(len(failed), "  ")
    if any(report.kept_answers for report in reports):
        lines.append(f"  Changed model requests got the recorded answers. {_KEPT_ANSWERS}")
    if any(map(_diverged_on_other_commit, reports)):
        lines.append(_AT_COMMIT_HINT)
    failures: dict[tuple[str, str], list[Report]] = {}
    for report in reports:
        if report.divergences:
            failures.setdefault((report.verdict, _cause(report.divergences[0])), []).append(report)
    if failures:
        lines.append(click.style(f"\n{'runs':>6}  {'verdict':<10}  first divergence", bold=True))
    for (verdict, cause), group in sorted(failures.items(), key=lambda item: -len(item[1])):
        lines.append(f"{len(group):>6,}  {coloured(verdict)}{' ' * (10 - len(verdict))}  {cause}")
        lines += [" " * 16 + line for line in _divergence_lines(group[0].divergences[0])]
        lines.append(" " * 20 + printable(join_first([report.trace_id for report in group], _MAX_TRACE_IDS)))
    return "\n".join(lines)


def _cause(divergence: Divergence) -> str:
    """Describe a divergence without what varies among runs that fail for one cause, such as a step's number."""
    paths = (divergence.expected or {}) | (divergence.actual or {})
    path = re.sub(r"\[\d+\]", "[]", next(iter(paths), ""))
    reason = re.sub(r"\b[0-9a-f]{32}\b|(?<=step )\d+", "N", divergence.reason)
    return printable(f"{reason}, at {path}" if path else reason).replace("\n", " ")


def junit_xml(reports: list[Report]) -> str:
    statuses = Counter(report.exit_status for report in reports)
    counts = {"tests": str(len(reports)), "failures": str(statuses[1]), "errors": str(statuses[3])}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", counts, name="otr replay")
    for report in reports:
        case = ElementTree.SubElement(suite, "testcase", classname="otr.replay", name=printable(report.trace_id))
        if report.exit_status:
            tag = "failure" if report.exit_status == 1 else "error"
            problem = ElementTree.SubElement(case, tag, message=report.verdict)
            problem.text = re.sub("[\ufffe\uffff]", "?", click.unstyle(describe(report)))  # XML forbids these two.
    return ElementTree.tostring(root, encoding="unicode") + "\n"
