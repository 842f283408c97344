"""Buffers the items of a step that is not HTTP: a command's output, a cursor's rows or what a generator yields."""

import json
from dataclasses import replace
from typing import Any

from otel_agent_replay._agent.row_batch import RowBatch
from otel_agent_replay.model.blob import Blob, chunks_of
from otel_agent_replay.model.buffer import MEMORY_BYTES, Buffer
from otel_agent_replay.spool import frames

# How much on each side of a boundary is searched for a secret that spans it. Enough for a private key.
_BOUNDARY_BYTES = 4096


def has_blob(value: Any) -> bool:
    return type(value) is dict and Blob in map(type, value.values())


class ItemBuffer:
    """A list of typed JSON items that spills to disk, so that a long stream takes little memory."""

    def __init__(self) -> None:
        self._buffer = Buffer()
        # Each is an item with blobs, or else a series of items as JSON lines that end in a comma.
        self.parts: list[dict[str, Any] | Blob] = []
        # The bytes on both sides of each boundary between a blob and the same field of a neighbouring item.
        self.boundaries: list[tuple[bytes, bytes]] = []
        self._previous_fields: dict[str, str | Blob] = {}
        # The last item, if it is a batch. It may still grow, and so is not in the buffer.
        self._batch: RowBatch | None = None

    def __len__(self) -> int:
        """Return the size in bytes."""
        return len(self._buffer) + (self._batch.size if self._batch else 0)

    def append(self, item: Any) -> None:
        self._store_batch()
        if type(item) is RowBatch:
            self._batch, item.limit = item, MEMORY_BYTES
            return
        if has_blob(item):
            item = {name: self._copy(value) if type(value) is Blob else value for name, value in item.items()}
            self._add_boundaries(item)
            self.parts.append(item)
            return
        if type(item) is dict and "use" in item:
            self._add_boundaries(item)
        lines = self.parts[-1] if self.parts else None
        if not isinstance(lines, Blob):
            lines = Blob(self._buffer, is_text=True, start=len(self._buffer))
            self.parts.append(lines)
        self._buffer.append(to_line(item))
        lines.end = len(self._buffer)

    def _store_batch(self) -> None:
        if batch := self._batch:
            self._batch = None
            self.append(batch.close())

    def _add_boundaries(self, item: dict[str, Any]) -> None:
        for name, value in item.items():
            if type(value) not in (str, Blob):
                continue
            before = self._previous_fields.get(name, "")
            self._previous_fields[name] = value
            if len(before) and Blob in (type(before), type(value)):
                self.boundaries.append((_slice(before, len(before) - _BOUNDARY_BYTES), _slice(value, 0)))

    def _copy(self, blob: Blob) -> Blob:
        """Copy a blob into the buffer, so that the agent can free its own."""
        start = len(self._buffer)
        self._buffer.extend(blob.chunks())
        return replace(blob, source=self._buffer, start=start, end=len(self._buffer))

    def as_field(self) -> Any:
        """Return the `items` of a record: a list, or this object if it is large, for `large_records` to serialize."""
        if len(self) > MEMORY_BYTES:
            self._store_batch()
            return self
        return from_lines(bytes(self._buffer)) + ([self._batch.close()] if self._batch else [])


def _slice(value: str | Blob, start: int) -> bytes:
    blob = value if isinstance(value, Blob) else Blob(value, True)
    first = blob.start + max(start, 0)
    return b"".join(chunks_of(blob.source, first, min(first + _BOUNDARY_BYTES, blob.start + len(blob))))


def to_line(item: Any) -> bytes:
    return f"{frames.to_json(item)},\n".encode()


def from_lines(lines: bytes) -> list[Any]:
    items: list[Any] = json.loads(b"[%s]" % lines[:-2]) if lines else []
    return items
