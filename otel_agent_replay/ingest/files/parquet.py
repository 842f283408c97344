"""Parquet files whose rows are spans, such as Phoenix's data frames and LangSmith's bulk exports."""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow
import pyarrow.parquet

from otel_agent_replay.ingest.decoding.signals import MAX_MESSAGE_BYTES, TOO_LONG
from otel_agent_replay.ingest.files import readers
from otel_agent_replay.ingest.files.results import ReadError, ReadResult, Unrecognized
from otel_agent_replay.model.text import truncate

MAGIC = b"PAR1"
_BATCH_ROWS = 32


def read(stream: IO[bytes]) -> Iterator[ReadResult]:
    number = 1
    try:
        file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            for index in range(batch.num_rows):
                row, location = batch.slice(index, 1), f"row {number}"
                if row.nbytes > MAX_MESSAGE_BYTES:
                    yield ReadError(location, TOO_LONG)
                elif readers.claims(fields := _to_fields(row)):
                    yield from readers.read(fields, location)
                elif number > 1:
                    yield ReadError(location, readers.NOT_TELEMETRY)
                else:
                    yield Unrecognized.with_names("Parquet with the columns", fields)
                    return
                number += 1
    except (OSError, ValueError, OverflowError, pyarrow.ArrowException) as error:
        yield ReadError(f"row {number}", f"it cannot be read as Parquet: {truncate(str(error), 200)}")


def _to_fields(row: Any) -> dict[str, Any]:
    # A `datetime` cannot hold nanoseconds. As a number, a time's unit shows in its size.
    columns = (column.cast("int64") if pyarrow.types.is_timestamp(column.type) else column for column in row.columns)
    return {name: column[0].as_py() for name, column in zip(row.schema.names, columns, strict=True)}
