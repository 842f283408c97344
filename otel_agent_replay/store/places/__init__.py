"""Where a store's files lie: in a folder, or in a bucket."""

import os
from functools import lru_cache
from pathlib import Path

from otel_agent_replay.core import home as homes
from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.store.places.disk import Disk
from otel_agent_replay.store.places.place import Place, Stat

__all__ = ["Place", "Stat", "of"]


def of(home: Path) -> Place:
    url = homes.bucket_of(home)
    return Disk(home) if url is None else _bucket(url, os.getpid())


@lru_cache(maxsize=16)
def _bucket(url: str, pid: int) -> Place:
    """By process, since connections do not survive a fork."""
    try:
        from otel_agent_replay.store.places.bucket import Bucket
    except ModuleNotFoundError:
        raise OtrError(f"A store at {url} needs the extra `s3`: pip install 'otel-agent-replay[s3]'") from None
    return Bucket(url)
