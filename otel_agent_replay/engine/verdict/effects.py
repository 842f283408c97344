"""Compares what matching calls one by one cannot: calls' details, database settings, files, and effects' order."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from itertools import accumulate, chain
from typing import Any, NamedTuple

from otel_agent_replay.diff import calls, fields, tokens
from otel_agent_replay.engine import misses
from otel_agent_replay.engine.verdict import libraries
from otel_agent_replay.engine.verdict.evidence import Evidence
from otel_agent_replay.model.effects import is_connection_setting, kind_of, only_creates_index
from otel_agent_replay.model.journal import CodeChanged, DetailsDiffer, SetupMatched
from otel_agent_replay.model.report import Divergence, OrderDifference, ValueDifference
from otel_agent_replay.model.run import (
    BY_LIBRARY,
    CONTINUED,
    LIBRARY_STATE,
    NATIVE_WRITE,
    PROLOGUE,
    RUN,
    WHOLE_PROJECT,
    WRITTEN_BY,
    FileChange,
    Step,
)
from otel_agent_replay.model.tree import FUNCTION_KINDS

# What a file change's `detail` is called in a report, by action. For any other action it is the content.
_DETAIL_NAMES = {
    **dict.fromkeys(("rename", "link", "symlink", "seek", "utime", "chown"), "to"),
    **dict.fromkeys(("chmod", "mkdir", "umask"), "mode"),
    "copymode": "from",
    "signal": "number",
    "truncate": "size",
    NATIVE_WRITE: "by",
}
_TRANSACTION_CONTROL = ("BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE")
# A recorded file change, the same change in the replay, and its position among the replay's changes, from 1.
_FilePair = tuple[FileChange, FileChange, int]


class _Action(NamedTuple):
    """A step or a file change, in the order of its task."""

    name: str
    step: int | None
    is_effect: bool
    # Sort keys in the recording and in the replay. A file change sorts after the latest step of its task.
    recorded: tuple[int, int]
    replayed: tuple[int, int]


def check(evidence: Evidence) -> None:
    owners = _owners_that_ran(evidence)
    _check_details(evidence)
    _check_dropped_settings(evidence, owners)
    has_file_changes = evidence.has_recorded_end and evidence.run.format >= 2
    _check_order(evidence, _check_files(evidence, owners) if has_file_changes else [])


def _owners_that_ran(evidence: Evidence) -> set[int]:
    """Return the steps, and the run itself, whose code ran in the replay and so must have had the recorded effects."""
    owners = {RUN, PROLOGUE} if evidence.entry.whole_process else {RUN}
    for index in evidence.ran:
        step = evidence.tree[index]
        # A body that was cut off in the recording may have got further this time.
        if evidence.is_judged(step) and step.outcome in ("ok", "error"):
            owners.add(index)
    return owners


def _check_details(evidence: Evidence) -> None:
    """Compare calls' details. Steps with the same call and answer are interchangeable, so they are paired first."""
    groups: defaultdict[bytes, list[Step]] = defaultdict(list)
    details = {event.step: event.details for event in evidence.of_type(DetailsDiffer)}
    for index in details:
        step = evidence.tree[index]
        groups[calls.fingerprint([step.kind, step.name, step.function.input, step.function.output])].append(step)
    for steps in groups.values():
        expected = [{"details": step.details} for step in steps]
        actual = [{"details": details[step.index]} for step in steps]
        pairs = evidence.comparer.pair_up(expected, actual)
        positions = set(range(len(steps)))
        unpaired = zip(sorted(positions - set(pairs)), sorted(positions - set(pairs.values())), strict=True)
        for recorded_at, replayed_at in unpaired:
            step = steps[recorded_at]
            reason = f"step {step.index} ({step.name}) differs from the recording"
            evidence.compare(step.index, reason, expected[recorded_at], actual[replayed_at])


