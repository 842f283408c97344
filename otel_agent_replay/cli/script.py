"""`otr script`"""

import shlex
from pathlib import Path

import click

from otel_agent_replay.cli import verdicts
from otel_agent_replay.cli.options import chosen_trace, run_options, store_option
from otel_agent_replay.cli.terminal import say
from otel_agent_replay.converter.script.writing import write
from otel_agent_replay.core.errors import IncompleteError
from otel_agent_replay.launcher import stored, transcript


@click.command("script")
@run_options
@click.option("-o", "--output", required=True, metavar="FILE.py", type=click.Path(dir_okay=False, path_type=Path))
@store_option
def command(trace_id: str | None, last: bool, span_id: str | None, output: Path, store: Path) -> None:
    """Write a run as a Python script that replays it, with `python` or with `pytest`, and needs no store."""
    with stored.using(store, chosen_trace(trace_id, last), span_id) as run:
        if run.entry is None and (lacking := transcript.lacks(run)):
            reasons = "\n".join(verdicts.headline(lack) for lack in lacking)
            raise IncompleteError(f"No script can replay this run: {reasons}")
        attachments = write(run, output, None if run.entry else transcript.plan(run))
        starts = run.entry and shlex.join(run.entry.command)
    say(f"Wrote {output}" + (f", and its binary content in {attachments}." if attachments else "."))
    if not run.trusted and starts:
        say(f"This run came from elsewhere. Its script starts `{starts}` without asking.")
