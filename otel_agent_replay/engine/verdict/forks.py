"""What a fork's report says besides its verdict: its doubtful answers, and the flag that would carry it on."""

import json
import shlex
from typing import Any

from otel_agent_replay.diff import calls
from otel_agent_replay.engine.forks import acknowledgements, added_columns, sql, stubs, writes
from otel_agent_replay.engine.forks.stale_reads import ChangedWrites
from otel_agent_replay.engine.verdict import recorded
from otel_agent_replay.engine.verdict.evidence import Evidence
from otel_agent_replay.model import effects, values
from otel_agent_replay.model import journal as events
from otel_agent_replay.model.run import BY_LIBRARY, Function, Http, Step
from otel_agent_replay.model.tree import FUNCTION_KINDS, last_step_index
from otel_agent_replay.providers import exchange

_MAX_EXAMPLE_LENGTH = 400
_QUERIES_WITHOUT_COLUMNS = ("DESCRIBE", "EXPLAIN", "PRAGMA", "SHOW", "TABLE", "VALUES")


def check_ending(evidence: Evidence) -> None:
    """Check that a fork ran to its end. Its results are expected to differ, and are not compared."""
    if evidence.has_ended_early():
        return
    status = evidence.facts.exit_status
    if not evidence.has_entered:
        evidence.divergences.append(recorded.entry_not_reached(evidence))
    elif status and evidence.entry.whole_process:
        evidence.warnings.append(f"the agent ended with status {status}.")


def check_dropped_writes(evidence: Evidence) -> None:
    """Stop a fork that has read what a recorded write left, and not made that write. Only its end shows this."""
    if evidence.divergences or evidence.gaps:
        return
    dropped, edited = ChangedWrites(), evidence.facts.fork.changed_answers
    for step in filter(acknowledgements.may_be_write, evidence.unused_steps()):
        if step.index not in evidence.acknowledged:
            dropped.add(step)
    for match in evidence.of_type(events.Matched):
        for read in (evidence.tree[index] for index in (match.step, *match.skipped) if match.step not in edited):
            if (write := dropped.before(read)) and not acknowledgements.may_be_write(read):
                evidence.add(events.StaleRead(match.step, write.index))
                return


def warn_of_stale_results(evidence: Evidence) -> None:
    """Warn of recorded results that may be out of date. They do not fail a fork, but make it inconclusive."""
    evidence.warnings += [f"{stale.reason}." for stale in recorded.stale_results(evidence)]
    for event in evidence.of_type(events.Acknowledged):
        if event.doubtful:
            step, fields = evidence.tree[event.step], ", ".join(event.doubtful)
            _warn(evidence, f"step {step.index} ({step.name}) sent other values, and still got the recorded {fields}.")


def stale_fields(evidence: Evidence) -> list[str]:
    return sorted({name for event in evidence.of_type(events.Acknowledged) for name in event.doubtful})


def _warn(evidence: Evidence, warning: str) -> None:
    if warning not in evidence.warnings:
        evidence.warnings.append(warning)


def warn_of_what_was_unused(evidence: Evidence) -> None:
    """For a fork that ran to its end."""
    fork, used = evidence.facts.fork, evidence.used.keys() | evidence.acknowledged
    for index in fork.changed_answers:
        if index not in used:
            evidence.warnings.append(f"step {index} was never reached, so setting it changed nothing.")
    if evidence.of_type(events.AnswerKept) and fork.live_from is None:
        for step in evidence.unused_steps():
            if step.is_chat:
                evidence.warnings.append(
                    f"the answer of step {step.index} was not used, so a request may have got another one's answer."
                )
                break
    for index, result in evidence.results.items():
        if index > 0 and "raised" in result and not (step := evidence.tree[index]).error:
            evidence.warnings.append(f"step {index} ({step.name}) now raises {values.plain(result['raised'])}.")


def warn_of_unused_stubs(evidence: Evidence) -> None:
    used = {event.name for event in evidence.of_type(events.Stubbed)}
    for name in evidence.facts.fork.stubs:
        if name not in used:
            evidence.warnings.append(f"the stub of {name} was not used: no call of that name lacked an answer.")


def hidden_effects(evidence: Evidence) -> str:
    """Return why the effects are not all known: a stub has answered for a tool that is not seen only to read."""
    if evidence.mode.is_transcript:  # It shows no effects at all.
        return ""
    run = evidence.run
    file_writers = {change.step for change in run.file_changes if not change.action.startswith(BY_LIBRARY)}
    for name in dict.fromkeys(stub.name for stub in evidence.of_type(events.Stubbed) if stub.is_tool):
        tools = [step for step in run.steps if (step.kind, step.name) == ("tool", name)]
        bodies = (inner for tool in tools for inner in (tool, *evidence.tree.descendants(tool.index)))
        writers = (step for step in bodies if step.index in file_writers or step.unhooked or _may_write(step))
        if any(writers) or not any(tool.outcome == "ok" for tool in tools):
            return f"the stub of {name} hides what that tool may write. Give --run-tool in its place"
    return ""


def _may_write(step: Step) -> bool:
    """A tool that is marked with `effects` is itself listed as one."""
    return effects.kind_of(step) not in (None, "tool") and not writes.is_query(calls.normalize_step(step))


