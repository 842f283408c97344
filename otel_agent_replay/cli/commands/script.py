import shlex
from pathlib import Path
from typing import Any

import click

from otel_agent_replay.cli.options import (
    conversation_option,
    history_option,
    redact_option,
    run_options,
    select_runs,
    store_option,
)
from otel_agent_replay.cli.terminal import print_message
from otel_agent_replay.model.history import HistoryChoice
from otel_agent_replay.model.text import one_line
from otel_agent_replay.service import scripts
from otel_agent_replay.service.context import Context


@click.command("script")
@run_options
@conversation_option
@click.option("-o", "--output", required=True, metavar="FILE.py", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--yes", is_flag=True, help="Let the script of a received run start its command without asking.")
@history_option
@redact_option
@store_option
def command(
    output: Path, yes: bool, history: HistoryChoice, redact: tuple[str, ...], context: Context, **selection: Any
) -> None:
    """Write a run as a Python script that replays it, with `python` or with `pytest`, and needs no store."""
    script = scripts.generate(context, select_runs(selection), trust=yes, redact=redact, earlier=history)
    attachments = scripts.save(script, output)
    print_message(f"Wrote {output}" + (f", and its binary content in {attachments}." if attachments else "."))
    consent = "without asking" if yes else "only with consent. Read the script, then delete `received=True`"
    for argv in dict.fromkeys(map(shlex.join, script.received_commands)):
        print_message(f"This run came from elsewhere. Its script starts `{one_line(argv)}` {consent}.")
