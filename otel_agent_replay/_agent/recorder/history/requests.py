"""What the history remembers of one request, or of one call of an entry function, and of its reads."""

import base64
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from otel_agent_replay._agent.recorder.history.keys import Key, Source
from otel_agent_replay.model.history import Relation
from otel_agent_replay.model.records import Begin, End, Note, NoteSource
from otel_agent_replay.model.run import AGENT_KINDS, HTTP_KINDS
from otel_agent_replay.spool import frames
from otel_agent_replay.spool.frames import Frame

# Of a request's records. A larger one cannot be stored later.
_MAX_BYTES = 2**20
_MAX_TEXT_BYTES = 2**14
_MAX_TEXTS = 64
_NOTE_BYTES = 200
# An earlier run is replayed only for the state that it leaves, so nothing is compared with these.
_UNNEEDED_NOTES = (NoteSource.STDOUT, NoteSource.ENV, NoteSource.TURN, NoteSource.SOURCES, NoteSource.FILE_CHANGE)
_PLAIN_HEADERS = ("accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent")
_CREDENTIAL_HEADER = re.compile(r"authorization|cookie|.*(key|token)")
_BASE64_JSON = re.compile(rb"eyJ[\w-]{8,2000}")
_IP_ADDRESS = re.compile(rb"\b\d+\.\d+\.\d+\.\d+(:\d+)?")
# In place of each emptied container. Thousands of requests are remembered, and an empty set takes 216 bytes.
_NOTHING: Any = ()
_TO_WORDS = bytes(ord(chr(byte).lower()) if bytes([byte]).isalnum() else 32 for byte in range(256))


def tokens_in(text: bytes) -> set[bytes]:
    return set(text.translate(_TO_WORDS).split())


def content_of(frame: Frame, *, is_http: bool) -> bytes:
    """Return the body of an HTTP call's record, or the JSON of any other. One that spilled to disk has none."""
    content = frame[2 if is_http else 1]
    return content if isinstance(content, bytes) else b""


@dataclass(slots=True, eq=False)
class EarlierRead:
    request: "Request"
    span_id: str
    end_ns: int
    # Its `begin` and `end` records, unless it is stored.
    frames: tuple[Frame, ...]
    key: int
    digest: int
    answer: Source
    # The tokens of the call that its request had received.
    received: tuple[bytes, ...]
    keys: tuple[Key, ...]
    client: bytes
    is_control: bool
    # The read with another answer that this one replaced, for runs that had already started.
    replaced: "EarlierRead | None" = None
    # What a run must have received for this read to be relevant. Its first token indexes it.
    needs: tuple[bytes, ...] = ()
    size: int = 0


