"""Distinguishes the agent's own code from libraries, and names call sites, by inspecting the stack."""

import linecache
import os
import re
import sys
import zlib
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from types import CodeType, FrameType, ModuleType
from typing import Any

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.model import scope as scopes

TAG_SEPARATOR = "#"
_LAYOUT = lazy_regex.pattern(r"""\s+#.*|[\s'",]""")
_JAVASCRIPT_LAYOUT = lazy_regex.pattern(r"""\s//.*|[\s'",;]""")
_foreign_modules: dict[str, None] = {}


class Code(Enum):
    """Whose code a frame is running."""

    OWN = auto()
    LIBRARY = auto()
    # Acts for its caller: most of the standard library, and libraries that only fetch or hold values.
    TRANSPARENT = auto()
    # Reads values for its own use, and never for a prompt.
    HOUSEKEEPING = auto()


_HOUSEKEEPING = frozenset(
    """
    _frozen_importlib _frozen_importlib_external argparse bdb coverage ctypes dotenv gettext http importlib inspect
    linecache locale logging loguru mimetypes multiprocessing netrc opentelemetry pdb pkgutil platform runpy site
    socket socketserver ssl structlog subprocess sysconfig tokenize traceback urllib warnings wsgiref zipimport
    zoneinfo
    """.split()
)
_SCHEDULERS = frozenset({"asyncio", "concurrent", "threading"})
_VALUE_LIBRARIES = frozenset(
    "arrow attr attrs dateutil decouple environs faker humanize nanoid pendulum pydantic pytz shortuuid ulid".split()
)
# These send a program's own telemetry, which is not part of what the agent does.
_TELEMETRY = (
    "opentelemetry.exporter.",
    "opentelemetry.sdk._shared_internal",
    "opentelemetry.sdk.trace.export",
    "agents.tracing.processors",
    "ddtrace.internal.",
    "langfuse._task_manager.",
    "langsmith._internal._background_thread",
    "posthog.",
    "sentry_sdk.transport",
)
_TELEMETRY_MODULES = {module.removesuffix(".") for module in _TELEMETRY}

# Logs are not part of what the agent does, and their lines carry times that no replay repeats.
LOGGERS = ("logging", "loguru.", "structlog.", "opentelemetry.")
# Unlike OpenTelemetry's instrumentations, these never call the agent's ordinary code.
_LOG_WRITERS = ("logging.", "loguru._handler.", "structlog._output.", "opentelemetry.sdk.trace.export.")

_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_OUR_PACKAGE = __name__.partition(".")[0]
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
# Python 3.12 gave comprehensions no frame of their own, and a recording should outlive an upgrade.
_COMPREHENSION = lazy_regex.pattern(r"(\.<locals>)?\.?<(list|set|dict)comp>")

_own_packages: set[str] = set()
_classified: dict[tuple[str, str], Code] = {}


def mark_as_own(module: str) -> None:
    """Treat an installed package as the agent's own code."""
    if (package := module.partition(".")[0]) not in _own_packages:
        _own_packages.add(package)
        _classified.clear()


def classify(module: str, file: str) -> Code:
    if (code := _classified.get((module, file))) is None:
        code = _classified[module, file] = _classify(module, file)
    return code


def _classify(module: str, file: str) -> Code:
    package = module.partition(".")[0]
    if package == _OUR_PACKAGE:
        return Code.TRANSPARENT
    installed = _INSTALLED.search(file)
    if not installed and not file.startswith((_STANDARD_LIBRARY, "<frozen ")):
        return Code.OWN
    if installed and package == "__main__":  # Started with -m.
        package = re.split(r"[/\\.]", file[installed.end() :])[0]
    if package in _own_packages and package != "__main__":
        return Code.OWN
    if package in _HOUSEKEEPING or file.startswith("<frozen importlib"):
        return Code.HOUSEKEEPING
    if package in _VALUE_LIBRARIES or not (installed or package in _SCHEDULERS):
        return Code.TRANSPARENT
    return Code.LIBRARY


def own_modules() -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield the name, file and namespace of each loaded module that is the agent's own code."""
    # Our start-up module and an environment's console scripts lie outside site-packages, and are not the agent's.
    our_directory = os.path.dirname(os.path.dirname(__file__)) + os.sep
    for name, module in list(sys.modules.items()):
        if not issubclass(type(module), ModuleType):
            continue
        namespace = ModuleType.__getattribute__(module, "__dict__")  # Plain access would load a lazy module.
        file = namespace.get("__file__")
        if file is None and name == "__main__":  # Python removes it once the script has run.
            file = getattr(namespace.get("__loader__"), "path", None)
        if not isinstance(file, str) or classify(name, file) is not Code.OWN:
            continue
        path = os.path.abspath(file)
        if not path.startswith(our_directory) and os.path.isfile(path) and not _is_console_script(name, path):
            yield name, path, namespace
    yield from ((path, path, {}) for path in list(_foreign_modules))


def add_foreign_module(path: str) -> None:
    """Count a file among the agent's own modules, in a process that records or replays for another runtime."""
    _foreign_modules[path] = None


