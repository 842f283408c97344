"""Runs and failures over time, as bars."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from otel_agent_replay.store.database import Row

_MOST_BARS = 60
_FEWEST_BARS = 30
_DAY = 86_400
_WIDTHS = (1, 5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, _DAY, 7 * _DAY, 30 * _DAY)
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class Bar:
    since: datetime
    until: datetime
    runs: int
    failed: int


def width_for(first: datetime, last: datetime) -> int:
    """Of a bar, in seconds."""
    least = (last - first).total_seconds() / _MOST_BARS
    return next((width for width in _WIDTHS if width >= least), int(least) + 1)


def bars(counts: list[Row], width: int, first: datetime, last: datetime) -> list[Bar]:
    """`counts` has a row for each `place` with runs: the time since 1970, divided by the width."""
    start, end = (int((moment - _EPOCH).total_seconds() // width) for moment in (first, last))
    found = {row["place"]: (row["runs"], row["failed"]) for row in counts}
    length = timedelta(seconds=width)
    return [
        Bar(_EPOCH + place * length, _EPOCH + (place + 1) * length, *found.get(place, (0, 0)))
        for place in range(min(start, end + 1 - _FEWEST_BARS), end + 1)
    ]
