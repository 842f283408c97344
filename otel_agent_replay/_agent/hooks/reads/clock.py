"""The wall clock and the monotonic clocks."""

import datetime
import functools
import time
from typing import TYPE_CHECKING, Any

from otel_agent_replay._agent.hooks.patching import direct_caller, patch, set_in_native_class
from otel_agent_replay._agent.hooks.reads import is_application_code, read_for, read_value
from otel_agent_replay.model import scope as scopes

if TYPE_CHECKING:
    from otel_agent_replay._agent.hooks import Stopwatches

# Whole ticks add and subtract without rounding, so a duration comes out the same from any origin.
_TICKS_PER_SECOND = 2**24
_real_time = time.time


class _RecordedTime:
    """In a replay, the time of the recording. It answers the reads that were not recorded, so that nothing expires."""

    # In seconds, from the real clock. None when recording.
    _offset: float | None = None
    # How far the monotonic clocks are ahead, for the time that had passed between the earlier runs.
    skipped_seconds = 0.0

    def skip_at_least(self, seconds: float) -> None:
        self.skipped_seconds = max(self.skipped_seconds, seconds)

    def start_at(self, seconds: float) -> None:
        self._offset = seconds - _real_time()

    def advance_to(self, seconds: float) -> None:
        """Catch up with a recorded reading, which includes the waits that a replay skips."""
        if self._offset is not None:
            self._offset = max(self._offset, seconds - _real_time())

    def offset(self) -> float:
        return 0 if self._offset is None or scopes.current() is None else self._offset


recorded_time = _RecordedTime()


def install() -> None:
    @patch(time, "time")
    def in_seconds(original: Any) -> Any:
        live = original() + recorded_time.offset()
        if (seconds := read_value("time.time", lambda: live, from_libraries=True)) is not live:
            recorded_time.advance_to(seconds)
        return seconds

    @patch(time, "time_ns")
    def in_nanoseconds(original: Any) -> Any:
        live = original() + int(recorded_time.offset() * 1e9)
        if (nanoseconds := read_value("time.time_ns", lambda: live, from_libraries=True)) is not live:
            recorded_time.advance_to(nanoseconds / 1e9)
        return nanoseconds

    @patch(time, "localtime", "gmtime")
    def as_struct(original: Any, seconds: float | None = None, /) -> Any:
        if seconds is not None:
            return original(seconds)
        moment = original(_real_time() + recorded_time.offset())
        fields = [*moment, moment.tm_zone, moment.tm_gmtoff]
        return time.struct_time(tuple(read_value(f"time.{original.__name__}", lambda: fields, from_libraries=True)))

    @patch(time, "strftime")
    def formatted(original: Any, pattern: str, *moment: Any) -> Any:
        return original(pattern, *(moment or [time.localtime()]))

    real_ctime = time.ctime

    @patch(time, "ctime", "asctime")
    def as_text(original: Any, *moment: Any) -> Any:
        if moment and moment[0] is not None:
            return original(*moment)
        text = real_ctime(_real_time() + recorded_time.offset())
        return read_value("time.ctime", lambda: text, from_libraries=True)

    _patch_class(datetime.datetime, "now", "utcnow")
    _patch_class(datetime.date, "today")


def _patch_class(cls: type, *names: str) -> None:
    """Patch the built-in type's own dictionary. Replacing it with a subclass would break pydantic's checks."""
    for name in names:
        set_in_native_class(cls, name, classmethod(_hooked_constructor(vars(cls)[name])))


def _hooked_constructor(original: Any) -> Any:
    name = original.__name__

    @functools.wraps(original, assigned=("__name__", "__qualname__", "__doc__"))
    def read(cls: Any, *args: Any, **kwargs: Any) -> Any:
        with scopes.muted():  # `today` asks `time.time`.
            live = original(cls, *args, **kwargs)
        zone = getattr(live, "tzinfo", None)
        if offset := recorded_time.offset():
            if name == "utcnow":
                live += datetime.timedelta(seconds=offset)
            else:
                live = cls.fromtimestamp(_real_time() + offset, *([zone] if zone else []))
        base = datetime.datetime if isinstance(live, datetime.datetime) else datetime.date
        text = base.isoformat(live)
        if (recorded := read_value(f"{base.__name__}.{name}", lambda: text, from_libraries=True)) is text:
            return live
        moment = cls.fromisoformat(recorded)
        if name == "now":
            recorded_time.advance_to(moment.timestamp())
        return moment.astimezone(zone) if zone and moment.tzinfo else moment

    return read


def install_stopwatches(whose: "Stopwatches") -> None:
    """Hook the monotonic clocks for their direct callers. Event loops and the standard library keep the real ones.

    A reading is stored as the time since the process started, so that it is consistent with the live clock of a later
    replay.
    """
    for name in ("monotonic", "perf_counter", "process_time"):
        _hook_stopwatch(name, _TICKS_PER_SECOND, whose)
        _hook_stopwatch(f"{name}_ns", 1, whose)


def _hook_stopwatch(name: str, ticks: int, whose: "Stopwatches") -> None:
    from_libraries, ticks_per_second = whose == "all", ticks if ticks > 1 else 10**9
    source, origin = f"time.{name}", int(getattr(time, name)() * ticks)

    @patch(time, name)
    def read(original: Any) -> Any:
        if (scope := scopes.current()) is None or (frame := direct_caller()) is None or not is_application_code(frame):
            return original()
        elapsed = int(original() * ticks) - origin
        if recorded_time.skipped_seconds:
            elapsed += int(recorded_time.skipped_seconds * ticks_per_second)
        # A loop that polls for a result turns less often in a replay. Its spare readings must not go to the next line.
        reading = origin + (
            elapsed
            if whose == "live"
            else read_for(frame, scope, source, lambda: elapsed, from_libraries=from_libraries, by_line=True)
        )
        return reading if ticks == 1 else reading / ticks