class Request:
    __slots__ = (
        "_begin", "_input", "_open_steps", "_sources", "_tokenized", "_tokens", "context", "conversation_id", "earlier",
        "earlier_runs", "end_ns", "frames", "has_copy", "has_failed", "id", "is_member", "is_run", "is_stored", "kind",
        "lookups", "notes", "own_reads", "prompt", "reads", "size", "start_ns", "trace_id",
    )  # fmt: skip

    def __init__(self, begin: Begin, frame: Frame, earlier_runs: int) -> None:
        self.id, self.trace_id, self.kind = begin["id"], begin["trace"], begin["entry"] or ""
        self.start_ns = self.end_ns = begin["time"]
        self.earlier_runs = earlier_runs
        self.conversation_id = begin["correlation"].get("conversation_id")
        self.is_run = self.is_stored = self.has_failed = False
        # What it links to.
        self.reads: list[tuple[EarlierRead, Relation]] = []
        self.earlier: list[tuple[Request, Relation]] = []
        # A copy of its records, for as long as it is not stored.
        self.frames: list[Frame] = []
        self.notes: list[Note] = []
        self.size = 0
        # Whether a later run may link to it as a whole, and whether it has ended and left its copy for that.
        self.is_member = self.has_copy = False
        self._keep(frame)
        # The beginnings of its open steps that may be reads, and the keys of the reads that it has made.
        self.lookups: dict[str, Frame] = {}
        self.own_reads: set[int] = set()
        # The input of its first model or tool call, and the answers that it had got by then.
        self.prompt = b""
        self.context: list[bytes] = []
        self._begin = frame
        self._input: Any = None
        self._open_steps: dict[str, tuple[str, str]] = {}
        self._sources: list[Source] = []
        self._tokenized = 0
        self._tokens: set[bytes] | None = None

    @property
    def input(self) -> dict[str, Any]:
        """Its redacted arguments, or the fields of its HTTP request."""
        if self._input is None:
            is_small = isinstance(self._begin[1], bytes)
            self._input = (frames.parse(self._begin)[0]["input"] if is_small else None) or {}
        return self._input  # type: ignore[no-any-return]

    @property
    def may_change_state(self) -> bool:
        return self.input.get("method") not in ("GET", "HEAD", "OPTIONS")

    @property
    def client(self) -> bytes:
        """A token that stands for its credentials, or b"" if it has none."""
        headers = self.input.get("headers", ()) if self.kind == "request" else ()
        credentials = tuple(value for name, value in headers if _CREDENTIAL_HEADER.fullmatch(name))
        return b"client %x" % hash(credentials) if credentials else b""

    def known_tokens(self) -> set[bytes]:
        """Return the words and numbers that it has received so far, any of which it may have used as a cache's key."""
        if self._tokens is None:
            self._tokens = {self.client}
            self._sources.append(("request", self._input_text()))
        for _, text in self._sources[self._tokenized :]:
            self._tokens |= tokens_in(text)
        self._tokenized = len(self._sources)
        return self._tokens

    def sources(self) -> list[Source]:
        """Return the texts that its `known_tokens` come from."""
        self.known_tokens()
        return self._sources

    def _input_text(self) -> bytes:
        parts: Any = self.input
        if self.kind == "request":
            headers = [
                f"{name}={value}" if name.endswith("id") else value
                for name, value in parts.get("headers", ())
                if name not in _PLAIN_HEADERS
            ]
            parts = [parts.get("path"), parts.get("query"), headers, parts.get("body")]
        text = _IP_ADDRESS.sub(b"", frames.to_json(parts).encode()[:_MAX_TEXT_BYTES])
        for encoded in _BASE64_JSON.findall(text):  # A token's claims, or a session cookie.
            with suppress(ValueError):
                text += base64.urlsafe_b64decode(encoded + b"==")
        return text

    def add_note(self, note: Note) -> None:
        notes = self.notes  # Before `frames`, since another thread may be forgetting the copy.
        if self.frames and not self.is_stored and note.source not in _UNNEEDED_NOTES:
            notes.append(note)
            self._grow(_NOTE_BYTES + (len(repr(note.value)) if note.source == NoteSource.FILE else 0))

    def begin_step(self, begin: Begin, frame: Frame) -> None:
        kind = begin["kind"]
        self.trace_id = begin["trace"]
        self.conversation_id = self.conversation_id or begin["correlation"].get("conversation_id")
        self._keep(frame)
        if begin["setup"]:
            return
        self._open_steps[begin["id"]] = kind, begin["name"]
        is_embedding = kind == "model" and "embed" in begin["input"]["url"].lower()
        if kind in ("db", "http") or is_embedding:
            self.lookups[begin["id"]] = frame
        elif kind in AGENT_KINDS and not self.prompt:
            self.prompt = content_of(frame, is_http=kind == "model")

    def end_step(self, end: End, frame: Frame) -> None:
        self._keep(frame)
        self._note_failure(end, 400)
        if step := self._open_steps.pop(end["id"], None):
            kind, name = step
            answer = content_of(frame, is_http=kind in HTTP_KINDS)
            if not self.prompt and len(self.context) < _MAX_TEXTS:
                self.context.append(answer)
            if len(self._sources) < _MAX_TEXTS:
                self._sources.append((name, answer[:_MAX_TEXT_BYTES]))

    def end(self, end: End) -> None:
        self.end_ns = end["time"]
        self._note_failure(end, 500)

    def _note_failure(self, end: End, lowest_status: int) -> None:
        output = end.get("output")
        status = output.get("status") if isinstance(output, dict) else None
        self.has_failed |= end["outcome"] != "ok" or (type(status) is int and status >= lowest_status)

    def _keep(self, frame: Frame) -> None:
        if not self.is_stored and self.size <= _MAX_BYTES:
            self.frames.append(frame)
            self._grow(sum(map(len, frame)))

    def _grow(self, size: int) -> None:
        self.size += size
        if self.size > _MAX_BYTES:
            self.frames, self.notes = [], []

    def release(self) -> None:
        """Free all that is needed only while it is in progress, and its copy unless that may yet be stored."""
        self._begin = self._input = self._sources = self._open_steps = _NOTHING
        self.context = self.lookups = self.own_reads = _NOTHING
        self._tokens, self.prompt, self.conversation_id = None, b"", None
        if self.is_stored or not self.has_copy:
            self.forget_copy()

    def forget_copy(self) -> None:
        self.frames = self.notes = self.reads = self.earlier = _NOTHING
        self.end_ns = self.earlier_runs = 0
