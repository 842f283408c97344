"""Gives a spool to the proxy, once the command has proved to be the agent itself.

A Python or Node process that it had started by then was only one of its tools, and a replay runs that without hooks.
So of such a process's records, only the HTTP calls count.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from otel_agent_replay.model.records import Record
from otel_agent_replay.model.run import HTTP_KINDS, PROXY
from otel_agent_replay.spool import frames

MARKER = "proxied"


def mark(directory: Path, pid: int, run: dict[str, str]) -> None:
    """`pid` is that in the records of the command and of the proxy, and `run` has the command's ids."""
    temporary = directory / f"{MARKER}.new"
    temporary.write_text(json.dumps({"pid": pid, **run}), encoding="ascii")
    temporary.rename(directory / MARKER)


def records_that_count(directory: Path, records: Iterable[Record]) -> Iterator[Record]:
    if not (directory / MARKER).exists():
        yield from records
        return
    command = json.loads((directory / MARKER).read_bytes())
    record: Any
    for record in records:
        # An end is ignored if its beginning was.
        if record["pid"] == command["pid"] or record["type"] in ("end", "lost") or record.get("runtime") == PROXY:
            yield record
        elif record["type"] == "begin" and record["kind"] in HTTP_KINDS and not record.get("is_history"):
            yield record | {"run": command["id"], "parent": command["id"], "trace": command["trace"]}


def has_steps(directory: Path) -> bool:
    """Return whether a hooked process has made a call. What a reader has already taken is assumed to hold one."""
    return (directory / "carried").exists() or any(record["type"] == "begin" for record in _waiting(directory))


def is_model_call_open(directory: Path) -> bool:
    """Return whether a hooked process is waiting for a model."""
    waiting = set()
    for record in _waiting(directory):
        if record["type"] == "begin" and record["kind"] == "model":
            waiting.add(record["id"])
        elif record["type"] == "end":
            waiting.discard(record["id"])
    return bool(waiting)


def _waiting(directory: Path) -> Iterator[Any]:
    for path in (directory / "carried", *sorted(directory.glob("*.sealed")), directory / "current"):
        yield from (record for record in frames.read(path) if "type" in record)
