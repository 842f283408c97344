"""Runs the OTLP receiver. Importing this loads no pyarrow, which must wait until the allocator is set up."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import NoReturn

from otel_agent_replay.governance.tokens import TokenRegistry
from otel_agent_replay.ingest.decoding.signals import MAX_MESSAGE_BYTES, MAX_REQUEST_BYTES
from otel_agent_replay.ingest.otlp import allocator, listen_config, workers
from otel_agent_replay.ingest.otlp.listen_config import Addresses
from otel_agent_replay.ingest.spools.local import ingest_spools
from otel_agent_replay.model.text import printable
from otel_agent_replay.service.context import Context

DEFAULT_REQUEST_MIB = MAX_REQUEST_BYTES // 2**20
MAX_REQUEST_MIB = MAX_MESSAGE_BYTES // 2**20

_log = logging.getLogger(__name__)


def serve_forever(
    context: Context,
    on_ready: Callable[[str, str], None],
    sleep: Callable[[float], None],
    *,
    host: str,
    grpc_port: int,
    http_port: int,
    max_request_mib: int,
    tls_cert: Path | None,
    tls_key: Path | None,
    worker_count: int,
) -> NoReturn:
    """Receive OTLP, and ingest local spools, until `sleep` raises. `on_ready` is given the HTTP and gRPC URLs.

    Call this before the process starts any thread.
    """
    allocator.share_one_heap()
    config = listen_config.from_options(host, TokenRegistry(context.store_path), tls_cert, tls_key)
    arguments = context.store_path, context.policy, config, grpc_port, http_port, max_request_mib * 2**20
    with ExitStack() as stack:
        check_workers = None
        if worker_count > 1:
            addresses, check_workers = stack.enter_context(workers.serve(worker_count, *arguments))
        else:
            from otel_agent_replay.ingest.otlp import server

            addresses = stack.enter_context(server.serve(*arguments))
        on_ready(addresses.http, addresses.grpc)
        last_error = None
        while True:
            if check_workers:
                check_workers()
            try:
                ingest_spools(context.store_path)
                last_error = None
            except Exception as error:  # The spools stay where they are, and senders must still be served.
                if str(error) != last_error:
                    _log.error("Cannot ingest the waiting spools, and will keep trying: %s", printable(str(error)))
                last_error = str(error)
            allocator.release_free_memory()
            sleep(1)


def serve_on_free_ports(context: Context) -> AbstractContextManager[Addresses]:
    """Receive OTLP on loopback, on background threads, until the block ends."""
    from otel_agent_replay.ingest.otlp import server

    return server.serve(context.store_path, context.policy, grpc_port=0, http_port=0)
