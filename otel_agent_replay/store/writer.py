"""The one way into a store."""

import hashlib
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_agent_replay.converter import summary
from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.core.span import Origin
from otel_agent_replay.store import digests, durable, layout, parquet, rows
from otel_agent_replay.store.ledger import Ledger

ExportRequest = ExportTraceServiceRequest | ExportLogsServiceRequest


class Writer:
    """Stores OTLP requests. Threads may share one, and any number of processes may each have their own."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._turn = threading.Lock()
        self._ledger: Ledger | None = None

    def __enter__(self) -> Self:
        with self._holding_ledger():  # Find out now if the store cannot be used.
            return self

    def __exit__(self, *_: object) -> None:
        with self._turn:
            self._release()

    def append(self, request: ExportRequest, origin: Origin) -> int:
        """Return, once the request is durable, how many of its spans were left out for an invalid id.

        After an `OtrError` the request may or may not be stored. Sending it again is safe.
        """
        signal: layout.Signal
        if isinstance(request, ExportTraceServiceRequest):
            signal, sent = "spans", list(rows.of_spans(request))
        else:
            signal, sent = "logs", list(rows.of_logs(request))
        valid = [row | {"digest": digests.of_record(signal, row)} for row in sent if row is not None]
        if valid:
            with self._holding_ledger() as ledger, ledger.turn():
                self._commit(ledger, signal, valid, origin)
        return len(sent) - len(valid)

    def _commit(self, ledger: Ledger, signal: layout.Signal, batch: list[rows.Row], origin: Origin) -> None:
        now = time.time_ns()
        for position, row in enumerate(batch):
            row.update(batch=ledger.next_batch, position=position, origin=origin, stored_ns=now)
        # Side by side, the prompts of one trace compress against each other.
        content = parquet.encode(signal, sorted(batch, key=lambda row: row["trace_id"] or ""))
        path = layout.data_file(signal, ledger.next_batch)
        durable.write(self._home / path, content)
        records = {
            "signal": signal,
            "origin": origin,
            "count": len(batch),
            "digest": digests.of_batch(row["digest"] for row in batch),
        }
        file = {
            "path": path,
            "size": len(content),
            "sha256": hashlib.sha256(content).hexdigest(),
            "rows": len(batch),
            "last_entry": ledger.length + 1,
            "summary_version": summary.VERSION,
        }
        ledger.append({"kind": "append", "time_ns": now, "records": records, "add": [file], "remove": []})

    @contextmanager
    def _holding_ledger(self) -> Iterator[Ledger]:
        with self._turn:
            try:
                yield self._ledger or self._claim()
            except BaseException as error:
                # The ledger may now end in half a line. Claiming it again mends that, as after a crash.
                self._release()
                if isinstance(error, OSError):
                    raise OtrError(
                        f"Cannot write to the store at {self._home}: {error.strerror}. "
                        "Check its permissions and free space."
                    ) from None
                raise

    def _claim(self) -> Ledger:
        layout.prepare(self._home)
        self._ledger = Ledger.claim(self._home)
        return self._ledger

    def _release(self) -> None:
        if self._ledger:
            self._ledger.release()
            self._ledger = None
