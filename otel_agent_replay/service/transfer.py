"""Exports a run as OTLP, and imports telemetry from files."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, BinaryIO

from otel_agent_replay.governance.verification import evidence
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.history import HistoryChoice
from otel_agent_replay.model.text import counted
from otel_agent_replay.redact import otlp
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.service import history, repository
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.selection import RunId
from otel_agent_replay.store import export
from otel_agent_replay.store.reader import StoreReader

if TYPE_CHECKING:
    from otel_agent_replay.ingest.files.importer import Importer

EXPORT_FORMATS = tuple(export.FORMATS)
_READABLE = (
    "OTLP protobuf or JSON, a Collector's file, the Python console exporter's output, a JSON list of spans, or the "
    "JSON or Parquet that Langfuse, LangSmith, MLflow, Phoenix, Logfire, CloudWatch, Jaeger, Tempo or Zipkin exports"
)
_MAX_ERRORS_PER_FILE = 10


def export_run(
    context: Context,
    run_id: RunId,
    file_format: str,
    *,
    with_evidence: bool = False,
    redact: Sequence[str] = (),
    earlier: HistoryChoice = "auto",
) -> tuple[bytes, int, int]:
    """Serialize the records that a replay of the run needs. Also returns how many are spans, and how many logs."""
    redactor = Redactor(context.policy.stricter(list(redact))) if redact else None
    if with_evidence and file_format != "json":
        raise OtrError("Evidence is JSON. Give -o a name such as run.json, and no other --format.")
    if with_evidence and redactor:
        raise OtrError("Evidence is the run as it was stored, so it cannot be redacted. Drop --redact or --evidence.")
    reader = repository.open_store(context, run_id)
    trace_ids = repository.trace_ids_of(reader, run_id)
    history_spans = [row for row in history.rows_of(reader, run_id, earlier) if row["trace_id"] not in trace_ids]
    context.audit("export", trace_ids=list(dict.fromkeys([*trace_ids, *(row["trace_id"] for row in history_spans)])))
    spans = reader.rows("spans", trace_ids) + (history_spans if with_evidence else history.detached(history_spans))
    logs = reader.rows("logs", trace_ids)
    requests = export.trace_request(spans), export.logs_request(logs)
    if redactor:
        for _ in range(2):  # A secret that a later record reveals may be in an earlier one too.
            for request in requests:
                otlp.redact(redactor, request)
    if with_evidence:
        proof = evidence.build_proof(context.store_path, trace_ids, {"spans": spans, "logs": logs})
        content = export.as_json(*requests, {evidence.JSON_KEY: proof})
    else:
        content = export.FORMATS[file_format](*requests)
    return content, len(spans), len(logs)


@dataclass
class ImportJob:
    """An import of files, and its counts. A bad file or record is reported, and does not stop the others."""

    report_error: Callable[[str], None]
    # Wraps a file's stream, so that progress can be shown. It is also given the size of all files together.
    track: Callable[[BinaryIO, int], IO[bytes]]
    file_count: int = 0
    span_count: int = 0
    log_count: int = 0
    # Records that were left out because they have been erased from this store.
    erased_count: int = 0
    # The result of `StoreReader.count_runs`, if anything was stored.
    run_counts: dict[str, Any] = field(default_factory=dict)
    has_errors: bool = False
    # Files that were found in a directory, and are not telemetry.
    skipped: list[str] = field(default_factory=list)

    def run(self, context: Context, paths: Sequence[str], on_compaction: Callable[[], None]) -> None:
        """Import files, directories, and standard input as `-`."""
        # These load pyarrow, which an export does not need.
        from otel_agent_replay.ingest.decoding.signals import LOGS, TRACES
        from otel_agent_replay.ingest.files.importer import Importer
        from otel_agent_replay.store import maintenance
        from otel_agent_replay.store.writer import StoreWriter

        store_path = context.store_path
        with StoreWriter(store_path) as writer, maintenance.in_background(store_path, writer):
            importer = Importer(writer, context.policy)
            files = [(file, file == path) for path in paths for file in self._walk(path, store_path.resolve())]
            total_bytes = sum(os.path.getsize(file) for file, _ in files if os.path.isfile(file))
            for file, was_named in files:
                try:
                    with nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as stream:
                        name = "Standard input" if file == "-" else file
                        self._import(importer, name, self.track(stream, total_bytes), was_named)
                except OSError as error:
                    self._report_unreadable(error)
            importer.flush()
        self.span_count = importer.stored[TRACES]
        self.log_count = importer.stored[LOGS]
        self.erased_count = writer.dropped_records
        on_compaction()
        maintenance.run_due_tasks(store_path)
        if writer.batch_range:
            self.run_counts = StoreReader(store_path).count_runs(*writer.batch_range)

    def require_telemetry(self) -> None:
        if not self.file_count and not self.has_errors:
            raise OtrError(f"Found nothing to import. Give {_READABLE}.")

    def _walk(self, path: str, store_path: Path) -> Iterator[str]:
        """Yield the files at or under `path`, except hidden ones and the store's own."""
        if path == "-" or not os.path.isdir(path):
            yield path
            return
        for parent, directories, names in os.walk(path, onerror=self._report_unreadable):
            visible = (name for name in directories if not name.startswith("."))
            directories[:] = sorted(name for name in visible if Path(parent, name).resolve() != store_path)
            files = (os.path.join(parent, name) for name in sorted(names) if not name.startswith("."))
            yield from filter(os.path.isfile, files)

    def _import(self, importer: "Importer", name: str, stream: IO[bytes], was_named: bool) -> None:
        from otel_agent_replay.ingest.files.importer import NotTelemetry

        error_count = 0
        try:
            for error_count, fault in enumerate(importer.import_file(stream), 1):
                if error_count <= _MAX_ERRORS_PER_FILE:
                    self._report(f"{name}, {fault.location}: {fault.reason}.")
        except NotTelemetry as description:
            if was_named:
                self._report(
                    f"{name} holds no telemetry that can be read. It seems to be {description}. Give {_READABLE}."
                )
            else:
                self.skipped.append(name)
            return
        self.file_count += 1
        if error_count > _MAX_ERRORS_PER_FILE:
            self._report(f"{name} has {counted(error_count - _MAX_ERRORS_PER_FILE, 'more fault')}.")

    def _report_unreadable(self, error: OSError) -> None:
        self._report(f"Cannot read {error.filename}: {error.strerror}. Check the path and its permissions.")

    def _report(self, message: str) -> None:
        self.has_errors = True
        self.report_error(message)
