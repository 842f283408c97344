"""A stricter policy for a run that is to be shared."""

from dataclasses import fields
from typing import Any

from otel_agent_replay.core.run import HTTP_KINDS, Run, Step
from otel_agent_replay.redact import steps
from otel_agent_replay.redact.redactor import Redactor


def redact(redactor: Redactor, runs: list[Run]) -> None:
    for run in runs * 2:  # What a later step gives away may stand in an earlier one too.
        for step in run.steps:
            _step(redactor, step)
        for reads in run.reads:
            reads.site, reads.values = steps.read(redactor, reads.source, reads.site, reads.values)
        texts = steps.printed(redactor, [(part.task, part.text) for part in run.stdout])
        for part, text in zip(run.stdout, texts, strict=True):
            part.text = text
        if "yielded" in run.result:
            run.result["yielded"] = steps.items(redactor, run.result["yielded"])
        _change(redactor, run, "conversation_id", "changes", "result")
        run.name, run.environment = steps.name(redactor, run.name), steps.environment(redactor, run.environment)
        if entry := run.entry:
            entry.name, entry.input = steps.name(redactor, entry.name), redactor.value(entry.input)
            entry.command = steps.command(redactor, entry.command)
            entry.python_command = steps.command(redactor, entry.python_command)


def _change(redactor: Redactor, holder: Any, *names: str) -> None:
    for name in names:
        setattr(holder, name, redactor.value(getattr(holder, name)))


def _step(redactor: Redactor, step: Step) -> None:
    step.name = steps.name(redactor, step.name)
    if step.kind in HTTP_KINDS and step.rebuilt is None:
        step.input, step.body = steps.request(redactor, step.input, step.body)
        if step.output:
            step.output, step.pieces = steps.response(redactor, step.output, step.pieces)
    else:
        step.pieces = steps.items(redactor, step.pieces)
        _change(redactor, step, "input", "output")
    _change(redactor, step, "error", "sent", "reconciled", "fidelity_reason")
    if step.rebuilt:
        for part in (step.rebuilt.prompt, step.rebuilt.reply):
            _change(redactor, part, *(field.name for field in fields(part) if field.name not in ("model", "id")))
