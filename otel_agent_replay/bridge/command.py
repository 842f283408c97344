"""A command that an agent in another process has started, as `process` steps.

The start is a step, and so is each use: a write, the end of the input, or a signal. What the child does next is a piece
of the latest of them. So a replay delivers no output before its cause, and a skipped tool takes its output with it.
"""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from otel_agent_replay._agent.boundary import END, ActiveCall, Read
from otel_agent_replay._agent.hooks.processes.command import Fields, as_bytes, as_text
from otel_agent_replay.bridge.agent import Agent, Tasks, giving
from otel_agent_replay.model import values
from otel_agent_replay.model.call import Call

_TASK = "commands"
# A longer line is not waited for.
_MAX_LINE_BYTES = 24 * 2**20


@dataclass(slots=True, eq=False)
class _Step:
    active: ActiveCall
    tasks: Tasks
    # The id of the JSON-RPC request that it sent. Ids are not compared, since a skipped tool draws none.
    request_id: str | int | None = None


class Command:
    def __init__(self, agent: Agent, call: Call, tasks: Tasks) -> None:
        self._agent, self._call, self._starter = agent, call, tasks
        # The steps that may get more pieces, by number. The start has the number 0.
        self._steps: dict[int, _Step] = {}
        self._last_number = -1
        self._pid = 0
        self._speaks_json_rpc = False
        self._partial_line = bytearray()
        self._open(call, tasks)
        self.is_real = self._steps[0].active.performs

    def _open(self, call: Call, tasks: Tasks, request_id: str | int | None = None) -> _Step:
        step = _Step(self._agent.boundary.open(call, tasks.free_scope()), tasks, request_id)
        self._last_number += 1
        self._steps[self._last_number] = step
        return step

    def _close(self, should_close: Callable[[_Step], bool]) -> None:
        for number in [number for number, step in self._steps.items() if should_close(step)]:
            self._steps.pop(number).active.close(complete=True)

    async def start(self, outcome: Callable[[], Awaitable[Fields]], *, is_concurrent: bool) -> int:
        """Return the child's pid, or raise the error of starting it."""
        self._pid = values.encode(await self._steps[0].active.answer_async(outcome))["pid"]
        if is_concurrent:  # The order of answers is enforced only if the run has a second task.
            scope = replace(self._starter.scope, task=_TASK)
            await self._agent.boundary.sleep_async(f"child {self._pid}", 0, scope, giving(None))
        return int(self._pid)

    async def use(self, sent: Fields, data: bytes, answer: Fields, tasks: Tasks, started_ns: int) -> tuple[int, Any]:
        """Return the number of a use's step, and its answer. A recorded agent gives the `answer`."""
        request = _json_rpc(data)
        request_id = request.pop("id", None) if "method" in request else None
        if request:
            self._speaks_json_rpc = True
            data = json.dumps(request, ensure_ascii=False).encode(errors="surrogatepass")
        if self.is_real:
            self._close(lambda step: step.request_id is None)
        arguments = self._call.input | sent | ({"stdin": as_text(data)} if data else {})
        call = replace(self._call, input=arguments, details=None, started_ns=started_ns)
        step = self._open(call, tasks, request_id)
        number, result = self._last_number, await step.active.answer_async(giving(answer))
        if self.is_real and request and request_id is None:
            self._close(lambda other: other is step)
        elif self.is_real and tasks is not self._starter:
            tasks.at_end.append(lambda: self._close(lambda other: other is step))
        return number, values.encode(result)

    async def record(self, event: Fields, data: bytes) -> None:
        """Record what the child did. An event with a `stream` is its output."""
        if (stream := event.pop("stream", None)) is None:
            await self._add_line(self._take_partial_line())
            # The child's end concerns the code that started it, which a replay runs even if it skips the last user.
            await self._add(event, lambda step: event["use"] == "write" or step.tasks is self._starter)
        elif stream == "stdout" and self._speaks_json_rpc:
            *ends, rest = data.split(b"\n")
            for end in ends:
                await self._add_line(self._take_partial_line() + end + b"\n")
            self._partial_line += rest
            if len(self._partial_line) > _MAX_LINE_BYTES:
                await self._add_line(self._take_partial_line())
        else:
            await self._add({"use": f"read {stream}", stream: as_text(data)}, lambda _: True)

    def _take_partial_line(self) -> bytes:
        line, self._partial_line = bytes(self._partial_line), bytearray()
        return line

    async def _add_line(self, line: bytes) -> None:
        message = _json_rpc(line)
        answered = None if "method" in message else message.get("id")
        requests = {step.request_id: step for step in self._steps.values() if step.request_id is not None}
        asker = requests.get(answered) if isinstance(answered, str | int) else None
        if line:
            await self._add({"use": "read stdout", "stdout": as_text(line)}, lambda step: asker in (None, step))
        self._close(lambda step: step is asker)

    async def _add(self, piece: Fields, may_take: Callable[[_Step], bool]) -> None:
        if step := next(filter(may_take, reversed(self._steps.values())), None):
            await step.active.next_async(giving(piece))
        elif listener := self._listen(is_heard=True):
            await listener.finish_async(giving(piece))

    def _listen(self, *, is_heard: bool) -> ActiveCall | None:
        """Begin the step for an event that no use accounts for. A replay learns from a read if there was another."""
        active, tasks = self._agent.boundary, self._starter
        scope = replace((self._agent.process if tasks.scope.run.ended else tasks).scope, task=_TASK)
        described = Read("child event", str(self._pid), incidental=True)
        if not values.encode(active.read(described, scope, lambda: is_heard)):
            return None
        arguments = self._call.input | {"use": "read output", "pid": self._pid}
        return active.open(replace(self._call, input=arguments, details=None, started_ns=0), scope)

    async def replay(self, number: int | None) -> tuple[Fields, bytes] | None:
        """Return the next event of a step, or the next that has no use, once it is its turn. It is as for `record`."""
        if number is None:
            step, listener = None, self._listen(is_heard=False)
            piece = await listener.finish_async(giving(END)) if listener else END
        else:
            step = self._steps[number]
            piece = await step.active.next_async(giving(END))
        if piece is END:
            self._close(lambda other: other is step)
            return None
        event = values.decode(values.encode(piece))
        stream = event["use"].removeprefix("read ")
        if stream not in event:
            return event, b""
        data = as_bytes(event[stream])
        response = _json_rpc(data) if step and step.request_id is not None else {}
        if step and "method" not in response and response.get("id", step.request_id) != step.request_id:
            data = json.dumps(response | {"id": step.request_id}).encode() + b"\n"
        return {"use": "read", "stream": stream}, data

    async def give_input(self, data: bytes) -> None:
        """Record or compare all the input of a command that the agent waits for."""
        active, piece = self._steps[0].active, {"use": "write", "stdin": as_text(data)}
        recorded = await active.next_async(giving(piece))
        if not self.is_real:
            active.verify("stdin", values.Encoded(values.encode(recorded).get("stdin")), piece["stdin"])

    def end(self) -> None:
        """End the steps. If the agent died before it could report the start, that one stays uncertain."""
        self._close(lambda _: bool(self._pid))


def _json_rpc(line: bytes) -> Fields:
    """Return the JSON-RPC message that is all of a line, as an MCP client and server exchange them, or nothing."""
    try:
        message = json.loads(line) if line.startswith(b"{") and line.endswith(b"\n") else {}
    except (ValueError, RecursionError):
        return {}
    return message if message.get("jsonrpc") == "2.0" else {}
