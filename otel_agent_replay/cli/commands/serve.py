"""`otr serve`"""

import logging
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import click

from otel_agent_replay.cli.options import store_option
from otel_agent_replay.cli.terminal import say
from otel_agent_replay.receiver import allocator
from otel_agent_replay.receiver.decoding.signals import MAX_MESSAGE_BYTES, MAX_REQUEST_BYTES
from otel_agent_replay.receiver.spools import take_in

_PORT = click.IntRange(0, 65535)


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="Beyond loopback, $OTR_TOKEN is required.")
@click.option("--grpc-port", type=_PORT, default=4317, show_default=True, help="0 takes a free port.")
@click.option("--http-port", type=_PORT, default=4318, show_default=True, help="0 takes a free port.")
@click.option(
    "--max-request-mib",
    type=click.IntRange(1, MAX_MESSAGE_BYTES // 2**20),
    default=MAX_REQUEST_BYTES // 2**20,
    show_default=True,
    help="The largest request, after decompression.",
)
@store_option
def command(host: str, grpc_port: int, http_port: int, max_request_mib: int, store: Path) -> None:
    """Receive OTLP traces and logs, by gRPC and by HTTP.

    A request is acknowledged once it is on disk. If $OTR_TOKEN is set, senders must give it as a Bearer token.
    """
    allocator.share_one_heap()
    from otel_agent_replay.receiver.server import serving

    logging.basicConfig(format="otr: %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Drain, as for Ctrl-C.
    token = os.environ.get("OTR_TOKEN", "").strip()
    limit = max_request_mib * 2**20
    with suppress(KeyboardInterrupt), serving(store, host, grpc_port, http_port, token, limit) as addresses:
        say(f"Receiving OTLP at {addresses.http} and {addresses.grpc} into {store}")
        _keep_taking_in(store)


def _keep_taking_in(store: Path) -> None:
    last_complaint = None
    while True:
        try:
            take_in(store)
            last_complaint = None
        except Exception as error:  # The spools stay where they are, and senders must still be served.
            if str(error) != last_complaint:
                say(f"Cannot take in the waiting spools, and will keep trying: {error}")
            last_complaint = str(error)
        allocator.give_back()
        time.sleep(1)
