"""`--tool MOD:FUNC` and `--entry MOD:FUNC`: wraps a function as soon as its module defines it.

After the import would be too late. A script never finishes importing before it runs, and a module may put
its functions in a table as it goes.
"""

import inspect
import linecache
import os
import sys
from types import FunctionType, ModuleType
from typing import Any

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.hooks import functions, imports
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import callers
from otel_agent_replay.model.run import Kind
from otel_agent_replay.project.settings import parse_function_name

_FORWARDERS = {
    "plain": "def forward(*args, _otr, **kwargs): return _otr(*args, **kwargs)",
    "coroutine": "async def forward(*args, _otr, **kwargs): return await _otr(*args, **kwargs)",
    "generator": "def forward(*args, _otr, **kwargs): return (yield from _otr(*args, **kwargs))",
}

_requested: dict[tuple[str, str], Kind] = {}
_defined: set[tuple[str, str]] = set()


def install(tools: list[str], entries: list[str]) -> None:
    _requested.update({parse_function_name(name): "tool" for name in tools})
    _requested.update({parse_function_name(name): "agent" for name in entries})
    for name in entries:
        callers.mark_as_own(parse_function_name(name)[0])
    for module in {module for module, _ in _requested}:
        if module in sys.modules and module != "__main__":
            _watch(module, vars(sys.modules[module]))
        else:
            imports.before(module, lambda new_module: _watch(new_module.__name__, vars(new_module)))
    if _requested:
        watch_main(vars(sys.modules["__main__"]), sys.argv[0])
        imports.after("runpy", _hook_runpy)


def missing() -> list[str]:
    """Return the requested functions that this process has not defined."""
    return [f"{module}:{path}" for module, path in _requested if (module, path) not in _defined]


def _hook_runpy(runpy: ModuleType) -> None:
    """Watch the main module of `python -m` and of a spawned process."""

    @patch(runpy, "_run_code")
    def run_code(original: Any, code: Any, namespace: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        watch_main(namespace, code.co_filename)
        return original(code, namespace, *args, **kwargs)


def watch_main(namespace: dict[str, Any], script: str) -> None:
    dotted = "." + os.path.abspath(script).removesuffix(".py").replace(os.sep, ".")
    for module in {module for module, _ in _requested}:
        if module == "__main__" or dotted.endswith((f".{module}", f".{module}.__main__")):
            _watch(module, namespace)


def _watch(module: str, namespace: dict[str, Any]) -> None:
    for name in {path.partition(".")[0] for requested_module, path in _requested if requested_module == module}:
        if name not in namespace:
            namespace[name] = _Placeholder(module, name, namespace)
        elif not isinstance(namespace[name], _Placeholder):
            _wrap_definition(module, name, namespace)


class _Placeholder:
    """Occupies a name until `def` or `class` rebinds it. That frees this object, whose finalizer wraps the function."""

    def __init__(self, module: str, name: str, namespace: dict[str, Any]) -> None:
        self._location = module, name, namespace

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        module, name, namespace = self._location
        if not is_finalizing() and namespace.get(name, self) is not self:
            _wrap_definition(module, name, namespace)


def _wrap_definition(module: str, name: str, namespace: dict[str, Any]) -> None:
    for (requested_module, path), kind in _requested.items():
        head, *rest = path.split(".")
        if (requested_module, head) != (module, name):
            continue
        try:
            if rest:
                _wrap_method(namespace[name], rest, kind)
            else:
                namespace[name] = _wrap(namespace[name], kind, name)
        except (AttributeError, TypeError) as error:
            boundary.active().warn(f"{module}:{path} cannot be wrapped: {error}")
        _defined.add((module, path))


def _wrap_method(owner: Any, path: list[str], kind: Kind) -> None:
    for part in path[:-1]:
        owner = getattr(owner, part)
    method = inspect.getattr_static(owner, path[-1]) if isinstance(owner, type) else getattr(owner, path[-1])
    if isinstance(method, staticmethod | classmethod):
        setattr(owner, path[-1], type(method)(_wrap(method.__func__, kind, path[-1])))
    else:
        setattr(owner, path[-1], _wrap(method, kind, path[-1]))


def _wrap(function: Any, kind: Kind, name: str) -> Any:
    if functions.is_wrapped(function):
        return function
    if not inspect.isroutine(function):
        if type(function).__module__ == "functools" or hasattr(function, "__wrapped__"):
            return _wrap_in_place(function, kind, name) or function
        return function  # A framework has made a tool of it, and that framework's hook records it.
    return _wrap_in_place(function, kind, name) or functions.wrap(function, kind, name)


def _wrap_in_place(decorated: Any, kind: Kind, name: str) -> Any:
    """Make a decorated function forward to its wrapper, since the decorator may have put it in a registry.

    Return None if the function cannot be changed in place.
    """
    function = inspect.unwrap(decorated)
    if not isinstance(function, FunctionType) or function.__closure__ or inspect.isasyncgenfunction(function):
        return None
    code = function.__code__
    if not linecache.getline(code.co_filename, code.co_firstlineno).lstrip().startswith("@"):
        return None
    body = FunctionType(code, function.__globals__, function.__name__, function.__defaults__)
    body.__kwdefaults__ = function.__kwdefaults__
    functions.copy_annotations(function, body)
    if inspect.iscoroutinefunction(body):
        style = "coroutine"
    elif inspect.isgeneratorfunction(body):
        style = "generator"
    else:
        style = "plain"
    forwarder = compile(_FORWARDERS[style], code.co_filename, "exec").co_consts
    function.__code__ = next(constant for constant in forwarder if inspect.iscode(constant))
    function.__defaults__, function.__kwdefaults__ = None, {"_otr": functions.wrap(body, kind, name)}
    vars(function).update(__wrapped__=body, _otr_kind=kind)
    return decorated
