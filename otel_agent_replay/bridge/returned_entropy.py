"""Entropy that a command gives out and gets back in a request, such as the `state` of an OAuth callback.

Entropy is not recorded, but that request holds it anyway. A replay draws it again, so that the command accepts it.
"""

import re
from collections import Counter, deque
from functools import lru_cache, partial
from typing import TYPE_CHECKING
from urllib.parse import unquote

from otel_agent_replay._agent.boundary import Read
from otel_agent_replay.bridge.agent import Agent
from otel_agent_replay.model import entropy

if TYPE_CHECKING:
    from otel_agent_replay._agent.player.playback import Playback

_SOURCE = "returned entropy"
_WORD = re.compile(r"[\w+/-]{11,512}")
_counts: Counter[str] = Counter()
# The name, the size and the first bytes of each of the latest draws.
_draws: deque[tuple[str, int, bytes]] = deque(maxlen=256)


def draw(agent: Agent, site: str, size: int, prefix: bytes) -> bytes:
    """Note a draw. In a replay, return its recorded bytes if they came back."""
    _counts[site] += 1
    name = f"{site} {_counts[site]}"
    if not hasattr(agent, "playback"):
        _draws.append((name, size, prefix))
        return b""
    return entropy.decode(_recorded(agent.playback).get(name, ""), size)


@lru_cache(maxsize=1)
def _recorded(playback: "Playback") -> dict[str, str]:
    return {reads.site: str(reads.values[0]) for reads in playback.run.reads if reads.source == _SOURCE}


def record(agent: Agent, query: str) -> None:
    """Record the draws that are in a request's redacted query."""
    for word in _WORD.findall(unquote(query)):
        for name, size, prefix in _draws:
            if prefix and entropy.decode(word, size).startswith(prefix):
                agent.boundary.read(Read(_SOURCE, name, incidental=True), agent.process.scope, partial(str, word))
