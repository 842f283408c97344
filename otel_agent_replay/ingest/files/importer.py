"""Import of files into the store, with many small requests batched together."""

from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

from google.protobuf.message import DecodeError

from otel_agent_replay.ingest import provisional_spans
from otel_agent_replay.ingest.decoding import from_protobuf
from otel_agent_replay.ingest.decoding.signals import Signal, count_records
from otel_agent_replay.ingest.files import formats
from otel_agent_replay.ingest.files.results import ReadError, Request, Unrecognized, rejection_error
from otel_agent_replay.ingest.redaction import IngestRedactor
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.store.writer import StoreWriter


class NotTelemetry(Exception):
    """The file is in none of the supported formats. The message is what it seems to be."""


class Importer:
    def __init__(self, writer: StoreWriter, policy: Policy) -> None:
        self._writer, self._redactor = writer, IngestRedactor(policy)
        self._batches: dict[Signal, Any] = {}
        self._weight = 0
        self.stored: Counter[Signal] = Counter()

    def import_file(self, stream: IO[bytes]) -> Iterator[ReadError]:
        """Import every valid record of a file, and yield an error for the rest. Raises `NotTelemetry`."""
        for result in formats.read(stream):
            if isinstance(result, Request):
                yield from self._add_request(result)
            elif isinstance(result, ReadError):
                yield result
            elif isinstance(result, Unrecognized):
                raise NotTelemetry(result.description)

    def flush(self) -> None:
        for signal, batch in self._batches.items():
            provisional_spans.unwrap(batch)
            self._redactor.redact(batch)
            self._writer.append(batch, "received")
            self.stored[signal] += count_records(signal, batch)
        self._batches, self._weight = {}, 0

    def _add_request(self, request: Request) -> Iterator[ReadError]:
        try:
            for piece in from_protobuf.split_request(request.signal, request.body):
                valid, rejections = piece.parse()
                yield from (rejection_error(rejected, request.location) for rejected in rejections)
                self._add(request.signal, valid, piece.weight)
        except DecodeError as error:
            yield ReadError(request.location, f"it is not valid OTLP protobuf: {error}")

    def _add(self, signal: Signal, valid: Any, weight: int) -> None:
        if signal in self._batches:
            self._batches[signal].MergeFrom(valid)
        else:
            self._batches[signal] = valid
        self._weight += weight
        if self._weight >= 2 * from_protobuf.PIECE_WEIGHT:
            self.flush()
