"""Carries over to a script's run what a fork of it did differently, and as little else as possible.

A fork has new ids, times and digests, and numbers its concurrent steps anew. None of that belongs in a diff.
"""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from otel_agent_replay.analysis.routine import is_checkpoint
from otel_agent_replay.diff import calls, fields
from otel_agent_replay.model import values
from otel_agent_replay.model.records import NoteSource
from otel_agent_replay.model.run import BY_LIBRARY, PROLOGUE, RUN, STALE, FileChange, Function, Http, Run, Step
from otel_agent_replay.model.tree import Tree
from otel_agent_replay.providers import exchange as exchanges

# These reads describe the source files, so they go with the digests.
_SOURCE_NOTES = (NoteSource.LITERAL, NoteSource.PROGRAM_INPUTS, NoteSource.UNTRACKED_CODE)
_MAX_PATHS = 3
_MAX_VALUE_LENGTH = 30


class Revision:
    """Pairs the steps of a run that otr recorded with those of its fork."""

    def __init__(self, run: Run, fork: Run) -> None:
        self._run, self._fork = run, fork
        self._pairs: list[tuple[Step, Step]] = []
        self.added: list[Step] = []
        self.removed: list[Step] = []
        self._pair_steps()
        # By the fork's number for a step, the run's.
        self._numbers = {RUN: RUN, PROLOGUE: PROLOGUE} | {new.index: old.index for old, new in self._pairs}
        self.changed = [(old, new) for old, new in self._pairs if _content(old) != _content(new)]

    def _pair_steps(self) -> None:
        old_children, new_children = _children(self._run), _children(self._fork)
        parents = deque([(RUN, RUN)])
        while parents:
            old_parent, new_parent = parents.popleft()
            pairs, removed, added = _pair(old_children[old_parent], new_children[new_parent])
            self._pairs += pairs
            self.removed += [step for step in removed if step.in_run]
            self.added += added
            parents += [(old.index, new.index) for old, new in pairs]
        # A fork makes the reads that a cache had saved the run.
        earlier = [step for step in self._run.steps if step.is_earlier]
        recorded = set(map(_call_key, earlier))
        used = set(map(_call_key, self.added))
        unused = [step for step in earlier if _call_key(step) not in used]
        pairs, _, self.added = _pair(unused, [step for step in self.added if _call_key(step) not in recorded])
        self._pairs += [(old, replace(new, details=old.details)) for old, new in pairs]

    def describe(self) -> list[str]:
        """Return a line for each difference. Checkpoints only repeat the others, and are listed if there are none."""
        return self._lines(lambda step: not is_checkpoint(step)) or self._lines(is_checkpoint)

    def _lines(self, is_listed: Callable[[Step], bool]) -> list[str]:
        """Steps that differ in the same way share a line."""
        numbers: defaultdict[str, list[int]] = defaultdict(list)
        for old, new in sorted(self.changed, key=lambda pair: pair[0].index):
            if is_listed(old):
                numbers[f"({old.name}): {_differences(_content(old), _content(new))}"].append(old.index)
        for step in filter(is_listed, self.removed):
            numbers[f"({step.name}): no longer made"].append(step.index)
        lines = [f"step{'s' * (len(each) > 1)} {', '.join(map(str, each))} {text}" for text, each in numbers.items()]
        lines += [f"a new step ({step.name})" for step in filter(is_listed, self.added)]
        old_ending, new_ending = self._endings
        if old_ending != new_ending:
            lines.append(f"the ending: {_differences(old_ending, new_ending)}")
        return lines

    @cached_property
    def _endings(self) -> list[dict[str, Any]]:
        return [
            {**run.result, "stdout": "".join(text.text for text in run.stdout), "files": _files(run.file_changes)}
            for run in (self._run, self._fork)
        ]

    def candidates(self, answered: Collection[str]) -> Iterator[tuple[Run, Run]]:
        """Yield versions of the updated run, the least changed first, each with the recorded digests and with today's.

        With the recorded digests, a tool that the edit may have affected runs in every replay. Put back, the recorded
        code would match them, so a tool that now does something else gets a fingerprint that matches no code. That
        leaves out those that the user has `answered`, by name, with `--set` or `--stub`.
        """
        fork = self._fork
        fork = replace(fork, trace_id=self._run.trace_id, forked_from=self._run.forked_from)
        fork.started_at = self._run.started_at
        differing = {new.index for _, new in self.changed} | {step.index for step in self.added}
        differing |= self._owners_of_other_output()
        renumbered = {old: new for new, old in self._numbers.items()}
        differing |= {renumbered[step.parent] for step in self.removed}
        tree = Tree(fork.steps)
        bodies = {step.index for index in differing for step in tree.lineage(index) if step.name not in answered}
        if not (self.added or self.removed):
            patched = self._patched({self._numbers[index] for index in bodies})
            stale = _with_stale(patched, {self._numbers[index] for index in bodies})
            todays = {old.index: new.fingerprint for old, new in self._pairs}
            steps = [replace(step, fingerprint=todays.get(step.index, step.fingerprint)) for step in patched.steps]
            yield stale, _with_digests_of(fork, replace(patched, steps=steps))
        recorded = {new.index: old.fingerprint for old, new in self._pairs if new.fingerprint != STALE}
        steps = [replace(step, fingerprint=recorded.get(step.index, step.fingerprint)) for step in fork.steps]
        yield _with_digests_of(self._run, _with_stale(replace(fork, steps=steps), bodies)), fork

    @property
    def needs_todays_digests(self) -> bool:
        """Whether something differs that a replay compares only if the digests show that the code has changed."""
        old, new = (
            _files(change for change in run.file_changes if change.action.startswith(BY_LIBRARY))
            for run in (self._run, self._fork)
        )
        return old != new or any(old.kind == "process" and old.details != new.details for old, new in self.changed)

    def _owners_of_other_output(self) -> set[int]:
        """Return the fork's steps whose bodies printed something else, or changed files in another way."""
        old, new = _output_by_step(self._run), _output_by_step(self._fork)
        return {index for index, number in self._numbers.items() if old.get(number) != new.get(index)}

    def _patched(self, changed_bodies: set[int]) -> Run:
        run, fork, numbers = self._run, self._fork, self._numbers
        revised = {old.index: _revised(old, new) for old, new in self.changed}
        for old, new in self._pairs:
            if new.fingerprint == STALE:  # The fork could not run its changed body.
                revised[old.index] = replace(revised.get(old.index, old), fingerprint=STALE)
        patched = replace(run, steps=[revised.get(step.index, step) for step in run.steps], result=fork.result)
        patched.environment = fork.environment | run.environment
        if self._owners_of_other_output():
            patched.stdout = [replace(text, step=numbers.get(text.step, RUN)) for text in fork.stdout]
            patched.file_changes = [
                replace(change, step=numbers.get(change.step, RUN), after=numbers.get(change.after, RUN))
                for change in fork.file_changes
            ]
        tools = {step.index for step in run.steps if step.fingerprint and step.index in changed_bodies}
        known = {(reads.step, reads.source, reads.site) for reads in run.reads}
        patched.reads = run.reads + [
            replace(reads, step=numbers[reads.step])
            for reads in fork.reads
            if numbers.get(reads.step) in tools
            and not reads.incidental
            and (numbers[reads.step], reads.source, reads.site) not in known
        ]
        return patched


