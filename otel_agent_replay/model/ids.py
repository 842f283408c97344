"""The OTLP ids that stand for other tools' ids. An import and a look-up map an id in the same way."""

import base64
import hashlib
import re

# MLflow's prefixes, and Python's for a hex number.
_PREFIX = re.compile(r"^(?:trace:/[^/]+/)?(?:tr-|0x)?")
_HEX = re.compile("[0-9a-f]+")
# A UUID, and an X-Ray trace id after its version.
_GROUPED = re.compile("[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|1-[0-9a-f]{8}-[0-9a-f]{24}")
_BASE64 = re.compile("[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==")


def to_trace_id(text: str) -> str:
    return _to_id(text, 32)


def to_span_id(text: str) -> str:
    return _to_id(text, 16)


def without_prefix(text: str) -> str:
    return _PREFIX.sub("", text.strip().lower())


def _to_id(text: str, length: int) -> str:
    """Return the id's own hex digits if they fit. Otherwise hash it: the first digits of a UUID may be just a time."""
    digits = base64.b64decode(text).hex() if _BASE64.fullmatch(text) else without_prefix(text)
    if _GROUPED.fullmatch(digits):
        digits = digits.replace("-", "")[-32:]
    if not _HEX.fullmatch(digits):
        digits = text.strip()
    elif len(digits) <= length:
        return digits.zfill(length)
    return hashlib.sha256(digits.encode(errors="backslashreplace")).hexdigest()[:length]
