from typing import Any

import click

from otel_agent_replay.cli.options import json_option, store_option
from otel_agent_replay.cli.terminal import print_message
from otel_agent_replay.service import search
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.queries import STATUSES, RunListing
from otel_agent_replay.service.selection import RunFilter

_TABLE_ROWS = 50


@click.command("ls")
@click.option("--search", "text", metavar="TEXT", help="Runs that hold this text, request id or start of a trace id.")
@click.option("--where", metavar="SQL", help="A condition on the view `runs`, such as \"status = 'error'\".")
@click.option("--since", metavar="TIME", help="Runs that started at or after this: 2h, 7d, or an ISO time.")
@click.option("--until", metavar="TIME", help="Runs that started before this. A time without a zone is UTC.")
@click.option("--service", metavar="NAME", help="Runs of this service.")
@click.option("--status", type=click.Choice(STATUSES, case_sensitive=False), help="Runs with this status.")
@click.option("--conversation", metavar="ID", help="Runs of this conversation.")
@click.option(
    "--limit", type=click.IntRange(0, 2**62), metavar="N", help=f"0 lists all. Default: {_TABLE_ROWS}, or all as JSON."
)
@json_option
@store_option
def command(text: str | None, limit: int | None, as_json: bool, context: Context, **conditions: Any) -> None:
    """List runs, newest first."""
    if limit is None and not as_json:
        limit = _TABLE_ROWS
    run_filter = RunFilter(**conditions)
    listing = RunListing(context, search.narrow_filter(context, run_filter, text) if text else run_filter)
    if not listing.count and not as_json:
        print_message(listing.explain_empty())
        return
    for text in listing.render("json" if as_json else "table", limit):
        click.echo(text, nl=False)
    if limit and listing.count > limit:
        print_message(f"These are the newest {limit:,} of {listing.count:,} runs. --limit 0 lists all.")
