"""Formatting of text for the terminal."""

import re

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape control characters, so that text from a trace cannot control the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def dollars(cost: float | None) -> str:
    """Return a cost with its cents, and with two significant digits if that takes more."""
    if cost is None:
        return "unknown"
    return f"${cost:,.{1 - int(f'{cost:.1e}'.partition('e')[2]) if 0 < cost < 0.1 else 2}f}"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as `1 step` or `1,200 steps`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def truncate(text: str, max_length: int) -> str:
    """Return a text's first characters, and an ellipsis if it has more."""
    return text if len(text) <= max_length else text[:max_length] + "…"


def one_line(text: str) -> str:
    """Escape newlines too, so that the text cannot pose as more of our output, or push it off the screen."""
    return printable(text).replace("\n", "\\n")
