"""Checks of a replay of a run that otr recorded. `identical` is what is left when none of them objects."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from otel_agent_replay.diff.layout import without_layout
from otel_agent_replay.engine import launchers, misses
from otel_agent_replay.engine.verdict import effects, libraries
from otel_agent_replay.engine.verdict.evidence import MAKE_IT_A_TOOL, Evidence
from otel_agent_replay.model import values
from otel_agent_replay.model.connections import OTHER_CONNECTIONS, WERE_SENT_TO
from otel_agent_replay.model.effects import file_changes
from otel_agent_replay.model.journal import BodySkipped, CodeChanged, Crashed, EntryDiffers, NativeAccess, StdoutWritten
from otel_agent_replay.model.records import NoteSource
from otel_agent_replay.model.report import Divergence
from otel_agent_replay.model.run import RUN, Printed, Run
from otel_agent_replay.model.scope import CHILD_PREFIX
from otel_agent_replay.model.tree import Tree
from otel_agent_replay.redact import placeholders

_NATIVE_ACCESSES = {
    "write": "what native code writes to {}",
    "writer": "what it writes through {}",
    "network": "what native code sends to {}",
    "callback": "what {} returns to the database",
}


def check_steps_used_twice(evidence: Evidence) -> None:
    """Report each step that two processes both matched, which neither of them can notice."""
    for index, count in evidence.used.items():
        step = evidence.tree[index]
        if count > 1 and step.in_run and not step.setup:
            evidence.divergences.append(misses.used_up(step, 1))


def check_rerun_results(evidence: Evidence) -> None:
    """Compare the result of each body that ran again with the recorded one."""
    for index, actual in evidence.results.items():
        if index == RUN:
            continue
        step = evidence.tree[index]
        if step.outcome == "uncertain":
            evidence.gaps.append(Divergence(index, f"the outcome of step {index} ({step.name}) is uncertain"))
        elif step.outcome != "cancelled":
            expected = {"raised": step.error} if step.error else {"returned": step.function.output}
            if step.function.items:
                expected["yielded"] = step.function.items
            evidence.compare(index, f"step {index} ({step.name}) ran again, and ended differently", expected, actual)


def check_ending(evidence: Evidence) -> None:
    """Check that a replay that ran to its end did all that the recording did, and gave the same result."""
    if evidence.has_ended_early():
        return
    if not evidence.has_entered:
        evidence.divergences.append(entry_not_reached(evidence))
        return
    _check_unused_steps(evidence)
    _check_reruns_ended(evidence)
    if calls := evidence.of_type(EntryDiffers):
        reason = f"the program now calls {evidence.entry.name} with other arguments"
        evidence.compare(None, reason, calls[-1].expected, calls[-1].actual)
    effects.check(evidence)
    if evidence.has_recorded_end:
        _check_result(evidence)
        return
    reason = "the run was cut short, so no result was recorded to compare"
    if any(step.reconciled for step in evidence.matched):
        evidence.warnings.append(f"{reason}.")
    else:
        evidence.gaps.append(Divergence(None, reason))


def entry_not_reached(evidence: Evidence) -> Divergence:
    status = evidence.facts.exit_status
    return Divergence(None, f"the program ended with status {status} before it reached {evidence.entry.name}")


def check_hosted_arguments(evidence: Evidence) -> None:
    """If only a host could have supplied an argument, that is why the call was not made, whatever the host then did."""
    entry = evidence.entry
    if evidence.has_entered or entry.kind != "function" or not entry.is_hosted:
        return
    if names := [name for name, value in entry.input.items() if values.has_opaque(value)]:
        reason = f"{entry.name} cannot be called without its host, since {' and '.join(names)} could not be recorded"
        evidence.divergences.clear()
        remedy = "Give --entry a function that takes only data, and record again"
        evidence.gaps.insert(0, Divergence(None, f"{reason}. {remedy}"))


def _check_unused_steps(evidence: Evidence) -> None:
    unused = {step.index: step for step in evidence.unused_steps()}
    for step in unused.values():
        if step.outcome == "uncertain" and evidence.has_recorded_end and not step.awaits_message:
            evidence.warnings.append(f"step {step.index} ({step.name}) was still running when the program ended.")
        elif step.parent not in unused:
            evidence.divergences.append(misses.unused(step))


def _check_reruns_ended(evidence: Evidence) -> None:
    """Report each body that ran again and was left hanging, since it has no result to compare."""
    for step in evidence.matched:
        had_ended = step.in_run and step.outcome in ("ok", "error") and step.unfinished is None
        if had_ended and step.kind != "process" and step.index in evidence.ran and step.index not in evidence.results:
            reason = f"step {step.index} ({step.name}) ran again, and had not ended when the run did"
            evidence.divergences.append(Divergence(step.index, reason))


def _check_result(evidence: Evidence) -> None:
    run, entry = evidence.run, evidence.entry
    expected: dict[str, Any] = dict(run.result)
    actual = dict(evidence.results.get(RUN, {}))
    # What a server or a worker prints is its log, which is not compared.
    if entry.kind != "request" and not entry.is_hosted:
        expected |= _stdout_by_process(run.stdout, evidence.tree)
        actual |= _stdout_by_process(evidence.of_type(StdoutWritten), evidence.tree)
        if evidence.facts.is_unchanged:  # An edit may be meant to change the layout.
            moved = evidence.facts.moved_directories
            expected["stdout"], actual["stdout"] = without_layout(expected["stdout"], actual["stdout"], moved)
    elif run.format < 2 and isinstance(actual.get("returned"), dict):
        actual["returned"] = {name: actual["returned"].get(name) for name in ("status", "headers", "body")}
    if entry.whole_process and (crashes := evidence.of_type(Crashed)):
        actual["crashed_with"] = crashes[-1].error
    if entry.whole_process and "exit_status" in expected:
        actual["exit_status"] = evidence.facts.exit_status
    evidence.compare(None, "the result differs from the recording", expected, actual)


def _stdout_by_process(writes: Iterable[Printed | StdoutWritten], tree: Tree) -> dict[str, str]:
    """Join each process's output separately, since child processes share a terminal in no fixed order."""
    texts: defaultdict[str, list[str]] = defaultdict(list, stdout=[])
    for write in writes:
        name = f"stdout of {write.task}" if write.task.startswith(CHILD_PREFIX) else "stdout"
        commands = (step for step in tree.lineage(write.step) if step.kind == "process")
        if name != "stdout" and (command := next(commands, None)):
            name += f" in step {command.index}"
        texts[name].append(write.text)
    return {name: "".join(parts) for name, parts in texts.items()}


