"""Checks that edited code which passes on its own also passes after other conversations, as it ran in its process."""

from collections.abc import Callable

from otel_agent_replay.engine.verdict import Attempt
from otel_agent_replay.model.history import History
from otel_agent_replay.model.run import Run
from otel_agent_replay.model.text import counted

# Each run of a suite pays for these.
_LATEST_RUNS = 20


def check(
    passed: Attempt,
    history: History,
    start: Callable[[list[Run]], Attempt],
    start_recorded_code: Callable[[list[Run]], Attempt | None],
) -> Attempt:
    """Replay again after the process's latest runs. Return that attempt if the edit makes it diverge, else `passed`."""
    tried = passed.facts.earlier_runs
    if history.load_more is None or history.count_beyond(tried) <= 0:
        return passed
    if len(runs := history.load_more(_LATEST_RUNS)) <= len(tried):
        return passed
    warm = start(runs)
    if warm.report.verdict != "diverged":
        return passed
    # Something that is not replayed may have cleared the state, such as a page view.
    if (control := start_recorded_code(runs)) and control.report.divergences == warm.report.divergences:
        return passed
    warm.report.warnings = [
        f"the run passes on its own, but not after {counted(len(runs), 'earlier run')} of its process. "
        "The edit may share state between conversations, such as a list, a client or a cache.",
        *(warning for warning in warm.report.warnings if "--history all" not in warning),
    ]
    return warm
