"""Decides the calls that name a socket address. The command may reach its own sockets, and the runner's.

Landlock has no network rules before Linux 6.7, and then only for ports, on any host.
"""

import _socket
import errno
import os
import struct

from otel_agent_replay.model.supervision import REDIRECTS, SOUGHT
from otel_agent_replay.runner.supervisor import files
from otel_agent_replay.runner.supervisor.seccomp import ALLOW, EQUALS, FAIL, NONZERO, NOTIFY, Refusal, Rule, Syscall

_AF_UNSPEC, _AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK = 0, 1, 2, 10, 16
_IPPROTO_SCTP = 132
_MAX_ADDRESS_SIZE, _MMSGHDR_SIZE, _MAX_MESSAGES = 128, 64, 1024
_LISTENING = "0A"
_WILDCARD_HOSTS = ("0.0.0.0", "::")
# The `sockaddr` of port 0 on loopback.
_PRIVATE_ADDRESSES = {
    _AF_INET: struct.pack("<H2x4B", _AF_INET, 127, 0, 0, 1),
    _AF_INET6: struct.pack("<H6x15xB", _AF_INET6, 1),
}
# What follows the port in a `sockaddr` of 127.0.0.1.
_LOOPBACK_HOSTS = {_AF_INET: bytes([127, 0, 0, 1]), _AF_INET6: bytes(14) + bytes([255, 255, 127, 0, 0, 1])}
# Libraries use these for their own purposes: to look up a user or a host, to log, or to find a
# desktop. They are refused, but that is not a divergence.
_SYSTEM_SERVICES = (
    *(f"/run/{name}/" for name in "avahi-daemon dbus nscd nslcd samba systemd user".split()),
    *("/dev/log", "/var/lib/samba/", "/var/lib/sss/", "/tmp/.X11-unix/", "@/tmp/.X11-unix/"),
)
_DNS_PORT = 53

RULES: list[Rule] = [
    # SCTP can connect through `setsockopt`.
    ("socket", FAIL + errno.EPROTONOSUPPORT, (2, EQUALS, _IPPROTO_SCTP)),
    *(("socket", ALLOW, (0, EQUALS, family)) for family in (_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK)),
    ("socket", FAIL + errno.EAFNOSUPPORT, None),
    # The sending calls take an address for a datagram, and for TCP Fast Open.
    ("sendto", NOTIFY, (5, *NONZERO)),
    *((name, NOTIFY, None) for name in ("bind", "connect", "sendmsg", "sendmmsg")),
]


class NetworkPolicy:
    def __init__(self, file_policy: files.FilePolicy, replay_directory: str) -> None:
        self._files = file_policy
        self._redirects = f"{replay_directory}/{REDIRECTS}"
        # The inodes of the sockets that the command has bound.
        self._bound_inodes: set[int] = set()
        # The TCP ports and the socket files to which they were bound.
        self._bound_names: set[int | str] = set()

    def decide(self, call: Syscall) -> None:
        socket_link = f"/proc/{call.pid}/fd/{call.integer(0)}"
        for pointer, address in _addresses(call):
            family = int.from_bytes(address[:2], "little")
            if call.name == "bind":
                self._confine_bind(call, family, address, _is_udp(socket_link))
                self._bound_inodes.add(os.stat(socket_link).st_ino)
            elif family == _AF_UNIX:
                self._check_unix(call, address[2:])
            elif family in (_AF_INET, _AF_INET6):
                host, port = _host_and_port(family, address)
                try:
                    self._check_internet(call, host, port, is_udp := _is_udp(socket_link))
                except Refusal:
                    if not (proxy_port := self._redirected_port(port, is_udp, call.name == "connect")):
                        raise
                    call.write(pointer + 2, proxy_port.to_bytes(2, "big") + _LOOPBACK_HOSTS[family])
                    self._bound_inodes.add(os.stat(socket_link).st_ino)  # A datagram's reply is sent to it.
            # Connecting to AF_UNSPEC disconnects. Sending to it does send.
            elif family != _AF_NETLINK and (family, call.name) != (_AF_UNSPEC, "connect"):
                raise Refusal(errno.EAFNOSUPPORT)
        call.allow()

    def _redirected_port(self, port: int, is_udp: bool, is_connecting: bool) -> int:
        """Return the proxy's port for what is sent to this one, or 0. That catches clients which ignore a proxy."""
        if not os.path.exists(self._redirects):
            return 0
        protocol = "udp" if is_udp else "tcp"
        with open(self._redirects) as lines:
            ours = {int(fields[1]): int(fields[2]) for fields in map(str.split, lines) if fields[0] == protocol}
        return ours.get(port, ours.get(0, 0) if is_connecting else 0)

    def _confine_bind(self, call: Syscall, family: int, address: bytes, is_udp: bool) -> None:
        """Move a server to a free loopback port, so that it neither blocks the real one nor gets real clients."""
        if family in _PRIVATE_ADDRESSES:
            private = _PRIVATE_ADDRESSES[family]
            if not is_udp:  # The port is chosen here, so that it is known before the server listens, and after.
                port = _free_port(family)
                self._bound_names.add(port)
                private = private[:2] + port.to_bytes(2, "big") + private[4:]
            if not address.startswith(private):
                call.write(call.arguments[1], private[: len(address)])
        elif family == _AF_UNIX and (name := _socket_file(address[2:])):
            path = files.resolve(call.pid, name, follow=False)
            if not self._files.is_disposable(path):
                raise Refusal(errno.EACCES, "write", path)
            self._bound_names.add(path)

    def _check_unix(self, call: Syscall, name: bytes) -> None:
        if file := _socket_file(name):
            target = files.resolve(call.pid, file)
            is_allowed = target in self._bound_names or self._files.is_in_replay_directory(target)
            # The sandbox may hide the real socket, or this machine may not run the server.
            if not is_allowed and (self._files.is_disposable(target) or not os.path.exists(target)):
                raise Refusal(errno.ENOENT, SOUGHT, "" if target.startswith(_SYSTEM_SERVICES) else target)
        else:
            target = os.fsdecode(name.replace(b"\0", b"@"))
            is_allowed = self._bound_inodes.issuperset(_abstract_sockets(target))
        if not is_allowed:
            is_reported = not target.startswith(_SYSTEM_SERVICES)
            raise Refusal(errno.EACCES, "network", f"a native client ({target})" if is_reported else "")

    def _check_internet(self, call: Syscall, host: str, port: int, is_udp: bool) -> None:
        # Connecting a UDP socket sends nothing. Programs do it to learn their own address.
        kind, target = "network", "" if is_udp and call.name == "connect" else f"a native client ({host}:{port})"
        if port == _DNS_PORT:
            kind, target = SOUGHT, "a host that it looks up"
        if not host.startswith("127.") and host not in ("::1", *_WILDCARD_HOSTS):
            raise Refusal(errno.ENETUNREACH, kind, target)
        receivers = _receivers("udp" if is_udp else "tcp", host, port)
        if not receivers and port in self._bound_names:
            raise Refusal(errno.ECONNREFUSED)
        if not receivers or not self._bound_inodes.issuperset(receivers):
            raise Refusal(errno.ECONNREFUSED, kind, target)


