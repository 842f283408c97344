"""Reads what a TLS client asks for, before any handshake. See RFC 8446, section 4.1.2."""

from collections.abc import Iterator
from io import BytesIO
from typing import NamedTuple

HANDSHAKE = b"\x16"
_RECORD_HEADER_BYTES = 5
# The headers of the record and of the message, the version, and the random value.
_FIXED_BYTES = _RECORD_HEADER_BYTES + 4 + 2 + 32
_SERVER_NAME, _ALPN = b"\0\0", b"\0\x10"


class ClientHello(NamedTuple):
    server_name: str
    protocols: list[str]


def is_complete(data: bytes) -> bool:
    return len(data) >= _RECORD_HEADER_BYTES + int.from_bytes(data[3:_RECORD_HEADER_BYTES])


def parse(data: bytes) -> ClientHello:
    """What is malformed comes out empty, and is left for the handshake to refuse."""
    stream = BytesIO(data[_FIXED_BYTES:])
    *_, listed = (_vector(stream, size) for size in (1, 2, 1, 2))  # The session, ciphers and compression come first.
    stream, extensions = BytesIO(listed), {}
    while kind := stream.read(2):
        extensions[kind] = _vector(stream, 2)
    name = _vector(BytesIO(extensions.get(_SERVER_NAME, b"")[3:]), 2)
    return ClientHello(name.decode("latin-1").lower(), list(_protocols(BytesIO(extensions.get(_ALPN, b"")[2:]))))


def _vector(stream: BytesIO, length_bytes: int) -> bytes:
    return stream.read(int.from_bytes(stream.read(length_bytes)))


def _protocols(stream: BytesIO) -> Iterator[str]:
    while protocol := _vector(stream, 1):
        yield protocol.decode("latin-1")
