from typing import Any

import click

from otel_agent_replay.cli import run_text
from otel_agent_replay.cli.options import json_option, run_options, select_run, store_option
from otel_agent_replay.cli.terminal import print_message
from otel_agent_replay.model.text import one_line
from otel_agent_replay.model.tree import numbered_step
from otel_agent_replay.service import runs
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.outputs import strict_json


@click.command("show")
@run_options
@click.option("--step", "index", type=int, metavar="N", help="One step in full, with what is new and the state.")
@click.option("--effects", "show_effects", is_flag=True, help="The run's external effects, and what led to them.")
@click.option("--all", "show_all", is_flag=True, help="Also connections, checkpoints and libraries' bookkeeping.")
@json_option
@store_option
def command(
    index: int | None, show_effects: bool, show_all: bool, as_json: bool, context: Context, **selection: Any
) -> None:
    """Show a run as a tree of steps, or one step in full."""
    view = runs.show(context, select_run(selection))
    if show_effects:
        effects = view.effects()
        if view.run.forked_from:
            print_message("This run is a fork, so none of its effects really took place.")
        if effects or as_json:
            click.echo(strict_json(effects) if as_json else "\n".join(run_text.effect_lines(effects)))
        else:
            print_message("No effect was recorded. To count a tool as one, name it under `effects` in otr.toml.")
    elif index is not None:
        step = view.step_to_json(numbered_step(view.run, index))
        click.echo(strict_json(step) if as_json else "\n".join(run_text.step_lines(step)))
    else:
        run = view.to_priced_json()
        hidden = set() if show_all else view.routine_steps_given(run["derived_tool_calls"])
        click.echo(strict_json(run) if as_json else "\n".join(run_text.tree_lines(run, hidden)))
        for other in () if as_json else view.same_trace:
            click.echo(one_line(f"in the same trace: {other['name']}  --span-id {other['span_id']}"))
