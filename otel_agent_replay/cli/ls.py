"""`otr ls`"""

from datetime import datetime
from pathlib import Path

import click

from otel_agent_replay.cli.moments import moment
from otel_agent_replay.cli.options import store_option
from otel_agent_replay.cli.results import as_json, as_table
from otel_agent_replay.cli.terminal import say
from otel_agent_replay.receiver.spools import take_in
from otel_agent_replay.store.database import explaining_errors
from otel_agent_replay.store.reader import Reader

_TABLE_COLUMNS = """
    trace_id, name, service, strftime(started_at, '%Y-%m-%d %H:%M:%S') AS "started (UTC)", status, fidelity, steps
"""
_JSON_COLUMNS = """
    trace_id, span_id, name, service, strftime(started_at, '%Y-%m-%dT%H:%M:%S.%fZ') AS started_at,
    status, fidelity, steps
"""


@click.command("ls")
@click.option("--where", metavar="SQL", help="A condition on the view `runs`, such as \"status = 'error'\".")
@click.option(
    "--since", type=moment, metavar="TIME", help="Runs that started at or after this: 2h, 7d, or an ISO time."
)
@click.option(
    "--until", type=moment, metavar="TIME", help="Runs that started before this. A time without a zone is UTC."
)
@click.option("--json", "in_json", is_flag=True, help="Print JSON.")
@store_option
def command(where: str | None, since: datetime | None, until: datetime | None, in_json: bool, store: Path) -> None:
    """List runs, newest first."""
    conditions = [where, since and f"started_at >= '{since}'", until and f"started_at < '{until}'"]
    chosen = " AND ".join(f"({condition}\n)" for condition in conditions if condition)
    take_in(store)
    runs = Reader(store).sql(f"""
        SELECT {_JSON_COLUMNS if in_json else _TABLE_COLUMNS} FROM runs
        WHERE {chosen or "true"} ORDER BY runs.started_at DESC, run_id
    """)
    with explaining_errors():
        text = as_json(runs) if in_json else as_table(runs)
    if in_json or text.count("\n") > 2:  # A table's first two lines are its header.
        click.echo(text, nl=False)
    elif chosen:
        say("No run matches.")
    else:
        say(f"The store at {store} has no runs. Record one with `otr run -- COMMAND`, or give --store another.")
