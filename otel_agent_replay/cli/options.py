"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.service.context import Caller, Context

if TYPE_CHECKING:  # `otr run` selects no runs, and must start quickly.
    from otel_agent_replay.service.selection import RunFilter, RunId

Command = TypeVar("Command", bound=Callable[..., Any])

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
# The service says what is wrong with such a file.
UNCHECKED_FILE = click.Path(path_type=Path, readable=False)
PORT = click.IntRange(0, 65535)


def store_flag(context: Context) -> list[str]:
    """Return what a suggested command needs to find this store."""
    is_default = context.store_name == Context(context.caller, None, context.directory).store_name
    return [] if is_default else ["--store", context.store_name]


def context_option(caller: Caller) -> Callable[[Command], Command]:
    """Return the option `--store`, which passes the command a `context` for this caller."""

    def make_context(click_context: click.Context, _: click.Parameter, store: str | None) -> Context:
        return Context(caller, store or click_context.find_root().params.get("store"), Path.cwd())

    help_text = "A directory, s3://BUCKET/PREFIX, or the URL of an `otr ui`. Default: $OTR_STORE, or else ./.otr"
    return click.option("--store", "context", metavar="PATH_OR_URL", callback=make_context, help=help_text)


store_option = context_option(Caller("cli"))
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
conversation_option = click.option("--conversation", metavar="ID", help="Every run of this conversation, except forks.")
output_option = click.option(
    "-o",
    "--output",
    default=Path("-"),
    type=click.Path(dir_okay=False, readable=False, allow_dash=True, path_type=Path),
    help="Write to this file. Default: - for stdout.",
)
history_option = click.option(
    "--history",
    type=click.Choice(["auto", "none", "all"], case_sensitive=False),
    default="auto",
    help="Which earlier runs of its process a run is replayed after. auto starts with its conversation.",
)
redact_option = click.option(
    "--redact",
    multiple=True,
    is_flag=False,
    flag_value="personal",
    metavar="[WHAT]",
    help="Redact more than the store does: email, phone, card, iban, all four (the default), or a TOML file's rules.",
)


def run_options(command: Command) -> Command:
    """Add the options that name one run."""
    command = click.option("--span-id", metavar="ID", help="Choose among several runs in one trace.")(command)
    command = click.option("--last", is_flag=True, help="The run that ended last.")(command)
    return click.option("--trace-id", metavar="ID", help="A trace id, a prefix of one, or a traceparent.")(command)


def many_runs_options(command: Command) -> Command:
    command = click.option("--where", metavar="SQL", help="Every run that meets this condition on `runs`.")(command)
    return conversation_option(command)


def select_run(options: dict[str, Any]) -> "RunId":
    """Remove the values of `run_options` from a command's options, and return the run that they name."""
    from otel_agent_replay.service.selection import RunId

    trace_id = options.pop("trace_id")
    if (trace_id is not None) == options.pop("last"):
        raise OtrError("Name one run, with either --trace-id ID or --last. `otr ls` lists the runs.")
    return RunId(trace_id, options.pop("span_id"))


def select_runs(options: dict[str, Any]) -> "RunId | RunFilter":
    from otel_agent_replay.service.selection import RunFilter

    conversation, where = options["conversation"], options.get("where")
    if conversation is None and where is None:
        return select_run(options)
    if options["last"] or options["trace_id"] is not None:
        raise OtrError("Name either one run, with --trace-id or --last, or many. Not both.")
    return RunFilter(where, conversation=conversation, include_forks=conversation is None)
