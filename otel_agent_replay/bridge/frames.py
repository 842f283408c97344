"""The frames on the bridge's socket: two lengths, a JSON object, and raw bytes."""

import asyncio
import json
import struct
from typing import Any

Message = dict[str, Any]
_HEADER = struct.Struct("<II")


def encode(message: Message, data: bytes = b"") -> bytes:
    text = json.dumps(message).encode()
    return _HEADER.pack(len(text), len(data)) + text + data


async def read(reader: asyncio.StreamReader) -> tuple[Message, bytes] | None:
    """Return the next frame, or None once the other side has gone."""
    try:
        text_size, data_size = _HEADER.unpack(await reader.readexactly(_HEADER.size))
        return json.loads(await reader.readexactly(text_size)), await reader.readexactly(data_size)
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
