"""Planted faults: a stochastic model that slips at chosen steps of a conversation, and an agent that talks to it.

It needs only the standard library, since the benchmark also loads it in another tool's environment.
"""

import itertools
import json
import math
import random
import threading
from typing import NamedTuple

from tests.support.json_server import JsonServer


class Fault(NamedTuple):
    """In the recording, every step that can slip has slipped, and the last answer is wrong."""

    steps: int
    # The chance that the model slips, by step from 1.
    slips: dict[int, float]
    # The chance of a wrong last answer, by the number of slips.
    failure: tuple[float, ...]
    # The step that was planted as the cause, if there is one.
    cause: int | None = None

    def failure_rate(self, live_from):
        """Return the true failure rate of forks that keep the recorded answers before this step."""
        chances = [1.0 if step < live_from else chance for step, chance in self.slips.items()]
        return sum(
            self.failure[sum(draw)] * math.prod(p if slip else 1 - p for slip, p in zip(draw, chances, strict=True))
            for draw in itertools.product((0, 1), repeat=len(chances))
        )

    @property
    def exhaustive_calls(self):
        """The calls that forking every step 20 times would take."""
        return 20 * sum(range(1, self.steps + 1))


def planted(steps, cause, slip, harm=1.0, noise=0.0):
    """One step slips at the rate `slip`. The run then fails at the rate `harm`, and otherwise at the rate `noise`."""
    return Fault(steps, {cause: slip}, (noise, harm), cause)


def shared(steps, causes, slip):
    """Each of several steps adds as much to the failure rate as the others."""
    return Fault(steps, dict.fromkeys(causes, slip), tuple(count / len(causes) for count in range(len(causes) + 1)))


# The benchmark's faults. They were chosen before the search was written: add to them, and change none.
PLANTED = [
    planted(4, 1, 0.1),
    planted(4, 3, 0.3),
    planted(5, 2, 0.2, harm=0.9),
    planted(5, 5, 0.25),
    planted(6, 1, 0.3, noise=0.05),
    planted(6, 3, 0.5),
    planted(6, 4, 0.05, harm=0.8),
    planted(8, 2, 0.1, noise=0.1),
    planted(8, 4, 0.4),
    planted(8, 6, 0.2, harm=0.9, noise=0.05),
    planted(8, 8, 0.1),
    planted(10, 1, 0.2),
    planted(10, 5, 0.1, harm=0.8, noise=0.05),
    planted(10, 7, 0.5, harm=0.95),
    planted(10, 9, 0.3, noise=0.1),
    planted(12, 3, 0.05, harm=0.95),
    planted(12, 6, 0.3, harm=0.9),
    planted(12, 10, 0.15, noise=0.05),
    planted(16, 4, 0.2),
    planted(20, 13, 0.1, harm=0.9, noise=0.05),
]
WITHOUT_ONE_CAUSE = {
    "always fails": Fault(6, {}, (1.0,)),
    "nearly always fails": Fault(5, {}, (0.95,)),
    "two equal causes": shared(6, (2, 5), 0.1),
    "three equal causes": shared(8, (1, 4, 6), 0.1),
    "drift over 5 steps": shared(5, range(1, 6), 0.2),
    "drift over 8 steps": shared(8, range(1, 9), 0.1),
}


def converse(client, steps):
    """The agent. `client` is Anthropic's."""
    messages = []
    for step in range(1, steps + 1):
        messages.append({"role": "user", "content": f"Do part {step} of {steps}."})
        reply = client.messages.create(model="claude-sonnet-4-6", max_tokens=100, messages=messages)
        messages.append({"role": "assistant", "content": reply.content[0].text})
    return messages[-1]["content"]


class FaultyModel(JsonServer):
    """Serves Anthropic's messages API. Each answer depends only on the conversation so far, and on chance."""

    def __init__(self, fault, seed):
        super().__init__()
        self.fault, self.calls = fault, 0
        # While this is set, all that can go wrong does.
        self.is_unlucky = False
        self._random, self._lock = random.Random(seed), threading.Lock()

    def answer(self, messages):
        with self._lock:
            self.calls += 1
            earlier = [json.dumps(message) for message in messages if message["role"] == "assistant"]
            step = len(earlier) + 1
            has_slipped = self._happens(self.fault.slips.get(step, 0))
            text = f"Part {step} is {'guessed' if has_slipped else 'done'}, as note {self._random.getrandbits(32):x}."
            if step == self.fault.steps:
                slips = has_slipped + sum("guessed" in message for message in earlier)
                text += " The total is wrong." if self._happens(self.fault.failure[slips]) else " The total is right."
            return text

    def _happens(self, chance):
        return chance > 0 if self.is_unlucky else self._random.random() < chance

    def respond(self, path, request):
        content = [{"type": "text", "text": self.answer(request["messages"])}]
        reply = {"id": "msg_1", "type": "message", "role": "assistant", "model": request["model"], "content": content}
        usage = {"input_tokens": 10 * len(request["messages"]), "output_tokens": 5}
        return reply | {"stop_reason": "end_turn", "usage": usage}


def serve(fault, seed=0):
    return FaultyModel(fault, seed).running()
