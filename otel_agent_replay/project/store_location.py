"""Locates the store. Agents need this too, so it is separate from the store's own code."""

import os
from pathlib import Path
from urllib.parse import quote, unquote

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.project import secure_files

DEFAULT = ".otr"
_BUCKETS = "buckets"


def given_or_default(store: str | os.PathLike[str] | None) -> str:
    return os.fspath(store or os.environ.get("OTR_STORE") or DEFAULT)


def locate(store: str | os.PathLike[str] | None = None) -> Path:
    """Return the store path. For a bucket, it is a local directory named after the URL, which holds the spools."""
    location = given_or_default(store)
    scheme, is_url, rest = location.partition("://")
    if not is_url:
        return Path(location).expanduser().absolute()
    parts = list(filter(None, rest.split("/")))
    if scheme.lower() != "s3" or not parts or set("?#@") & set(rest):
        raise OtrError("The store is a directory, or a bucket such as s3://NAME/PREFIX. Give --store one of these.")
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "otr").expanduser().absolute()
    return state / _BUCKETS / quote(f"s3://{'/'.join(parts)}", safe="")


def bucket_of(store_path: Path) -> str | None:
    url = unquote(store_path.name)
    return url if store_path.parent.name == _BUCKETS and url.startswith("s3://") else None


def name(store_path: Path) -> str:
    """Return the store's name for messages: its URL or its path."""
    return bucket_of(store_path) or str(store_path)


def keys_directory() -> Path:
    """Return the directory of the user's keys. It is outside every store, so that a copy of a store holds none."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "otr").expanduser()


def create(store_path: Path) -> None:
    """Create the store's directory, private to its owner and ignored by git."""
    try:
        store_path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(store_path.iterdir()):
            secure_files.write(store_path / ".gitignore", b"*\n")
    except OSError as error:
        raise OtrError(
            f"Cannot use {store_path} as the store: {error.strerror}. Choose another with --store."
        ) from None
