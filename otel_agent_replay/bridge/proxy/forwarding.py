"""The proxy of a recording: it passes each request on to its server, and tells the recorder what went by."""

import asyncio
import os
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from urllib.parse import SplitResult

import h11
import psutil

from otel_agent_replay.bridge.proxy import connection, java, upstream
from otel_agent_replay.bridge.proxy.addresses import Address
from otel_agent_replay.bridge.proxy.certificates import Authority
from otel_agent_replay.bridge.proxy.connection import FAILURES, Connection
from otel_agent_replay.bridge.proxy.peers import Peers
from otel_agent_replay.bridge.proxy.recorder import Exchange, ProxyRecorder
from otel_agent_replay.bridge.proxy.server import UNAWAITED, Client, Request, Server
from otel_agent_replay.bridge.proxy.settings import Settings
from otel_agent_replay.model.call import BODY_LIMIT
from otel_agent_replay.providers import wire

# What these fetch before the agent has begun is no part of its run.
_INSTALLERS = frozenset(
    """
    apk apt apt-get brew cargo composer conda corepack docker git-remote-http git-remote-https go gradle hatch
    mamba micromamba mise mvn nix npm npx pdm pip pipenv pipx pixi pnpm poetry rustup rye uv uvx yarn
    """.split()
)
# Answers that end together are spaced by up to this, so that the agent takes them in the order that is recorded.
_MAX_TURN_SECONDS = 0.002
_OWN_TRUST_FLAGS = ("--cacert", "--pinnedpubkey", "--ca-certificate", "--cert")


