"""Finds recorded steps and reads: by content and occurrence, never by position."""

import threading
from collections import defaultdict, deque
from typing import Any

from otel_agent_replay.core.run import Reads, Step
from otel_agent_replay.diff import calls


class Steps:
    """A step is only found from inside the step that it was made in, and at most once."""

    def __init__(self, steps: list[Step]) -> None:
        self.lock = threading.RLock()
        self._all = steps
        self._used: set[int] = set()
        self._equal: defaultdict[tuple[int, bytes], deque[Step]] = defaultdict(deque)
        self._of_task: defaultdict[tuple[int, bytes, str], deque[Step]] = defaultdict(deque)
        self._setup: dict[bytes, Step] = {}
        for step in steps:
            key = calls.fingerprint(calls.meaning(step.kind, step.name, step.input, step.body))
            self._equal[step.parent, key].append(step)
            self._of_task[step.parent, key, step.task].append(step)
            if step.setup and (step.outcome == "ok" or key not in self._setup):
                self._setup[key] = step

    def setup_for(self, meaning: dict[str, Any]) -> Step | None:
        return self._setup.get(calls.fingerprint(meaning))

    def claim(self, meaning: dict[str, Any], parent: int, task: str) -> Step | None:
        """Among equal calls, each task gets the answer that it got before."""
        key = calls.fingerprint(meaning)
        with self.lock:
            for waiting in (self._of_task.get((parent, key, task)), self._equal.get((parent, key))):
                while waiting:
                    if (step := waiting.popleft()).index not in self._used:
                        self._used.add(step.index)
                        return step
        return None

    def unused(self) -> list[Step]:
        return [step for step in self._all if step.index not in self._used]

    def use(self, step: Step) -> None:
        self._used.add(step.index)

    def knows(self, meaning: dict[str, Any], parent: int) -> bool:
        return (parent, calls.fingerprint(meaning)) in self._equal


class RecordedReads:
    def __init__(self, reads: list[Reads]) -> None:
        self._by_task: defaultdict[tuple[int, str, str], dict[str, deque[Any]]] = defaultdict(dict)
        self._unclaimed: defaultdict[tuple[int, str, str], dict[str, None]] = defaultdict(dict)
        self._aliases: dict[tuple[int, str, str, str], str] = {}
        for found in reads:
            self._by_task[found.step, found.source, found.site].setdefault(found.task, deque()).extend(found.values)
            self._unclaimed[found.step, found.source, found.site][found.task] = None

    def take(self, step: int, task: str, source: str, site: str) -> tuple[str, Any] | None:
        """The recorded task's name and its next value.

        A framework may name its tasks differently from run to run. An unknown one takes over the next unclaimed.
        """
        if (tasks := self._by_task.get(key := (step, source, site))) is None:
            return None
        unclaimed = self._unclaimed[key]
        if task not in tasks:
            task = self._aliases.setdefault((*key, task), next(iter(unclaimed), task))
        unclaimed.pop(task, None)
        return (task, waiting.popleft()) if (waiting := tasks.get(task)) else None
