"""Puts the recording's dates and times in place of those that a replayed agent has read from today's clock."""

import re
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple
from urllib.parse import urlsplit

from otel_agent_replay.bridge.proxy import clock
from otel_agent_replay.bridge.proxy.clock import Period
from otel_agent_replay.bridge.proxy.server import Request
from otel_agent_replay.model.run import FileChange, Http, Run

_MAX_CANDIDATES = 50


class Edit(NamedTuple):
    """Something that may have changed since the recording. Its `text` is None if it cannot be read, as a binary."""

    name: str
    text: str | None


class Dates:
    """A spelling of today's time is mapped only where the recording has its own time, in the same format."""

    def __init__(
        self, run: Run, then: Period, now: Period, edits: Callable[[], Iterable[Edit]], warn: Callable[[str], None]
    ) -> None:
        self._run, self._then, self._now, self._edits, self._warn = run, then, now, edits, warn
        printed = "".join(write.text for write in run.stdout)
        self._unprinted = deque(clock.spellings(printed, then, now))
        self._partial_line = ""

    def in_request(self, request: Request, unused: Collection[Http]) -> Request:
        """`unused` are the recorded calls that it may repeat."""
        urls = (urlsplit(http.request["url"]) for http in unused)
        bodies = (http.body.decode("latin-1") for http in unused)
        headers = [
            (name, self.in_text(value, (http.request["headers"].get(name.lower(), "") for http in unused)))
            for name, value in request.headers
        ]
        return replace(
            request,
            target=self.in_text(request.target, (url._replace(scheme="", netloc="").geturl() for url in urls)),
            headers=headers,
            body=self.in_text(request.body.decode("latin-1"), bodies).encode("latin-1"),
        )

    def in_file(self, change: FileChange) -> FileChange:
        path = self.in_text(change.path, (other.path for other in self._run.file_changes))
        texts = (other.detail for other in self._run.file_changes if other.path == path)
        if not isinstance(change.detail, str):
            return replace(change, path=path)
        return replace(change, path=path, detail=self.in_text(change.detail, map(str, texts)))

    def in_output(self, data: bytes) -> tuple[bytes, bool]:
        """Return what to print, and whether it was mapped. While a date is due, a line waits for its end or for b""."""
        text, self._partial_line = self._partial_line + data.decode("latin-1"), ""
        if data and self._unprinted:
            end = text.rfind("\n") + 1
            text, self._partial_line = text[:end], text[end:]
        found = self._spellings(text)[: len(self._unprinted)] if self._unprinted else []
        mapped = self._mapped(text, [(self._unprinted.popleft(), today) for today in found]) or text
        return mapped.encode("latin-1"), mapped != text

    def in_text(self, text: str, recorded_texts: Iterable[str]) -> str:
        """Map a text to the recorded one that it then equals, or else to the first whose dates all fit."""
        found, first_fitting = self._spellings(text), None
        for recorded in islice(recorded_texts, _MAX_CANDIDATES if any(map(self._now.formats, found)) else 0):
            if len(earlier := self._spellings(recorded)) == len(found):
                if (mapped := self._mapped(text, zip(earlier, found, strict=True))) == recorded:
                    return recorded
                first_fitting = first_fitting or mapped
        return first_fitting or text

    def _spellings(self, text: str) -> list[re.Match[str]]:
        self._now.extend_to(time.time())
        return list(clock.spellings(text, self._then, self._now))

    def _mapped(self, text: str, pairs: Iterable[tuple[re.Match[str], re.Match[str]]]) -> str | None:
        """Return the text with the recorded spelling of each pair, or None if the clock does not explain one."""
        pieces: list[str] = []
        end = 0
        for recorded, today in pairs:
            if recorded[0] != today[0]:
                if self._then.formats(recorded).isdisjoint(self._now.formats(today)) or self._is_constant(today[0]):
                    return None
                pieces += text[end : today.start()], recorded[0]
                end = today.end()
        return "".join([*pieces, text[end:]])

    def _is_constant(self, spelling: str) -> bool:
        if source := self._constants.get(spelling) or self._constants.get(""):
            self._warn(f"today's date does not count as volatile, since it may be a constant in {source}.")
        return bool(source)

    @cached_property
    def _constants(self) -> dict[str, str]:
        """The edits that spell today's time, by spelling. One under "" may be the source of any spelling."""
        return dict(self._find_constants())

    def _find_constants(self) -> Iterator[tuple[str, str]]:
        for name, text in self._edits():
            if text is None:
                yield "", name
            for found in clock.spellings(text or "", self._now):
                is_new_date = self._now.spells_date(found) and not self._then.formats(found)
                yield "" if is_new_date else found[0], name