def check_unseen_behaviour(evidence: Evidence) -> None:
    """Add a gap for traffic that was never recorded, and for each recorded result that may be out of date."""
    if not evidence.gaps:
        for client in evidence.run.unhooked:
            reason = f"the run used {client}, which otr does not hook, so that traffic was never recorded"
            evidence.gaps.append(Divergence(None, f"{reason}. {MAKE_IT_A_TOOL}"))
    evidence.gaps += stale_results(evidence)
    if evidence.of_type(CodeChanged):
        _check_absent_variables(evidence)
        _check_native_libraries(evidence)
        _check_other_connections(evidence)


def check_agent_ran(evidence: Evidence) -> None:
    """Object if the program only launched a command, which may have been the agent."""
    steps = evidence.matched
    has_worked = any(launchers.is_agents_work(step.kind, getattr(step.payload, "body", b"")) for step in steps)
    if has_worked or evidence.has_ended_early():
        return
    is_python = "runtime" not in evidence.run.provenance  # Node's launchers often pipe their child's streams.
    captured = {step.name for step in steps if is_python and launchers.reads_output(step)}
    for step in filter(evidence.is_judged, reversed(steps)):
        if step.name not in captured and launchers.may_start_agent(step.kind, getattr(step.payload, "input", None)):
            evidence.unverifiable.setdefault(launchers.describe(step.name), step.index)
            return


def native_libraries(run: Run) -> set[str]:
    """Return the libraries that the project imported, and whose writes no hook sees."""
    noted = (reads.values for reads in run.reads if reads.source == NoteSource.NATIVE_LIBRARIES)
    return {str(name) for lists in noted for listed in lists for name in listed}


def may_drop_native_write(file: str, libraries: set[str]) -> str:
    return (
        f"{file} has changed, and may no longer make a write through {' or '.join(sorted(libraries))}, whose "
        "native code otr cannot see into. Check the edit, commit it, and record again"
    )


def _check_native_libraries(evidence: Evidence) -> None:
    """Object if an edit may have dropped a native write, wherever it went."""
    names = native_libraries(evidence.run)
    if names and not evidence.gaps and (file := evidence.facts.edit_that_may_drop_call(names, False)):
        evidence.unverifiable.setdefault(may_drop_native_write(file, names), None)


def _check_other_connections(evidence: Evidence) -> None:
    """Object if an edit may have changed a broadcast, which reaches nobody in a replay."""
    sites = {reads.site for reads in evidence.run.reads if reads.source == OTHER_CONNECTIONS}
    if sites and (file := evidence.facts.edit_that_may_change_broadcast(WERE_SENT_TO in sites)):
        reason = (
            f"{file} has changed, and may send something else to other WebSocket connections, which are not open in "
            "a replay. Check the edit, commit it, and record again"
        )
        evidence.unverifiable.setdefault(reason, None)


