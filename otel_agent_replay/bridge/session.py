"""One connection to the bridge. It passes each message to its handler, in the order in which they were sent."""

import asyncio
import inspect
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from otel_agent_replay.bridge import frames
from otel_agent_replay.bridge.agent import Agent, OpenCall, Runtime, Tasks
from otel_agent_replay.bridge.frames import Frame, Message
from otel_agent_replay.model.scope import Scope

# A handler returns its reply, if any. The reply's `data` is sent as raw bytes.
Handler = Callable[["Session", Message, bytes], Message | Awaitable[Message | None] | None]
H = TypeVar("H", bound=Handler)
# Work that a body leaves running keeps the body's scope, for this many later bodies.
_MAX_ENDED_BODIES = 10_000
_handlers: dict[str, Handler] = {}


def handles(message_type: str) -> Callable[[H], H]:
    def register(handler: H) -> H:
        _handlers[message_type] = handler
        return handler

    return register


class Session:
    # Set by the first message.
    agent: Agent

    def __init__(
        self,
        join: Callable[[Runtime], Agent],
        on_fault: Callable[[Exception], None],
        before_message: Callable[["Session", Message], Awaitable[None]] | None = None,
    ) -> None:
        """`join` returns the command's one agent. `on_fault` is given any error of a handler."""
        self.join, self._on_fault, self._before_message = join, on_fault, before_message
        self.pid = 0
        # The pids of the processes whose relaunches led to this one.
        self.launchers: list[int] = []
        self.has_served = self.has_relaunched = False
        # Why none of the requests that this process goes on to serve can be replayed, if none can.
        self.loss = ""
        self.calls: dict[str, OpenCall] = {}
        self._ended_bodies: OrderedDict[str, Tasks] = OrderedDict()
        # By call, the task that is waiting for its recorded answer.
        self.waiters: dict[str, asyncio.Task[Any]] = {}
        # By call, what ends it if the process ends first.
        self.at_end: dict[str, Callable[[], None]] = {}
        self._replies: set[asyncio.Task[None]] = set()

    def tasks(self, message: Message) -> Tasks:
        """Return the tasks of the body that a message came from."""
        inside = message.get("inside", "")
        tasks = self.calls[inside].body if inside in self.calls else self._ended_bodies.get(inside)
        return self.agent.process if tasks is None or tasks.scope.run.ended else tasks

    def scope(self, message: Message) -> Scope:
        return self.tasks(message).scope

    def end_call(self, call_id: str, *, complete: bool = False) -> None:
        if (call := self.calls.pop(call_id, None)) is None:
            return
        call.close(complete=complete)
        if call.body.scope.step:
            self._ended_bodies[call_id] = call.body
            if len(self._ended_bodies) > _MAX_ENDED_BODIES:
                self._ended_bodies.popitem(last=False)

    async def serve(self, received: AsyncIterator[Frame], writer: asyncio.StreamWriter) -> None:
        async for message, data in received:
            if self._before_message:
                await self._before_message(self, message)
            if "ask" not in message:
                await self._handle(message, data, None)
                continue
            reply = asyncio.create_task(self._handle(message, data, writer))
            self._replies.add(reply)
            reply.add_done_callback(self._replies.discard)
            await asyncio.sleep(0)  # It starts before the next message is handled.
        for end in self.at_end.values():
            end()
        writer.close()

    async def _handle(self, message: Message, data: bytes, writer: asyncio.StreamWriter | None) -> None:
        try:
            result = _handlers[message["type"]](self, message, data)
            reply = dict((await result if inspect.isawaitable(result) else result) or {})
        except Exception as error:
            self._on_fault(error)
            return
        if writer and not writer.is_closing():
            reply_data = reply.pop("data", b"")
            writer.write(frames.encode(reply | {"to": message["ask"]}, reply_data))
