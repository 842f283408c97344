"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from otel_agent_replay.core import home

Command = TypeVar("Command", bound=Callable[..., Any])


def _locate(ctx: click.Context, _: click.Parameter, given: str | None) -> Path:
    return home.locate(given or ctx.find_root().params.get("store"))


store_option = click.option(
    "--store", metavar="PATH", callback=_locate, help="The store. Default: $OTR_STORE, or else ./.otr"
)


def run_options(command: Command) -> Command:
    """The options that name one run."""
    command = click.option("--span-id", metavar="ID", help="Choose among several runs in one trace.")(command)
    command = click.option("--last", is_flag=True, help="The run that ended last.")(command)
    return click.option("--trace-id", metavar="ID", help="A trace id, a prefix of one, or a traceparent.")(command)
