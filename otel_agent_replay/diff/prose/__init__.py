"""Whether two texts say the same. Exact checks come first, and no model can overrule them."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from otel_agent_replay.diff.prose import facts


class Judgement(NamedTuple):
    verdict: Literal["equivalent", "different", "undecided"]
    method: str
    reason: str = ""


Comparer = Callable[[str, str], Judgement]


def compare(one: str, other: str, by_meaning: Comparer | None = None) -> Judgement:
    if _plain(one) == _plain(other):
        return Judgement("equivalent", "exact", "only spacing differs")
    lost, gained = facts.differences(one, other)
    if lost or gained:
        reason = f"one says {', '.join(lost) or 'nothing'} where the other says {', '.join(gained) or 'nothing'}"
        return Judgement("different" if lost and gained else "undecided", "numbers, dates and names", reason)
    if by_meaning is None:
        reason = "the wording differs. Install the extra `semantic`, or give --judge MODEL"
        return Judgement("undecided", "numbers, dates and names", reason)
    return by_meaning(one, other)


def _plain(text: str) -> str:
    return re.sub(r"\s+", " ", text).strip()
