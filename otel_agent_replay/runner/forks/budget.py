"""A limit on a fork's live calls."""

import threading


class CallBudget:
    """Counts the requests that are really sent, from any thread."""

    def __init__(self, limit: int) -> None:
        self.limit, self.spent = limit, 0
        # Whether a call was refused.
        self.is_exceeded = False
        self._is_closed = False
        self._lock = threading.Lock()

    def spend(self) -> bool:
        """Count one call, or return False if it must not be made."""
        with self._lock:
            if self._is_closed or self.spent >= self.limit:
                self.is_exceeded = True
                return False
            self.spent += 1
            return True

    def close(self) -> int:
        """Refuse further calls, and return how many were made."""
        with self._lock:
            self._is_closed = True
            return self.spent
