"""What lies where in a store, and the version of that arrangement."""

import json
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


def data_file(signal: Signal, batch: str) -> str:
    return f"{signal}/{batch}.parquet"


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


def prepare(home: Path) -> None:
    """Create whatever the store lacks. Many processes may do so at once."""
    check_version(home)
    homes.create(home)
    if not (home / FORMAT_FILE).exists():
        durable.write(home / FORMAT_FILE, json.dumps({"version": VERSION}).encode() + b"\n")
    for folder in (LEDGERS, *SIGNALS):
        durable.make_folder(home / folder)
