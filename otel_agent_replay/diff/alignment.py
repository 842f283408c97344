"""Which step of one run stands for which of another."""

import json
from collections import defaultdict, deque
from difflib import SequenceMatcher
from typing import NamedTuple

from otel_agent_replay.diff import messages
from otel_agent_replay.diff.noise import Shown


class Pair(NamedTuple):
    one: Shown | None
    other: Shown | None
    is_moved: bool = False


def align(ones: list[Shown], others: list[Shown]) -> list[Pair]:
    """In the order of both. Equal calls pair first, wherever they stand, and then calls of the same name."""
    keys = [[_call(step) for step in steps] for steps in (ones, others)]
    blocks = SequenceMatcher(None, keys[0], keys[1], autojunk=len(ones) > 1000).get_matching_blocks()
    partners = {block.a + at: block.b + at for block in blocks for at in range(block.size)}
    in_place = set(partners)
    for key in (_call, _name):
        waiting: defaultdict[str, deque[int]] = defaultdict(deque)
        taken = set(partners.values())
        for at, step in enumerate(others):
            if at not in taken:
                waiting[key(step)].append(at)
        for at, step in enumerate(ones):
            if at not in partners and waiting[key(step)]:
                partners[at] = waiting[key(step)].popleft()
    alone = deque(sorted(set(range(len(others))) - set(partners.values())))
    pairs = []
    for at, step in enumerate(ones):
        if (partner := partners.get(at)) is None:
            pairs.append(Pair(step, None))
            continue
        while alone and alone[0] < partner:
            pairs.append(Pair(None, others[alone.popleft()]))
        is_moved = at not in in_place and keys[0][at] == keys[1][partner] and step["kind"] != "model"
        pairs.append(Pair(step, others[partner], is_moved))
    return pairs + [Pair(None, others[at]) for at in alone]


def _name(step: Shown) -> str:
    return "model" if "request_model" in step else f"{step['kind']} {step['name']}"


def _call(step: Shown) -> str:
    if "request_model" in step or step["kind"] == "agent":
        return _name(step)
    return _name(step) + json.dumps(messages.arguments(step["input"]), sort_keys=True)
