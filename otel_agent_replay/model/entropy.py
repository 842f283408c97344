"""The agent's latest draws from `os.urandom`. They are never recorded, and so differ in a replay."""

import binascii
from collections import deque

_PREFIX = 6
_draws: deque[bytes] = deque(maxlen=256)
# Whether any code has drawn, also a library's.
is_used = False


def note(draw: bytes) -> None:
    if len(draw) >= _PREFIX:
        _draws.append(draw[:_PREFIX])


def is_in(text: str) -> bool:
    """Whether the text holds one of the draws, in hexadecimal or in base64."""
    standard = text.replace("-", "+").replace("_", "/")
    return any(
        draw.hex() in text or binascii.b2a_base64(draw, newline=False).decode() in standard for draw in list(_draws)
    )
