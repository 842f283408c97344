"""Connects to the real servers, as the agent would have: by the user's own proxy, exceptions and certificates."""

import asyncio
import base64
import ipaddress
import re
import ssl
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit
from weakref import WeakKeyDictionary

import h11

from otel_agent_replay.bridge.proxy import connection
from otel_agent_replay.bridge.proxy.addresses import Address, ip_address
from otel_agent_replay.bridge.proxy.connection import Connection, Headers

_PROXY_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_SOCKS_ADDRESS_BYTES = {1: 4, 4: 16}
# Less than servers keep an idle connection. If one closed it as we sent a request, that request would fail.
_POOL_SECONDS = 1.0


class Route(NamedTuple):
    """All that must be the same for a connection to serve another request."""

    scheme: str
    server: Address
    proxy: SplitResult | None
    # The certificates to trust, in DER, if they are not those of the bundle.
    roots: bytes = b""

    @property
    def asks_proxy(self) -> bool:
        """Whether requests go to the user's proxy as they are, and not through a tunnel."""
        return self.scheme == "http" and self.proxy is not None and not _is_socks(self.proxy)


class Upstream:
    def __init__(self, variables: Mapping[str, str], bundle: str) -> None:
        self._variables = variables
        # Loading a system's certificates takes tens of milliseconds, which the first call need not wait for.
        self._tls = ThreadPoolExecutor(1).submit(_trusting_bundle, bundle)
        self._routes: WeakKeyDictionary[Connection, Route] = WeakKeyDictionary()
        # The TLS connections that clients have left, each with the timer that closes it.
        self._pool: dict[Connection, asyncio.TimerHandle] = {}

    async def connect(self, route: Route, previous: Connection | None) -> Connection:
        """Return a connection for a client's request: its previous one, one that another has left, or a new one."""
        if previous and previous.is_idle and self._routes[previous] == route:
            return previous
        if previous:
            previous.close()
        if opened := next((left for left in self._pool if left.is_idle and self._routes[left] == route), None):
            self._pool.pop(opened).cancel()
        elif route.scheme == "https":
            opened = await self._secure(route.server, route.proxy, route.roots)
        elif route.proxy and route.asks_proxy:
            opened = await self._connect_to_proxy(route.proxy)
        else:
            opened = await self.tunnel(route.server, route.proxy)
        self._routes[opened] = route
        return opened

    def release(self, opened: Connection) -> None:
        """Keep a TLS connection for a moment, so that a client which connects for each call saves a handshake."""

        def close() -> None:
            self._pool.pop(opened, None)
            opened.close()

        seconds = opened.idle_since + _POOL_SECONDS - time.monotonic()
        if opened.is_idle and self._routes[opened].scheme == "https" and seconds > 0:
            self._pool[opened] = asyncio.get_running_loop().call_later(seconds, close)
        else:
            close()

    def proxy_for(self, scheme: str, server: Address) -> SplitResult | None:
        """Return the user's proxy for a server, if there is one."""
        proxy = self._variable(f"{scheme}_proxy") or self._variable("all_proxy")
        if not proxy or any(_is_excepted(server, entry) for entry in re.split(r"[,\s]+", self._variable("no_proxy"))):
            return None
        return urlsplit(proxy if "://" in proxy else f"http://{proxy}")

    def _variable(self, name: str) -> str:
        return (self._variables.get(name) or self._variables.get(name.upper(), "")).strip()

    async def tunnel(self, server: Address, proxy: SplitResult | None) -> Connection:
        """Return a connection that carries any bytes to the server."""
        opened = await self._connect_to_proxy(proxy) if proxy else await _connect(server)
        try:
            if proxy:
                await (_ask_socks if _is_socks(proxy) else _ask_to_connect)(opened, server, proxy)
        except BaseException:
            opened.close()
            raise
        return opened

    async def _secure(self, server: Address, proxy: SplitResult | None, roots: bytes = b"") -> Connection:
        """Return a TLS connection. Raises `ssl.SSLError` unless the server's certificate is valid."""
        opened = await self.tunnel(server, proxy)
        tls = _trusting(roots) if roots else await asyncio.wrap_future(self._tls)
        await opened.writer.start_tls(tls, server_hostname=server.host)
        return opened

    async def _connect_to_proxy(self, proxy: SplitResult) -> Connection:
        if proxy.scheme not in _PROXY_PORTS or not proxy.hostname:
            raise ConnectionError(f"otr cannot use a proxy of the kind {proxy.scheme}")
        address = Address(proxy.hostname, proxy.port or _PROXY_PORTS[proxy.scheme])
        return await (self._secure(address, None) if proxy.scheme == "https" else _connect(address))


def _trusting_bundle(bundle: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with suppress(OSError):  # A server that is then not verified is left to the client.
        context.load_verify_locations(bundle, ssl.get_default_verify_paths().capath)
    return context


@cache
def _trusting(roots: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=roots)
    return context


def _is_socks(proxy: SplitResult) -> bool:
    return proxy.scheme.startswith("socks")


def authorization(proxy: SplitResult) -> Headers:
    if proxy.username is None:
        return []
    return [("Proxy-Authorization", f"Basic {base64.b64encode(b':'.join(_login(proxy))).decode()}")]


def _login(proxy: SplitResult) -> list[bytes]:
    return [unquote(part or "").encode() for part in (proxy.username, proxy.password)]


async def _connect(server: Address) -> Connection:
    connect = asyncio.get_running_loop().create_connection
    delay = None if ip_address(server.host) else 0.25
    return await Connection.open(h11.CLIENT, connect, host=server.host, port=server.port, happy_eyeballs_delay=delay)


async def _ask_to_connect(opened: Connection, server: Address, proxy: SplitResult) -> None:
    headers = connection.encode([("Host", str(server)), *authorization(proxy)])
    request = h11.Request(method="CONNECT", target=str(server), headers=headers)
    opened.writer.write(h11.Connection(h11.CLIENT).send(request) or b"")
    status_line = (await opened.reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")[0].decode("latin-1")
    if not re.match(r"\S+ 2\d\d", status_line):
        raise ConnectionRefusedError(f"the proxy {proxy.hostname} answered {status_line}")


async def _ask_socks(opened: Connection, server: Address, proxy: SplitResult) -> None:
    """See RFC 1928 and RFC 1929."""

    async def ask(message: bytes, expected: int) -> None:
        opened.writer.write(message)
        if (await opened.reader.readexactly(2))[1] != expected:
            raise ConnectionRefusedError(f"the proxy {proxy.hostname} refused to connect")

    def with_length(text: bytes) -> bytes:
        return bytes([len(text)]) + text

    method = 0 if proxy.username is None else 2
    await ask(bytes([5, 1, method]), method)
    if method:
        await ask(b"\1" + b"".join(map(with_length, _login(proxy))), 0)
    await ask(b"\5\1\0\3" + with_length(server.host.encode()) + server.port.to_bytes(2), 0)
    _, kind = await opened.reader.readexactly(2)
    size = _SOCKS_ADDRESS_BYTES.get(kind) or (await opened.reader.readexactly(1))[0]
    await opened.reader.readexactly(size + 2)


def _is_excepted(server: Address, entry: str) -> bool:
    """Return whether an entry of NO_PROXY covers a server. It is `*`, a network, or a domain with an optional port."""
    with suppress(ValueError):
        network, address = ipaddress.ip_network(entry.strip("[]"), strict=False), ip_address(server.host)
        return address is not None and address in network
    domain = "." + entry.lower().lstrip("*.")
    return entry == "*" or (domain != "." and any(f".{name}".endswith(domain) for name in (server.host, str(server))))
