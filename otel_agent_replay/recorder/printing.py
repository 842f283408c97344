"""Output waits for the end of its line, since a secret that is printed piece by piece is only known whole."""

from typing import Any

# The run's id, the step, the task, the source, the site and the value.
Note = list[Any]
_MOST_HELD = 2048


class Lines:
    def __init__(self) -> None:
        self._held: dict[str, list[Note]] = {}
        self._unfinished: dict[str, set[str]] = {}

    def passing(self, notes: list[Note]) -> list[Note]:
        """A run's output goes on together or not at all, and so keeps its order."""
        ready: list[Note] = []
        for note in notes:
            run, _, task, source, _, text = note
            if source != "stdout":
                ready.append(note)
                continue
            count = len(self._held.get(run, ()))
            if count > (_MOST_HELD if text[:1].isspace() else 4 * _MOST_HELD):
                ready += self.release(run)
            self._held.setdefault(run, []).append(note)
            tasks = self._unfinished.setdefault(run, set())
            if "PRIVATE KEY-----" in text:
                (tasks.discard if "-----END" in text else tasks.add)("a private key")
            (tasks.discard if text.endswith("\n") else tasks.add)(task)
            if not tasks:
                ready += self.release(run)
        return ready

    def release(self, run: str | None = None) -> list[Note]:
        """Of one run, or of all."""
        found = []
        for one in list(self._held) if run is None else [run]:
            self._unfinished.pop(one, None)
            found += self._held.pop(one, [])
        return found
