"""Checks that edited code which passes on its own also passes after other conversations, as it ran in its process."""

from collections.abc import Callable
from pathlib import Path

from otel_agent_replay.engine.verdict import Attempt
from otel_agent_replay.fingerprints import edits, literals, sources
from otel_agent_replay.model.history import History
from otel_agent_replay.model.journal import Unverifiable
from otel_agent_replay.model.run import Run
from otel_agent_replay.model.text import counted

# Each run of a suite pays for these.
_LATEST_RUNS = 20
# An edit to the code that shares state gets the whole history, unless it is longer than this.
_MAX_RUNS = 2_000


def check(
    passed: Attempt,
    history: History,
    start: Callable[[list[Run]], Attempt],
    start_recorded_code: Callable[[list[Run]], Attempt | None],
) -> Attempt:
    """Replay again after more of the process's runs. Return the attempt whose report counts."""
    runs = list(passed.facts.earlier_runs)
    suspect = passed.facts.edit_that_may_share_state(history.sharing_digest)
    limit = _MAX_RUNS if suspect and history.count <= _MAX_RUNS else _LATEST_RUNS
    if history.load_more and history.count_beyond(runs) > 0 and len(more := history.load_more(limit)) > len(runs):
        warm = start(runs := more)
        # Something that is not replayed may have cleared the state, such as a page view.
        if warm.report.exit_status and not _fails_alike(warm, start_recorded_code(runs)):
            warm.report.warnings = [
                f"the run passes on its own, but not after {counted(len(runs), 'earlier run')} of its process. "
                "The edit may share state between conversations, such as a list, a client or a cache.",
                *(warning for warning in warm.report.warnings if "--history all" not in warning),
            ]
            return warm
    if suspect and (reason := _why_unproved(passed, history, runs)):
        passed.journal.append(Unverifiable(None, f"the edit to {suspect} {reason}"))
        passed.judge_again()
    return passed


def digest_of_uncommitted(run: Run, root: Path) -> str:
    """Return `History.sharing_digest`, or "" if a commit holds the recorded code, or it is not at hand."""
    if run.provenance.get("commit") and not run.provenance.get("dirty"):
        return ""
    modules = {key: literals.recorded_version(run, root, key) for key in run.sources if key.endswith(".py")}
    if not modules or None in modules.values():
        return ""
    digest = edits.sharing_digest({key: content or b"" for key, content in modules.items()})
    has_password = any(sources.is_keyed(each) for key in modules for each in run.sources[key])
    return sources.keyed(digest) if has_password else digest


def _why_unproved(passed: Attempt, history: History, runs: list[Run]) -> str:
    if (count := history.count_beyond(runs)) > 0:
        remedy = "Use --history all" if history.load_more else "Write the script again with --history all"
        left_out = f"the replay left out {counted(count, 'earlier run')} of the process"
        return f"may change what runs share in memory, and {left_out}. {remedy}, or record again"
    entry = passed.run.entry
    if entry and (entry.kind != "function" or entry.is_hosted) and (names := passed.facts.newly_shared()):
        return (
            f"may make requests share state ({names[0]}), and a replay lacks those that overlap or are no runs. "
            "Record again, or use --history all to judge by the earlier runs alone"
        )
    return ""


def _fails_alike(attempt: Attempt, control: Attempt | None) -> bool:
    return control is not None and control.report.divergences == attempt.report.divergences
