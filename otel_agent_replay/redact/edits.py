"""Replacements in a text, and their mapping from a decoded text to its source, or from a text to its pieces."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import accumulate
from urllib.parse import quote, unquote

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.redact.credentials import PLACEHOLDER

# The start, the end and the new text. In a list, edits are sorted and do not overlap.
Edit = tuple[int, int, str]
# The start, the end and the kind of a value that a rule found.
Hit = tuple[int, int, str]

_HEX = "[0-9a-fA-F]"
_JSON_ESCAPE = lazy_regex.pattern(
    rf"(\\(?:u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}|u{_HEX}{{4}}|.))", re.DOTALL
)
# Each level of nesting doubles the backslashes, so one pass reads them all.
_ANY_ESCAPE = lazy_regex.pattern(rf"""(\\\\*+(?:u{_HEX}{{4}}|[nrt"'/])?)""")
_NEXT_BYTE = f"(?:%[89abAB]{_HEX})"
_PERCENT = f"%(?:(?:25){{0,3}}[0-7]{_HEX}|[cdCD]{_HEX}{_NEXT_BYTE}|[eE]{_HEX}{_NEXT_BYTE}{{2}})"
_PERCENT_ESCAPE, _FORM_ESCAPE = lazy_regex.pattern(f"({_PERCENT})"), lazy_regex.pattern(rf"({_PERCENT}|\+)")
_SPACE_IN_FORM = lazy_regex.pattern(r'=[^\s"&=+]*+\+')


def apply(text: str, edits: list[Edit]) -> str:
    """Return the edited text, or `text` itself if there are no edits."""
    if not edits:
        return text
    parts: list[str] = []
    offset = 0
    for start, end, new in edits:
        parts += text[offset:start], new
        offset = end
    return "".join([*parts, text[offset:]])


def merge_overlaps(edits: Iterable[Edit]) -> list[Edit]:
    """Sort edits and remove overlaps. The one that starts first wins, then the longer, then the first given."""
    merged: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
        if not merged or edit[0] >= merged[-1][1]:
            merged.append(edit)
        elif edit[1] > merged[-1][1]:
            merged.append((merged[-1][1], edit[1], edit[2]))
    return merged


def split_across(pieces: list[str], edits: list[Edit]) -> list[list[Edit]]:
    """Split edits to the joined pieces into each piece's edits. No piece becomes empty, since agents skip those."""
    starts = list(accumulate(map(len, pieces), initial=0))
    by_piece: list[list[Edit]] = [[] for _ in pieces]
    for start, end, new in edits:
        first, last = bisect_right(starts, start) - 1, bisect_right(starts, end - 1) - 1
        touched = [index for index in range(first, last + 1) if pieces[index]]
        head = max(len(new) - len(touched) + 1, len(PLACEHOLDER))
        for rank, index in enumerate(touched):
            part = new[head + rank - 1 : head + rank] if rank else new[:head]
            by_piece[index].append((max(start - starts[index], 0), min(end, starts[index + 1]) - starts[index], part))
    return by_piece


class Decoded:
    """A text with its escapes decoded, which can map offsets back to the source."""

    def __init__(self, source: str, escape: re.Pattern[str], decode: Callable[[str], str]) -> None:
        self._source_parts = escape.split(source)
        self._decoded_parts = self._source_parts.copy()
        self._decoded_parts[1::2] = map(decode, self._source_parts[1::2])
        self.text = "".join(self._decoded_parts)

    def to_source(self, edits: list[Edit]) -> list[Edit]:
        """Convert edits to the decoded text into edits to the source."""
        if not edits or len(self._decoded_parts) == 1:
            return edits
        decoded_starts = list(accumulate(map(len, self._decoded_parts), initial=0))
        source_starts = list(accumulate(map(len, self._source_parts), initial=0))

        def source_offset(offset: int) -> int:
            part = bisect_right(decoded_starts, offset) - 1
            return source_starts[part] + offset - decoded_starts[part]

        return [(source_offset(start), source_offset(end), new) for start, end, new in edits]


@lru_cache(maxsize=4096)
def _read_json(escape: str) -> str:
    try:
        return str(json.loads(f'"{escape}"'))
    except ValueError:
        return escape[-1]


def _read_any(escape: str) -> str:
    return _read_json("\\" + (escape.lstrip("\\") or "\\"))


@lru_cache(maxsize=4096)
def _read_percent(escape: str) -> str:
    return " " if escape == "+" else unquote(f"%{escape[-2:]}" if escape.count("%") == 1 else escape)[:1]


def decode_json_string(raw: str) -> Decoded:
    return Decoded(raw, _JSON_ESCAPE, _read_json)


def into_json_string(raw: str, edits: list[Edit], offset: int) -> list[Edit]:
    """Convert edits to a JSON string's value into edits to the document, where `raw` begins at `offset`."""
    mapped = decode_json_string(raw).to_source(edits) if edits else []
    return [(offset + start, offset + end, json.dumps(new)[1:-1]) for start, end, new in mapped]


def escaped_like(source: str, edits: list[Edit]) -> list[Edit]:
    """Escape the line breaks and signs in each edit's new text as they are in the text that it replaces."""

    def escape(old: str, new: str) -> str:
        if _PERCENT_ESCAPE.search(old):
            return quote(new, safe="".join(sign for sign in "/+=" if sign in old), errors="surrogateescape")
        for match in _ANY_ESCAPE.finditer(old) if "\n" in new else ():
            if (character := _read_any(match[0])) in "\r\n" and character in new:
                new = new.replace(character, match[0])
        return new

    return [(start, end, escape(source[start:end], new)) for start, end, new in edits]


def decode_backslashes(text: str) -> Decoded:
    return Decoded(text, _ANY_ESCAPE, _read_any)


def decode_percents(text: str) -> Iterator[Decoded]:
    """Yield the text decoded as a URL's path and as a form, for each of those that it may contain."""
    if "%" in text and _PERCENT_ESCAPE.search(text):
        yield Decoded(text, _PERCENT_ESCAPE, _read_percent)
    if "+" in text and _SPACE_IN_FORM.search(text):
        yield Decoded(text, _FORM_ESCAPE, _read_percent)
