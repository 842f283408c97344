"""A replay's stdout: reprints what skipped tools printed, and keeps concurrent output in its recorded order."""

import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable

from otel_agent_replay._agent.replay_files import Journal
from otel_agent_replay.model import journal as events
from otel_agent_replay.model.run import Printed
from otel_agent_replay.model.scope import CHILD_PREFIX

# The index of a step, and a task.
Writer = tuple[int, str]


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def has_native_code_printed() -> bool:
    """Return whether C's `stdout` has been used. A stream has no orientation until then."""
    try:
        import ctypes

        libc = ctypes.CDLL(None)
        return bool(libc.fwide(ctypes.c_void_p.in_dll(libc, "stdout"), 0))
    except (ImportError, OSError, ValueError):
        return False


class Output:
    """Buffers only output that equals the recording. At the first difference, everything is released."""

    def __init__(self, recorded: list[Printed], is_concurrent: bool, journal: Journal) -> None:
        self._journal = journal
        self._is_concurrent = is_concurrent
        self._lock = threading.RLock()
        self.write: Callable[[bytes], object] = sys.__stdout__.buffer.write if sys.__stdout__ else len
        self._by_step: defaultdict[int, list[tuple[int, Printed]]] = defaultdict(list)
        # Who prints next, and how many bytes.
        self._order: deque[tuple[Writer, int]] = deque()
        self._unprinted: defaultdict[Writer, bytearray] = defaultdict(bytearray)
        self._buffered: defaultdict[Writer, bytearray] = defaultdict(bytearray)
        for position, printed in enumerate(recorded):
            self._by_step[printed.step].append((position, printed))
            if not printed.task.startswith(CHILD_PREFIX):
                self._order.append(((printed.step, printed.task), len(_encode(printed.text))))
                self._unprinted[printed.step, printed.task] += _encode(printed.text)

    def print_recorded(self, skipped: Iterable[int]) -> None:
        """Print what the bodies of these steps printed when they were recorded."""
        recorded = sorted((pair for step in skipped for pair in self._by_step.pop(step, ())), key=lambda pair: pair[0])
        for _, printed in recorded:
            self.print(_encode(printed.text), (printed.step, printed.task), is_recorded=True)

    def print(self, data: bytes, writer: Writer, *, is_recorded: bool = False) -> None:
        with self._lock:
            if not data or writer[1].startswith(CHILD_PREFIX):
                self._emit(data, writer)
            elif self._order and self._unprinted[writer].startswith(data) and self._may_buffer(writer, is_recorded):
                del self._unprinted[writer][: len(data)]
                self._buffered[writer] += data
                self._emit_due()
            else:
                self.release_all()
                self._emit(data, writer)

    def _may_buffer(self, writer: Writer, is_recorded: bool) -> bool:
        return is_recorded or self._is_concurrent or self._order[0][0] == writer

    def _emit_due(self) -> None:
        while self._order and (buffered := self._buffered[self._order[0][0]]):
            writer, size = self._order.popleft()
            data = bytes(buffered[:size])
            del buffered[:size]
            if len(data) < size:
                self._order.appendleft((writer, size - len(data)))
            self._emit(data, writer)

    def release_all(self) -> None:
        """Print all that is buffered, and stop restoring the order."""
        with self._lock:
            while self._order:
                self._emit_due()
                if self._order:
                    self._order.popleft()

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._order.clear()

    def _emit(self, data: bytes, writer: Writer) -> None:
        if data:
            self._journal.write(events.StdoutWritten(data.decode(errors="surrogateescape"), *writer))
            self.write(data)
            if sys.__stdout__ and sys.__stdout__.line_buffering:
                sys.__stdout__.buffer.flush()
