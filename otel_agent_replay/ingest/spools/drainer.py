"""The background process that ingests a store's spools while agents run, so that no reading command has to."""

import sys
import time
from pathlib import Path

from otel_agent_replay._agent.recorder import background
from otel_agent_replay.ingest.spools.local import ingest_spools
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.spool import reader, warnings
from otel_agent_replay.store import maintenance

_POLL_SECONDS = 0.1
_INTERVAL_SECONDS = 30
_RETRY_SECONDS = 10


def _drain(store_path: Path) -> None:
    """Ingest periodically, and at once when the spools are large, until no agent is left."""
    due_at = retry_at = 0.0
    while spools := reader.waiting_for(store_path, None):
        now, size = time.monotonic(), sum(spool.unread_bytes() for spool in spools)
        is_large = size >= min(background.drain_threshold(spool.about) for spool in spools)
        if size and now >= retry_at and (is_large or now >= due_at):
            try:
                ingest_spools(store_path)
                if now >= due_at:
                    due_at = now + _INTERVAL_SECONDS
                    maintenance.run_due_tasks(store_path)
            except (OtrError, OSError) as error:
                warnings.add(store_path, f"recordings wait in the spool, and will be dropped once it is full. {error}")
                retry_at = time.monotonic() + _RETRY_SECONDS
        if not any(spool.is_live() for spool in spools):
            return
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    with background.try_lock(Path(sys.argv[1]), None) as has_lock:
        if has_lock:
            _drain(Path(sys.argv[1]))
