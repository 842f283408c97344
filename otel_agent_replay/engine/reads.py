"""Finds recorded reads by their step, task and call site, also after the code that made them has moved."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from otel_agent_replay.model.callers import TAG_SEPARATOR
from otel_agent_replay.model.journal import Event
from otel_agent_replay.model.run import Reads

WALL_CLOCKS = ("time.time", "time.localtime", "time.gmtime", "time.ctime", "datetime.", "date.", "Date.")

# A step's index, a source and a site.
_Key = tuple[int, str, str]


class RecordedValue(NamedTuple):
    """Return this typed JSON for a read."""

    value: Any
    # The task that read it in the recording.
    task: str


class ReadLive(NamedTuple):
    """Perform the read."""

    events: Sequence[Event] = ()


class SkipSleep(NamedTuple):
    """Do not sleep, and wait only for the sleep's turn if it has one."""

    turn: tuple[int, str, str] | None = None
    recorded_seconds: float | None = None


def function_of(call_site: str) -> str:
    return call_site.partition(TAG_SEPARATOR)[0]


class RecordedReads:
    def __init__(self, recorded: list[Reads], current_call_sites: Callable[[], set[str]]) -> None:
        self._current_call_sites = cache(current_call_sites)
        self._values_by_task: defaultdict[_Key, dict[str, deque[Any]]] = defaultdict(dict)
        # The recorded tasks that no task of the replay has taken a value from, in order.
        self._unclaimed_tasks: defaultdict[_Key, dict[str, None]] = defaultdict(dict)
        self._task_aliases: dict[tuple[_Key, str], str] = {}
        # By step and source, the call sites in the agent's own code, in the order of their first reads.
        self._own_sites: defaultdict[tuple[int, str], dict[str, None]] = defaultdict(dict)
        # For each recorded site that is gone, the current site that has taken its place.
        self._successors: dict[_Key, str] = {}
        for reads in recorded:
            key = reads.step, reads.source, reads.site
            self._values_by_task[key].setdefault(reads.task, deque()).extend(reads.values)
            self._unclaimed_tasks[key][reads.task] = None
            if not reads.incidental:
                self._own_sites[reads.step, reads.source][reads.site] = None

    def take(self, step: int, task: str, source: str, site: str) -> RecordedValue | None:
        """Take the task's next value.

        A framework may name its tasks differently from run to run, so an unknown task adopts the next unclaimed one.
        """
        key = step, source, site
        if (values_by_task := self._values_by_task.get(key)) is None:
            return None
        unclaimed = self._unclaimed_tasks[key]
        if task not in values_by_task:
            task = self._task_aliases.setdefault((key, task), next(iter(unclaimed), task))
        unclaimed.pop(task, None)
        values = values_by_task.get(task)
        return RecordedValue(values.popleft(), task) if values else None

    def take_moved(self, step: int, task: str, source: str, site: str) -> RecordedValue | None:
        """Take a value for a call site that has none, from a recorded site that is no longer in the code."""
        # A recording of format 1 names only the function.
        if value := self.take(step, task, source, function_of(site)):
            return value

        def rank(old_site: str) -> tuple[Any, ...]:
            """A clock takes the earliest time. Another source prefers a site that no other site has replaced."""
            values = self._values_by_task[step, source, old_site].get(task)
            if source.startswith(WALL_CLOCKS) and values:
                return False, values[0]
            return True, self._successors.get((step, source, old_site), site) != site

        recorded_sites = self._own_sites.get((step, source), ())
        removed_sites = [old_site for old_site in recorded_sites if old_site not in self._current_call_sites()]
        for old_site in sorted(removed_sites, key=rank):
            if value := self.take(step, task, source, old_site):
                self._successors.setdefault((step, source, old_site), site)
                return value
        return None
