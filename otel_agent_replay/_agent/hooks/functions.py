"""Wraps a function so that each call of it is a step, whether it is sync or async, and returns or yields."""

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from otel_agent_replay._agent.boundary import END, ActiveCall
from otel_agent_replay._agent.hooks import earlier_runs, hosts
from otel_agent_replay._agent.hooks.calls import WITH_EFFECTS, begin, do_nothing
from otel_agent_replay.model import callers, values
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.run import Entry, Kind

Function = Callable[..., Any]

# The names of tools whose body runs in every replay. A framework's hook sees a call before the decorator does.
RERUN: set[str] = set()
# Entry functions by name. The recorded one may not be the one that the program calls first.
_entries: dict[str, Function] = {}
_RECEIVERS = ("self", "cls")
_FRAMEWORK_CONTEXTS = ("RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime", "Context")


def is_wrapped(function: Function) -> bool:
    return hasattr(function, "_otr_kind")


def wrap(
    function: Function, kind: Kind, name: str | None = None, *, rerun: bool = False, effects: bool = False
) -> Function:
    target = _WrappedFunction(function, kind, name or function.__name__, rerun)
    if effects:
        WITH_EFFECTS.add(target.name)
    wrapper = _make_wrapper(target)
    wrapper._otr_kind = kind  # type: ignore[attr-defined]
    if rerun:
        RERUN.add(target.name)
    if kind == "agent":
        _entries[target.name] = function
        callers.mark_as_own(function.__module__)
    return wrapper


def entry_call(entry: Entry) -> Callable[[], Any] | None:
    """Return the recorded call of an entry function, if it is defined and all its arguments can be supplied."""
    if entry.kind != "function" or (function := _entries.get(entry.name)) is None:
        return None
    signature = signature_of(function)
    if any(name in _RECEIVERS for name in signature.parameters) or entry.input.keys() - signature.parameters.keys():
        return None
    bound = signature.bind_partial()
    for name, value in entry.input.items():
        default = signature.parameters[name].default
        if not values.has_opaque(value):
            bound.arguments[name] = values.decode(value)
        elif entry.is_hosted and values.encode(default) == value:
            # A host has put in an object like the default, as Gradio does for `progress=gr.Progress()`.
            bound.arguments[name] = default
        else:
            return None
    return functools.partial(wrap(function, "agent", entry.name), *bound.args, **bound.kwargs)


def wrap_as(function: Function, call: Call) -> Function:
    """Wrap `function` for a single call, which a framework's hook has already described."""
    return _make_wrapper(_DescribedFunction(function, call))


def is_framework_context(value: Any) -> bool:
    """Return whether `value` is a framework's context. A tool may change state through it, so its body must run."""
    return any(cls.__name__ in _FRAMEWORK_CONTEXTS and cls.__module__ != "__main__" for cls in type(value).__mro__)


class _WrappedFunction:
    def __init__(self, function: Function, kind: Kind, name: str, rerun: bool) -> None:
        self.function = function
        self.kind = kind
        self.name = name
        self.rerun = rerun

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return signature_of(self.function)

    def begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[ActiveCall | None, Callable[[], Any]]:
        """Begin a call. Return the active call, if any, and the function that performs it."""
        is_hosted = self.kind == "agent" and hosts.is_called_by_host()
        starts_run = is_hosted and (scope := scopes.current()) is not None and scope.run.is_process

        def describe() -> Call | None:
            if (call := self._describe(args, kwargs, is_hosted)) and starts_run:
                from otel_agent_replay._agent.hooks.services import request_objects

                call.input = {name: request_objects.as_data(value) for name, value in call.input.items()}
            return call

        active_call = begin(describe)
        if active_call is None or active_call.recorded_call is None:
            return active_call, lambda: self.function(*args, **kwargs)
        recorded = active_call.recorded_call
        return active_call, lambda: self._call_as_recorded(recorded, self.signature.bind(*args, **kwargs).arguments)

    def _describe(self, args: tuple[Any, ...], kwargs: dict[str, Any], is_hosted: bool) -> Call | None:
        try:
            bound_arguments = self.signature.bind(*args, **kwargs).arguments
        except TypeError:  # Calling the function raises the same error.
            return None
        arguments = {name: value for name, value in bound_arguments.items() if name not in _RECEIVERS}
        contexts = [name for name, value in arguments.items() if is_framework_context(value)]
        if self.kind == "agent":
            modules = None if len(arguments) < len(bound_arguments) else hosts.module_of(self.function)
            return Call("agent", self.name, arguments, entry="function", is_hosted=is_hosted, modules=modules)
        arguments = {name: value for name, value in arguments.items() if name not in contexts}
        code = self.function, *(bound_arguments[name] for name in _RECEIVERS if name in bound_arguments)
        rerun = self.rerun or bool(contexts)
        return Call(self.kind, self.name, arguments, rerun=rerun, function=self.function, code=code)

    def _call_as_recorded(self, recorded: Call, live: dict[str, Any]) -> Any:
        """Call the recorded function. Arguments that could not be recorded, such as `self`, come from `live`."""
        function = _entries.get(recorded.name, self.function)
        bound = signature_of(function).bind_partial()
        for name in bound.signature.parameters:
            if name in recorded.input and not (values.has_opaque(recorded.input[name]) and name in live):
                bound.arguments[name] = values.decode(recorded.input[name])
            elif name in live and (name in _RECEIVERS or name in recorded.input):
                bound.arguments[name] = live[name]
        return function(*bound.args, **bound.kwargs)


