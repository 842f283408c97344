"""Delivers an open run's steps at once, without the values that a later step may identify as secrets.

Such a step goes out as a provisional copy. Its original stays in the spool until the run ends, and then replaces it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from otel_agent_replay.model.native import NumberedNote
from otel_agent_replay.model.records import NoteSource, parse_source
from otel_agent_replay.model.run import HTTP_KINDS
from otel_agent_replay.redact import late, steps
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.spool import frames
from otel_agent_replay.spool.reader import Batch, Carried, Pending

# Each batch writes the originals again, and they must be sent in the few seconds for which an exiting agent waits.
MAX_BYTES = 8 * 2**20
_BODY_HEADERS = ("content-type", "content-encoding", "content-length")
# The other notes hold times, random draws, digests and listings.
_NOTES_WITH_TEXT = (NoteSource.FILE, NoteSource.FILE_CHANGE, NoteSource.STDOUT, NoteSource.DETAILS)


@dataclass(slots=True, eq=False)
class _Original:
    run_id: str
    # A step's beginning and end, or notes.
    records: list[Any]
    size: int


class Originals:
    """The records of open runs that have no final span yet, oldest first."""

    def __init__(self) -> None:
        self._originals: list[_Original] = []
        self._size = 0

    def restore(self, record: Pending) -> None:
        if record["type"] != "end":
            self._originals.append(_Original(record["held_for"], [], 0))
        self._originals[-1].records.append(record)
        self._originals[-1].size += (size := len(frames.pack(record)))
        self._size += size

    def records(self) -> Iterator[Pending]:
        for original in self._originals:
            yield from (record | {"held_for": original.run_id, "has_copy": True} for record in original.records)

    def add(self, run_id: str, records: list[Pending]) -> list[Pending]:
        """Keep the records. Return those for which there is no longer room."""
        if (size := sum(len(frames.pack(record)) for record in records)) > MAX_BYTES:
            return records
        self._originals.append(_Original(run_id, records, size))
        self._size += size
        evicted = []
        while self._size > MAX_BYTES:
            self._size -= (oldest := self._originals.pop(0)).size
            evicted += oldest.records
        return evicted

    def take(self, run_id: str) -> list[Pending]:
        taken = [original for original in self._originals if original.run_id == run_id]
        self._originals = [original for original in self._originals if original.run_id != run_id]
        self._size -= sum(original.size for original in taken)
        return [record for original in taken for record in original.records]

    def copies(self) -> Iterator[tuple[list[Pending], bool]]:
        """Yield a copy of each new original, and whether it withholds anything. If not, the original is dropped."""
        redactor = late.withholding_redactor()
        for original in [original for original in self._originals if not original.records[0].get("has_copy")]:
            copy = [_withhold(redactor, record) for record in original.records]
            if copy == original.records:
                self._originals.remove(original)
                self._size -= original.size
            yield copy, copy != original.records


def _withhold(redactor: Redactor, record: Any) -> Any:
    """Redact a record's content. The ids around it stay, or every step would be sent twice."""
    ids = {key: record[key] for key in ("attributes", "correlation") if key in record}
    notes = [NumberedNote(*note) for note in record.get("notes", ())]
    texts = [note for note in notes if parse_source(note.source)[0] in _NOTES_WITH_TEXT]
    content = record | {key: {} for key in ids} | {"notes": texts}
    head = (
        "input" if record["type"] == "begin" and record["kind"] in HTTP_KINDS else "output" if "cuts" in record else ""
    )
    as_headers, others = dict if head == "input" else list, []
    if record.get(head):
        pairs = list(record[head]["headers"].items() if head == "input" else record[head]["headers"])
        others = [pair for pair in pairs if pair[0].lower() not in _BODY_HEADERS]
        content[head] = record[head] | {"headers": as_headers(pair for pair in pairs if pair not in others)}
    if (clean := _redact(redactor, content)) == content:
        return record
    if record.get(head):
        clean[head] = clean[head] | {"headers": as_headers([*others, *dict(clean[head]["headers"]).items()])}
    by_number = {note.number: note for note in (*notes, *clean["notes"])}
    return clean | ids | {"notes": list(by_number.values())}


def redact_carried(batch: Batch) -> Iterator[Carried]:
    """Return what the previous batch carried over, without the secrets that have been identified since."""
    described = [late.Description(*secret) for record in batch.identified() for secret in record["secrets"]]
    if not described:
        return batch.carried()
    redactor = late.described_redactor(described)
    return (_redact(redactor, record) for record in batch.carried())


def _redact(redactor: Redactor, record: Any) -> Any:
    if record["type"] == "state":
        command = record["command"]
        command = command | {"environment": steps.redact_environment(redactor, command["environment"])}
        runs = {run_id: _redact_run(redactor, run) for run_id, run in record["runs"].items()}
        return record | {"command": command | {"setup": redactor.value(command["setup"])}, "runs": runs}
    clean, body = steps.redact_record(redactor, record, record.get("body", b""))
    return _redact_notes(redactor, clean | ({"body": body} if "body" in record else {}))


def _redact_run(redactor: Redactor, run: dict[str, Any]) -> Any:
    records = {key: _redact(redactor, run[key]) for key in ("begin", "provisional_end") if run[key]}
    return _redact_notes(redactor, run | records)


def _redact_notes(redactor: Redactor, owner: dict[str, Any]) -> dict[str, Any]:
    notes = list(map(NumberedNote._make, owner.get("notes", ())))
    clean = steps.redact_notes(redactor, notes)
    return owner if clean == notes else owner | {"notes": clean, "redacted": True}