def next_flag(evidence: Evidence) -> str:
    """Return the flag, quoted for a shell, that would answer the call at which the fork stopped. "" if none would."""
    if not evidence.divergences:
        return ""
    first = evidence.divergences[0]
    nearest = evidence.tree[first.step] if first.step else None
    if nearest and evidence.of_type(events.StaleRead):
        return _flag_for_answer(evidence, nearest)
    if nearest and nearest.kind == "process":
        return _flag_for_answer(evidence, nearest) if _is_changed_write(evidence, nearest) else ""
    misses: list[events.Missed | events.Mismatched] = [
        *evidence.of_type(events.Missed),
        *evidence.of_type(events.Mismatched),
    ]
    if misses:
        kind, name = misses[0].kind, misses[0].name
    elif isinstance(first.actual, dict) and "tool" in first.actual:  # A transcript's.
        kind, name = "tool", first.actual["tool"]
    else:
        kind, name = ("model", "") if nearest and nearest.is_chat and first.actual else ("", "")
    if kind == "model":
        return _flag_for_model(evidence, nearest) if nearest else ""
    if kind not in ("http", "db", *FUNCTION_KINDS):
        return ""
    call = misses[0].call if misses and isinstance(misses[0], events.Missed) else {}
    statement = call["arguments"].get("sql", "") if kind == "db" else ""
    source = next(added_columns.sources(name, call["arguments"], evidence.run.steps), None) if statement else None
    name = stubs.name_of(name, statement)
    namesakes = (step for step in evidence.run.steps if step.kind == kind and step.name == name)
    similar = nearest if nearest and (kind == "http" or nearest.name == name) else next(namesakes, None)
    if source and set(source.positions) != {None}:  # This form also fits the other runs of a suite.
        columns = zip(sql.result_columns(statement), source.positions, strict=True)
        example: Any = {column: None for column, position in columns if position is None}
    else:
        example = _example(similar, kind, statement, call)
    return f"--stub {shlex.quote(f'{name}={json.dumps(example)}')}"


def _is_changed_write(evidence: Evidence, command: Step) -> bool:
    """Return whether only its output has kept a command from being acknowledged."""
    misses = [miss.call for miss in evidence.of_type(events.Missed)[:1]]
    forms = {writes.form(values.plain(call)) for call in (calls.normalize_step(command), *misses)}
    return len(forms) == 1 and all(forms) and command.index not in evidence.facts.fork.changed_answers


def _flag_for_answer(evidence: Evidence, step: Step) -> str:
    """Return the `--set` that gives a step its recorded answer, for the user to correct."""
    if isinstance(step.payload, Http):
        path, example = "output.body", _example(step, "http", "", {"method": step.payload.request["method"]})
    elif isinstance(step.function.output, dict) and "rows" in step.function.output and not step.function.items:
        path, example = "output.rows", _shortened(values.plain(step.function.output["rows"]))
    else:
        path, example = "output", _shortened(values.plain(step.function.items or step.function.output))
    bodies = (outer.name for outer in evidence.tree.lineage(step.parent) if not evidence.tree.runs_again(outer))
    flags = [word for name in bodies for word in ("--run-tool", name)]
    return shlex.join(["--set", f"{step.index}.{path}={json.dumps(example)}", *flags])


def _flag_for_model(evidence: Evidence, nearest: Step) -> str:
    fork = evidence.facts.fork
    if nearest.index in fork.changed_prompts:
        live_from = nearest.index
    elif not fork.keeps_answers and any(step.is_chat for step in evidence.unused_steps()):
        return "--keep-answers"
    elif nearest.index in evidence.used:  # One request more than was recorded. The others need not be paid for.
        live_from = last_step_index(evidence.run)
    else:
        live_from = nearest.index
    return f"--live-from {live_from}" if fork.live_from is None else ""


def _example(similar: Step | None, kind: str, statement: str, call: dict[str, Any]) -> Any:
    """Return a value that a stub could have, made from the answer of a similar step if that is short."""
    example: Any = None
    if statement:
        return _example_rows(statement, similar.function if similar else None)
    if kind == "db":
        return [] if call["arguments"].get("driver") == "pymongo" else None
    if similar and isinstance(similar.payload, Http):
        example = {}
        if similar.payload.request["method"] == call.get("method"):
            body = exchange.response_body(similar.payload)
            try:
                example = json.loads(body)
            except (ValueError, RecursionError):
                example = body.decode(errors="replace")
    elif similar and isinstance(similar.payload, Function):
        example = values.plain(similar.payload.output)
    return _shortened(example)


def _shortened(example: Any) -> Any:
    return example if len(json.dumps(example)) <= _MAX_EXAMPLE_LENGTH else type(example)()


def _example_rows(statement: str, similar: Function | None) -> Any:
    first_row: dict[str, Any] = {}
    if similar and isinstance(similar.output, dict):
        first_row = dict(
            zip(similar.output.get("columns", ()), values.plain(stubs.rows_of(similar) or [[]])[0], strict=False)
        )
    if not (columns := sql.result_columns(statement)):
        return [] if sql.verb(statement) in _QUERIES_WITHOUT_COLUMNS else 1
    row = first_row if "*" in columns else {name: first_row.get(name) for name in columns}
    if len(json.dumps(row)) > _MAX_EXAMPLE_LENGTH:
        row = dict.fromkeys(row)
    has_names = "*" in columns or (len(row) == len(columns) and all(map(str.isidentifier, columns)))
    return [row if has_names else list(map(row.get, columns))] if row else []
