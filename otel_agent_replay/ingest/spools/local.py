"""Ingests a store's own waiting spools. The drainer does this, and so does any command before it reads the store."""

import logging
import os
from functools import cache
from pathlib import Path

from otel_agent_replay.spool import reader
from otel_agent_replay.store import layout

# Each request becomes a Parquet file, so they are larger here than on the network.
_REQUEST_BYTES = 32 * 2**20
_log = logging.getLogger(__name__)


def ingest_spools(store_path: Path) -> None:
    if not (spools := reader.waiting_for(store_path, None)):
        return
    if not os.access(store_path / "spool", os.W_OK) or layout.is_owned_by_other_user(store_path):
        _warn_of_waiting_spools(store_path / "spool")
        return
    from otel_agent_replay.ingest.spools.delivery import deliver, encode
    from otel_agent_replay.store.writer import StoreWriter

    with StoreWriter(store_path) as writer:
        for spool in spools:
            deliver(spool, lambda spans: writer.append(encode(spans), "local"), _REQUEST_BYTES)


@cache
def _warn_of_waiting_spools(directory: Path) -> None:
    _log.warning("otr: warning: recordings still wait in %s, which is read-only or another user's.", directory)
