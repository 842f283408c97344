"""`otr replay`"""

from pathlib import Path
from typing import Any

import click

from otel_agent_replay.cli.options import chosen_trace, run_options, store_option
from otel_agent_replay.cli.replaying import replay_and_exit, replay_options
from otel_agent_replay.launcher import stored


@click.command("replay")
@run_options
@store_option
@replay_options
def command(trace_id: str | None, last: bool, span_id: str | None, store: Path, **given: Any) -> None:
    """Run the agent's code again on its recorded answers, with no network and no side effects.

    A run from another instrumentation has no command: give one after `--`, or its transcript alone is replayed.
    Exits 0 if the run is identical or consistent, 1 if it diverged, and 3 if the recording is incomplete.
    """
    with stored.using(store, chosen_trace(trace_id, last), span_id) as run:
        replay_and_exit(run, given)
