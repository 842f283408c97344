"""`otr forward`"""

import os
from pathlib import Path

import click

from otel_agent_replay.cli.options import store_option
from otel_agent_replay.cli.terminal import say
from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.recorder import forwarder
from otel_agent_replay.recorder.recording import without_exporter_settings
from otel_agent_replay.spool import reader


@click.command("forward")
@store_option
def command(store: Path) -> None:
    """Send the recordings that are still waiting for their endpoint."""
    kept = without_exporter_settings(os.environ)
    os.environ.clear()
    os.environ.update(kept)
    spools = [spool for spool in reader.waiting(store) if spool.endpoint]
    failures = {}
    for spool in spools:
        endpoint = spool.endpoint
        try:
            if endpoint not in failures:
                forwarder.forward(spool)
        except OSError as error:
            failures[endpoint] = f"Cannot send to {endpoint}: {error.strerror or error}."
    if failures:
        raise OtrError(f"{' '.join(failures.values())} Nothing is lost. Check the endpoint, OTR_TOKEN and OTR_TLS_CA.")
    say(f"Recordings sent: {len(spools)}.")
