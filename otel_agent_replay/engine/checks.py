"""Gives a check of a credential its recorded outcome, since a replay has neither the key nor the signature."""

from otel_agent_replay.model.checks import CHECK, Check
from otel_agent_replay.model.journal import CheckPassed
from otel_agent_replay.model.run import Run
from otel_agent_replay.redact import placeholders


def recorded_checks(run: Run) -> dict[int, list[Check]]:
    """Return the checks that passed, by the step inside which they were made."""
    by_step: dict[int, list[Check]] = {}
    for reads in run.reads:
        if reads.source == CHECK:
            values = (value for value in reads.values if type(value) is list and len(value) == len(Check._fields))
            by_step.setdefault(reads.step, []).extend(map(Check._make, values))
    return by_step


def decide(check: Check, recorded: list[Check]) -> CheckPassed | None:
    """Return how a check passes, or None if it fails.

    A check of other content still gets the outcome of the one in its position, since a redacted value may be the only
    difference. The verdict accepts that only of unchanged code.
    """
    if check.outcome:
        return CheckPassed(check)
    if check.method == "match":
        return None
    candidates = [old for old in recorded if old.method == check.method and _may_be_same_key(old.key, check.key)]
    for old in candidates:
        if old.content == check.content and check.method != "comparison":
            return CheckPassed(check._replace(outcome=old.outcome))
    for old in candidates:
        if old.number == check.number:
            return CheckPassed(check._replace(outcome=old.outcome), is_assumed=True)
    return None


def _may_be_same_key(recorded: str, actual: str) -> bool:
    """Return False if the keys are known to differ. Without the redaction key, only the verdict can tell literals."""
    (old, _, old_derivation), (new, _, new_derivation) = recorded.partition(" "), actual.partition(" ")
    matches = placeholders.PATTERN.fullmatch(old), placeholders.PATTERN.fullmatch(new)
    if old_derivation != new_derivation or not (matches[0] and matches[1]):
        return recorded == actual
    kinds = {match["kind"] for match in matches if match}
    return len(kinds) == 1 or not all(map(placeholders.is_named, kinds))
