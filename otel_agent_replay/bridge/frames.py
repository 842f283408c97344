"""The frames on the bridge's socket: two lengths, a JSON object, and raw bytes."""

import asyncio
import json
import struct
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

Message = dict[str, Any]
Frame = tuple[Message, bytes]
_HEADER = struct.Struct("<II")


def encode(message: Message, data: bytes = b"") -> bytes:
    text = json.dumps(message).encode()
    return _HEADER.pack(len(text), len(data)) + text + data


async def read(reader: asyncio.StreamReader) -> AsyncIterator[Frame]:
    """Yield the frames until the other side has gone."""
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            text_size, data_size = _HEADER.unpack(await reader.readexactly(_HEADER.size))
            yield json.loads(await reader.readexactly(text_size)), await reader.readexactly(data_size)
