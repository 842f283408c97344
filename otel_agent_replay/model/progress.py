"""Progress as lines on stderr, for work during which a bar would be overwritten by the agent's own output."""

import sys
import time

_INTERVAL_SECONDS = 3
# Work on this many items is announced at once. Any other is shown only if it turns out to be slow.
_MANY = 200


class ProgressLines:
    def __init__(self, label: str, total: int) -> None:
        self._label, self._total = label, total
        self._shown: int | None = None
        self._shown_at = time.monotonic()
        if total >= _MANY:
            self._print(0)

    def update(self, done: int) -> None:
        """Print a new count if one is due. The last is always printed, if any other was."""
        is_due = time.monotonic() - self._shown_at > _INTERVAL_SECONDS
        if (self._shown or 0) < done <= self._total and (is_due if done < self._total else self._shown is not None):
            self._print(done)

    def _print(self, done: int) -> None:
        print(f"otr: {self._label}: {done:,} of {self._total:,}", file=sys.stderr, flush=True)
        self._shown, self._shown_at = done, time.monotonic()