def foreign_modules() -> list[str]:
    return list(_foreign_modules)


def module_count() -> int:
    """Return a number that changes whenever `own_modules` may have."""
    return len(sys.modules) + len(_foreign_modules)


def _is_console_script(module: str, path: str) -> bool:
    """An environment may be reached through a link, while its scripts name the interpreter by its real path."""
    directories = os.path.dirname(path), os.path.dirname(sys.executable)
    with scopes.muted():
        return module in ("__main__", "__mp_main__") and len(set(map(os.path.realpath, directories))) == 1


def libraries_loaded() -> list[str]:
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return [
        name
        for name, file in files.items()
        if isinstance(file, str) and "__main__" not in name and classify(name, file) is not Code.OWN
    ]


def code_of(frame: FrameType) -> Code:
    key = frame.f_globals.get("__name__") or "", frame.f_code.co_filename
    return _classified.get(key) or classify(*key)


def site_of(frame: FrameType) -> str:
    """Return the frame's function name. It has no line number, so that edits elsewhere do not change it."""
    return function_name(frame.f_globals.get("__name__"), frame.f_code)


def function_name(module: str | None, code: CodeType) -> str:
    function = code.co_qualname
    if "comp>" in function:
        function = _COMPREHENSION.sub("", function) or "<module>"
    return function if module in ("__main__", "__mp_main__") else f"{module}:{function}"


def caller() -> tuple[Code, FrameType]:
    """Return the nearest frame that is not transparent, and its classification."""
    frame, transparent = sys._getframe(1), Code.TRANSPARENT  # An enum's members are slow to look up.
    while (code := code_of(frame)) is transparent:
        if frame.f_back is None:
            return Code.HOUSEKEEPING, frame
        frame = frame.f_back
    return code, frame


def frame_outside(*packages: str) -> FrameType:
    """Return the nearest frame outside the standard library, this package and `packages`."""
    frame = sys._getframe(1)
    while frame.f_back is not None:
        package = (frame.f_globals.get("__name__") or "").partition(".")[0]
        if package != _OUR_PACKAGE and (
            code_of(frame) is Code.OWN or (package not in sys.stdlib_module_names and package not in packages)
        ):
            break
        frame = frame.f_back
    return frame


def is_called_from(modules: tuple[str, ...]) -> bool:
    """Return whether a module with one of these prefixes is on the stack between here and the agent's own code."""
    frame: FrameType | None = sys._getframe(1)
    own = Code.OWN
    while frame is not None:
        module = frame.f_globals.get("__name__") or ""
        key = module, frame.f_code.co_filename
        if (_classified.get(key) or classify(*key)) is own:
            return False
        if module.startswith(modules):
            return True
        frame = frame.f_back
    return False


def is_logging() -> bool:
    """Return whether a logging library is anywhere on the stack, even beyond a handler of the agent's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if f"{frame.f_globals.get('__name__')}.".startswith(_LOG_WRITERS):
            return True
        frame = frame.f_back
    return False


def is_importing() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def is_telemetry() -> bool:
    return not sys.modules.keys().isdisjoint(_TELEMETRY_MODULES) and is_called_from(_TELEMETRY)


def call_site_of(frame: FrameType) -> str:
    """Return `function#tag` for the line that reads a clock or draws a random value.

    The tag is a checksum of the line's text. So a read that is added to a function does not take the values of the
    existing ones, and a replay can tell which recorded reads have been moved or rewritten.
    """
    return f"{site_of(frame)}{TAG_SEPARATOR}{_line_tag(frame.f_code.co_filename, frame.f_lineno or 0)}"


def foreign_call_site(path: str, line: int) -> str:
    """Like `call_site_of`, for a JavaScript module. Its functions often have no names, so the file's is used."""
    return f"{os.path.basename(path)}{TAG_SEPARATOR}{_line_tag(path, line, is_foreign=True)}"


def loaded_call_sites() -> set[str]:
    """Return the name of every function in the agent's loaded modules, and every call site that one could have."""
    sites: set[str] = set()
    for module, path, _ in own_modules():
        if path in _foreign_modules:
            lines = range(1, len(linecache.getlines(path)) + 1)
            sites.update(foreign_call_site(path, line) for line in lines)
            continue
        try:
            pending = [compile("".join(linecache.getlines(path)), path, "exec", dont_inherit=True)]
        except (SyntaxError, ValueError):
            continue
        while pending:
            code = pending.pop()
            pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
            function = function_name(module, code)
            sites.add(function)
            sites.update(f"{function}{TAG_SEPARATOR}{_line_tag(path, line)}" for _, _, line in code.co_lines() if line)
    return sites


@lru_cache(maxsize=4096)
def _line_tag(file: str, line: int, *, is_foreign: bool = False) -> str:
    with scopes.muted():
        text = (_JAVASCRIPT_LAYOUT if is_foreign else _LAYOUT).sub("", linecache.getline(file, line))
    return f"{zlib.crc32(text.encode(errors='replace')) & 0xFFFF:04x}"
