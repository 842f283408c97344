"""Environment variables: those that the agent's own code reads by name, and those that configure an SDK."""

import os
import sys
import threading
from collections.abc import Iterable
from functools import lru_cache
from types import FrameType, ModuleType
from typing import Any

from otel_agent_replay._agent import boundary, handover
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import callers, lazy_regex
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.callers import Code
from otel_agent_replay.redact import names, secrets

_SDK_VARIABLE = lazy_regex.pattern(
    r"(OPENAI|AZURE|ANTHROPIC|GOOGLE|GEMINI|AWS)_.*|PG(HOST|PORT|USER|DATABASE)|.*_(URL|ENDPOINT|API_BASE|HOST|MODEL)"
    r"|COLUMNS|LINES|TERM|COLORTERM|NO_COLOR|FORCE_COLOR"  # These shape what is printed.
)
# These describe the machine, or its telemetry, and a replay may run on another.
_MACHINE_VARIABLE = lazy_regex.pattern(
    r"(OTEL|OTR|LANGSMITH|LANGFUSE)_.*|.*_(FILE|PATH|DIR|BUNDLE|PROFILE|CREDENTIALS|METADATA_.*)"
)
_OUR_VARIABLE = lazy_regex.pattern(r"OTR_.*|PYTHON(PATH|HASHSEED)|.*[,\s].*")


class _LastListing(threading.local):
    """Where `os.environ` was last listed. Copying all of it, as for a child process, does not count as reads."""

    position: tuple[int, int] | None = None


_last_listing = _LastListing()
# A variable that the program sets is not an input, since a replay sets it again.
set_by_agent = set(handover.received.variables_from_parent)
_started_with = frozenset(os.environ)


@lru_cache(maxsize=1024)
def matters_to_libraries(name: str) -> bool:
    return bool(names.certainty(name) or _SDK_VARIABLE.fullmatch(name)) and not _MACHINE_VARIABLE.fullmatch(name)


def describes_machine(name: str, live: str | None) -> bool:
    if live is None:
        return name.startswith("OTR_")
    return live.startswith(os.sep) or bool(_MACHINE_VARIABLE.fullmatch(name))


def _restore(name: str, value: str | None) -> None:
    """Give a variable its recorded value for libraries and child processes too.

    The agent acts on what it read: having seen a value, `setdefault` sets none.
    """
    if value is None:
        os.environb.pop(os.fsencode(name), None)
    elif "\0" not in value:
        os.environb[os.fsencode(name)] = os.fsencode(value)


def _is_own_option(frame: FrameType) -> bool:
    """Return whether click or typer is filling in an option of the agent's own command."""
    if frame.f_code.co_name != "resolve_envvar_value":
        return False
    callback = getattr(getattr(frame.f_locals.get("ctx"), "command", None), "callback", None)
    module = getattr(callback, "__module__", None) or ""
    file = getattr(sys.modules.get(module), "__file__", None)
    return file is not None and callers.classify(module, file) is Code.OWN


def inherited_names(of_agent: Iterable[str] = ()) -> set[str]:
    """Return the names of the variables that the process started with, or that a loader such as dotenv has set.

    `of_agent` are the current names of an agent in another process, which stand in for ours.
    """
    if names := set(of_agent):
        return {name for name in names - set_by_agent if not _OUR_VARIABLE.fullmatch(name)}
    current = {os.fsdecode(name) for name in list(os.environb)} - set_by_agent
    return {name for name in _started_with | current if not _OUR_VARIABLE.fullmatch(name)}


def _position(frame: FrameType) -> tuple[int, int]:
    return id(frame), frame.f_lasti


def install() -> None:
    secrets.learn_environment(os.environ)

    class Environ(type(os.environ)):  # type: ignore[misc]
        pass

    @patch(Environ, "__getitem__")
    def get(original: Any, self: Any, name: str) -> Any:
        if (scope := scopes.current()) is None or name in set_by_agent:
            return original(self, name)
        code, frame = callers.caller()
        is_read = code is Code.OWN or (
            code is Code.LIBRARY and isinstance(name, str) and (matters_to_libraries(name) or _is_own_option(frame))
        )
        if not is_read or _last_listing.position == _position(frame) or sys._getframe(2).f_code.co_name == "__iter__":
            return original(self, name)
        if code is Code.OWN and isinstance(name, str) and names.is_likely(name):
            secrets.variables_read.add(name)
        try:
            live = original(self, name)
        except KeyError:
            live = None
        value = boundary.active().read_env(name, scope, live)
        if value != live and not matters_to_libraries(name) and not describes_machine(name, live):
            _restore(name, value)
        if value is None:
            raise KeyError(name)
        return value

    @patch(Environ, "keys")
    def keys(original: Any, self: Any) -> Any:
        _last_listing.position = _position(callers.caller()[1])
        return original(self)

    @patch(Environ, "__setitem__")
    def set_(original: Any, self: Any, name: str, value: str) -> None:
        original(self, name, value)
        secrets.learn_variable(name, value)
        _note_change(name)

    @patch(Environ, "__delitem__")
    def delete(original: Any, self: Any, name: str) -> None:
        # `pop` deletes what it has just read, which may be a recorded variable that is unset in this process.
        if os.fsencode(name) in self._data or name in set_by_agent or self.get(name) is None:
            original(self, name)
        _note_change(name)

    os.environ.__class__ = Environ


def _note_change(name: str) -> None:
    """Note a change by the agent's own code. What a loader such as dotenv sets is external, so it stays recorded."""
    if callers.caller()[0] is Code.OWN:
        set_by_agent.add(name)


class _Variables(dict[str, Any]):
    is_from_file = False

    def get(self, name: str, default: Any = None) -> Any:
        value = super().get(name)
        is_set = any(os.fsencode(spelling) in os.environb for spelling in (name, name.upper()))
        # The environment wins over the file, so the file's value counts only where the environment has none.
        if (scope := scopes.current()) is not None and not (self.is_from_file and (is_set or value is None)):
            secrets.learn_variable(name.upper(), value or "")
            value = boundary.active().read_env(name.upper(), scope, value)
        return default if value is None else value


def install_pydantic_settings(settings: ModuleType) -> None:
    """Record each variable that pydantic-settings uses, since it reads the whole environment and `.env` at once."""

    @patch(settings.EnvSettingsSource, "__init__")
    def init(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        with scopes.muted():
            original(self, *args, **kwargs)
        self.env_vars = _Variables(self.env_vars)
        self.env_vars.is_from_file = isinstance(self, settings.DotEnvSettingsSource)
