"""Leads a replayed agent's traffic to the proxy: by its variables, and by the supervisor if it ignores those."""

import asyncio
import socket
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from otel_agent_replay._agent.replay_files import Journal
from otel_agent_replay.bridge.proxy import environment
from otel_agent_replay.bridge.proxy.addresses import DEFAULT_PORTS, LOOPBACK, Address, ip_address
from otel_agent_replay.bridge.proxy.resolver import Resolver
from otel_agent_replay.bridge.proxy.server import Server
from otel_agent_replay.model import journal as events
from otel_agent_replay.model import supervision
from otel_agent_replay.model.plan import ReplayPlan
from otel_agent_replay.model.run import Http

_DNS_PORT = 53


class _DatagramSink(asyncio.DatagramProtocol):
    """Programs connect a UDP socket just to learn their own address, so only what they then send is reported."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def datagram_received(self, data: bytes, address: object) -> None:
        self._journal.write_once(events.Blocked("network", "a native client (UDP)", refused=True))


def is_supervised(directory: Path) -> bool:
    return (directory / supervision.REFUSALS).exists()


async def start(
    server: Server, plan: ReplayPlan, journal: Journal, recorded_stand_ins: dict[str, str], variables: Mapping[str, str]
) -> tuple[Address, dict[str, str]]:
    """Start listening. Returns the proxy's address, and the new values of the variables that name a loopback server."""
    permitted_ports, directory = iter(plan.ports), journal.directory

    def listen(real: Address | None = None, port: int = 0) -> int:
        listener = socket.create_server((LOOPBACK, next(permitted_ports, port)), backlog=socket.SOMAXCONN)
        server.listen(listener, real)
        return int(listener.getsockname()[1])

    urls = [urlsplit(step.payload.request["url"]) for step in plan.run.steps if isinstance(step.payload, Http)]
    server.unnamed_hosts = tuple({url.hostname for url in urls if url.hostname and ip_address(url.hostname)})
    proxy_port = listen()
    ports = {*DEFAULT_PORTS.values(), *(url.port for url in urls if url.port)}
    redirects = {("tcp", port): proxy_port for port in ports}
    addresses = {}
    for real_text, stand_in_text in recorded_stand_ins.items():
        # The agent may have printed or sent the stand-in's address, so it gets the recorded one wherever that can be.
        real, stand_in = Address.parse(real_text), Address.parse(stand_in_text)
        redirects["tcp", stand_in.port] = port = listen(real, stand_in.port)
        addresses[real] = stand_in if is_supervised(directory) else real.stand_in(port)
        server.stand_ins[addresses[real]] = real
    if is_supervised(directory):
        for port, protocol in ((_DNS_PORT, Resolver), (0, partial(_DatagramSink, journal))):
            transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(protocol, (LOOPBACK, 0))
            redirects["udp", port] = transport.get_extra_info("sockname")[1]
        lines = (f"{protocol} {port} {ours}\n" for (protocol, port), ours in redirects.items())
        (directory / supervision.REDIRECTS).write_text("".join(lines), encoding="ascii")
    redirected = {
        name: environment.with_address(name, value, str(addresses[named]))
        for name, value in variables.items()
        if (named := environment.server_in(name, value)) in addresses and named
    }
    return Address(LOOPBACK, proxy_port), redirected