def _check_dropped_settings(evidence: Evidence, owners: Set[int]) -> None:
    """Report each statement such as `PRAGMA foreign_keys = ON` that is gone. It may be made anywhere, though."""
    setup_steps = [step for step in evidence.run.steps if step.setup and step.kind == "db"]
    # An endpoint may have refused a large input. Nothing can then show that the statement is still made.
    evidence.divergences += [misses.unused(step) for step in setup_steps if step.function.input is None]
    statements = [(step, step.function.input["sql"]) for step in setup_steps if (step.function.input or {}).get("sql")]
    used = evidence.used.keys() | {event.step for event in evidence.of_type(SetupMatched)}
    seen = {sql for step, sql in statements if step.index in used}
    for step, sql in statements:
        # A pool's own thread may have connected only for a tool that is now skipped.
        is_expected = step.parent in owners and not step.task and sql not in seen
        is_ping = not sql.strip("; ")
        if is_expected and is_connection_setting(sql) and not is_ping:
            seen.add(sql)
            evidence.divergences.append(misses.unused(step))


def _check_files(evidence: Evidence, owners: Set[int]) -> list[_FilePair]:
    """Report the file changes that only one side made, and return those that both made, in recorded order.

    Tasks are not compared, since a framework may name them differently from run to run.
    """
    recorded = [change for change in evidence.run.file_changes if change.step in owners]
    unwatched = set(evidence.opened_before_recording or ()) - {change.path for change in recorded}
    replayed = [change for change in evidence.file_changes if change.step in owners and change.path not in unwatched]
    has_code_changed = bool(evidence.of_type(CodeChanged)) or libraries.has_upgraded_body_run(evidence)
    if has_code_changed:
        _check_directories(evidence, recorded, replayed)
        for change in replayed:
            if _may_write_other_credentials(evidence, change):
                reason = f"the code has changed, and what it writes to the credentials file {change.path} was not kept"
                evidence.unverifiable.setdefault(reason, _step_of(change))
    _check_library_state(evidence, [*recorded, *replayed])
    recorded, replayed = (_comparable_changes(side, has_code_changed) for side in (recorded, replayed))
    expected = _net_changes(recorded)
    known_paths = {change.path for change in expected}
    # A log that the recording did not write is added logging. One that it wrote may be a record, and is compared.
    new_logs = {change.path for change in replayed if change.path.endswith(".log")} - known_paths
    actual = _net_changes(change for change in replayed if change.action != "append" or change.path not in new_logs)

    pairs = evidence.comparer.pair_up(
        [_file_fields(change) | {"step": change.step} for change in expected],
        [_file_fields(change) | {"step": change.step} for change in actual],
    )
    paired = set(pairs.values())
    missing = [change for position, change in enumerate(expected) if position not in pairs]
    added = [change for position, change in enumerate(actual) if position not in paired]
    evidence.divergences += _explain_files(missing, added)
    return [(expected[left], actual[right], right + 1) for left, right in sorted(pairs.items())]


def _may_write_other_credentials(evidence: Evidence, change: FileChange) -> bool:
    """Such a file's content is not kept. A library writes the same, unless the edit reaches what it is given."""
    if isinstance(change.detail, dict) and (library := change.detail.get(WRITTEN_BY)):
        return _may_edit_reach(evidence, {str(library)})
    return change.action in ("write", "append", "update") and change.detail is None


def _check_library_state(evidence: Evidence, changes: list[FileChange]) -> None:
    """Object to an edit that may reach a call under which a library changed a hidden file, on either side."""
    notes = (change for change in changes if change.action == LIBRARY_STATE and isinstance(change.detail, list))
    for names, change in {frozenset(map(str, change.detail)): change for change in notes}.items():
        if evidence.of_type(CodeChanged) and _may_edit_reach(evidence, set(names)):
            reason = f"the edit may change what a library stores in {change.path}, whose content was not kept"
            evidence.unverifiable.setdefault(reason, _step_of(change))


