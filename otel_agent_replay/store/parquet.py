"""Rows to the bytes of a Parquet file."""

import pyarrow as pa
import pyarrow.parquet as pq

from otel_agent_replay.store import layout, schema
from otel_agent_replay.store.rows import Row

_TYPES = {
    schema.TEXT: pa.string(),
    schema.INTEGER: pa.int64(),
    schema.REAL: pa.float64(),
    schema.TEXT_LIST: pa.list_(pa.string()),
    schema.BOOLEAN: pa.bool_(),
    schema.BYTES: pa.binary(),
    schema.TEXT_MAP: pa.map_(pa.string(), pa.string()),
    schema.BYTES_MAP: pa.map_(pa.string(), pa.binary()),
}
_SCHEMAS = {
    signal: pa.schema([(column, _TYPES[kind]) for column, kind in schema.columns(signal).items()])
    for signal in layout.SIGNALS
}


def encode(signal: layout.Signal, rows: list[Row]) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.Table.from_pylist(rows, _SCHEMAS[signal]),
        sink,
        compression="zstd",
        compression_level=3,
        data_page_size=8 * 2**20,  # A page is compressed alone, and must be big enough to hold a run's repeats.
        row_group_size=2048,
        write_statistics=["trace_id", "start_ns", "stored_ns", "batch"],
        store_schema=False,
    )
    return bytes(sink.getvalue())
