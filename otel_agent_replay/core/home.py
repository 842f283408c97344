"""Where the store is. Agents need this too, so it lives apart from the store's own code."""

import os
from pathlib import Path

from otel_agent_replay.core import private
from otel_agent_replay.core.errors import OtrError


def locate(given: str | os.PathLike[str] | None = None) -> Path:
    place = os.fspath(given or os.environ.get("OTR_STORE") or ".otr")
    if "://" in place:
        raise OtrError(f"The store must be a local folder, and {place} is a URL. Give --store a path.")
    return Path(place).expanduser().absolute()


def keys_folder() -> Path:
    """The user's own secrets. They lie outside every store, so a copy of one holds none."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "otr").expanduser()


def create(home: Path) -> None:
    """Make the folder, private to its owner and ignored by git."""
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(home.iterdir()):
            private.write(home / ".gitignore", b"*\n")
    except OSError as error:
        raise OtrError(f"Cannot use {home} as the store: {error.strerror}. Choose another with --store.") from None
