"""Finds the process at the other end of a loopback connection, so that the proxy serves only its own agent."""

import os
import socket
import struct
import sys
from contextlib import suppress

import psutil

# See sock_diag(7). Reading /proc/net/tcp instead would take several milliseconds.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_HEADER = struct.Struct("=IHHII")
_UID_AND_INODE = struct.Struct("=80xII")
_ANY = 0xFFFFFFFF


class Peers:
    def __init__(self, ancestor: int, token: str) -> None:
        """The agent's processes descend from `ancestor`. An orphan is known by a variable whose value is `token`."""
        self._ancestor, self._token = ancestor, token
        self._latest: psutil.Process | None = None

    def process_of(self, connection: socket.socket) -> psutil.Process | None:
        """Return the agent's process that made the connection, or None if a stranger did."""
        client, server = connection.getpeername(), connection.getsockname()
        try:
            user, inode = _look_up(client, server)
        except OSError:
            return next((each for each in self._own() if _has_connection(each, client, server)), None)
        with suppress(OSError):  # A new connection most often comes from the last one's process, or from the newest.
            if self._latest and _has_socket(self._latest.pid, inode) and self._latest.is_running():
                return self._latest
        hidden = []
        for pid in sorted(psutil.pids(), reverse=True) if inode else ():
            try:
                if _has_socket(pid, inode) and self._is_own(process := psutil.Process(pid)):
                    self._latest = process
                    return process
            except PermissionError:
                hidden.append(pid)
            except (OSError, psutil.Error):
                continue
        # A program may hide its descriptors even from its own user. Then the user is all that can be checked.
        is_possible = hidden and user == os.geteuid()
        return next((each for each in self._own() if each.pid in hidden), None) if is_possible else None

    def _own(self) -> list[psutil.Process]:
        return list(filter(self._is_own, psutil.process_iter()))

    def _is_own(self, process: psutil.Process) -> bool:
        if process.pid == os.getpid():  # A request for the proxy itself would go round for ever.
            return False
        with suppress(psutil.Error):
            pid = process.ppid()
            while pid > 1 and pid != self._ancestor:
                pid = psutil.Process(pid).ppid()
            return pid == self._ancestor or self._token in process.environ().values()
        return False


def _look_up(client: tuple[str, int], server: tuple[str, int]) -> tuple[int, int]:
    """Return the user and the inode of the client's socket. Raises `OSError` where the kernel does not tell."""
    if sys.platform != "linux":
        raise OSError("only Linux has sock_diag")
    ends = struct.pack("!HH16s16s", client[1], server[1], socket.inet_aton(client[0]), socket.inet_aton(server[0]))
    query = struct.pack("=BBxxI36sIII", socket.AF_INET, socket.IPPROTO_TCP, _ANY, ends, 0, _ANY, _ANY)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(query), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0) + query)
        reply = kernel.recv(4096)
    if _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
        raise OSError("the socket was not found")
    user, inode = _UID_AND_INODE.unpack_from(reply)
    return user, inode


def _has_socket(pid: int, inode: int) -> bool:
    for descriptor in reversed(os.listdir(f"/proc/{pid}/fd")):
        with suppress(FileNotFoundError):
            if os.readlink(f"/proc/{pid}/fd/{descriptor}") == f"socket:[{inode}]":
                return True
    return False


def _has_connection(process: psutil.Process, client: tuple[str, int], server: tuple[str, int]) -> bool:
    with suppress(psutil.Error):
        ends = ((each.laddr[1:], each.raddr[1:]) for each in process.net_connections("tcp"))
        return (client[1:], server[1:]) in ends
    return False
