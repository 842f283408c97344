"""The readable part of a signed token: JSON in base64, as in a JWT, and perhaps compressed, as in a session cookie."""

import binascii
import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from otel_agent_replay.model import lazy_regex

# A dot before it marks compressed content. A timestamp or a signature follows.
_PAYLOAD = lazy_regex.pattern(r"(?:(?<![\w+/-])(?:ey|I[i-n]|W[y-z1-3])|(?<=\.)eJ)[\w+/-]++=*+(?=[.:][\w-])", re.ASCII)
_FROM_URL_SAFE, _TO_URL_SAFE = str.maketrans("-_", "+/"), str.maketrans("+/", "-_")
_SECRET_STEM = lazy_regex.pattern(r"pass|pw|secret|key|tok|cred|auth|cookie|srf|jwt|_pat|_sk")
_MAX_BYTES = 64 * 2**10


class Payload(NamedTuple):
    start: int
    end: int
    encoded: str
    text: str

    @property
    def is_compressed(self) -> bool:
        return self.encoded.startswith("eJ")

    def may_name_secret(self) -> bool:
        return bool(_SECRET_STEM.search(self.text.lower()))

    def encode(self, text: str, source: str) -> str:
        """Return another text in the encoding of this payload, which was found in `source`."""
        is_jwt = source.startswith(".eyJ", self.end) or source[self.start - 1 : self.start] == "."
        is_padded = self.encoded.endswith("=") or not (is_jwt or len(self.encoded) % 4)
        if is_padded and not self.encoded.endswith("="):  # Spaces fill the last group, so that both parsers take it.
            text += " " * (-len(text.encode()) % 3)
        data = zlib.compress(text.encode()) if self.is_compressed else text.encode()
        standard = binascii.b2a_base64(data, newline=False).decode()
        return standard if is_padded else standard.rstrip("=").translate(_TO_URL_SAFE)


def decode_base64(text: str) -> bytes:
    """Decode either alphabet, with or without padding."""
    return binascii.a2b_base64(text.translate(_FROM_URL_SAFE) + "==")


def find(text: str) -> Iterator[Payload]:
    for match in _PAYLOAD.finditer(text):
        try:
            data = decode_base64(match[0][: 2 * _MAX_BYTES])
            if match[0].startswith("eJ"):
                data = zlib.decompressobj().decompress(data, _MAX_BYTES)
            content = data.decode()
        except (ValueError, zlib.error):
            continue
        if content[:1] + content.rstrip()[-1:] in ("{}", "[]", '""'):
            yield Payload(*match.span(), match[0], content)
