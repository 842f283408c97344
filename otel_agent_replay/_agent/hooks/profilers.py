"""Keeps a profiled agent from crashing on Python 3.11.0 to 3.11.2 (python/cpython#101975).

There a profiler leaves a resumed generator with a stale stack depth, and the garbage collector then visits freed
objects. The hooks resume many generators. While a trace function is set, each instruction resets that depth.
"""

import sys
from types import ModuleType
from typing import Any

from otel_agent_replay._agent.hooks.patching import patch, patch_native

_IS_AFFECTED = sys.version_info < (3, 11, 3)
# Called with a frame, "call" and None, it returns None. It is native, so it adds no entry to a profile.
_TRACE_NOTHING: Any = getattr


def install() -> None:
    if _IS_AFFECTED:

        @patch(sys, "setprofile")
        def setprofile(original: Any, function: Any, /) -> None:
            _set_tracing(is_on=function is not None)
            original(function)


def install_cprofile(lsprof: ModuleType) -> None:
    def switch(original: Any, /, *args: Any, **kwargs: Any) -> None:
        _set_tracing(is_on=original.__name__ == "enable")
        original(*args, **kwargs)

    if _IS_AFFECTED:
        patch_native(lsprof, "Profiler.enable", switch)
        patch_native(lsprof, "Profiler.disable", switch)


def _set_tracing(*, is_on: bool) -> None:
    if sys.gettrace() in (None, _TRACE_NOTHING):
        sys.settrace(_TRACE_NOTHING if is_on else None)
