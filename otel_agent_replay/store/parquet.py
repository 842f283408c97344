"""Reading and writing Parquet files, one row group at a time."""

from collections.abc import Iterable, Iterator
from typing import IO, Any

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
SCHEMAS = {
    signal: pa.schema([(column, _TYPES[column_type]) for column, column_type in schema.columns(signal).items()])
    for signal in layout.SIGNALS
}
_CONVERSION_ERRORS = (pa.ArrowException, UnicodeError, OverflowError, TypeError)

# A merge holds a row group of each input, so only the large files, which are merged last or never, get large groups.
_GROUPS_PER_FILE = 16
_MIN_GROUP_WEIGHT, _MAX_GROUP_WEIGHT = 4 * 2**20, 12 * 2**20
_MIN_ROW_WEIGHT = 2048  # A generous estimate of a row's memory overhead.

# Columns whose values repeat exactly. Attributes and prompts only nearly repeat, which zstd handles.
_DICTIONARY_COLUMNS = (
    "trace_id name resource scope envelope batch origin service provider request_model response_model".split()
)


def weight(size: int) -> int:
    """Estimate a row's size in memory. Row groups and merges are sized by this weight."""
    return max(size, _MIN_ROW_WEIGHT)


def row_groups(weights: list[int]) -> Iterator[slice]:
    """Split rows into row groups by weight. Only a group of one row can exceed the limit."""
    limit = min(max(sum(weights) // _GROUPS_PER_FILE, _MIN_GROUP_WEIGHT), _MAX_GROUP_WEIGHT)
    start = filled = 0
    for index, row_weight in enumerate(weights):
        if filled and filled + row_weight > limit:
            yield slice(start, index)
            start, filled = index, 0
        filled += row_weight
    yield slice(start, len(weights))


def encode(signal: layout.Signal, rows: list[Row]) -> tuple[memoryview, list[int]]:
    """Sort and serialize rows. Return the file's content and the weight of each row group."""
    trace, time = schema.ORDER[signal]
    rows = sorted(rows, key=lambda row: (row[trace] is None, row[trace], row[time]))
    weights = [weight(row["size"]) for row in rows]
    groups = list(row_groups(weights))
    sink = pa.BufferOutputStream()
    write(sink, SCHEMAS[signal], (to_table(signal, rows[group]) for group in groups))
    return memoryview(sink.getvalue()), [sum(weights[group]) for group in groups]


def file_metadata(rows: int, groups: list[int], sources: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the ledger's metadata for a file of records. `groups` holds the weights of its row groups."""
    return {
        "rows": rows,
        "weight": sum(groups),
        "widest_group": max(groups),
        "last_entry": max(source["last_entry"] for source in sources),
        "first_ns": min(source.get("first_ns", 0) for source in sources),
        "last_ns": max(source.get("last_ns", 2**63 - 1) for source in sources),
        "summary_version": sources[0]["summary_version"],
    }


def open_file(file: IO[bytes]) -> pq.ParquetFile:
    return pq.ParquetFile(file, pre_buffer=False)


def read_row_groups(file: IO[bytes], columns: list[str] | None = None) -> Iterator[pa.Table]:
    source = open_file(file)
    return (source.read_row_group(group, columns, use_threads=False) for group in range(source.num_row_groups))


def write(sink: pa.NativeFile | IO[bytes], columns: pa.Schema, groups: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(
        sink,
        columns,
        compression="zstd",
        compression_level=3,
        data_page_size=8 * 2**20,  # A page is compressed alone, and must be big enough to hold a run's repeats.
        write_batch_size=128,  # How often the page size is checked.
        use_dictionary=_DICTIONARY_COLUMNS,
        write_statistics=["trace_id", "start_ns", "stored_ns", "batch"],
        store_schema=False,
    ) as writer:
        for group in groups:
            writer.write_table(group)
            del group  # Free it before the next one is built.


def to_table(signal: layout.Signal, rows: list[Row]) -> pa.Table:
    columns = SCHEMAS[signal]
    try:
        return pa.Table.from_struct_array(pa.array(rows, pa.struct(columns)))
    except _CONVERSION_ERRORS:
        derived = schema.DERIVED[signal]
        rows = [
            row | {name: _value_or_null(row[name], _TYPES[column_type]) for name, column_type in derived.items()}
            for row in rows
        ]
        return pa.Table.from_pylist(rows, columns)


def _value_or_null(value: Any, column_type: pa.DataType) -> Any:
    """Return None for a value that its column cannot hold, such as a count beyond 64 bits.

    Only the derived column loses it: the record itself is unchanged.
    """
    try:
        pa.scalar(value, column_type)
    except _CONVERSION_ERRORS:
        return None
    return value
