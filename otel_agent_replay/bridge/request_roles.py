"""Tells a service from a command that serves a request on its way, such as an OAuth callback.

Only what follows a request shows which it is. A recorded agent never waits for the bridge, so its messages are held
back until then. A service's request is a run, and a command's is a step.
"""

from collections.abc import AsyncIterator

from otel_agent_replay import providers
from otel_agent_replay.bridge.frames import Frame, Message

_MAX_HELD_REQUESTS = 100
_MAX_HELD_FRAMES = 20_000
_MAX_HELD_BYTES = 16 * 2**20


async def assign(received: AsyncIterator[Frame]) -> AsyncIterator[Frame]:
    """Yield a process's frames in their order, with `is_step` set on each request that is a command's."""
    held, has_acted = _Held(), False
    async for frame in received:
        has_acted |= _is_agents_work(frame[0])
        if not held.frames and frame[0]["type"] != "inbound":
            yield frame
        elif (is_command := held.add(frame)) is not None:
            for released in held.release(is_command):
                yield released
            held = _Held()
            if not is_command:
                break
    for released in held.release(has_acted):
        yield released
    async for frame in received:
        yield frame


class _Held:
    """The frames from a request on."""

    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self._bytes = 0
        self._requests: dict[str, Message] = {}
        self._unfinished: set[str] = set()
        self._has_acted_outside = False

    def add(self, frame: Frame) -> bool | None:
        """Return whether the process is a command, or None if that is still open."""
        message, data = frame
        self.frames.append(frame)
        self._bytes += len(data)
        if message["type"] == "inbound":
            self._requests[message["id"]] = message
            self._unfinished.add(message["id"])
        elif message["type"] == "served":
            self._unfinished.discard(message["id"])
        elif _is_agents_work(message):
            if message.get("inside") in self._requests:
                return False
            self._has_acted_outside = True
        if self._has_acted_outside and not self._unfinished:
            return True
        is_full = len(self.frames) > _MAX_HELD_FRAMES or self._bytes > _MAX_HELD_BYTES
        return self._has_acted_outside if is_full or len(self._requests) > _MAX_HELD_REQUESTS else None

    def release(self, is_command: bool) -> list[Frame]:
        for request in self._requests.values():
            request["is_step"] = is_command
        return self.frames


def _is_agents_work(message: Message) -> bool:
    if message["type"] == "request":
        return bool(providers.identify(message["method"], message["url"]))
    return message["type"] in ("body", "relaunch")
