"""MySQL's text protocol: a server's packets as plain data and back, and a statement as standard SQL."""

import re
import struct
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

Result = dict[str, Any]

# A larger result is read in several steps, so that an unbuffered cursor still needs little memory.
_MAX_ROWS, _MAX_BYTES = 10_000, 8 * 2**20
_OK, _NULL, _EOF = 0x00, 0xFB, 0xFE
_EOF_SIZE = 5
_MORE_RESULTS = 8
_INTEGER_SIZES = {0xFC: 2, 0xFD: 3, 0xFE: 8}
# A column's character set, length, type, flags and decimals.
_COLUMN_TYPE = struct.Struct("<xHIBHBxx")
# TINYINT to BIGINT.
_INTEGER_TYPES = (1, 2, 3, 8, 9)
_PLAIN_INTEGER = re.compile(rb"0|-?[1-9]\d*")

_QUOTED = re.compile(
    r"""'(?>[^'\\]++|\\.|'')*+'|"(?>[^"\\]++|\\.|"")*+"|`[^`]*+`|(?:--\s|#)[^\n]*+|/\*.*?\*/""", re.DOTALL
)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPES = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a", "%": "\\%", "_": "\\_"}


def standard_sql(statement: str) -> str:
    """Rewrite backslash escapes and `#` comments, which would mislead what redacts and classifies a statement."""

    def rewrite(match: re.Match[str]) -> str:
        token, first = match[0], match[0][0]
        if first in "'\"":
            return _ESCAPE.sub(
                lambda escape: first * 2 if escape[1] == first else _ESCAPES.get(escape[1], escape[1]), token
            )
        return f"--{token[1:]}" if first == "#" else token

    return _QUOTED.sub(rewrite, statement) if "\\" in statement or "#" in statement else statement


class _Fields:
    """Reads a packet's length-encoded fields."""

    def __init__(self, packet: bytes, position: int = 0) -> None:
        self._packet, self._position = packet, position

    def take(self, size: int) -> bytes:
        self._position += size
        return self._packet[self._position - size : self._position]

    def integer(self) -> int:
        first = self.take(1)[0]
        return int.from_bytes(self.take(_INTEGER_SIZES[first]), "little") if first in _INTEGER_SIZES else first

    def string(self) -> bytes | None:
        if self._packet[self._position] == _NULL:
            self._position += 1
            return None
        return self.take(self.integer())

    def rest(self) -> bytes:
        return self._packet[self._position :]


def _integer(number: int) -> bytes:
    return bytes([number]) if number < _NULL else b"\xfe" + number.to_bytes(8, "little")


def _string(value: Any) -> bytes:
    if value is None:
        return bytes([_NULL])
    data = value if isinstance(value, bytes) else str(value).encode(errors="surrogateescape")
    return _integer(len(data)) + data


def _text(data: bytes | None) -> str:
    return (data or b"").decode(errors="surrogateescape")


def _cell(data: bytes | None, column_type: int) -> Any:
    if data is None:
        return None
    if column_type in _INTEGER_TYPES and _PLAIN_INTEGER.fullmatch(data):
        return int(data)
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _is_eof(packet: bytes) -> bool:
    return packet[0] == _EOF and len(packet) <= _EOF_SIZE


def _eof(warnings: int = 0, status: int = 0) -> bytes:
    return struct.pack("<BHH", _EOF, warnings, status)


async def read(next_packet: Callable[[], Awaitable[bytes]], *, has_begun: bool) -> list[bytes]:
    """Read a result, or a large one's next rows."""
    packets = []
    if not has_begun:
        packets.append(await next_packet())
        if packets[0][0] == _OK:
            return packets
        packets += [await next_packet() for _ in range(_Fields(packets[0]).integer() + 1)]
    size = 0
    for _ in range(_MAX_ROWS):
        packets.append(await next_packet())
        size += len(packets[-1])
        if _is_eof(packets[-1]) or size > _MAX_BYTES:
            break
    return packets


def parse(packets: list[bytes], begun: Result | None) -> Result:
    """Convert what `read` gave. `begun` is the earlier part of the same result, if there is one."""
    if begun:
        result = {"columns": begun["columns"], "types": begun["types"], "offset": rows_so_far(begun)}
    elif packets[0][0] == _OK:
        fields = _Fields(packets[0], 1)
        result = {"rowcount": fields.integer(), "lastrowid": fields.integer()}
        result["status"], result["warnings"] = struct.unpack("<HH", fields.take(4))
        return result | {"message": _text(fields.rest())}
    else:
        count = _Fields(packets[0]).integer()
        result = {"columns": [], "types": []}
        for fields in map(_Fields, packets[1 : count + 1]):
            _, _, table, _, name, _ = (_text(fields.string()) for _ in range(6))
            result["columns"].append(name)
            result["types"].append([table, *_COLUMN_TYPE.unpack(fields.take(_COLUMN_TYPE.size))])
        packets = packets[count + 2 :]
    if _is_eof(packets[-1]):
        _, result["warnings"], result["status"] = struct.unpack("<BHH", packets[-1])
        packets = packets[:-1]
    types = [column_type for _, _, _, column_type, _, _ in result["types"]]
    result["rows"] = [[_cell(row.string(), column_type) for column_type in types] for row in map(_Fields, packets)]
    return result


def build(result: Result) -> Iterator[bytes]:
    if "rows" not in result:
        counts = _integer(result["rowcount"]) + _integer(result["lastrowid"])
        message = result["message"].encode(errors="surrogateescape")
        yield bytes([_OK]) + counts + struct.pack("<HH", result["status"], result["warnings"]) + message
        return
    if "offset" not in result:
        yield _integer(len(result["columns"]))
        for name, (table, *column_type) in zip(result["columns"], result["types"], strict=True):
            yield b"".join(map(_string, ("def", "", table, table, name, name))) + _COLUMN_TYPE.pack(*column_type)
        yield _eof()
    yield from (b"".join(map(_string, row)) for row in result["rows"])
    if not has_more_rows(result):
        yield _eof(result["warnings"], result["status"])


def rows_so_far(result: Result) -> int:
    return int(result.get("offset", 0)) + len(result.get("rows", ()))


def has_more_rows(result: Result) -> bool:
    return "status" not in result


def has_more(result: Result) -> bool:
    """Return whether the server has more rows or another result to send."""
    return has_more_rows(result) or bool(result["status"] & _MORE_RESULTS)
