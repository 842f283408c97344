import shlex
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from otel_agent_replay.cli.options import (
    history_option,
    many_runs_options,
    redact_option,
    run_options,
    select_runs,
    store_option,
)
from otel_agent_replay.cli.terminal import print_message, progress_bar
from otel_agent_replay.model.history import HistoryChoice
from otel_agent_replay.model.text import counted, one_line
from otel_agent_replay.service import scripts
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.script_suites import SuiteEntry, SuiteWriter
from otel_agent_replay.service.selection import RunFilter


@click.command("script")
@run_options
@many_runs_options
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="PATH",
    type=click.Path(path_type=Path),
    help="The script's file. With --where, a directory that gets a script for each run.",
)
@click.option("--yes", is_flag=True, help="Let the script of a received run start its command without asking.")
@history_option
@redact_option
@store_option
def command(
    output: Path, yes: bool, history: HistoryChoice, redact: tuple[str, ...], context: Context, **options: Any
) -> None:
    """Write a run as a Python script that replays it, with `python` or with `pytest`, and needs no store."""
    selection = select_runs(options)
    if not (isinstance(selection, RunFilter) and selection.where is not None):
        script = scripts.generate(context, selection, trust=yes, redact=redact, earlier=history)
        verb = "Replaced" if output.is_file() else "Wrote"
        directory = scripts.save(script, output)
        print_message(f"{verb} {output}" + (f". Keep {directory} beside it." if directory else "."))
        _print_received(script.received_commands, yes=yes)
        return
    writer, entries = SuiteWriter(context, selection, output), []
    with progress_bar("Writing", len(writer.run_ids)) as advance:
        for entry in writer.write(trust=yes, redact=redact, earlier=history):
            entries.append(entry)
            advance()
    _print_received((argv for entry in entries for argv in entry.received_commands), yes=yes)
    _print_suite(entries, output)
    sys.exit(3 if any(entry.outcome == "failed" for entry in entries) else 0)


def _print_suite(entries: list[SuiteEntry], directory: Path) -> None:
    for entry in entries:
        if entry.outcome == "kept":
            print_message(f"Kept {entry.detail}, which differs from the recording. To write it again, delete it.")
        elif entry.outcome == "failed":
            print_message(entry.detail)
    counts = Counter(entry.outcome for entry in entries)
    summary = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common())
    print_message(f"{counted(len(entries), 'script')} in {directory}: {summary}.")


def _print_received(commands: Iterable[list[str]], *, yes: bool) -> None:
    consent = "without asking" if yes else "only with consent. Read the script, then delete `received=True`"
    for argv in dict.fromkeys(map(shlex.join, commands)):
        print_message(f"This run came from elsewhere. Its script starts `{one_line(argv)}` {consent}.")
