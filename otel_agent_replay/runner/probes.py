"""After a mismatch, starts the lenient replays that tell volatile values from real changes."""

import secrets
import sys
from typing import Any

from otel_agent_replay.engine.verdict import Attempt, probing
from otel_agent_replay.model import journal as events
from otel_agent_replay.model.plan import ProbePlan


def run(first: Attempt, start: probing.StartProbe, *, is_quiet: bool) -> Attempt:
    """Return the attempt whose report counts."""
    return probing.explain(first, start, _begin(is_quiet))


def way_past(
    first: Attempt, start: probing.StartProbe, *, is_quiet: bool
) -> tuple[ProbePlan, list[dict[str, Any]]] | None:
    return probing.way_past(first, start, _begin(is_quiet))


def _begin(is_quiet: bool) -> str:
    """Announce the probes, and return their seed."""
    if not is_quiet:
        print("otr: a value differs, so replaying again to see whether it is volatile", file=sys.stderr, flush=True)
    return secrets.token_hex(8)


def print_rest(first: Attempt, final: Attempt) -> None:
    """Print what a later, silent start of the agent printed beyond the point at which the first one stopped."""
    printed, whole = _printed_lines(first), _printed_lines(final)
    with open(1, "w", encoding="utf-8", errors="surrogateescape", newline="", closefd=False) as stdout:
        stdout.write("\n".join(whole[len(printed) - 1 :])[len(printed[-1]) :])


def _printed_lines(attempt: Attempt) -> list[str]:
    writes = (event for event in attempt.journal if isinstance(event, events.StdoutWritten))
    return "".join(write.text for write in writes if not write.is_captured).split("\n")
