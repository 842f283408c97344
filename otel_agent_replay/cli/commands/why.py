from collections.abc import Iterator
from typing import Any

import click

from otel_agent_replay.cli.options import json_option, run_options, select_run, store_option
from otel_agent_replay.cli.terminal import print_message
from otel_agent_replay.model.text import one_line
from otel_agent_replay.model.tree import numbered_step
from otel_agent_replay.service import runs
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.outputs import strict_json
from otel_agent_replay.service.preview import short_json


@click.command("why")
@click.argument("run", required=False)
@run_options
@click.option("--step", "index", type=int, metavar="N", required=True, help="The step whose input to trace.")
@json_option
@store_option
def command(run: str | None, index: int, as_json: bool, context: Context, **selection: Any) -> None:
    """Say where each value of a step's input came from.

    RUN is a trace id, in place of --trace-id.
    """
    if run and selection["trace_id"]:
        raise click.UsageError("Name the run once: as RUN, or with --trace-id.")
    view = runs.show(context, select_run(selection | {"trace_id": run or selection["trace_id"]}))
    step = numbered_step(view.run, index)
    origins = list(view.origins(step))
    if as_json:
        click.echo(strict_json([origin.to_json() for origin in origins]))
    elif origins:
        click.echo(f"{step.index} {one_line(step.kind)} {click.style(one_line(step.name), bold=True)}")
        click.echo("\n".join(line for origin in origins for line in origin_lines(origin)))
    else:
        print_message(f"The recording has no value in the input of step {index}.")


def origin_lines(origin: runs.Origin) -> Iterator[str]:
    yield f"{click.style(one_line(origin.path), bold=True)} = {one_line(short_json(origin.value))}"
    summary = click.style(one_line(origin.summary), fg="yellow" if origin.is_from_model else None)
    yield f"  {summary}" + (f" ({one_line(origin.chain[-1].path)})" if origin.chain else "")
    if later := origin.chain[-2::-1]:
        yield click.style("  through " + " → ".join(f"step {hop.step}'s {hop.side}" for hop in later), dim=True)
