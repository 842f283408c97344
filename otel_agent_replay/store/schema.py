"""The columns of the Parquet files with their DuckDB types, and the digests of records.

Record columns hold what was sent, once, and never change. Derived columns can be rebuilt from them. A digest depends on
the record columns alone, so it survives any rewriting of the files. Only types that Spark reads are used: no unsigned
integers and no nanosecond timestamps.
"""

import hashlib
from collections.abc import Iterable
from typing import Any, get_type_hints

from otel_agent_replay.store.layout import Signal
from otel_agent_replay.traces.columns import DerivedColumns

TEXT, INTEGER, REAL, BOOLEAN, BYTES = "VARCHAR", "BIGINT", "DOUBLE", "BOOLEAN", "BLOB"
TEXT_LIST, TEXT_MAP, BYTES_MAP = "VARCHAR[]", "MAP(VARCHAR, VARCHAR)", "MAP(VARCHAR, BLOB)"

# Where a record came from. `batch` names the ledger entry that signs it.
_PROVENANCE = {
    "batch": TEXT,
    "position": INTEGER,
    "digest": BYTES,
    "size": INTEGER,
    "origin": TEXT,
    "stored_ns": INTEGER,
}

# The sort order of a file's rows, with nulls last. A trace's prompts compress well when they are adjacent.
ORDER: dict[Signal, tuple[str, str]] = {"spans": ("trace_id", "start_ns"), "logs": ("trace_id", "time_ns")}

_SHARED = {
    "flags": INTEGER,
    "attributes": TEXT,
    "texts": TEXT_MAP,
    "blobs": BYTES_MAP,
    "dropped_attributes_count": INTEGER,
    "resource": TEXT,
    "scope": TEXT,
    "envelope": TEXT,
}

# The order of these columns is part of the format, since a record's digest follows it.
RECORD: dict[Signal, dict[str, str]] = {
    "spans": {
        "trace_id": TEXT,
        "span_id": TEXT,
        "parent_span_id": TEXT,
        "trace_state": TEXT,
        "name": TEXT,
        "kind": INTEGER,
        "start_ns": INTEGER,
        "end_ns": INTEGER,
        "status_code": INTEGER,
        "status_message": TEXT,
        "events": TEXT,
        "dropped_events_count": INTEGER,
        "links": TEXT,
        "dropped_links_count": INTEGER,
        **_SHARED,
    },
    "logs": {
        "trace_id": TEXT,
        "span_id": TEXT,
        "time_ns": INTEGER,
        "observed_ns": INTEGER,
        "severity_number": INTEGER,
        "severity_text": TEXT,
        "event_name": TEXT,
        "body": TEXT,
        **_SHARED,
    },
}

# The columns that remain of an erased record, so that its batch still matches the ledger's digest.
ERASED = {"trace_id": TEXT, "batch": TEXT, "position": INTEGER, "digest": BYTES}

_COLUMN_TYPES: dict[Any, str] = {str: TEXT, int: INTEGER, bool: BOOLEAN, float: REAL, list[str]: TEXT_LIST}


def _column_type(annotation: Any) -> str:
    """Return the DuckDB type for a Python annotation. Any column may be null."""
    return next(
        column_type
        for python_type, column_type in _COLUMN_TYPES.items()
        if annotation in (python_type, python_type | None)
    )


DERIVED: dict[Signal, dict[str, str]] = {
    "spans": {name: _column_type(annotation) for name, annotation in get_type_hints(DerivedColumns).items()},
    "logs": {},
}


def original_columns(signal: Signal) -> dict[str, str]:
    """Return the columns that are not derived. Files of every version have them."""
    return RECORD[signal] | _PROVENANCE


def columns(signal: Signal) -> dict[str, str]:
    return original_columns(signal) | DERIVED[signal]


def record_digest(signal: Signal, row: dict[str, Any]) -> tuple[bytes, int]:
    """Return the SHA-256 and the encoded size of a row's record columns.

    Each value follows its length, so no two records have the same encoding.
    """
    parts: list[bytes] = []
    for column in RECORD[signal]:
        value = row[column]
        if value is None:
            parts.append(b"-")
        elif type(value) is int:
            parts.append(b"%d;" % value)
        elif type(value) is str:
            content = value.encode()
            parts += (b"%d:" % len(content), content)
        else:
            parts.append(b"%d;" % len(value))
            for key, item in value.items() if type(value) is dict else value:  # DuckDB gives a map as a dict.
                _append_with_length(parts, key)
                _append_with_length(parts, item)
    encoded = b"".join(parts)
    return hashlib.sha256(encoded).digest(), len(encoded)


def batch_digest(record_digests: Iterable[bytes]) -> str:
    """Return the digest that a ledger entry signs, from its records' digests in order of position."""
    return hashlib.sha256(b"".join(record_digests)).hexdigest()


def _append_with_length(parts: list[bytes], value: str | bytes) -> None:
    content = value.encode() if isinstance(value, str) else value
    parts += (b"%d:" % len(content), content)