def _children(run: Run) -> defaultdict[int, list[Step]]:
    children: defaultdict[int, list[Step]] = defaultdict(list)
    for step in run.steps:
        if not (step.setup or step.is_earlier):
            children[max(step.parent, RUN)].append(step)
    return children


def _call_key(step: Step) -> bytes:
    return calls.fingerprint(calls.normalize_step(step))


def _name_key(step: Step) -> Hashable:
    return step.kind, step.is_chat if step.kind == "model" else step.name


_PAIRING_KEYS: tuple[Callable[[Step], Hashable], ...] = (
    lambda step: (_call_key(step), step.task),
    _call_key,
    lambda step: (_name_key(step), step.task),
    _name_key,
)


def _pair(old: list[Step], new: list[Step]) -> tuple[list[tuple[Step, Step]], list[Step], list[Step]]:
    """Pair equal calls, and then namesakes in order. Return the pairs, and what is left on each side."""
    pairs = []
    for key in _PAIRING_KEYS:
        waiting: defaultdict[Hashable, deque[Step]] = defaultdict(deque)
        for step in old:
            waiting[key(step)].append(step)
        pairs += [(equal.popleft(), step) for step in new if (equal := waiting[key(step)])]
        old_paired, new_paired = ({pair[side].index for pair in pairs} for side in (0, 1))
        old = [step for step in old if step.index not in old_paired]
        new = [step for step in new if step.index not in new_paired]
    return pairs, old, new


