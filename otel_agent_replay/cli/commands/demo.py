"""`otr demo`"""

from pathlib import Path

import click

from otel_agent_replay.cli.options import store_option
from otel_agent_replay.demo.story import tell


@click.command("demo")
@store_option
def command(store: Path) -> None:
    """The whole story, offline: record a run that goes wrong, find it with SQL, and replay it."""
    tell(store, lambda text: click.secho(f"\n{text}", bold=True), click.echo)
