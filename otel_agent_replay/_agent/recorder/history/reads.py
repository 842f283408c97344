"""The latest answer to each distinct read of a process, and which of them a run may have found in a cache.

No hook sees a cache hit. But a cache's key comes from what the request received, such as a customer's id. So a read is
relevant to a run that has received all the values that set the read apart from others of its call site.
"""

import re
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from otel_agent_replay._agent.recorder.history.keys import Source, keys_of, names_of
from otel_agent_replay._agent.recorder.history.requests import EarlierRead, Request, content_of, tokens_in
from otel_agent_replay.model import effects
from otel_agent_replay.model.history import Relation
from otel_agent_replay.model.records import End
from otel_agent_replay.model.run import HTTP_KINDS
from otel_agent_replay.providers import noise
from otel_agent_replay.spool import frames
from otel_agent_replay.spool.frames import Frame

_MAX_SITES = 256
_MAX_READS_OF_SITE = 5_000
_MAX_READS = 15_000
# Of the reads that are not stored: of one, and of all.
_MAX_READ_BYTES = 2**20
_MAX_BYTES = 8 * 2**20
_MAX_TEXT_BYTES = 2**12
# Of an answer, whose values may be the keys of further reads.
_ANSWER_BYTES = 256
_MAX_HOPS = 3
# A site with more reads than this whose values no request held has keys that are computed, such as hashes.
_MAX_CONSTANT_READS = 32
_MAX_LINKS_OF_SITE = 32
_MAX_LINKS_BY_CLIENT = 2
_LITERAL = re.compile(r"'[^']*'|\w*\d\w*")


@dataclass(slots=True)
class _Site:
    """The reads of one statement or one kind of URL."""

    # The tokens that all of them have.
    common: set[bytes]
    # By key, the least recently used first.
    reads: dict[int, EarlierRead] = field(default_factory=dict)
    by_token: dict[bytes, list[EarlierRead]] = field(default_factory=dict)
    constants: dict[int, EarlierRead] = field(default_factory=dict)
    has_computed_keys: bool = False

    def add(self, read: EarlierRead, tokens: set[bytes]) -> None:
        self.reads[read.key] = read
        if self.common <= tokens:
            self._index(read)
        else:
            self.common &= tokens
            self._index_all()
        if len(self.constants) > _MAX_CONSTANT_READS:
            self.has_computed_keys = True
            self._index_all()

    def _index_all(self) -> None:
        self.by_token, self.constants = {}, {}
        for read in self.reads.values():
            self._index(read)

    def _index(self, read: EarlierRead) -> None:
        needs = tuple(sorted(set(read.received) - self.common, key=len, reverse=True))
        read.needs = read.received if needs == read.received else needs
        if not read.needs and self.has_computed_keys:
            read.needs = (read.client or b"no client",)
        if read.needs:
            self.by_token.setdefault(read.needs[0], []).append(read)
        else:
            self.constants[read.key] = read

    def remove(self, key: int) -> EarlierRead:
        read = self.reads.pop(key)
        self.constants.pop(key, None)
        if read.needs:
            self.by_token[read.needs[0]].remove(read)
            if not self.by_token[read.needs[0]]:
                del self.by_token[read.needs[0]]
        return read

    def keyed_by(self, known: set[bytes]) -> Iterator[EarlierRead]:
        for token in known & self.by_token.keys():
            limit = _MAX_LINKS_BY_CLIENT if token.startswith(b"client ") else _MAX_LINKS_OF_SITE
            latest = islice(reversed(self.by_token[token]), limit)
            yield from (read for read in latest if known.issuperset(read.needs))