def _may_edit_reach(evidence: Evidence, names: set[str]) -> bool:
    return bool(evidence.facts.edit_that_may_drop_call(names, True)) or not evidence.facts.edited_lines()


def _check_directories(evidence: Evidence, recorded: list[FileChange], replayed: list[FileChange]) -> None:
    """Report each empty directory that only one side made, and other modes. One that holds a file counts through it."""
    parents = (change.path.split("/")[:-1] for change in (*recorded, *replayed))
    in_use = {directory for names in parents for directory in accumulate(names, "{}/{}".format)}
    expected, actual = (
        {change.path: change for change in side if change.action == "mkdir"} for side in (recorded, replayed)
    )
    missing = [change for path, change in expected.items() if path not in actual and path not in in_use]
    added = [change for path, change in actual.items() if path not in expected and path not in in_use]
    for path in sorted(expected.keys() & actual.keys()):
        if expected[path].detail != actual[path].detail:
            missing.append(expected[path])
            added.append(actual[path])
    evidence.divergences += _explain_files(missing, added)


def _comparable_changes(changes: list[FileChange], has_code_changed: bool) -> list[FileChange]:
    """Return the changes to compare. What may vary by itself counts only if the code has changed.

    That is a library's files, times, owners, signals and the umask. A file that a library wrote and then removed never
    counts.
    """
    kept: dict[int, FileChange] = {}
    written: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
    for position, change in enumerate(changes):
        action, file = change.action.removeprefix(BY_LIBRARY), (change.step, change.path)
        if change.action == LIBRARY_STATE:
            continue
        if action == "mkdir" or (action in ("signal", "umask") and not has_code_changed):
            continue
        if action == change.action:
            varies = action in ("utime", "chown") and not has_code_changed
            kept[position] = replace(change, detail=None) if varies else change
        elif action == "remove" and file in written:
            for earlier in written.pop(file):
                del kept[earlier]
        elif has_code_changed:
            kept[position] = replace(change, action=action)
            if action == "write" or file in written:
                written[file].append(position)
    return list(kept.values())


def _explain_files(missing: list[FileChange], added: list[FileChange]) -> Iterator[Divergence]:
    added_by_file: defaultdict[tuple[int, str], deque[FileChange]] = defaultdict(deque)
    for change in added:
        added_by_file[change.step, change.path].append(change)
    recorded_files = {(change.step, change.path) for change in missing}
    new_files = deque(file for file in added_by_file if file not in recorded_files)

    def similarly_named(change: FileChange) -> deque[FileChange] | None:
        """Return the changes to the next new file, if its name has the same form. It may hold an id."""
        while new_files and not added_by_file[new_files[0]]:
            new_files.popleft()
        is_similar = new_files and new_files[0][0] == change.step and tokens.align([change.path, new_files[0][1]])
        return added_by_file[new_files[0]] if is_similar else None

    for change in missing:
        if same_file := added_by_file.get((change.step, change.path)) or similarly_named(change):
            differences = fields.differences(_file_fields(change), _file_fields(same_file.popleft()))
            reason = f"the change to {change.path} differs from the recording"
            yield ValueDifference(_step_of(change), reason, *differences)
        else:
            reason = f"unused: {change.describe()} was recorded, and the agent never made it"
            yield Divergence(_step_of(change), reason, _file_fields(change), None)
    for change in chain.from_iterable(added_by_file.values()):
        yield Divergence(_step_of(change), f"never recorded: {change.describe()}", None, _file_fields(change))


def _step_of(change: FileChange) -> int | None:
    return change.step if change.step > RUN else None


def _file_fields(change: FileChange) -> dict[str, Any]:
    file_fields = {"action": change.action, "path": change.path}
    if change.detail is not None:
        file_fields[_DETAIL_NAMES.get(change.action, "content")] = change.detail
    return file_fields


