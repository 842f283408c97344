"""Redacts recorded data again under another policy: a `Run` that is to be shared, or a received span."""

from dataclasses import fields
from typing import Any

from otel_agent_replay.model import native
from otel_agent_replay.model.native import NumberedNote
from otel_agent_replay.model.records import NoteSource, payload_parts
from otel_agent_replay.model.run import Http, Run, Step, make_payload
from otel_agent_replay.redact import divergences, steps
from otel_agent_replay.redact.redactor import Redactor

_STEP_PARTS = ("name", "error", "details", "reconciled", "fidelity_reason")
_RUN_PARTS = ("notes", "entry", "environment", "earlier_setup", "stop")


def redact(redactor: Redactor, runs: list[Run]) -> None:
    """Redact the runs in place."""
    for _ in range(2):  # A secret that a later step reveals may also appear in an earlier one.
        for run in runs:
            _redact_run(redactor, run)


def _redact_run(redactor: Redactor, run: Run) -> None:
    for step in run.steps:
        _redact_step(redactor, step)
    for reads in run.reads:
        reads.site, reads.values = steps.redact_note(redactor, reads.source, reads.site, reads.values)
    run.sources = steps.redact_note(redactor, NoteSource.SOURCES, "", run.sources)[1]
    for change in run.file_changes:
        note = [change.action, change.detail, ""]
        change.path, (_, change.detail, _) = steps.redact_note(redactor, NoteSource.FILE_CHANGE, change.path, note)
    texts = steps.redact_streams(redactor, [(part.task, part.text) for part in run.stdout])
    for part, text in zip(run.stdout, texts, strict=True):
        part.text = text
    if "yielded" in run.result:
        run.result["yielded"] = steps.redact_items(redactor, run.result["yielded"])
    _redact_fields(redactor, run, "conversation_id", "changes", "result")
    run.stop = run.stop and divergences.redact_stop(redactor, run.stop)
    run.name = steps.redact_name(redactor, run.name)
    run.environment = steps.redact_environment(redactor, run.environment)
    if entry := run.entry:
        entry.name = steps.redact_name(redactor, entry.name)
        entry.input = steps.redact_arguments(redactor, entry.input)
        entry.command = steps.redact_command(redactor, entry.command)
        entry.python_command = steps.redact_command(redactor, entry.python_command)


def _redact_fields(redactor: Redactor, owner: Any, *names: str) -> None:
    for name in names:
        setattr(owner, name, redactor.value(getattr(owner, name)))


def _redact_step(redactor: Redactor, step: Step) -> None:
    parts = {name: getattr(step, name) for name in _STEP_PARTS}
    payload = {} if step.exchange else payload_parts(step)
    clean = steps.redact_parts(redactor, parts | payload, is_http=isinstance(step.payload, Http))
    for name in _STEP_PARTS:
        setattr(step, name, clean[name])
    step.tracked_files = [steps.redact_site(redactor, path) for path in step.tracked_files]
    if "missing" in clean:
        step.fidelity, step.fidelity_reason = "missing", clean["missing"]
    if step.exchange:
        for part in (step.exchange.prompt, step.exchange.reply):
            _redact_fields(redactor, part, *(field.name for field in fields(part) if field.name not in ("model", "id")))
    else:
        step.payload = make_payload(step.kind, **{name: clean[name] for name in payload})


def redact_attributes(redactor: Redactor, attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of a span that we recorded, redacted so that it still replays."""
    parts = native.read_parts(attributes)
    step_parts = {name: part for name, part in parts.items() if name not in _RUN_PARTS}
    clean = steps.redact_parts(redactor, step_parts, is_http=native.is_http(attributes))
    if "notes" in parts:
        clean["notes"] = list(map(list, steps.redact_notes(redactor, list(map(NumberedNote._make, parts["notes"])))))
    if "stop" in parts:
        clean["stop"] = divergences.redact_stop(redactor, parts["stop"])
    if "entry" in parts:
        clean["entry"] = steps.redact_entry(redactor, parts["entry"])
    if "environment" in parts:
        clean["environment"] = steps.redact_environment(redactor, parts["environment"])
    if "earlier_setup" in parts:
        calls = parts["earlier_setup"]
        clean["earlier_setup"] = [[kind, name, *redactor.value(content)] for kind, name, *content in calls]
    return native.replace_parts(attributes, clean)
