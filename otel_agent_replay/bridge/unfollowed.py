"""The Node processes and workers that an agent starts, and that do not join its run.

A replay skips them. So if one asks a model, a replay would pass without having run all of the agent.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path

from otel_agent_replay import providers
from otel_agent_replay.bridge.frames import Message

_ASKS_MODEL = "a Node process or worker that it started asked a model, and a replay would skip that"
_UNSEEN = "it asked no model, and started a Node process that could not be watched to its end"
_NODE_COMMAND = re.compile(r"(?:^|[\s/;&|(])(?:node|npm|npx|pnpm|tsx|yarn)(?:\s|$)")


class UnfollowedChildren:
    def __init__(self, directory: Path, on_loss: Callable[[str, str], None]) -> None:
        """`on_loss` is given the cause, and the id of the call inside which the child was started."""
        self._on_loss = on_loss
        # `watcher.js` adds a line for each of their requests.
        self._file = (directory / "unfollowed").open("a+b")
        self._file.seek(0)
        self._line = b""
        # By id, the Node commands that may ask a model unseen, and whether that is only until they end.
        self._unseen: dict[str, bool] = {}
        self._may_be_launcher = True

    def catch_up(self, until_ms: float) -> None:
        """Look at the requests up to a time. The bridge has not yet heard of the runs that later ones belong to."""
        while True:
            if not self._line.endswith(b"\n"):
                self._line += self._file.readline()
            if not self._line.endswith(b"\n"):
                return
            sent_ms, inside, path = json.loads(self._line)
            if sent_ms > until_ms:
                return
            self._line = b""
            if providers.identify("POST", path):
                self._on_loss(_ASKS_MODEL, inside)

    def note(self, message: Message) -> None:
        """Look for a launcher whose child outlives it, or does not load the watcher."""
        if not self._may_be_launcher:
            return
        match message:
            case {"type": "request", "method": method, "url": url} if providers.identify(method, url):
                self._may_be_launcher = False
            case {"type": "inbound"}:
                self._may_be_launcher = False
            case {"type": "command", "id": key, "words": words} if _NODE_COMMAND.search(" ".join(words)):
                self._unseen[key] = message["is_watched"]
            case {"type": "command_event", "event": {"use": "wait"}} | {"type": "command_started", "errno": _}:
                if self._unseen.get(message["id"]):
                    del self._unseen[message["id"]]

    def end(self) -> None:
        self.catch_up(float("inf"))
        if self._may_be_launcher and self._unseen:
            self._on_loss(_UNSEEN, "")
