"""Finds the records in JSON: one document, an array, one per line, or some mixed into a program's other output."""

import re
from collections.abc import Generator, Iterator
from typing import IO, Any

from otel_agent_replay.ingest.decoding import from_json
from otel_agent_replay.ingest.decoding.json_stream import JsonStream, NotJson
from otel_agent_replay.ingest.decoding.signals import MAX_MESSAGE_BYTES, TOO_LONG, BadRecord
from otel_agent_replay.ingest.files import readers
from otel_agent_replay.ingest.files.readers import jaeger, langsmith, mlflow, plain
from otel_agent_replay.ingest.files.results import Ignored, Located, ReadError, ReadResult, to_result
from otel_agent_replay.traces.dialects.fields import objects

# A line that opens a document, or the console exporter's object after output that did not end its line.
_DOCUMENT = re.compile(r'(?<=[\n\0])[{\[]|\{\r?\n +"(?:name|body)":|\{ ?"resource_?(?:[sS]pans|[lL]ogs)"')
# Log rotation leaves NULs, and CloudWatch's export to S3 starts each line with a time.
_FILLER = re.compile(r"\0+|\d{4}-[\d-]{5}T[\d:.]+Z (?=\{)")
# A row of Logs Insights.
_CELLS = re.compile(r'\[\s*\{\s*"(?:field|value)"\s*:')
# The members in which tools wrap their records. These are streamed, and any other is read whole.
_WRAPPERS = ("data", "trace", "result", "traces", "runs", "rows", "results", "items", "records", "logEvents")
# The lists that are parts of one trace or batch.
_PARTS = ("spans", "observations", "post", "patch")
_MAX_WRAPPING = 8
_MAX_FOREIGN_TEXTS = 100


class JsonDocuments:
    def __init__(self, source: IO[bytes]) -> None:
        self._stream = JsonStream(source)
        self._in_telemetry = False  # Whether the current document is known to be telemetry.
        self._from_console = False
        self._foreign_text: list[ReadError] = []
        self._held = 0  # The characters of the current record or trace that are in memory.
        self._open_runs = langsmith.OpenRuns()

    def results(self) -> Iterator[ReadResult]:
        stream = self._stream
        any_telemetry = False
        while stream.peek():
            if stream.skip(_FILLER):
                continue
            start, self._in_telemetry, earlier = stream.position, False, len(self._foreign_text)
            fault = ReadError(self._location(start), readers.NOT_TELEMETRY)
            try:
                for result in self._document(0):
                    self._in_telemetry = True
                    yield result
            except NotJson as error:
                fault = self._recover(start, error)
                if self._in_telemetry:
                    yield fault
            if self._in_telemetry:
                any_telemetry = True
            else:
                del self._foreign_text[earlier:]
                self._note_foreign(fault)
        yield from readers.read(self._open_runs.remaining(), self._location(stream.position))
        # Other text is normal in a program's output, but among an export's records it indicates damage.
        if any_telemetry and not self._from_console:
            yield from self._foreign_text

    def _note_foreign(self, fault: ReadError) -> None:
        if len(self._foreign_text) < _MAX_FOREIGN_TEXTS:
            self._foreign_text.append(fault)

    def _recover(self, start: int, error: NotJson) -> ReadError:
        stream = self._stream
        line = stream.line(error.position)
        stream.skip_to(_DOCUMENT, start + 1)
        if stream.position <= error.position:  # A truncated document ran on into the next.
            return ReadError(self._location(stream.position - 1), "it cannot be read as JSON: it is cut short")
        return ReadError(f"line {line}", f"it cannot be read as JSON: {error}")

    def _document(self, wrapping: int) -> Iterator[ReadResult]:
        stream = self._stream
        opening, location = stream.peek(), self._location(stream.position)
        held = self._held = self._held if wrapping else 0
        if opening == "[" and stream.match(_CELLS):
            row = {str(cell.get("field")): cell.get("value") for cell in objects(stream.value())}
            yield from readers.read(row, location)
        elif opening == "[" and wrapping < _MAX_WRAPPING:
            for _ in stream.items():
                stream.peek()
                yield from self._item(self._document(wrapping + 1), self._location(stream.position))
        elif opening == "{" and wrapping < _MAX_WRAPPING:
            fields = yield from self._object(wrapping)
            if self._open_runs.is_batch(fields):
                yield Ignored()  # Even if all of its runs stay open, the batch is telemetry.
                fields = self._open_runs.exchange(fields)
            yield from readers.read(fields, location)
        elif wrapping:
            stream.value()
        else:
            raise NotJson("expecting an object", stream.position)
        self._held = held

    def _item(self, results: Iterator[ReadResult], location: str) -> Iterator[ReadResult]:
        """Yield the results of a list's item, and note it if it has none."""
        result = None
        for result in results:
            yield result
        if result is None:
            self._note_foreign(ReadError(location, readers.NOT_TELEMETRY))

    def _object(self, wrapping: int) -> Generator[ReadResult, None, dict[str, Any]]:
        """Yield the results of the members that can be streamed, and return the others."""
        stream = self._stream
        location = self._location(stream.position)
        fields: dict[str, Any] = {}
        try:
            for key in stream.members():
                opening = stream.peek()
                if (signal := from_json.RESOURCE_KEYS.get(key)) and (key != "batches" or opening == "["):
                    yield Ignored()  # Even if it is empty, the file is telemetry.
                    yield from (to_result(signal, part, location) for part in from_json.read_resources(signal, stream))
                elif key in _PARTS and opening == "[":
                    yield from self._parts(key, fields)
                elif not _is_wrapper(key, fields) or wrapping + 1 == _MAX_WRAPPING or opening not in ("[", "{"):
                    fields[key] = self._hold()
                elif opening == "{":
                    fields[key] = yield from self._object(wrapping + 1)
                else:
                    yield from self._document(wrapping + 1)
        except NotJson:
            self._in_telemetry |= readers.claims(fields)
            raise
        self._from_console |= plain.is_from_console(fields)
        return fields

    def _parts(self, key: str, fields: dict[str, Any]) -> Iterator[ReadResult]:
        """Add a list to `fields`, but for the spans that need nothing else of their trace: yield their results."""
        stream = self._stream
        fields[key] = []
        for _ in stream.items():
            stream.peek()  # Skip white space, so that the location is the item's own line.
            location, held, item = self._location(stream.position), self._held, self._hold()
            if key != "spans" or fields[key] or jaeger.is_span(item) or mlflow.is_span(item):
                fields[key].append(Located(item, location) if isinstance(item, dict) else item)
            elif isinstance(item, BadRecord):
                yield ReadError(location, f"a span is left out, because {item}")
            else:
                self._held = held
                yield from self._item(readers.read(item, location), location)

    def _hold(self) -> Any:
        """Read a value that stays in memory until its record or trace ends."""
        start = self._stream.position
        value = self._stream.value()
        self._held += self._stream.position - start
        if self._held > MAX_MESSAGE_BYTES:
            raise NotJson(TOO_LONG, self._stream.position)
        return value

    def _location(self, position: int) -> str:
        return f"line {self._stream.line(position)}"


def _is_wrapper(key: str, earlier_fields: dict[str, Any]) -> bool:
    # A page of CloudWatch Logs starts with `events`, and a span does not.
    return (key in _WRAPPERS and not readers.claims(earlier_fields)) or (key == "events" and not earlier_fields)