class _DescribedFunction(_WrappedFunction):
    def __init__(self, function: Function, call: Call) -> None:
        super().__init__(function, call.kind, call.name, call.rerun)
        self.call = call
        call.function = call.function or function
        call.code = call.code or (function,)

    def _describe(self, args: tuple[Any, ...], kwargs: dict[str, Any], is_hosted: bool) -> Call:
        return self.call


def _make_wrapper(target: _WrappedFunction) -> Function:
    is_entry = target.kind == "agent"

    def plain(*args: Any, **kwargs: Any) -> Any:
        if is_entry:
            earlier_runs.serve("function", lambda: plain(*args, **kwargs))
        active_call, call = target.begin(args, kwargs)
        return call() if active_call is None else active_call.finish(call)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        if is_entry:
            await earlier_runs.serve_async("function", lambda: coroutine(*args, **kwargs))
        active_call, call = target.begin(args, kwargs)
        return await (call() if active_call is None else active_call.finish_async(call))

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        if is_entry:
            earlier_runs.serve("function", lambda: earlier_runs.exhaust(generator(*args, **kwargs)))
        active_call, call = target.begin(args, kwargs)
        return (yield from call() if active_call is None else _relay(active_call, call()))

    wrapper: Function = coroutine if inspect.iscoroutinefunction(target.function) else plain
    if inspect.isgeneratorfunction(target.function):
        wrapper = generator
    elif inspect.isasyncgenfunction(target.function):
        wrapper = _wrap_async_generator(target)
    return functools.update_wrapper(wrapper, target.function)


def _relay(active_call: ActiveCall, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Yield the generator's items as pieces of the step, and forward what the caller sends or throws."""
    returned = None

    def advance(resume: Function, value: Any) -> Any:
        nonlocal returned
        try:
            return resume(value)
        except StopIteration as stop:
            returned = stop.value
            return END

    active_call.answer(lambda: None)
    resume: tuple[Function, Any] = generator.send, None
    try:
        while (item := active_call.next(functools.partial(advance, *resume))) is not END:
            try:
                resume = generator.send, (yield item)
            except Exception as error:
                resume = generator.throw, error
        return returned
    finally:
        with scopes.using(active_call.body_scope):
            generator.close()
        active_call.close()


def _wrap_async_generator(target: _WrappedFunction) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        if target.kind == "agent":
            await earlier_runs.serve_async("function", lambda: earlier_runs.exhaust_async(wrapper(*args, **kwargs)))
        active_call, call = target.begin(args, kwargs)
        generator = call()

        async def advance(resume: Function, value: Any) -> Any:
            try:
                return await resume(value)
            except StopAsyncIteration:
                return END

        async def next_item(perform: Function) -> Any:
            return await (perform() if active_call is None else active_call.next_async(perform))

        if active_call:
            await active_call.answer_async(do_nothing)
        resume: tuple[Function, Any] = generator.asend, None
        try:
            while (item := await next_item(functools.partial(advance, *resume))) is not END:
                try:
                    resume = generator.asend, (yield item)
                except Exception as error:
                    resume = generator.athrow, error
        finally:
            if active_call is None:
                await generator.aclose()
            else:
                with scopes.using(active_call.body_scope):
                    await generator.aclose()
                active_call.close()

    return wrapper


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Return a signature without evaluating annotations.

    From Python 3.14 they are evaluated on access, and may name something that only a type checker imports.
    """
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def copy_annotations(source: Any, target: Any) -> None:
    if annotate := getattr(source, "__annotate__", None):
        target.__annotate__ = annotate
    else:
        target.__annotations__ = getattr(source, "__annotations__", {})
