"""What lies where in a store, and the version of that arrangement."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from otel_agent_replay.core import home as homes
from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.store import durable

VERSION = 1
FORMAT_FILE = "format.json"
LEDGERS = "ledgers"

Signal = Literal["spans", "logs"]  # Each is also the name of the folder that holds its files.
SIGNALS: tuple[Signal, ...] = ("spans", "logs")
INDEX = "index"  # The name of the index's ledger, and of the folder of its files.
DATA_FOLDERS = (*SIGNALS, INDEX)

_ADDED_BY = re.compile(r"\w+/([\w-]+)-(\d{10})\.parquet")


def batch(ledger: str, number: int) -> str:
    """The name of an entry, unique in the store. Within a ledger, names sort as their numbers do."""
    return f"{ledger}-{number:010d}"


def data_file(folder: str, batch: str) -> str:
    """A file is named after the entry that adds it."""
    return f"{folder}/{batch}.parquet"


def signal_of(path: str) -> Signal:
    return next(signal for signal in SIGNALS if path.startswith(f"{signal}/"))


def entry_of(path: str, ledger: str) -> int | None:
    """The number of the entry that adds this file, if it is one of that ledger's."""
    found = _ADDED_BY.fullmatch(path)
    return int(found[2]) if found and found[1] == ledger else None


def segment(number: int) -> str:
    return f"{number:010d}.jsonl"


def writers(home: Path) -> list[Path]:
    """The folders of the ledgers that list records."""
    return sorted(path for path in home.glob(f"{LEDGERS}/*") if path.name != INDEX and path.is_dir())


def check_version(home: Path) -> None:
    """Refuse a store that this version cannot read. One that does not exist yet is fine."""
    path = home / FORMAT_FILE
    try:
        version = int(json.loads(path.read_bytes())["version"])
    except FileNotFoundError:
        return
    except OSError as error:
        raise OtrError(f"Cannot use {home} as the store: {error.strerror}. Choose another with --store.") from None
    except (ValueError, KeyError, TypeError):
        raise OtrError(f"{path} states no format version. Restore it, or choose another store with --store.") from None
    if version > VERSION:
        raise OtrError(
            f"The store at {home} has format {version}, from a newer version; this one reads format {VERSION}. "
            "Upgrade with `pip install --upgrade otel-agent-replay`."
        )


@contextmanager
def explaining_failures(home: Path) -> Iterator[None]:
    """For whatever writes to a store."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error  # Arrow's own wording is long.
        raise OtrError(f"Cannot write to the store at {home}: {cause}. Check its permissions and free space.") from None


def prepare(home: Path) -> None:
    """Create whatever the store lacks. Many processes may do so at once."""
    check_version(home)
    homes.create(home)
    if not (home / FORMAT_FILE).exists():
        durable.write(home / FORMAT_FILE, json.dumps({"version": VERSION}).encode() + b"\n")
    for folder in (LEDGERS, *DATA_FOLDERS):
        durable.make_folder(home / folder)
