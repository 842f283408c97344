"""Records the order in which answers took effect, which a replay restores.

In asyncio that is the order of arrival. A thread can be overtaken while its SDK is still parsing, so its turn is
written at the thread's next call, though always before any step that may have depended on it.
"""

import _thread
import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass

from otel_agent_replay._agent.row_batch import RowBatch
from otel_agent_replay._agent.threads import is_waiting, running_task


@dataclass(slots=True, eq=False, repr=False)
class _Turn:
    write: Callable[[], None]
    started: int
    answered: int


class TurnTracker:
    def __init__(self) -> None:
        self.tick = itertools.count().__next__
        self._lock = threading.RLock()
        self._pending: dict[int, _Turn] = {}  # By thread, in the order answered.
        self._batch: RowBatch | None = None

    def answered(self, started: int, write: Callable[[], None], batch: RowBatch | None = None) -> None:
        """Queue this thread's turn for a call that began at the tick `started`. `write` writes the turn's note.

        If the answer is a batch, it may grow only until the next turn, which its later rows would overtake in a replay.
        """
        with self._lock:
            if self._batch:
                self._batch.limit = 0
            self._batch = batch
            is_final = not _thread._count() or running_task() is not None  # No thread can overtake it.
            if is_final and not self._pending:
                write()
                return
            self.flush()
            self._pending[threading.get_ident()] = _Turn(write, started, self.tick())
            if is_final:
                self.flush()

    def flush(self) -> None:
        """Write this thread's pending turn, after the turns of other threads that must precede it."""
        if threading.get_ident() not in self._pending:
            return
        with self._lock:
            if (current := self._pending.pop(threading.get_ident(), None)) is None:
                return
            for thread, turn in list(self._pending.items()):
                if turn.answered < current.started or (turn.answered < current.answered and is_waiting(thread)):
                    self._write(thread)
            current.write()

    def flush_all(self) -> None:
        with self._lock:
            for thread in list(self._pending):
                self._write(thread)

    def _write(self, thread: int) -> None:
        if (turn := self._pending.pop(thread, None)) is not None:
            turn.write()