def _check_absent_variables(evidence: Evidence) -> None:
    """Object if an edit may withhold a variable from a command, which does not show on a machine that lacks it."""
    commands = [step for step in evidence.matched if step.kind == "process" and isinstance(step.details, dict)]
    passed = {name: step for step in commands for name in evidence.facts.absent_variables if name not in step.details}
    for name in evidence.facts.variables_in_edits(set(passed)) if passed else ():
        reason = f"the code has changed, and may withhold {name} from `{passed[name].name}`. Set it here to find out"
        evidence.unverifiable.setdefault(reason, passed[name].index)


def stale_results(evidence: Evidence) -> Iterator[Divergence]:
    """Yield the reasons why today's code may not give a result that the replay took from the recording."""
    facts = evidence.facts
    changed_tools: dict[str, BodySkipped] = {}
    for body in evidence.of_type(BodySkipped):
        if body.obstacle and body.status != "unknown":
            changed_tools.setdefault(evidence.tree[body.step].name, body)
    for name, body in changed_tools.items():
        yield Divergence(body.step, f"the code of {name} has changed, and its body could not run: {body.obstacle}")
    for file, step in facts.stale_files.items():
        yield Divergence(step.index, f"{file} has changed, so the recorded output of `{step.name}` may be out of date")
    if commit := facts.missing_commit:
        remedy = f"To find out which, run `git fetch origin {commit}`"
        yield Divergence(None, f"files that a command may use differ from a commit that this checkout lacks. {remedy}")
    for access in evidence.of_type(NativeAccess) if evidence.of_type(CodeChanged) else ():
        unseen = _NATIVE_ACCESSES[access.kind].format(access.target)
        yield Divergence(None, f"the code has changed, and {unseen} cannot be compared")
    for file in facts.unseen_changes if evidence.of_type(CodeChanged) else ():
        yield Divergence(None, f"the code has changed, and native code may have written {file} only in the recording")
    for file, sign in facts.edited_files.items():
        remedy = "If it is code, add it to git and record again; if it is input, have git ignore it"
        yield Divergence(None, f"{file} has changed, and the replay read the recorded one, although {sign}. {remedy}")
    for file in facts.edited_again:
        yield Divergence(None, f"{file} has been edited since the run changed it, and the replay read the recorded one")
    for file in facts.new_files:
        yield Divergence(None, f"{file} is new, and the replay saw its directory as it was recorded, without it")
    for file in facts.deleted_files:
        yield Divergence(None, f"{file} is gone, and the replay saw its directory as it was recorded, with it")
    for file, name in facts.edited_variables:
        yield Divergence(None, f"{file} now gives {name} another value, and the replay read the recorded one")


def check_proof(evidence: Evidence) -> None:
    """Decide whether a replay without findings is `identical`, and warn of what keeps it from being so."""
    assumed = len(evidence.comparer.placeholders.assumed)
    if assumed:
        noun = "value" if assumed == 1 else "values"
        evidence.warnings.append(
            f"{assumed} redacted {noun} that the agent produced fit the recording's placeholders, but could not be "
            f"verified. Set {placeholders.KEY_VARIABLE} to the key that made the placeholders, or record again."
        )
    unchecked = _unchecked_parts(evidence)
    is_checked = not unchecked or evidence.facts.is_recorded_commit()
    if not is_checked:
        evidence.warnings.append(
            f"this recording cannot show whether {', '.join(unchecked)} has changed. "
            "Replay it on its recorded commit, or record again."
        )
    has_rebuilt_answer = any(step.fidelity == "rebuilt" for step in evidence.matched)
    evidence.is_proved = is_checked and not assumed and not has_rebuilt_answer
    libraries.check(evidence)


def _unchecked_parts(evidence: Evidence) -> list[str]:
    """Return what the recording holds too little to compare, as older formats do."""
    run = evidence.run
    names = (evidence.tree[body.step].name for body in evidence.of_type(BodySkipped) if body.status == "unknown")
    unchecked = [f"the code of {name}" for name in dict.fromkeys(names)]
    if run.format < 2 and (evidence.file_changes or any(file_changes(run))):
        unchecked.append("what is written to files")
    if not run.sources and evidence.of_type(NativeAccess):
        unchecked.append("what native code does")
    if evidence.entry.whole_process and evidence.has_recorded_end and "exit_status" not in run.result:
        unchecked.append("the exit status")
    return unchecked
