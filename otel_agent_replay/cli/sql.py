"""`otr sql`"""

import sys
from pathlib import Path

import click
from duckdb import DuckDBPyRelation, IOException

from otel_agent_replay.cli.options import store_option
from otel_agent_replay.cli.results import RENDERERS
from otel_agent_replay.cli.terminal import printable
from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.receiver.spools import take_in
from otel_agent_replay.store.database import explaining_errors
from otel_agent_replay.store.reader import Reader

_FORMATS = (*RENDERERS, "parquet")


@click.command("sql")
@click.argument("query")
@click.option("--format", "form", type=click.Choice(_FORMATS), help="Default: by FILE's suffix, or else table.")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file.")
@store_option
def command(query: str, form: str | None, output: Path | None, store: Path) -> None:
    """Query the store in DuckDB's SQL.

    The views are runs, steps, model_calls, tool_calls, spans and logs. `otr sql "describe runs"` lists
    a view's columns.
    """
    suffix = output.suffix[1:].lower() if output else ""
    form = form or (suffix if suffix in _FORMATS else "table")
    if form == "parquet" and not output:
        raise OtrError("Parquet is binary, so it needs a file. Add -o FILE.")
    take_in(store)
    relation = Reader(store).sql(query)
    with explaining_errors():
        if output:
            _save(relation, form, output)
        else:
            text = RENDERERS[form](relation)
            # CSV keeps control characters for programs to read, but a terminal would obey them.
            click.echo(printable(text.replace("\r\n", "\n")) if sys.stdout.isatty() else text, nl=False, color=True)


def _save(relation: DuckDBPyRelation, form: str, output: Path) -> None:
    try:
        if form == "parquet":
            relation.to_parquet(str(output.absolute()), compression="zstd")
        else:
            output.write_text(RENDERERS[form](relation), encoding="utf-8", newline="")
    except (OSError, IOException) as error:
        raise OtrError(f"Cannot write {output}: {getattr(error, 'strerror', error)}. Give -o another file.") from None
