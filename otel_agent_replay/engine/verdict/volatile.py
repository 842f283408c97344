"""Finds the fields that differ from replay to replay by themselves, such as a nonce, a duration or a pid.

A *probe* is a lenient replay. A token is volatile if it differs between probes, and has the recorded token's form.
Changed code may have made a value random, or may compute with one. So there only pids and random ids are excused.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_agent_replay.diff import tokens
from otel_agent_replay.diff.tokens import Token
from otel_agent_replay.model.report import Divergence, Report, ValueDifference

# An id varies in at least this many characters. More are needed of a word or a number, which may have a meaning.
_MIN_ID_CHARACTERS = 4
_MIN_PLAIN_ID_CHARACTERS = 6


class Field(NamedTuple):
    """A field of a divergence, by which it is recognised in another probe."""

    step: int | None
    reason: str
    # Among the divergences with that step and reason.
    occurrence: int
    path: str


@dataclass(slots=True)
class Findings:
    volatile: set[Field] = field(default_factory=set)
    # A field varied only in part, or in too few probes. Another probe may show that this was chance.
    is_undecided: bool = False


def may_be_volatile(report: Report) -> bool:
    """Return whether a replay diverged only in values that have the form of the recorded ones."""
    differs_in_values = all(isinstance(item, ValueDifference) for item in report.divergences)
    if report.verdict not in ("diverged", "stopped") or not differs_in_values:
        return False
    return all(
        path != "exit_status" and (tokens.differ_in_numerals(*texts) or tokens.align(texts) is not None)
        for (*_, path), texts in differing_fields(report.divergences).items()
    )


def is_repeated(first: Report, probe: Report) -> bool:
    """Return whether a probe gave a field the same unexpected value as the first replay, which settles the matter."""
    values = [
        {(key.step, key.path, actual) for key, (_, actual) in differing_fields(report.divergences).items()}
        for report in (first, probe)
    ]
    return not values[0].isdisjoint(values[1])


def differing_fields(divergences: Sequence[Divergence]) -> dict[Field, tuple[str, str]]:
    """Return the recorded and the actual text of each field whose value differs."""
    return {
        Field(difference.step, difference.reason, occurrence, path): (recorded, actual)
        for difference, occurrence in _numbered(divergences)
        if isinstance(difference, ValueDifference)
        for path, recorded, actual in tokens.text_pairs(difference.expected, difference.actual)
    }


def _numbered(divergences: Sequence[Divergence]) -> Iterator[tuple[Divergence, int]]:
    counts: Counter[tuple[int | None, str]] = Counter()
    for divergence in divergences:
        counts[divergence.step, divergence.reason] += 1
        yield divergence, counts[divergence.step, divergence.reason]


def _aligned(probes: Sequence[Report]) -> Iterator[tuple[Field, list[Token]]]:
    """Yield each field that keeps its form, with its tokens: the recorded one, followed by each probe's."""
    differing = [differing_fields(probe.divergences) for probe in probes]
    recorded_texts = {key: texts[0] for fields in differing for key, texts in fields.items()}
    for key, recorded in recorded_texts.items():
        texts = [recorded, *(fields[key][1] if key in fields else recorded for fields in differing)]
        if key.path != "exit_status" and (aligned := tokens.align(texts)):
            yield key, aligned


def in_unchanged_code(probes: Sequence[Report]) -> Findings:
    findings = Findings()
    for key, aligned in _aligned(probes):
        constants = [token for token in aligned if len(set(token[1:])) == 1]
        if not constants:
            findings.volatile.add(key)
        findings.is_undecided |= bool(constants) and all(map(tokens.is_number, constants))
    return findings


def in_changed_code(probes: Sequence[Report], recorded_pids: Set[str], was_given: Callable[[str], bool]) -> Findings:
    """The first two probes must have the same seed, so that an id that differs between them has an unknown source.

    A token that the recorded agent `was_given`, by its source or its input, was not random.
    """
    findings = Findings()
    # One recorded id must not become two, as when a retry gets a new idempotency key. Nor must two become one.
    new_ids: dict[str, str] = {}
    recorded_ids: dict[str, str] = {}

    def is_seeded_id(token: Token) -> bool:
        recorded, first, second, *others = token
        return (
            first == second
            and first not in others
            and _is_id(token)
            and not was_given(recorded)
            and new_ids.setdefault(recorded, first) == first
            and recorded_ids.setdefault(first, recorded) == recorded
        )

    for key, aligned in _aligned(probes):
        ids = [token for token in aligned if token[0] not in recorded_pids or len(set(token[1:])) == 1]
        if not all(map(is_seeded_id, ids)):
            continue
        if any(map(_has_other_constant_character, ids)) or any(map(_has_lost_a_case, ids)):
            findings.is_undecided = True
        else:
            findings.volatile.add(key)
    return findings


def _is_id(token: Token) -> bool:
    if len(set(map(len, token))) > 1 or (tokens.is_number(token) and "." in "".join(token)):
        return False
    varying = ["".join(column) for column in zip(*token, strict=True) if len(set(column)) > 1]
    is_plain = "".join(varying).isdigit() or "".join(varying).isalpha()
    # Any one character may be the same in every version.
    return len(varying) + 1 >= (_MIN_PLAIN_ID_CHARACTERS if is_plain else _MIN_ID_CHARACTERS)


def _has_other_constant_character(token: Token) -> bool:
    """Return whether all probes agree on a character that the recording does not have, as in a changed prefix."""
    return any(len(set(probed)) == 1 and recorded not in probed for recorded, *probed in zip(*token, strict=True))


def _has_lost_a_case(token: Token) -> bool:
    """Return whether the recorded id has lower-case or upper-case letters, and no probe's has."""
    return any(
        any(map(case, token[0])) and not any(map(case, "".join(token[1:]))) for case in (str.islower, str.isupper)
    )


def without(divergences: Sequence[Divergence], volatile: Set[Field]) -> list[Divergence]:
    """Return the divergences without their volatile fields."""
    remaining = []
    for divergence, occurrence in _numbered(divergences):
        if not isinstance(divergence, ValueDifference):
            remaining.append(divergence)
            continue
        step, reason, expected, actual = divergence.step, divergence.reason, divergence.expected, divergence.actual
        paths = [path for path, _, _ in tokens.text_pairs(expected, actual)]
        excused = {path for path in paths if Field(step, reason, occurrence, path) in volatile}
        if not paths or len(excused) < len(paths):
            sides = (
                {path: value for path, value in side.items() if path not in excused} for side in (expected, actual)
            )
            remaining.append(ValueDifference(step, reason, *sides))
    return remaining
