"""Files into the store, many small requests to one batch."""

from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

from google.protobuf.message import DecodeError

from otel_agent_replay.receiver.decoding import from_protobuf
from otel_agent_replay.receiver.decoding.signals import BAD_IDS, TRACES, Rejected, Signal, has_ids
from otel_agent_replay.receiver.files import formats
from otel_agent_replay.receiver.files.findings import Fault, Finding, Request, left_out
from otel_agent_replay.store.writer import Writer


class NotTelemetry(Exception):
    """The file holds nothing that looks like a format that is read."""


class Importer:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._batches: dict[Signal, Any] = {}
        self._waiting: Counter[Signal] = Counter()
        self._waiting_bytes = 0
        self.stored: Counter[Signal] = Counter()

    def load(self, stream: IO[bytes]) -> Iterator[Fault]:
        """Take every sound record of one file, and tell of the rest. Raises `NotTelemetry`."""
        finding: Finding | None = None
        for finding in formats.read(stream):
            if isinstance(finding, Request):
                yield from self._take(finding)
            elif isinstance(finding, Fault):
                yield finding
        if finding is None:
            raise NotTelemetry

    def flush(self) -> None:
        for signal, batch in self._batches.items():
            self._writer.append(batch, "received")
            self.stored[signal] += self._waiting[signal]
        self._batches, self._waiting, self._waiting_bytes = {}, Counter(), 0

    def _take(self, request: Request) -> Iterator[Fault]:
        try:
            for piece in from_protobuf.pieces(request.signal, request.body):
                if rejected := piece if isinstance(piece, Rejected) else self._add(request.signal, piece):
                    yield left_out(rejected, request.place)
        except DecodeError as error:
            yield Fault(request.place, f"it is not valid OTLP protobuf: {error}")

    def _add(self, signal: Signal, piece: Any) -> Rejected | None:
        if signal is TRACES:
            valid = [has_ids(span) for r in piece.resource_spans for s in r.scope_spans for span in s.spans]
        else:
            valid = [True for r in piece.resource_logs for s in r.scope_logs for _ in s.log_records]
        if signal in self._batches:
            self._batches[signal].MergeFrom(piece)
        else:
            self._batches[signal] = piece
        self._waiting[signal] += sum(valid)
        self._waiting_bytes += piece.ByteSize()
        if self._waiting_bytes >= 2 * from_protobuf.PIECE_BYTES or self._waiting.total() >= from_protobuf.PIECE_RECORDS:
            self.flush()
        return None if all(valid) else Rejected(signal, BAD_IDS, valid.count(False))
