"""Parses the times that a user types."""

import re
from datetime import UTC, datetime, timedelta

from otel_agent_replay.model.errors import OtrError

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_AGE = re.compile(r"(\d+(?:\.\d+)?)([smhdw])")


def is_age(text: str) -> bool:
    """Return whether a time is relative to now."""
    return bool(_AGE.fullmatch(text.strip().lower()))


def parse_time(text: str) -> datetime:
    """Parse an age such as `2h`, or an ISO 8601 time. Return a naive UTC datetime, as the SQL views use."""
    try:
        if age := _AGE.fullmatch(text.strip().lower()):
            parsed = datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])})
        else:
            parsed = datetime.fromisoformat(text)
        return parsed.astimezone(UTC).replace(tzinfo=None) if parsed.tzinfo else parsed
    except (ValueError, OverflowError):
        raise OtrError(
            f"{text!r} is not a time. Give an age such as 90s, 15m, 2h or 7d, or a time such as 2026-03-01T14:30."
        ) from None
