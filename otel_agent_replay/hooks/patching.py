"""Puts a hook in a function's place."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType
from typing import Any, TypeVar

from otel_agent_replay.core import callers

Hook = TypeVar("Hook", bound=Callable[..., Any])

# By the id of each module-level function that was replaced: that function, and what stands in its place.
_replaced: dict[int, tuple[Any, Any]] = {}


class _Builtin(staticmethod):  # type: ignore[type-arg]
    """Like the built-in that it replaces, it does not turn into a method when a class holds it, and it pickles."""

    def __reduce__(self) -> str:
        return str(self.__name__)


def patch(owner: Any, *names: str) -> Callable[[Hook], Hook]:
    """Decorates `hook(original, *args, **kwargs)`, and has `owner`'s functions of these names call it instead."""

    def install(hook: Hook) -> Hook:
        for name in names:
            original = getattr(owner, name)
            replacement = _wrap(original, hook)
            if not isinstance(owner, type):
                if isinstance(original, BuiltinFunctionType | _Builtin):
                    replacement = _Builtin(replacement)
                    replacement.__module__ = getattr(owner, "__name__", "")
                _replaced[id(original)] = original, replacement
                for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                    if owner is os and original in able:
                        able.add(replacement)
            setattr(owner, name, replacement)
        return hook

    return install


def _wrap(original: Callable[..., Any], hook: Callable[..., Any]) -> Any:
    async def hooked_async(*args: Any, **kwargs: Any) -> Any:
        return await hook(original, *args, **kwargs)

    def hooked(*args: Any, **kwargs: Any) -> Any:
        return hook(original, *args, **kwargs)

    return functools.wraps(original)(hooked_async if inspect.iscoroutinefunction(hook) else hooked)


def is_called_by_agent() -> bool:
    """For a hook to ask: did the agent's own code call the patched function, with nothing in between?"""
    frame = sys._getframe(2).f_back
    return frame is not None and callers.code_of(frame) is callers.Code.OWN


def rebind_imported_names() -> None:
    """`from time import time` may have run in the agent's modules before `instrument()` did."""
    for name, module in list(sys.modules.items()):
        namespace = getattr(module, "__dict__", {})
        file = namespace.get("__file__")
        if name == "__main__" or (isinstance(file, str) and callers.classify(name, file) is callers.Code.OWN):
            for key, value in list(namespace.items()):
                while isinstance(value, BuiltinFunctionType | FunctionType | _Builtin) and id(value) in _replaced:
                    value = namespace[key] = _replaced[id(value)][1]
