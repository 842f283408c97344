"""A replay's name server. Every name has one address, to which a connection is then redirected to the proxy."""

import asyncio
import socket
import struct
from typing import Any

# It is reserved for documentation (RFC 5737). A loopback address would trip an agent's own guards.
_ADDRESS = socket.inet_aton("198.51.100.1")
_HEADER_BYTES = 12
_IPV4_QUESTION = b"\0\1\0\1"
_SUCCESS = 0x8180
# The question's name, type and class, a time to live, and the address.
_ANSWER = b"\xc0\x0c" + _IPV4_QUESTION + struct.pack("!IH", 60, len(_ADDRESS)) + _ADDRESS


class Resolver(asyncio.DatagramProtocol):
    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def datagram_received(self, data: bytes, address: Any) -> None:
        question = data[_HEADER_BYTES : data.find(b"\0", _HEADER_BYTES) + 1 + len(_IPV4_QUESTION)]
        answers = [_ANSWER] if question.endswith(_IPV4_QUESTION) else []
        header = data[:2] + struct.pack("!5H", _SUCCESS, 1, len(answers), 0, 0)
        self._transport.sendto(b"".join([header, question, *answers]), address)
