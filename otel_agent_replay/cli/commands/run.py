import gc
import os
import signal
import sys
from typing import NoReturn

import click

from otel_agent_replay.cli.options import store_option
from otel_agent_replay.cli.terminal import print_message
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.service import recording
from otel_agent_replay.service.context import Context


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--tool", "tools", multiple=True, metavar="MOD:FUNC", help="Record this function as a tool.")
@click.option("--entry", "entries", multiple=True, metavar="MOD:FUNC", help="Make each call of this function a run.")
@click.option("--endpoint", metavar="URL", help="Send the spans there by OTLP. Default: $OTR_ENDPOINT, or the store.")
@store_option
@click.argument("argv", metavar="-- COMMAND...", nargs=-1, required=True)
def command(
    tools: tuple[str, ...], entries: tuple[str, ...], endpoint: str | None, context: Context, argv: tuple[str, ...]
) -> None:
    """Record a program, unchanged. For `python agent.py`, MOD is `agent`, and FUNC may be `Class.method`."""
    recorded, endpoint = recording.record(context, argv, tools, entries, endpoint)
    if recorded.trace_id is None:  # A warning has said why.
        _exit_like_agent(recorded.status)
    if not recorded.is_captured:
        print_message(
            f"warning: {argv[0]} started no Python or Node that otr could hook, and nothing came through the proxy, "
            "so no steps were recorded. An HTTP client must obey HTTPS_PROXY, or take a loopback URL from a variable."
        )
    elif context.settings.sample_rate == 1:
        print_message(f"recorded {recorded.trace_id}")
    if not recorded.delivered:
        cause = f" ({recorded.delivery_failure})" if recorded.delivery_failure else ""
        print_message(
            f"{endpoint} has not taken the spans yet{cause}. "
            f"They wait in {context.store_path}, and are sent when it answers."
        )
    if endpoint is None:
        try:
            recording.upload(context)
        except OtrError as error:
            print_message(
                f"warning: the recording waits on this machine, for the next command that opens the store. {error}"
            )
    _exit_like_agent(recorded.status)


def _exit_like_agent(status: int) -> NoReturn:
    """Exit with the agent's status or, if that is negative, die of the same signal."""
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    gc.freeze()  # Skips the garbage collection at exit.
    sys.exit(status)
