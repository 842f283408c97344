"""The search of `otr blame`, on forks that are only drawn from their failure rates."""

import random

from otel_agent_replay.analysis.blame import Search


def simulate(rates, seed, budget=300, stop_rate=lambda position, has_passed: 0):
    """Return the conclusion and the calls spent. Like the command, it makes two forks at a time."""
    chance, search, calls = random.Random(seed), Search(len(rates)), 0
    while isinstance(position := search.advise(budget - calls), int):
        cost = len(rates) - position
        for _ in range(min(2, (budget - calls) // cost)):
            has_passed = chance.random() >= rates[position]
            search.add(position, None if chance.random() < stop_rate(position, has_passed) else has_passed, cost)
            calls += cost
    return position, calls
