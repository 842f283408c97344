"""Takes a store's own waiting spools in. An agent only spools, so whoever opens the store does this first."""

from pathlib import Path

from otel_agent_replay.spool import reader
from otel_agent_replay.spool.reader import SpoolReader

# Each request becomes a Parquet file, so they are larger here than on the network.
_REQUEST_BYTES = 32 * 2**20


def take_in(home: Path) -> None:
    if spools := [spool for spool in reader.waiting(home) if spool.endpoint is None]:
        _store(home, spools)


def _store(home: Path, spools: list[SpoolReader]) -> None:
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

    from otel_agent_replay.recorder.delivery import deliver
    from otel_agent_replay.store.writer import Writer

    with Writer(home) as writer:
        for spool in spools:
            deliver(spool, lambda spans: writer.append(encode_spans(spans), "local"), _REQUEST_BYTES)
