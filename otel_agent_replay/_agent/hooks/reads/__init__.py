"""Small external values that the agent's code and its libraries read."""

from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import TypeVar

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.boundary import Read
from otel_agent_replay.model import callers
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.callers import Code
from otel_agent_replay.model.scope import Scope

T = TypeVar("T")

# These move bytes and schedule work. What they read never reaches a prompt, and a replay bypasses most of their code.
_TRANSPORTS = frozenset(
    """
    aiohttp anyio asyncio concurrent daphne gunicorn h11 h2 httpcore httpcore2 httpx httpx2 hypercorn threading trio
    twisted urllib3 uvicorn uvloop waitress websockets
    """.split()
)
# The retry loop of the OpenAI, Anthropic and Groq SDKs, whose idempotency keys matching ignores.
_SDK_TRANSPORT = "._base_client"
# By scope and function. A library's thread may poll the clock for as long as the process lives.
_MAX_LIBRARY_READS = 10_000
_OWN, _LIBRARY = Code.OWN, Code.LIBRARY  # An enum's members are slow to look up.


def read_value(source: str, perform: Callable[[], T], *, from_libraries: bool = False) -> T:
    """Record or replay the value of `perform` if the agent's own code asks for it, also through the standard library.

    With `from_libraries`, so is a read by any library but a transport.
    """
    if (scope := scopes.current()) is None:
        return perform()
    return read_for(callers.caller()[1], scope, source, perform, from_libraries=from_libraries)


def read_for(
    frame: FrameType,
    scope: Scope,
    source: str,
    perform: Callable[[], T],
    *,
    from_libraries: bool,
    by_line: bool = False,
) -> T:
    """Like `read_value`, for the code that is running in `frame`.

    A library's reads are matched by function, which survives an upgrade. With `by_line`, each line has its own values.
    """
    code = callers.code_of(frame)
    if code is _OWN:
        return boundary.active().read(Read(source, callers.call_site_of(frame), has_call_site=True), scope, perform)
    if not from_libraries or code is not _LIBRARY or _is_transport(frame.f_globals.get("__name__") or ""):
        return perform()
    site = callers.site_of(frame)
    if by_line:
        site += f"+{frame.f_lineno - frame.f_code.co_firstlineno}"
    count = scope.library_reads[site] = scope.library_reads.get(site, 0) + 1
    if count > _MAX_LIBRARY_READS:
        return perform()
    return boundary.active().read(Read(source, site, incidental=True), scope, perform)


def read_at(site: str, source: str, perform: Callable[[], T], *, incidental: bool = False) -> T:
    """Record or replay the value of `perform` under the name `site`, whichever code is asking for it."""
    if (scope := scopes.current()) is None:
        return perform()
    return boundary.active().read(Read(source, site, incidental), scope, perform)


def is_application_code(frame: FrameType) -> bool:
    """Return whether a frame runs the agent's own code, or that of a library other than a transport."""
    code = callers.code_of(frame)
    return code is _OWN or (code is _LIBRARY and not _is_transport(frame.f_globals.get("__name__") or ""))


@cache
def _is_transport(module: str) -> bool:
    return module.partition(".")[0] in _TRANSPORTS or module.endswith(_SDK_TRANSPORT)
