"""Reads a remote store. Every read is a query, so all that is built on a reader works unchanged."""

import json
from collections.abc import Iterable

import duckdb
import pyarrow as pa

from otel_agent_replay.model.errors import RemoteError
from otel_agent_replay.service.remote_client import RemoteClient
from otel_agent_replay.store import database, layout
from otel_agent_replay.store.database import Row
from otel_agent_replay.store.reader import StoreReader


class RemoteReader(StoreReader):
    """Each call sees what the server had stored before it began."""

    def __init__(self, client: RemoteClient) -> None:
        self._client, self._name = client, client.url
        self._connection = duckdb.connect(config=database.config())
        self._connection.execute("SET GLOBAL TimeZone = 'UTC'")

    def sql(self, query: str, params: object = None, *, all_views: bool = True) -> duckdb.DuckDBPyRelation:
        content = self._client.query(query, params, "arrow")
        try:
            table = pa.ipc.open_file(content).read_all()
            table.validate(full=True)
        except (pa.ArrowException, OSError) as error:
            raise RemoteError(f"The answer of {self._name} is damaged: {error}. Try again.") from None
        with database.translate_errors():
            return self._connection.cursor().from_arrow(table)

    def interrupt(self) -> None:
        """No-op: a query has ended by the time `sql` returns."""

    def rows(self, signal: layout.Signal, trace_ids: Iterable[str]) -> list[Row]:
        records = self._fetch(database.records_query(signal, list(trace_ids), "true"))
        # Nothing on the server was recorded here. A log's origin only says that the server made a reconciliation.
        return [record | {"origin": "received"} for record in records] if signal == "spans" else records

    def ledger_lengths(self) -> dict[str, int]:
        return dict(json.loads(self._client.request("ledger_lengths")))