class Forwarder(Server):
    def __init__(
        self,
        authority: Authority,
        peers: Peers,
        recorder: ProxyRecorder,
        settings: Settings,
        is_hooked: Callable[[int], bool],
    ) -> None:
        super().__init__(authority, peers, recorder.report_fault)
        self._recorder, self._bundle = recorder, settings["bundle"]
        self._upstream = upstream.Upstream(os.environ, self._bundle)
        given = java.properties(os.environ, settings["command"])
        self._java_roots = cache(lambda program: b"".join(java.roots(program, given)))
        self._is_hooked = is_hooked
        # The programs that have refused our certificate for a server.
        self._distrusting: set[tuple[str, Address | None]] = set()

    async def unspoken(self, client: Client, protocol: str) -> None:
        if client.server and not self._is_exempt(client):
            self._recorder.miss(f"{protocol} to {client.server}")
        await self._pass_through(client)

    def distrusted(self, client: Client) -> None:
        self._distrusting.add((_name_of(client.process), client.server))
        self._recorder.miss(f"TLS to {client.server} by a client that refused otr's certificate", is_urgent=True)

    def missed(self) -> None:
        self._recorder.miss(UNAWAITED)

    def disconnected(self, client: Client) -> None:
        if client.upstream:
            self._upstream.release(client.upstream)

    async def before_handshake(self, client: Client) -> bool:
        """Decrypt only what can be verified. Otherwise the client gets the real certificate, and judges for itself."""
        if client.server is None or self._is_exempt(client) or self._recorder.is_off:
            await self._pass_through(client)
            return False
        if self._has_own_trust(client):
            await self.unspoken(client, "TLS with certificates of the client's own")
            return False
        try:
            await self._connect(client, self._route(client, "https", client.server))
        except ssl.SSLError as error:
            await self.unspoken(
                client, f"TLS that otr cannot verify ({getattr(error, 'verify_message', error.reason)})"
            )
            return False
        except FAILURES:
            pass  # The request meets this again, and is recorded with it.
        return True

    def _is_exempt(self, client: Client) -> bool:
        """Return whether a client's traffic is not ours to record. A hooked process records its own."""
        is_installer = not self._recorder.has_begun and _name_of(client.process) in _INSTALLERS
        return is_installer or self._is_hooked(client.process.pid)

    def _has_own_trust(self, client: Client) -> bool:
        """Return whether the client is known not to trust us, so that an attempt would fail its connection."""
        with suppress(psutil.Error):
            words = client.process.cmdline()
            if _java_of(client.process):
                store = java.properties(client.variables, words).get(java.STORE)
                is_own = store != os.path.join(os.path.dirname(self._bundle), java.STORE_FILE)
            else:
                bundles = {client.variables.get(name, self._bundle) for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE")}
                is_own = bundles != {self._bundle} or any(word.partition("=")[0] in _OWN_TRUST_FLAGS for word in words)
            if is_own:
                return True
        return bool(self._distrusting) and (_name_of(client.process), client.server) in self._distrusting

    async def _pass_through(self, client: Client) -> None:
        agent = await client.open()
        try:
            if server := client.server:
                await connection.splice(
                    agent, await self._upstream.tunnel(server, self._proxy(client, "https", server))
                )
        finally:
            agent.close()

    def _proxy(self, client: Client, scheme: str, server: Address) -> SplitResult | None:
        return None if client.is_direct else self._upstream.proxy_for(scheme, server)

    def _route(self, client: Client, scheme: str, server: Address) -> upstream.Route:
        """A JVM has roots of its own, and a server is trusted for it only by those."""
        program = _java_of(client.process) if scheme == "https" else ""
        roots = self._java_roots(program) if program else b""
        return upstream.Route(scheme, server, self._proxy(client, scheme, server), roots)

    async def _connect(self, client: Client, route: upstream.Route) -> Connection:
        client.upstream = await self._upstream.connect(route, client.upstream)
        return client.upstream

    async def exchange(self, client: Client, agent: Connection, request: Request) -> None:
        is_recorded = not (request.is_telemetry or self._is_exempt(client))
        begin = cache(lambda: self._recorder.begin(request, client.process.pid) if is_recorded else Exchange(None))
        asyncio.get_running_loop().call_soon(begin)  # On an open connection, the server gets to work first.
        try:
            server = await self._connect(client, route := self._route(client, request.scheme, request.server))
            await self._send(route, agent, server, request)
            relay = asyncio.create_task(self._relay(client, agent, server, recorded := begin()))
            await asyncio.wait([relay, agent.reader.ended], return_when=asyncio.FIRST_COMPLETED)
            if relay.cancel():
                return recorded.abandon()
            switch = relay.result()
        except FAILURES as error:
            # Closing the connection gives the agent a transport's error, as the server did.
            return begin().abandon() if agent.reader.ended.done() else begin().fail(error)
        if switch:
            self._recorder.miss(f"a WebSocket or another upgraded connection to {request.server}")
            agent.send(switch)
            await connection.splice(agent, server)
        server.start_next_cycle()
        return None

    async def _send(self, route: upstream.Route, agent: Connection, server: Connection, request: Request) -> None:
        target, headers = request.target, request.headers
        if route.proxy and route.asks_proxy:
            target, headers = request.url, headers + upstream.authorization(route.proxy)
        head = h11.Request(method=request.method, target=target, headers=connection.encode(headers))
        server.send(head, *([h11.Data(request.body)] if request.body else []))
        while len(request.body) > BODY_LIMIT and (chunk := await agent.receive_chunk()):
            await server.writer.drain()
            server.send(h11.Data(chunk))
        server.send(h11.EndOfMessage())

    async def _relay(
        self, client: Client, agent: Connection, server: Connection, recorded: Exchange
    ) -> h11.InformationalResponse | None:
        """Pass on each part of the response as it comes. Returns a head that switches protocols, without sending it."""
        event = await server.receive()
        while isinstance(event, h11.InformationalResponse) and event.status_code != 101:
            event = await server.receive()
        if isinstance(event, h11.ConnectionClosed):
            raise ConnectionResetError("the server closed the connection")
        headers = connection.decode(event.headers.raw_items())
        head = {"status": event.status_code, "reason": event.reason.decode("latin-1"), "headers": headers}
        if isinstance(event, h11.InformationalResponse):
            recorded.answer(head)
            recorded.end()
            return event
        agent.send(self.response(head, client))
        recorded.answer(head)
        while chunk := await server.receive_chunk():
            await agent.writer.drain()
            agent.send(h11.Data(chunk))
            recorded.add(chunk)
        agent.send(h11.EndOfMessage())
        if self.is_concurrent and not wire.header(headers, "content-length"):
            recorded.add(b"")  # This gives the stream's end a place in the recorded order.
        recorded.end()
        if self.is_concurrent:
            client.wait_until_idle(_MAX_TURN_SECONDS)
        return None


def _java_of(process: psutil.Process) -> str:
    """Return the process's program if that is `java`, and otherwise ""."""
    with suppress(psutil.Error):
        if os.path.basename(program := process.exe()) == "java":
            return program
    return ""


def _name_of(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        return process.name().partition(" ")[0]
    return ""
