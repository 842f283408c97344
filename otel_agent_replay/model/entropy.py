"""The agent's latest draws from `os.urandom`. They are never recorded, and so differ in a replay."""

import binascii
from collections import deque
from contextlib import suppress

_PREFIX = 6
_draws: deque[bytes] = deque(maxlen=256)
# Whether any code has drawn, also a library's.
is_used = False
# While an earlier run is replayed, the ids that its own code should draw again.
issued_ids: list[str] = []


def take_issued(size: int) -> bytes:
    """Return the bytes of the first issued id that has this many, in hexadecimal or in base64, or b"" if none has."""
    for value in issued_ids:
        if draw := decode(value, size):
            issued_ids.remove(value)
            return draw
    return b""


def decode(text: str, size: int) -> bytes:
    """Return the bytes that a text spells in hexadecimal or in base64, or b"" unless there are this many."""
    with suppress(ValueError):
        standard = text.replace("-", "+").replace("_", "/")
        draw = bytes.fromhex(text) if len(text) == 2 * size else binascii.a2b_base64(f"{standard}==")
        if len(draw) == size and len(text) in (2 * size, (4 * size + 2) // 3):
            return draw
    return b""


def note(draw: bytes) -> None:
    if len(draw) >= _PREFIX:
        _draws.append(draw[:_PREFIX])


def is_in(text: str) -> bool:
    """Whether the text holds one of the draws, in hexadecimal or in base64."""
    standard = text.replace("-", "+").replace("_", "/")
    return any(
        draw.hex() in text or binascii.b2a_base64(draw, newline=False).decode() in standard for draw in list(_draws)
    )
