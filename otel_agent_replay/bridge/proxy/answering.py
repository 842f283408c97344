"""The proxy of a replay: it answers each request from the recording, and never connects to anything."""

import asyncio
import itertools
from contextlib import suppress
from typing import Any, NoReturn

import h11

from otel_agent_replay._agent.boundary import END, ActiveCall
from otel_agent_replay._agent.player.playback import Playback
from otel_agent_replay.bridge.proxy import connection
from otel_agent_replay.bridge.proxy.certificates import Authority
from otel_agent_replay.bridge.proxy.connection import Connection
from otel_agent_replay.bridge.proxy.outgoing import Outgoing
from otel_agent_replay.bridge.proxy.peers import Peers
from otel_agent_replay.bridge.proxy.server import UNAWAITED, Client, Request, Server
from otel_agent_replay.model import journal as events
from otel_agent_replay.model.run import Step
from otel_agent_replay.model.values import EncodedError
from otel_agent_replay.providers import wire

# A client that hung up when it was recorded gets as long as it took then, and this much more, to do so again.
_HANG_UP_SECONDS = 2.0
_MAX_TURN_SECONDS = 0.2


class Answerer(Server):
    def __init__(self, authority: Authority, peers: Peers, outgoing: Outgoing, playback: Playback) -> None:
        super().__init__(authority, peers, lambda error: self._stop(f"the proxy failed: {error!r}"))
        self._outgoing, self._playback = outgoing, playback

    def _stop(self, reason: str) -> NoReturn:
        self._playback.stop(events.Incomplete(None, reason))

    async def unspoken(self, client: Client, protocol: str) -> None:
        self._stop(f"the agent uses {protocol}{_to(client)}, and the proxy speaks only HTTP/1.1. Nothing was sent")

    def distrusted(self, client: Client) -> None:
        reason = f"the agent broke off a TLS connection{_to(client)}. Its client must trust the file in SSL_CERT_FILE"
        self._playback.journal.write_once(events.Unverifiable(None, reason))
        self._playback.warn(f"{reason}.")

    def missed(self) -> None:
        self._playback.journal.write_once(events.Unverifiable(None, f"the proxy cannot answer {UNAWAITED}"))

    async def exchange(self, client: Client, agent: Connection, request: Request) -> None:
        if request.is_telemetry:
            self._playback.journal.write_once(events.Blocked("network", "the agent's own OTLP export"))
            return agent.send(h11.Response(status_code=200, headers=[("Content-Length", "0")]), h11.EndOfMessage())
        call, step = self._outgoing.open(request)
        is_complete = False
        try:
            with suppress(EncodedError, OSError):  # The recorded call failed, so the connection is closed.
                is_complete = await self._play(client, agent, call.active, step)
            if is_complete and self._playback.run.order:
                client.wait_until_idle(_MAX_TURN_SECONDS)
            if step and not step.error and not is_complete:
                await asyncio.wait([agent.reader.ended], timeout=step.seconds + _HANG_UP_SECONDS)
        finally:
            call.close(complete=is_complete)
        return None

    async def _play(self, client: Client, agent: Connection, active: ActiveCall, step: Step | None) -> bool:
        """Send as much of the answer as was recorded, and return whether that is all of it."""
        is_abandoned = (
            step is not None and step.unfinished is not None and not step.error and step.outcome != "uncertain"
        )
        if step and is_abandoned and step.unfinished != "reading":
            return False
        head = await active.answer_async(_never)
        if head["status"] == 101:
            await self.unspoken(client, "a WebSocket or another upgraded connection")
        agent.send(self.response(head | {"headers": _framed(head["headers"], step)}, client))
        for _ in step.http.chunks if step and is_abandoned else itertools.count():
            if (chunk := await active.next_async(_never)) is END:
                agent.send(h11.EndOfMessage())
                return True
            if chunk:
                agent.send(h11.Data(chunk))
        return False


def _framed(recorded: list[list[str]], step: Step | None) -> connection.Headers:
    """Return the headers with the length of the body as it is now, after any redaction or edit."""
    headers = [(name, value) for name, value in recorded]
    if not wire.header(headers, "content-length") or (step and not step.http.chunks):
        return headers
    if step is None or step.unfinished:  # Without a length, the body is sent in chunks.
        return connection.without(headers, "content-length")
    length = str(sum(map(len, step.http.chunks)))
    return [(name, length if name.lower() == "content-length" else value) for name, value in headers]


def _to(client: Client) -> str:
    return f" to {client.server}" if client.server else ""


async def _never() -> Any:
    raise RuntimeError("a replay performs no request")
