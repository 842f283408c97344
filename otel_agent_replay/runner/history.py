"""Chooses the earlier runs to replay before a run: its conversation, and more if that is not enough."""

from collections.abc import Callable, Iterator

from otel_agent_replay.diff import calls, tokens
from otel_agent_replay.engine.verdict import Attempt
from otel_agent_replay.engine.verdict.history import is_read
from otel_agent_replay.model.history import History, HistoryChoice
from otel_agent_replay.model.journal import Missed
from otel_agent_replay.model.report import Report
from otel_agent_replay.model.run import Run

# The numbers of latest runs to try. An edit is the likelier cause of a divergence, so changed code gets only the first.
_LIMITS = (100, 2_000)
_MAX_LOOKUPS = 5


def first_choice(history: History, choice: HistoryChoice) -> list[Run]:
    if choice == "all" and history.load_more and history.count:
        runs = history.load_more(None)
        history.lacks_runs = history.count_beyond(runs) > 0
        return runs
    return [] if choice == "none" else history.runs


def widen(first: Attempt, history: History, start: Callable[[list[Run]], Attempt]) -> Attempt:
    """Replay with more of the history until the replay passes. Return the attempt that came closest."""
    for _ in range(_MAX_LOOKUPS):
        if not _look_up_missed_read(first, history):
            break
        if not (first := start(history.runs)).report.exit_status:
            return first
    attempts = [first]
    for runs in _further_choices(first, history):
        attempts.append(start(runs))
        if not attempts[-1].report.exit_status:
            return attempts[-1]
    closest = min(attempts, key=_distance)
    closest.judge_again()
    return closest


def _look_up_missed_read(attempt: Attempt, history: History) -> bool:
    """Search the store for a read that the recorder had forgotten, or whose key it could not see."""
    miss = next((event for event in attempt.journal if isinstance(event, Missed)), None)
    if miss is None or history.look_up_read is None or not history.count or not is_read(miss):
        return False
    is_own = any(step.in_run and calls.normalize_step(step) == miss.call for step in attempt.run.steps)
    # An erased read may have had another answer than an older one that is still stored.
    return not is_own and not history.lacks_read and history.look_up_read(miss.name, miss.call)


def _further_choices(first: Attempt, history: History) -> Iterator[list[Run]]:
    facts, tried = first.facts, history.runs
    if first.report.verdict != "diverged" and not history.lacks_read:
        return
    if not facts.is_unchanged and _is_explained_by_edit(first):
        history.is_independent = True
        return
    for limit in _LIMITS if facts.is_unchanged else _LIMITS[:1]:
        if history.load_more and history.count_beyond(tried) > 0:
            runs = history.load_more(limit)
            history.lacks_runs = len(runs) < limit and history.count_beyond(runs) > 0
            if len(runs) > len(tried):
                tried = runs
                yield runs
            if history.lacks_runs:
                break
    # The process may have forgotten the conversation. After an edit, this could hide a new use of it.
    if history.runs and facts.is_unchanged:
        yield []


def _is_explained_by_edit(attempt: Attempt) -> bool:
    """Return whether each word that differs from the recording is in a line that has been edited."""
    if not all(found.expected and found.actual for found in attempt.report.divergences):
        return False
    differing = _differing_words(attempt.report)
    return bool(differing) and differing <= tokens.all_in(attempt.facts.edited_lines())


def _differing_words(report: Report) -> set[str]:
    sides = ((repr(found.expected), repr(found.actual)) for found in report.divergences)
    return {word for expected, actual in sides for word in tokens.all_in(expected) ^ tokens.all_in(actual)}


def _distance(attempt: Attempt) -> tuple[int, int, int]:
    return -attempt.report.steps_matched, len(_differing_words(attempt.report)), -len(attempt.facts.earlier_runs)
