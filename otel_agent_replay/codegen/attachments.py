"""The files in the directory beside a script: its binary content and its bookkeeping."""

import base64
import hashlib
import mimetypes
import re
from pathlib import Path
from typing import Any

from otel_agent_replay.codegen.literals import Invocation, non_empty, source
from otel_agent_replay.model.errors import OtrError

_MAX_INLINE_BYTES = 120
_BASE64 = re.compile(r"(data:([\w/+.-]+);base64,)?([A-Za-z0-9+/]{400,}={0,2})")
_DIGEST_LENGTH = 12
_NAMED_BY_DIGEST = re.compile(rf"[0-9a-f]{{{_DIGEST_LENGTH}}}\.\w+")
_BOOKKEEPING = re.compile(r"(run|earlier)(-\d+)?\.json")


def directory_of(script: Path) -> Path:
    return script.with_suffix(".files")


def is_generated(name: str) -> bool:
    return bool(_NAMED_BY_DIGEST.fullmatch(name) or _BOOKKEEPING.fullmatch(name))


def read(script: Path, name: str, *, checks_digest: bool = True) -> bytes:
    path = directory_of(script) / name
    try:
        content = path.read_bytes()
    except OSError as error:
        raise OtrError(
            f"Cannot read {path}: {error.strerror}. Keep that directory beside the script, under the script's name."
        ) from None
    if not (checks_digest and _NAMED_BY_DIGEST.fullmatch(name)):
        return content
    for version in content, content.replace(b"\r\n", b"\n"):  # Git may have taken it for text.
        if name.startswith(_digest(version)):
            return version
    raise OtrError(f"{path} is not the recorded content. Restore it, or give other content a name of your own.")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


class Attachments:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}

    def statement(self, value: Any, variable: str = "") -> str:
        """Format a value as a statement, or as an assignment to `variable`. Its binary content moves to `files`."""
        return source(self._extract(value), prefix=f"{variable} = " if variable else "")

    def _add(self, content: bytes, mime_type: str | None = None) -> str:
        name = _digest(content) + (mimetypes.guess_extension(mime_type or "") or ".bin")
        self.files[name] = content
        return name

    def _extract(self, value: Any) -> Any:
        """Return the value with large binary content replaced by calls that read it from `files`."""
        if isinstance(value, dict):
            return {key: self._extract(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self._extract(item) for item in value)
        if isinstance(value, Invocation):
            return Invocation(value.function, self._extract(value.arguments), self._extract(value.keywords))
        if isinstance(value, bytes) and len(value) > _MAX_INLINE_BYTES:
            return Invocation("run.file", [self._add(value)])
        if isinstance(value, str) and (match := _BASE64.fullmatch(value)) and not len(match[3]) % 4:
            content = base64.b64decode(match[3])
            if base64.b64encode(content).decode() == match[3] and len(set(match[3])) > 16:
                return Invocation("run.base64", [self._add(content, match[2])], non_empty({"prefix": match[1]}))
        return value
