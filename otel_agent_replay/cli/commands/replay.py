from dataclasses import replace
from typing import Any

import click

from otel_agent_replay.cli.options import many_runs_options, run_options, select_runs, store_option
from otel_agent_replay.cli.replay_session import ReplaySession, replay_options
from otel_agent_replay.service import replays
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.selection import RunId


@click.command("replay")
@run_options
@many_runs_options
@store_option
@replay_options
def command(context: Context, **options: Any) -> None:
    """Run the agent's code again on its recorded answers, with no network and no side effects.

    A run from another instrumentation has no command: give one after `--`, or its transcript alone is replayed.
    With --set, --stub, --keep-answers or --live-from it is a fork, which is stored as a new run.
    With --repeat, or with --where and a live model, it is an experiment, which ends in a table.

    Exits 0 if the run is identical or consistent, 1 if it diverged, and 3 if the recording is incomplete.
    """
    selection = select_runs(options)
    session = ReplaySession(context, options, has_many_runs=not isinstance(selection, RunId))
    if isinstance(selection, RunId):
        session.replay_one(replays.load_run(context, selection, session.fork))
    if session.is_live:  # Or each experiment would also pay for the forks that the one before it stored.
        selection = replace(selection, include_forks=False)
    session.replay_suite(replays.load_suite(context, selection, session.fork))
