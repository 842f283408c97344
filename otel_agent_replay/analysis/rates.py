"""Rates, with their 95% intervals."""

from collections.abc import Iterable, Sequence
from math import sqrt
from statistics import NormalDist, fmean

Interval = tuple[float, float]

_Z = NormalDist().inv_cdf(0.975)


def interval(hits: float, trials: int) -> Interval:
    """Return Wilson's score interval."""
    if not trials:
        return 0.0, 1.0
    centre = hits + _Z**2 / 2
    margin = _Z * sqrt(hits * (trials - hits) / trials + _Z**2 / 4)
    return abs(round((centre - margin) / (trials + _Z**2), 4)), round((centre + margin) / (trials + _Z**2), 4)


def pass_rate(results_by_run: Iterable[Sequence[bool]]) -> tuple[float | None, Interval]:
    """Return the mean of the runs' pass rates, and its interval. For a single run, that is the rate of its repeats.

    Repeats of one run are not independent evidence about other runs. So each run counts as one trial, which errs on
    the wide side: a rate varies no more than a single result does.
    """
    runs = [results for results in results_by_run if results]
    trials: Sequence[float] = runs[0] if len(runs) == 1 else [fmean(results) for results in runs]
    return fmean(trials) if trials else None, interval(sum(trials), len(trials))
