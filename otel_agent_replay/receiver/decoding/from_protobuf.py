"""An OTLP request in protobuf, parsed in pieces, so that memory does not follow its size."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError

from otel_agent_replay.receiver.decoding import wire
from otel_agent_replay.receiver.decoding.signals import RECORD_DEPTH, BadRecord, Rejected, Signal
from otel_agent_replay.receiver.decoding.wire import MEMBERS, RESOURCES

PIECE_BYTES = 4 * 2**20
PIECE_RECORDS = 4096
_SURELY_SMALL = 2**16  # However dense, this much is parsed whole in little memory.
_WORTH_COUNTING = 2**20

# What a group by resource and a group by scope hold beside their members, and some of those members.
_Group = tuple[bytes, bytes, list[memoryview]]


def pieces(signal: Signal, body: bytes | bytearray) -> Iterator[Any | Rejected]:
    """Requests that together hold every sound record. Raises `DecodeError` if records cannot be told apart."""
    if len(body) <= _SURELY_SMALL and (whole := _parsed(signal, bytes(body))) is not None:
        yield whole
        return
    piece: list[_Group] = []
    size = count = 0
    for resource, scope, record in _records(signal, memoryview(body)):
        if isinstance(record, Rejected):
            yield record
            continue
        if not piece or piece[-1][0] is not resource or piece[-1][1] is not scope:
            piece.append((resource, scope, []))
            size += len(resource) + len(scope)
        piece[-1][2].append(record)
        size += len(record)
        count += 1
        if size >= PIECE_BYTES or count >= PIECE_RECORDS:
            yield from _parse(signal, piece)
            piece, size, count = [], 0, 0
    if piece:
        yield from _parse(signal, piece)


def members(group: memoryview, key: int = MEMBERS) -> Iterator[memoryview]:
    return (content for found, content, _ in wire.fields(group) if found == key)


def _records(signal: Signal, body: memoryview) -> Iterator[tuple[bytes, bytes, memoryview | Rejected]]:
    for by_resource in members(body, RESOURCES):
        resource = _heading(by_resource, signal.by_resource, 1)
        for by_scope in members(by_resource):
            scope = _heading(by_scope, signal.by_scope, 2)
            if isinstance(resource, bytes) and isinstance(scope, bytes):
                for record in members(by_scope):
                    yield resource, scope, _mended(signal, record) if len(record) > _WORTH_COUNTING else record
            elif count := sum(1 for _ in members(by_scope)):
                fault = scope if isinstance(resource, bytes) else resource
                yield b"", b"", Rejected(signal, f"its resource or scope is at fault: {fault!s}", count)


def _heading(group: memoryview, message: Any, depth: int) -> bytes | BadRecord:
    """All of a group but its members. A schema URL comes after them, so this takes a pass of its own."""
    heading = bytearray()
    for key, _, whole in wire.fields(group):
        if key != MEMBERS:
            heading += whole
    if len(heading) < 200:  # Too short to nest past the limit.
        with suppress(DecodeError):
            message.FromString(bytes(heading))
            return bytes(heading)
    try:
        return wire.mended(memoryview(heading), message, depth)
    except BadRecord as fault:
        return fault


def _parse(signal: Signal, piece: list[_Group]) -> Iterator[Any | Rejected]:
    if (request := _parsed(signal, b"".join(_joined(*group) for group in piece))) is not None:
        yield request
        return
    request = signal.request()
    for resource, scope, records in piece:
        sound = []
        for record in records:
            checked = _sound(signal, record)
            if isinstance(checked, Rejected):
                yield checked
            else:
                sound.append(checked)
        request.MergeFromString(_joined(resource, scope, sound))
    yield request


def _sound(signal: Signal, record: memoryview) -> memoryview | Rejected:
    if _parsed(signal, _joined(b"", b"", [record])) is not None:
        return record
    mended = _mended(signal, record)
    if isinstance(mended, Rejected) or _parsed(signal, _joined(b"", b"", [mended])) is not None:
        return mended
    return Rejected(signal, "it is not valid protobuf")


def _mended(signal: Signal, record: memoryview) -> memoryview | Rejected:
    try:
        return memoryview(wire.mended(record, signal.record, RECORD_DEPTH))
    except BadRecord as fault:
        return Rejected(signal, str(fault))


def _joined(resource: bytes, scope: bytes, records: list[memoryview]) -> bytes:
    by_scope = wire.field(MEMBERS, scope, *(wire.field(MEMBERS, record) for record in records))
    return wire.field(RESOURCES, resource, by_scope)


def _parsed(signal: Signal, body: bytes) -> Any | None:
    try:
        return signal.request.FromString(body)
    except DecodeError:
        return None