class ReadIndex:
    def __init__(self) -> None:
        self._sites: dict[str, _Site] = {}
        self._count = self._size = 0

    def add(self, request: Request, end: End, begin_frame: Frame, end_frame: Frame) -> None:
        """Remember a step that has ended, if it is a read."""
        size = sum(map(len, (*begin_frame, *end_frame)))
        if end["outcome"] != "ok" or not isinstance(begin_frame[1], bytes) or not isinstance(begin_frame[2], bytes):
            return
        begin, body = frames.parse(begin_frame)
        kind, name, call_input = begin["kind"], begin["name"], begin["input"]
        if not effects.is_cacheable(kind, name, call_input, body):
            return
        site_name, text = _describe(kind, name, call_input, body)
        key = hash(text)
        request.own_reads.add(key)
        answer = content_of(end_frame, is_http=kind in HTTP_KINDS)
        if kind not in HTTP_KINDS:
            answer = answer.replace(b'"id":"%s"' % end["id"].encode(), b"").replace(b'"time":%d' % end["time"], b"")
        digest, tokens = zlib.crc32(answer), tokens_in(text[:_MAX_TEXT_BYTES])
        site = self._sites[site_name] = self._sites.pop(site_name) if site_name in self._sites else _Site(set(tokens))
        previous = site.reads.get(key)
        if previous and previous.digest == digest and not request.is_stored:
            site.reads[key] = site.reads.pop(key)
            return
        copy = () if request.is_stored or size > _MAX_READ_BYTES else (begin_frame, end_frame)
        received, is_control = tuple(tokens & request.known_tokens()), effects.is_transaction_control(kind, name)
        arguments = call_input["url"].encode(errors="replace") + b" " + body if kind in HTTP_KINDS else text
        read = EarlierRead(
            request,
            end["id"],
            end["time"],
            copy,
            key,
            digest,
            (sys.intern(name), answer[:_ANSWER_BYTES]),
            received,
            tuple(keys_of(name, arguments[:_MAX_TEXT_BYTES], received, request.sources())),
            request.client,
            is_control,
        )
        if previous:
            self._remove(site, key)
            read.replaced, previous.replaced = previous if previous.digest != digest else previous.replaced, None
        read.size = (size if copy else 0) * (2 if read.replaced else 1)
        site.add(read, tokens)
        self._count, self._size = self._count + 1, self._size + read.size
        self._evict(site)

    def _remove(self, site: _Site, key: int) -> None:
        self._count, self._size = self._count - 1, self._size - site.remove(key).size

    def _evict(self, site: _Site) -> None:
        if len(site.reads) > _MAX_READS_OF_SITE:
            self._remove(site, next(iter(site.reads)))
        if len(self._sites) > _MAX_SITES:
            oldest = self._sites.pop(next(iter(self._sites)))
            for key in list(oldest.reads):
                self._remove(oldest, key)
        while self._count > _MAX_READS or self._size > _MAX_BYTES:
            fullest = max(self._sites.values(), key=lambda site: len(site.reads))
            self._remove(fullest, next(iter(fullest.reads)))

    def relevant_to(self, run: Request) -> list[tuple[EarlierRead, Relation]]:
        """Return the reads that a run did not make, and may have needed, as they were when it started."""
        relevant = {key: read for site in self._sites.values() for key, read in site.constants.items()}
        if keyed_sites := [site for site in self._sites.values() if site.by_token]:
            known, found = set(run.known_tokens()), list(relevant.values())
            for _ in range(_MAX_HOPS):
                for read in found:
                    known |= tokens_in(read.answer[1]) if read.key not in run.own_reads else set()
                found = []
                for site in keyed_sites:
                    for read in islice(site.keyed_by(known), _MAX_LINKS_OF_SITE):
                        if read.key not in relevant:
                            relevant[read.key] = site.reads[read.key] = site.reads.pop(read.key)
                            found.append(read)
                if not found:
                    break
        reads = [earlier for read in relevant.values() if (earlier := _as_seen_by(run, read))]
        unconfirmed = _unconfirmed(run, reads)
        return [(read, "possible read" if read in unconfirmed else "read") for read in reads]


def _unconfirmed(run: Request, reads: list[EarlierRead]) -> set[EarlierRead]:
    """Return the reads whose keys reached the run only under other names, or through another such read."""
    pending = {read for read in reads if read.needs or read.keys}
    if not pending:
        return pending
    known, sources = set(run.known_tokens()), list(run.sources())
    confirmed = [read for read in reads if read not in pending]
    while pending:
        sources += (read.answer for read in confirmed)
        known.update(*(tokens_in(read.answer[1]) for read in confirmed))
        if not (confirmed := [read for read in pending if _has_keys(read, known, sources)]):
            break
        pending.difference_update(confirmed)
    return pending


def _has_keys(read: EarlierRead, known: set[bytes], sources: list[Source]) -> bool:
    return known.issuperset(read.needs) and all(
        key.token in known and not (key.names and names_of(key.token, sources).isdisjoint(key.names))
        for key in read.keys
        if key.is_distinctive or key.token in read.needs
    )


def _as_seen_by(run: Request, read: EarlierRead) -> EarlierRead | None:
    if read.key in run.own_reads and not read.is_control:
        return None
    return read.replaced if read.replaced and read.end_ns > run.start_ns else read


def _describe(kind: str, name: str, call_input: Any, body: bytes) -> tuple[str, bytes]:
    """Return the name of a read's site, and all that tells it from other reads."""
    if kind not in HTTP_KINDS:
        site = _LITERAL.sub("", call_input["sql"][:_MAX_TEXT_BYTES]) if "sql" in call_input else name.partition(" ")[0]
        return site, frames.to_json([name, call_input]).encode()
    url = call_input["url"]
    path = url.partition("?")[0].split("/")
    parts = [call_input["method"], url, noise.meaningful_headers(call_input), call_input.get("credentials")]
    return f"{call_input['method']} {path[2:3]} {len(path)}", frames.to_json(parts).encode() + body
