"""Numbers, times and addresses, as the pages write them."""

import re
from datetime import datetime
from urllib.parse import urlencode


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return ""
    if milliseconds < 999.5:
        return f"{milliseconds:.0f} ms" if milliseconds >= 1 else "<1 ms"
    seconds = milliseconds / 1000
    if seconds < 59.95:
        return f"{seconds:.2f} s" if seconds < 9.995 else f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"


def number(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else ""


def short(value: int | None) -> str:
    for unit, letter in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if value and value >= max(unit, 10_000):
            return f"{value / unit:,.1f}{letter}"
    return number(value)


def when(moment: datetime) -> str:
    year = "" if moment.year == datetime.now().year else f" {moment.year}"
    return f"{moment:%b} {moment.day}{year}, {moment:%H:%M:%S}"


def url(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")}, doseq=True, safe=":")
    return f"{path}?{given}" if given else path


def is_trace_id(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{32}", text))


def is_web_address(text: object) -> bool:
    return isinstance(text, str) and len(text) < 4000 and bool(re.fullmatch(r"(?i)https?://[!-~]+", text))
