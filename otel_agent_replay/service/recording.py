"""Records a command, delivers its recordings, and tells what can be recorded here.

Every start of a recorded agent waits for this module to load, so what `record` does not need is imported late.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from otel_agent_replay._agent.recorder.recording import resolve_endpoint
from otel_agent_replay.project import store_location
from otel_agent_replay.project.settings import parse_function_name
from otel_agent_replay.runner import record as runner
from otel_agent_replay.service.context import Context
from otel_agent_replay.store import layout

if TYPE_CHECKING:
    from otel_agent_replay.runner.doctor import Diagnosis


def record(
    context: Context, command: Sequence[str], tools: Sequence[str], entries: Sequence[str], endpoint: str | None
) -> tuple[runner.RecordResult, str | None]:
    """Run a command under the recorder. Returns the result and the endpoint, which defaults to $OTR_ENDPOINT."""
    settings = context.settings
    settings = replace(settings, tools=[*settings.tools, *tools], entries=[*settings.entries, *entries])
    for name in (*settings.tools, *settings.entries):
        parse_function_name(name)
    endpoint = resolve_endpoint(endpoint)
    return runner.record(list(command), context.store_path, settings, endpoint), endpoint


def upload(context: Context) -> None:
    """If the store is a bucket, ingest the waiting spools now: its other readers cannot reach this machine's."""
    if store_location.bucket_of(context.store_path):
        from otel_agent_replay.ingest.spools.local import ingest_spools

        ingest_spools(context.store_path)


def forward(context: Context) -> tuple[int, list[str], list[str]]:
    """Send the recordings that wait for an endpoint. Returns how many were sent, the warnings, and the failures."""
    from otel_agent_replay.ingest.spools.forwarder import Forwarder
    from otel_agent_replay.spool import reader, warnings

    sent = 0
    failures = []
    for endpoint in dict.fromkeys(spool.endpoint for spool in reader.waiting(context.store_path) if spool.endpoint):
        forwarder = Forwarder(context.store_path, endpoint)
        try:
            for spool in forwarder.waiting():
                forwarder.forward(spool)
                sent += 1
        except OSError as error:
            failures.append(f"Cannot send to {endpoint}: {str(error.strerror or error).rstrip('.')}.")
    return sent, list(warnings.take(context.store_path)), failures


def diagnose(context: Context, python: str) -> "list[Diagnosis]":
    """Try each hook and each kind of isolation, with the agent's interpreter `python`."""
    from otel_agent_replay.runner import doctor, node_doctor

    _ = context.settings  # Invalid settings are an error here too.
    layout.check_version(context.store_path)
    return [*doctor.examine(python, context.store_path), *node_doctor.examine(context.directory)]