def _content(step: Step) -> dict[str, Any]:
    return {"request": calls.normalize_step(step), "details": step.details} | _answer(step)


def _answer(step: Step) -> dict[str, Any]:
    answer: dict[str, Any]
    if isinstance(http := step.payload, Http):
        # A script gives a status also to a call that got no answer.
        head = http.response if http.chunks or step.outcome == "ok" else None
        answer = {"status": head and head["status"], "response": exchanges.response_body(http).hex()}
    else:
        answer = {"result": calls.sort_unordered(step.function.output), "items": step.function.items}
    return answer | {"raises": step.error}


def _revised(old: Step, new: Step) -> Step:
    """Return the step with the fork's request, and with its answer if that differs."""
    revised = replace(old, name=new.name, details=new.details)
    answered = old if _answer(old) == _answer(new) else new
    asked = old if _call_key(old) == _call_key(new) else new
    if isinstance(old.payload, Http):
        revised.payload = Http(asked.http.request, asked.http.body, answered.http.response, answered.http.chunks)
    else:
        revised.payload = Function(asked.function.input, answered.function.output, answered.function.items)
    for name in ("error", "outcome", "unfinished", "fidelity", "fidelity_reason", "reconciled"):
        setattr(revised, name, getattr(answered, name))
    return revised


def _files(changes: Iterable[FileChange]) -> dict[str, list[Any]]:
    by_path: dict[str, list[Any]] = {}
    for change in changes:
        by_path.setdefault(change.path, []).append([change.action, change.detail])
    return by_path


def _output_by_step(run: Run) -> dict[int, tuple[str, dict[str, list[Any]]]]:
    texts: defaultdict[int, list[str]] = defaultdict(list)
    changes: defaultdict[int, list[FileChange]] = defaultdict(list)
    for text in run.stdout:
        texts[text.step].append(text.text)
    for change in run.file_changes:
        changes[change.step].append(change)
    return {index: ("".join(texts[index]), _files(changes[index])) for index in {*texts, *changes}}


def _with_stale(run: Run, indexes: set[int]) -> Run:
    steps = [replace(s, fingerprint=STALE) if s.fingerprint and s.index in indexes else s for s in run.steps]
    return replace(run, steps=steps)


def _with_digests_of(source: Run, run: Run) -> Run:
    reads = [reads for reads in run.reads if reads.source not in _SOURCE_NOTES]
    reads += [replace(reads, step=RUN) for reads in source.reads if reads.source in _SOURCE_NOTES]
    return replace(run, sources=source.sources, provenance=source.provenance, reads=reads)


def _differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    """Name the fields that differ, with their values if those are short."""
    before, after = fields.differences(values.plain(old), values.plain(new))
    paths = list(before | after)

    def describe(path: str) -> str:
        texts = [json.dumps(side.get(path), ensure_ascii=False, default=str) for side in (before, after)]
        is_short = path != "response" and max(map(len, texts)) <= _MAX_VALUE_LENGTH
        name = path.removeprefix("request.")
        if path not in after:
            return f"{name} removed"
        if path not in before:
            return f"{name} added: {texts[1]}" if is_short else f"{name} added"
        return f"{name} {texts[0]} -> {texts[1]}" if is_short else name

    more = [f"{len(paths) - _MAX_PATHS} more"] if len(paths) > _MAX_PATHS else []
    return ", ".join([*map(describe, paths[:_MAX_PATHS]), *more]) or "the types of its values"
