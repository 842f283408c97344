"""A snapshot of the store for another SQL engine, such as Spark, which reads the Parquet files itself."""

from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from otel_agent_replay.ingest.spools.local import ingest_spools
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.project import store_location
from otel_agent_replay.service.context import Context
from otel_agent_replay.store import backends, costs, database, layout, reader
from otel_agent_replay.store.database import VIEWS
from otel_agent_replay.store.index import updater
from otel_agent_replay.store.index.coverage import read_state
from otel_agent_replay.store.snapshot import Snapshot

__all__ = ["VIEWS"]

_ROWS_PER_BATCH = 2048
_MAX_STALE_WEIGHT = 128 * 2**20  # The rows of stale files pass through the driver's memory.


class EngineSnapshot:
    """On a local disk, its files survive any compaction until it is closed."""

    def __init__(self, context: Context) -> None:
        self.context = context
        store_path = context.store_path
        self.is_bucket = bool(store_location.bucket_of(store_path))
        layout.check_version(store_path)
        ingest_spools(store_path)
        context.audit(context.caller.front_end)
        correlation_attributes = context.settings.correlation_attributes
        with database.translate_errors():
            connection, self._snapshot = updater.connect_up_to_date(store_path, Snapshot(store_path))
            database.add_views(connection, correlation_attributes)
            reader.load_audit_view(connection, store_path)
            self._billed_models = costs.billed_models(connection)
            sources = {
                "audit": ("FROM audit", []),
                "stored.index_rows": ("FROM stored.fresh", read_state(self._snapshot).files),
            }
            stale = self._snapshot.stale_files
            if sum(self._snapshot.file_info[file]["weight"] for file in stale) > _MAX_STALE_WEIGHT:
                raise OtrError(
                    "Another version of otr stored these spans, and they cannot be updated from here. "
                    "Have the store's owner run `otr compact` with this version."
                )
            for signal in layout.SIGNALS:
                files = [file for file in self._snapshot.files if file.startswith(f"{signal}/") and file not in stale]
                sources[f"stored.{signal}"] = f"FROM {database.signal_source(self._snapshot, signal, stale)}", files
            # For each table that the views read: the few rows that are in no file, and the files that hold the rest.
            self.tables = {
                name: (connection.sql(query).to_arrow_table(), files) for name, (query, files) in sources.items()
            }

    def view_scripts(self, literal: Callable[[str], str]) -> tuple[str, str]:
        """Return the SQL of the base macros, and that of the views. `literal` quotes a string for the engine."""
        views = database.view_statements(self.context.settings.correlation_attributes, literal)
        cost = costs.macro(self._billed_models, self.context.settings.prices, literal)
        return database.read_script("base.sql"), f"{database.INDEX_VIEW}{views}\nCREATE MACRO {cost};"

    def urls(self, files: list[str]) -> list[str]:
        return list(map(backends.for_store(self.context.store_path).url, files))

    def close(self) -> None:
        self._snapshot.close()


def read_file(store: str, file: str, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """Yield the rows of one of a snapshot's files, on any machine, for an engine that cannot reach the store."""
    with backends.for_store(store_location.locate(store)).open(file) as stream:
        yield from pq.ParquetFile(stream).iter_batches(_ROWS_PER_BATCH, columns=columns)
