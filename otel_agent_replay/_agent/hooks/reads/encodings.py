"""The encodings that the locale gives the standard streams and text files. A replay uses the recorded ones."""

import _locale  # `locale` would slow every start.
import builtins
import codecs
import io
import sys
from typing import Any

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.boundary import Read
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import scope as scopes


def install() -> None:
    boundary.active().read(Read("encodings", "", incidental=True, restore=_restore), scopes.process_scope(), _current)


def _streams() -> dict[str, io.TextIOWrapper]:
    streams = {"stdin": sys.__stdin__, "stdout": sys.__stdout__}
    return {name: stream for name, stream in streams.items() if isinstance(stream, io.TextIOWrapper)}


def _current() -> dict[str, str]:
    """A stream's has the form of `PYTHONIOENCODING`."""
    of_streams = {name: f"{stream.encoding}:{stream.errors}" for name, stream in _streams().items()}
    return of_streams | {"files": "utf-8" if sys.flags.utf8_mode else codecs.lookup(_locale.getencoding()).name}


def _restore(recorded: dict[str, str]) -> bool:
    current = _current()
    for name, stream in _streams().items():
        if recorded.get(name, current[name]) != current[name]:
            encoding, _, errors = recorded[name].partition(":")
            stream.reconfigure(encoding=encoding, errors=errors)
    if recorded["files"] != current["files"]:
        _set_default(recorded["files"])
    return False


def _set_default(default: str) -> None:
    @patch(builtins, "open")
    def open_(
        original: Any, file: Any, mode: str = "r", buffering: int = -1, encoding: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        is_default = "b" not in mode and encoding in (None, "locale")
        return original(file, mode, buffering, default if is_default else encoding, *args, **kwargs)

    @patch(io, "text_encoding")
    def text_encoding(original: Any, encoding: str | None, *_: int) -> str:
        return encoding or default

    io.open = builtins.open
