"""The search for the model step that decided a failure. It does no I/O: the caller makes the forks that it asks for.

A fork from a step keeps the recorded answers before it. So the failure rates of forks from each step form a *curve*,
which ends at 1 with the recording itself. A step *decided* the failure if the curve rises across it by 25 points or
more, and by at least 1.5 times as much as across any other.

The search keeps a posterior over curves, and forks where the result says most about the deciding step for each live
call. At first, that is bisection.
"""

import random
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import exp, log
from operator import mul
from statistics import fmean
from typing import Literal

CONFIDENCE = 0.99
# While it can afford to go on, the search asks for more, since each look at a few forks is a chance to be misled.
_CONFIDENCE_TO_STOP = 0.998
# It is a lesser error to give up than to blame the wrong step.
_CONFIDENCE_IN_NO_CAUSE = 0.95

# A curve is a list of levels, which index these failure rates. None is 0 or 1, so that no one fork rules a curve out.
_RATES = [0.01, *(level / 20 for level in range(1, 20)), 0.99]
_TOP = len(_RATES) - 1
# In levels. A step that adds less has decided nothing, since the run would very likely have failed anyway.
_MIN_RISE = 5
_MIN_LEAD = 1.5
# The prior: how often a curve changes in a run, and how much rarer a fall is than a rise.
_EXPECTED_CHANGES = 2.0
_FALL_WEIGHT = 0.05

_DRAWS_PER_BATCH = 250
_MAX_DRAWS = 2500
_MAX_UNFINISHED = 6

Curve = list[int]
# `no_cause`: no one step decided it. `budget`: no useful fork is affordable. `unfinished`: too many forks are.
Ending = Literal["decided", "no_cause", "budget", "unfinished"]


@dataclass(slots=True)
class Tally:
    """The forks from one step. One that did not run to its end is neither a pass nor a failure."""

    passes: int = 0
    failures: int = 0
    unfinished: int = 0
    calls: int = 0

    @property
    def finished(self) -> int:
        return self.passes + self.failures


@dataclass(frozen=True, slots=True)
class Conclusion:
    ending: Ending
    # The position of the step that most likely decided the failure, and that probability. None stands for no one step.
    suspect: int | None
    probability: float


class Search:
    """Steps are named by their positions among the run's model steps, from 0."""

    def __init__(self, step_count: int) -> None:
        self.tallies = [Tally() for _ in range(step_count)]
        self._transitions = _prior_transitions(step_count)
        self._random = random.Random(0)

    def add(self, position: int, has_passed: bool | None, calls: int) -> None:
        """Count a fork, and the live calls that it made. `has_passed` is None if it did not finish."""
        tally = self.tallies[position]
        tally.passes += has_passed is True
        tally.failures += has_passed is False
        tally.unfinished += has_passed is None
        tally.calls += calls

    def cost(self, position: int) -> float:
        """Estimate the live calls of a fork. The recording counts as one sample."""
        tally = self.tallies[position]
        return (len(self.tallies) - position + tally.calls) / (1 + tally.finished + tally.unfinished)

    def advise(self, calls_left: int) -> int | Conclusion:
        """Return the position to fork from next, or else the conclusion."""
        curves = self._draw(self.tallies)
        suspect = max(curves, key=lambda cause: len(curves[cause]))
        if suspect is not None and any(tally.unfinished for tally in self.tallies):
            curves = self._draw(_worst_case(self.tallies, suspect))
        probability = len(curves.get(suspect, ())) / sum(map(len, curves.values()))
        gains = {
            position: _information(curves, position) / self.cost(position) for position in range(len(self.tallies))
        }
        best = max(gains, key=gains.__getitem__)
        is_affordable = max(self.cost(best), 1) <= calls_left
        if suspect is not None and probability >= (_CONFIDENCE_TO_STOP if is_affordable else CONFIDENCE):
            return Conclusion("decided", suspect, probability)
        is_hopeless = suspect is None and probability >= _CONFIDENCE_IN_NO_CAUSE
        if any(
            tally.unfinished >= max(_MAX_UNFINISHED, tally.finished) or (is_hopeless and tally.unfinished)
            for tally in self.tallies
        ):
            return Conclusion("unfinished", suspect, probability)
        if is_hopeless:
            return Conclusion("no_cause", None, probability)
        return best if is_affordable else Conclusion("budget", suspect, probability)

    def _draw(self, tallies: Sequence[Tally]) -> dict[int | None, list[Curve]]:
        """Draw curves from the posterior, grouped by their deciding step. It draws more as they come to agree."""
        # Forward filtering: for each step, and each level of the next, the cumulative weights of its own levels.
        tables = []
        weights = [1.0] * len(_RATES)
        for tally in tallies:
            weights = list(map(mul, weights, _likelihoods(tally)))
            tables.append([list(accumulate(map(mul, weights, into))) for into in self._transitions])
            total = sum(row[-1] for row in tables[-1])
            weights = [row[-1] / total for row in tables[-1]]
        curves: dict[int | None, list[Curve]] = defaultdict(list)
        for count in range(_DRAWS_PER_BATCH, _MAX_DRAWS + 1, _DRAWS_PER_BATCH):
            for _ in range(_DRAWS_PER_BATCH):
                curve = [_TOP]
                for table in reversed(tables):
                    row = table[curve[-1]]
                    curve.append(bisect(row, self._random.random() * row[-1]))
                curve.reverse()
                curves[_deciding_step(curve)].append(curve)
            if count - max(map(len, curves.values())) > (1 - CONFIDENCE) * _MAX_DRAWS:
                break
        return curves


def _prior_transitions(step_count: int) -> list[list[float]]:
    """Return the prior weight of each change of level, by the level after and then the level before."""
    rise = _EXPECTED_CHANGES / step_count / _TOP
    return [[rise] * after + [1.0] + [_FALL_WEIGHT * rise] * (_TOP - after) for after in range(len(_RATES))]


def _likelihoods(tally: Tally) -> list[float]:
    logs = [tally.failures * log(rate) + tally.passes * log(1 - rate) for rate in _RATES]
    largest = max(logs)
    return [exp(value - largest) for value in logs]


def _deciding_step(curve: Curve) -> int | None:
    rises = [after - before if after > before else 0 for before, after in pairwise(curve)]
    largest = max(rises)
    return rises.index(largest) if largest >= _MIN_RISE and largest >= _MIN_LEAD * sorted([0, *rises])[-2] else None


def _worst_case(tallies: Sequence[Tally], suspect: int) -> list[Tally]:
    """Count each unfinished fork against the suspect. Forks do not stop at random, but where they take a new path."""
    return [
        Tally(tally.passes, tally.failures + tally.unfinished)
        if position <= suspect
        else Tally(tally.passes + tally.unfinished, tally.failures)
        for position, tally in enumerate(tallies)
    ]


def _information(curves: dict[int | None, list[Curve]], position: int) -> float:
    """Return the mutual information of a fork's result and the deciding step."""
    rates = [fmean([_RATES[curve[position]] for curve in group]) for group in curves.values()]
    sizes = list(map(len, curves.values()))
    return _entropy(fmean(rates, sizes)) - fmean(list(map(_entropy, rates)), sizes)


def _entropy(rate: float) -> float:
    return -rate * log(rate) - (1 - rate) * log(1 - rate)
