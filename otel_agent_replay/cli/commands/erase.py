import json
import sys
from collections.abc import Collection
from typing import Any

import click

from otel_agent_replay.cli.options import json_option, many_runs_options, run_options, select_run, store_option
from otel_agent_replay.cli.terminal import join_first, print_message, progress_bar
from otel_agent_replay.model.errors import IncompleteError
from otel_agent_replay.model.text import counted, printable, truncate
from otel_agent_replay.service import retention
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.retention import ErasureRequest, ErasureResult

_MAX_RUNS = 20


@click.command("erase")
@run_options
@many_runs_options
@click.option("--older-than", metavar="AGE", help="Runs that ended before this: an age such as 30d, or a time.")
@click.option("--failed-older-than", metavar="AGE", help="A longer retention period for runs whose status is not ok.")
@click.option("--expired", is_flag=True, help="Take both periods from the setting `retention`.")
@click.option("--whole-traces", is_flag=True, help="Also erase the runs that share a trace with the chosen ones.")
@click.option("--reason", help="Kept for ever, in the tombstone. Put no personal data in it.")
@click.option("--yes", is_flag=True, help="Erase. Without it, this is a dry run.")
@json_option
@store_option
def command(yes: bool, as_json: bool, context: Context, **options: Any) -> None:
    """Erase runs and their forks permanently, leaving a signed tombstone. Without --yes, only list them.

    With --yes alone, finish an erasure that was interrupted. The exit status is 3 if a run that you named stays.
    """
    run_choice = {name: options.pop(name) for name in ("trace_id", "last", "span_id")}
    names_one_run = run_choice["last"] or run_choice["trace_id"] is not None
    request = ErasureRequest(select_run(run_choice) if names_one_run else None, **options)
    with progress_bar("Erasing" if yes else "Finding the runs") as progress:
        result = retention.erase(context, request, dry_run=not yes, progress=progress)
    _print_runs(result, as_json, erased=yes)
    _print_summary(result, erased=yes)
    if result.is_incomplete:
        sys.exit(IncompleteError.exit_status)


def _print_runs(result: ErasureResult, as_json: bool, *, erased: bool) -> None:
    plan = result.plan
    if as_json:
        summary = {
            "erased": erased,
            "runs": [run.run_id for run in plan.runs],
            "trace_ids": sorted(plan.tombstones.traces),
            "loose_logs": plan.untraced_logs,
            "held": plan.held,
            "sharing": [run.run_id for run in plan.shared_runs],
        }
        click.echo(json.dumps(summary, indent=2))
        return
    for run in plan.runs[:_MAX_RUNS]:
        name = " ".join(f"{run.name or ''}{' (a fork)' if run.forked_from else ''}".split())
        name = truncate(name, 60)
        click.echo(printable(f"{run.trace_id}  {run.started_at:%Y-%m-%d %H:%M:%S}  {run.status:9}  {name}"))
    if len(plan.runs) > _MAX_RUNS:
        click.echo(f"and {len(plan.runs) - _MAX_RUNS:,} more, which --json lists")


def _print_summary(result: ErasureResult, *, erased: bool) -> None:
    plan = result.plan
    amount = f"{counted(len(plan.runs), 'run')} in {counted(len(plan.tombstones.traces), 'trace')}"
    if plan.untraced_logs:
        amount += f", and {counted(plan.untraced_logs, 'log record')} of no trace"
    if not plan.tombstones:
        print_message("Nothing more is to be erased." if erased else "Nothing would be erased.")
    elif erased:
        print_message(f"Erased {amount}.")
    else:
        print_message(f"This would erase {amount}. Nothing has changed: add --yes to erase.")
    if plan.held:
        names = ", ".join(sorted(set(plan.held.values())))
        print_message(f"Kept under a legal hold ({names}): {_traces(plan.held)}. `otr hold release` ends one.")
    if shared := {run.trace_id for run in plan.shared_runs} | plan.shared_traces:
        print_message(f"Kept, since other runs need them: {_traces(shared)}. --whole-traces erases those runs too.")
    if plan.prologues:
        print_message(
            f"Kept what the runs' processes read and did outside them, for their other runs: "
            f"{_traces(plan.prologues)}. To erase that, and those runs, give its id and --whole-traces."
        )
    if plan.history:
        print_message(
            f"Kept earlier requests and reads that other runs may have used too: {_traces(plan.history)}. "
            "To erase one, give its id."
        )
    if result.still_spooled:
        print_message(
            f"Still in a spool, whose process is running or has other runs: {_traces(result.still_spooled)}. "
            "This store will never ingest them. Once the process has ended, run `otr erase --yes`."
        )


def _traces(trace_ids: Collection[str]) -> str:
    return f"trace {join_first(sorted(trace_ids), 1)}"
