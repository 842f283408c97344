"""The search for the deciding step, on simulated forks."""

import pytest

from otel_agent_replay.analysis import rates
from tests.support.simulated_blame import simulate

SEEDS = range(5)


def endings(curve, **options):
    conclusions = [simulate(curve, seed, **options)[0] for seed in SEEDS]
    return {(conclusion.ending, conclusion.suspect) for conclusion in conclusions}


@pytest.mark.parametrize(
    ("curve", "position"),
    [
        ([0.2], 0),
        ([0.1, 1, 1, 1], 0),
        ([0.5, 0.5, 1], 1),
        ([0.1] * 6, 5),
        ([0.1, 0.1, 0.1, 0.9, 0.9, 0.9], 2),
        # The run went wrong, recovered, and went wrong for good.
        ([0.1, 0.4, 0.1, 0.1, 1], 3),
    ],
)
def test_it_finds_the_step(curve, position):
    assert endings(curve, budget=1000) == {("decided", position)}


def test_it_bisects_a_long_run():
    conclusion, calls = simulate([0] * 40 + [1] * 20, seed=0, budget=10_000)
    assert (conclusion.ending, conclusion.suspect) == ("decided", 39)
    assert calls < sum(range(61)), "it costs more than one fork from each step"


def test_when_every_fork_fails_it_blames_no_step_and_stops_early():
    conclusion, calls = simulate([1] * 5, seed=0)
    assert (conclusion.ending, conclusion.suspect) == ("no_cause", None)
    assert calls < 100


@pytest.mark.parametrize("curve", [[0.1, 0.55, 0.55, 1], [0.2, 0.36, 0.52, 0.68, 0.84]])
def test_it_blames_no_one_of_several_equal_causes(curve):
    assert "decided" not in {ending for ending, _ in endings(curve)}


@pytest.mark.parametrize("budget", [0, 3, 20])
def test_it_asks_for_no_fork_that_it_cannot_afford(budget):
    conclusion, calls = simulate([0.4] * 4 + [1] * 4, seed=0, budget=budget)
    assert conclusion.ending == "budget" and calls <= budget


def test_forks_that_stop_where_they_would_pass_do_not_show_that_every_fork_fails():
    assert {ending for ending, _ in endings([0.3, 0.3, 1], stop_rate=lambda _, passed: passed)} == {"unfinished"}


def test_forks_that_stop_do_not_move_the_blame_to_an_earlier_step():
    def stop_rate(position, has_passed):
        return has_passed and position > 0

    assert {ending for ending, _ in endings([0.3, 0.3, 0.3, 1], stop_rate=stop_rate)} == {"unfinished"}


def test_a_few_forks_that_stop_do_not_prevent_a_conclusion():
    assert endings([0.1, 0.1, 1, 1], stop_rate=lambda position, _: 0.1 * (position < 2)) == {("decided", 1)}


def test_wilson_intervals():
    assert [rates.interval(*counts) for counts in [(0, 10), (5, 10), (10, 10), (0, 0)]] == [
        (0, 0.2775),
        (0.2366, 0.7634),
        (0.7225, 1),
        (0, 1),
    ]


def test_repeats_narrow_the_interval_of_one_run_and_not_that_of_many():
    assert rates.pass_rate([[True] * 10]) == (1, rates.interval(10, 10))
    assert rates.pass_rate([[True] * 50, [False] * 10, []]) == (0.5, rates.interval(1, 2))
    assert rates.pass_rate([[]]) == (None, (0, 1))