def _is_udp(socket_link: str) -> bool:
    return os.getxattr(socket_link, "system.sockprotoname").startswith(b"UDP")


def _free_port(family: int) -> int:
    probe = _socket.socket(family)
    try:
        probe.bind(("127.0.0.1" if family == _AF_INET else "::1", 0))
        return int(probe.getsockname()[1])
    finally:
        probe.close()


def _addresses(call: Syscall) -> list[tuple[int, bytes]]:
    """Return each address that a call names, with its place in the caller's memory."""
    arguments = call.arguments
    if call.name in ("bind", "connect"):
        buffers = [(arguments[1], call.integer(2))]
    elif call.name == "sendto":
        buffers = [(arguments[4], call.integer(5))]
    else:
        count = min(call.integer(2), _MAX_MESSAGES) if call.name == "sendmmsg" else 1
        headers = (call.read(arguments[1] + number * _MMSGHDR_SIZE, 12) for number in range(count))
        buffers = [struct.unpack("=Qi", header) for header in headers]
    return [(start, call.read(start, min(size, _MAX_ADDRESS_SIZE))) for start, size in buffers if start and size > 0]


def _socket_file(name: bytes) -> str:
    """Return a Unix socket's path. It is empty for an abstract socket, whose name begins with NUL."""
    return os.fsdecode(name.partition(b"\0")[0])


def _host_and_port(family: int, address: bytes) -> tuple[str, int]:
    return _host(address[4:8] if family == _AF_INET else address[8:24]), int.from_bytes(address[2:4], "big")


def _host(packed: bytes) -> str:
    text = _socket.inet_ntop(_AF_INET if len(packed) == 4 else _AF_INET6, packed)
    return text.removeprefix("::ffff:") if "." in text else text


def _receivers(protocol: str, host: str, port: int) -> set[int]:
    """Return the inodes of this machine's sockets that could get what is sent to a loopback address."""
    inodes = set()
    for table in filter(os.path.exists, (f"/proc/net/{protocol}", f"/proc/net/{protocol}6")):
        with open(table) as rows:
            next(rows)
            for fields in map(str.split, rows):
                if protocol == "tcp" and fields[3] != _LISTENING:
                    break  # The listening ones come first.
                hex_host, hex_port = fields[1].split(":")
                if int(hex_port, 16) == port:
                    words = (bytes.fromhex(hex_host[start : start + 8]) for start in range(0, len(hex_host), 8))
                    bound_to = _host(b"".join(word[::-1] for word in words))
                    if bound_to == host or bound_to in _WILDCARD_HOSTS or host in _WILDCARD_HOSTS:
                        inodes.add(int(fields[9]))
    return inodes


def _abstract_sockets(name: str) -> set[int]:
    """Return the inodes of the sockets bound to this name, without the connections that they have accepted."""
    connected = b"03"
    with open("/proc/net/unix", "rb") as table:
        rows = [row.removesuffix(b"\n").split(maxsplit=7) for row in table]
    named = (row for row in rows if row[7:] == [os.fsencode(name)])
    return {int(row[6]) for row in named if row[5] != connected or int(row[4], 16) == _socket.SOCK_DGRAM}
