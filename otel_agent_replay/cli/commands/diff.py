import sys
from collections.abc import Iterator
from dataclasses import asdict

import click

from otel_agent_replay.cli import reports
from otel_agent_replay.cli.options import json_option, store_option
from otel_agent_replay.model.text import one_line
from otel_agent_replay.service import comparisons
from otel_agent_replay.service.comparisons import Change, Diff
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.outputs import strict_json
from otel_agent_replay.service.preview import as_text, part_text
from otel_agent_replay.service.selection import RunId

_MAX_CHANGES = 20


@click.command("diff")
@click.argument("ids", metavar="ID ID", nargs=2)
@click.option("--judge", metavar="MODEL", help="Ask this model whether two answers say the same.")
@click.option("--base-url", metavar="URL", help="The judge's base URL, as its SDK would take it.")
@json_option
@store_option
def command(ids: tuple[str, str], judge: str | None, base_url: str | None, as_json: bool, context: Context) -> None:
    """Align two runs, and show the first difference that matters. An ID may be TRACE_ID:SPAN_ID.

    Exits 0 if they are identical or equivalent, and 1 if they are different or that is undecided.
    """
    diff = comparisons.diff(context, RunId.parse(ids[0]), RunId.parse(ids[1]), judge, base_url)
    click.echo(strict_json(asdict(diff)) if as_json else "\n".join(diff_lines(diff)))
    sys.exit(1 if diff.verdict in ("different", "undecided") else 0)


def diff_lines(diff: Diff) -> Iterator[str]:
    yield f"{reports.coloured(diff.verdict)}: {diff.summary}"
    yield as_text(f"method: {diff.method}" + (f" ({diff.reason})" if diff.reason else ""))
    if diff.first_difference:
        yield click.style("\nFirst difference", bold=True)
        yield from _change_lines(diff.first_difference)
    if others := [change for change in diff.changes if change is not diff.first_difference]:
        yield click.style("\nOthers" if diff.first_difference else "\nRoutine steps", bold=True)
    for change in others[:_MAX_CHANGES]:
        yield from _change_lines(change)
    if len(others) > _MAX_CHANGES:
        yield f"  and {len(others) - _MAX_CHANGES} more; --json has them all"


def _change_lines(change: Change) -> Iterator[str]:
    numbers = " → ".join("-" if number is None else str(number) for number in change.steps)
    location = "at the end" if change.kind == "end" else f"step {numbers}, {change.kind}"
    yield one_line(f"  {location}: {as_text(change.name)}, {change.change}")
    first, second = dict(change.expected), dict(change.actual)
    for edit in change.messages:
        for side, message in ((first, edit["was"]), (second, edit["is"])):
            if message:
                label = f"{message['role']} message {edit['position']}, {edit['change']}"
                side[label] = " ".join(map(part_text, message["parts"]))
    yield from reports.field_lines(first, second, "first ", "second")