def _net_changes(changes: Iterable[FileChange]) -> list[FileChange]:
    """Merge changes that directly follow each other, so that it does not matter how a file was written.

    An append joins the write before it. A file that is written and then renamed was written under its new name.
    """
    by_task: defaultdict[tuple[int, str], list[FileChange]] = defaultdict(list)
    for change in changes:
        merged = by_task[change.step, change.task]
        last_write = merged[-1] if merged and merged[-1].action in ("write", "append") else None
        if last_write is None or (last_write.path, last_write.after) != (change.path, change.after):
            merged.append(change)
        elif change.action == "rename" and last_write.action == "write":
            merged[-1] = replace(last_write, path=change.detail)
        elif change.action == "write":
            merged[-1] = change
        elif change.action == "append" and isinstance(last_write.detail, str) and isinstance(change.detail, str):
            merged[-1] = replace(last_write, detail=last_write.detail + change.detail)
        else:
            merged.append(change)
    return list(chain.from_iterable(by_task.values()))


def _check_order(evidence: Evidence, file_pairs: list[_FilePair]) -> None:
    """Report, for each task, the first effect that swapped places with another action. Two reads may swap freely."""
    matched = list(filter(evidence.is_judged, evidence.matched))
    positions = {step.index: position for position, step in enumerate(matched, 1)}
    with_effects = _steps_with_effects(evidence)
    by_task: defaultdict[tuple[int, str], list[_Action]] = defaultdict(list)
    for step in matched:
        if not step.setup and step.kind != "state":
            name = f"step {step.index} ({step.name})"
            action = _Action(name, step.index, step.index in with_effects, (step.index, 0), (positions[step.index], 0))
            by_task[step.parent, step.task.removesuffix(CONTINUED).rstrip("/")].append(action)
    for number, (recorded, replayed, position) in enumerate(file_pairs, 1):
        replayed_key = positions.get(replayed.after, 0), position
        action = _Action(recorded.describe(), None, True, (recorded.after, number), replayed_key)
        by_task[recorded.step, recorded.task].append(action)
    for actions in by_task.values():
        if swap := _first_swap(actions):
            earlier, later = swap
            reason = f"out of order: {later.name} now comes before {earlier.name}"
            order = [earlier.name, later.name]
            divergence = OrderDifference(later.step or earlier.step, reason, {"order": order}, {"order": order[::-1]})
            evidence.divergences.append(divergence)


def _first_swap(actions: list[_Action]) -> tuple[_Action, _Action] | None:
    """Return, in recorded order, the first two actions that the replay reversed and of which one is an effect."""
    latest: _Action | None = None
    latest_effect: _Action | None = None
    for action in sorted(actions, key=lambda action: action.recorded):
        must_precede = latest if action.is_effect else latest_effect
        if must_precede and must_precede.replayed > action.replayed:
            return must_precede, action
        if latest is None or action.replayed > latest.replayed:
            latest = action
        if action.is_effect:
            latest_effect = action
    return None


def _steps_with_effects(evidence: Evidence) -> set[int]:
    """Return the steps that may have had an external effect, themselves or through a step inside them."""
    direct = [step.index for step in evidence.run.steps if _may_have_effect(step)]
    direct += [change.step for change in evidence.run.file_changes if change.action != LIBRARY_STATE]
    return {step.index for index in direct for step in evidence.tree.lineage(index)}


def _may_have_effect(step: Step) -> bool:
    if step.kind in FUNCTION_KINDS and (step.unhooked or step.effects):
        return True
    if step.kind == "tool":  # Its recorded calls show all that it did only if all of its code is known.
        return step.fingerprint in ("", WHOLE_PROJECT)
    if only_creates_index(step):  # It changes no row, and an ORM takes a table's indexes from a set, in any order.
        return False
    return kind_of(step) is not None or (step.kind == "db" and step.name.startswith(_TRANSACTION_CONTROL))
