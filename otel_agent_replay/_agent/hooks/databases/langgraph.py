"""LangGraph's checkpointers and stores, whatever their backend. Each call of one is a step."""

import inspect
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from otel_agent_replay._agent.boundary import END
from otel_agent_replay._agent.hooks import functions
from otel_agent_replay._agent.hooks.calls import begin, call_muted_async, do_nothing
from otel_agent_replay._agent.hooks.databases import statements
from otel_agent_replay._agent.hooks.databases.session import RoundTrip, Session, State
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay._agent.hooks.reads import read_value
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model import values
from otel_agent_replay.model.call import Call

# The operation that each method is shown as. Each also has an async variant, prefixed with `a`.
_SAVER_METHODS = {
    "get_tuple": "LOAD",
    "list": "LIST",
    "get_transcript": "LOAD",
    "get_delta_channel_history": "LOAD",
    "put": "SAVE",
    "put_writes": "WRITE",
    "delete_thread": "DELETE",
    "delete_for_runs": "DELETE",
    "copy_thread": "COPY",
    "prune": "PRUNE",
    "setup": "CREATE",
}
_STORE_METHODS = {
    "get": "GET",
    "search": "SEARCH",
    "put": "PUT",
    "delete": "DELETE",
    "list_namespaces": "LIST",
    "batch": "BATCH",
    "setup": "CREATE",
}
_KEY_FIELDS = ("thread_id", "checkpoint_ns", "checkpoint_id")
_CONFIGS = ("config", "parent_config")
# Channels that only say which node is next.
_ROUTING = ("branch:", "join:", "__no_writes__")
_TAG = "$langgraph"


def _checkpoint_key(config: Any) -> State | None:
    """Return the ids in a config. The rest of it is callbacks and clients."""
    return config and {key: value for key, value in config.get("configurable", {}).items() if key in _KEY_FIELDS}


def _describe_checkpointer_call(operation: str, arguments: State) -> Call:
    """Describe a call. A save is matched by its thread and changed channels, and a replay compares their values."""
    saved = None
    location = _checkpoint_key(arguments.pop("config", None)) or {}
    # A subgraph's namespace holds the id of its task.
    graph = "|".join(part.partition(":")[0] for part in (location.pop("checkpoint_ns", None) or "").split("|"))
    if "checkpoint" in arguments:
        channels, changed = arguments["checkpoint"].get("channel_values", {}), arguments.get("new_versions", ())
        saved = {name: _comparable(channels[name], is_history=True) for name in sorted(changed) if name in channels}
        arguments = {"step": arguments["metadata"].get("step"), "channels": sorted(arguments.get("new_versions", ()))}
    elif "writes" in arguments:
        saved = {}
        for channel, value in arguments["writes"]:
            saved.setdefault(channel, []).append(_comparable(value, is_history=False))
        arguments = {"channels": sorted({channel for channel, _ in arguments["writes"]})}
    elif "before" in arguments:
        arguments["before"] = _checkpoint_key(arguments["before"])
    if operation in ("SAVE", "WRITE"):
        location.pop("checkpoint_id", None)
    fields = {key: value for key, value in (location | {"graph": graph} | arguments).items() if value not in (None, "")}
    call = statements.call("langgraph", operation, "checkpoint", fields, setup=operation == "CREATE")
    call.details = {name: value for name, value in (saved or {}).items() if not name.startswith(_ROUTING)} or None
    return call


def _comparable(value: Any, *, is_history: bool) -> Any:
    """Return a channel's value without the ids, times and token counts that LangChain adds.

    Each checkpoint repeats the whole conversation, so of that only the length and the last message are kept.
    """
    if _is_message(value):
        calls = [[call["name"], call["args"]] for call in getattr(value, "tool_calls", ())]
        parts = {"name": value.name, "tool_calls": calls, "artifact": getattr(value, "artifact", None)}
        return {value.type: value.content} | {name: part for name, part in parts.items() if part}
    if type(value) in (list, tuple):
        if is_history and len(value) > 1 and all(map(_is_message, value)):
            return {"messages": len(value), "last": _comparable(value[-1], is_history=False)}
        return [_comparable(item, is_history=is_history) for item in value]
    if type(value) is dict:
        return {key: _comparable(item, is_history=is_history) for key, item in value.items()}
    if isinstance(value, BaseException):
        return type(value).__name__
    if type(value).__module__ == "langgraph.types":
        parts = {name: getattr(value, name) for name in ("node", "arg", "value", "update") if hasattr(value, name)}
        return _comparable(parts, is_history=True)
    if type(value).__module__.startswith("langchain_core.documents"):
        return {"document": getattr(value, "page_content", None), "metadata": value.metadata}
    return value


def _is_message(value: Any) -> bool:
    return any(cls.__name__ == "BaseMessage" and cls.__module__.startswith("langchain") for cls in type(value).__mro__)


def _describe_store_call(operation: str, arguments: State) -> Call:
    # `ttl` may be a sentinel that means the default.
    fields = {key: value for key, value in arguments.items() if type(value).__name__ != "NotProvided"}
    return statements.call("langgraph", operation, "store", fields, setup=operation == "CREATE")


def _is_in_memory(owner: Any) -> bool:
    """Return whether a checkpointer or a store ends with the process. A subclass may write anywhere."""
    session = getattr(getattr(owner, "conn", None), "_otr_session", None)
    if getattr(session, "address", None) == {"database": ":memory:"}:
        return True
    has_file = hasattr(getattr(owner, "storage", None), "filename")
    return type(owner).__module__ in ("langgraph.checkpoint.memory", "langgraph.store.memory") and not has_file


def _serialize(owner: Any, value: Any) -> Any:
    kind = type(value).__name__
    if kind == "CheckpointTuple":
        keys = {name: _checkpoint_key(getattr(value, name)) for name in _CONFIGS}
        configs = {name: key and {"configurable": key} for name, key in keys.items()}
        return {_TAG: kind} | {name: _serialize(owner, item) for name, item in (value._asdict() | configs).items()}
    if kind in ("Item", "SearchItem"):
        return {_TAG: kind, **value.dict()}
    if not values.has_opaque(encoded := values.encode(value)):
        return values.Encoded(encoded)
    if type(value) is dict:
        return {key: _serialize(owner, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_serialize(owner, item) for item in value)
    # The checkpointer can serialize what we cannot, such as a `Send`.
    with suppress(Exception):
        return {_TAG: "serialized", "data": owner.serde.dumps_typed(value)}
    return value


def _restore(owner: Any, value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_restore(owner, item) for item in value)
    if type(value) is not dict:
        return value
    fields = {key: _restore(owner, item) for key, item in value.items() if key != _TAG}
    match value.get(_TAG):
        case "serialized":
            return owner.serde.loads_typed(fields["data"])
        case "CheckpointTuple":
            from langgraph.checkpoint.base import CheckpointTuple

            return CheckpointTuple(**fields)
        case "Item" | "SearchItem" as kind:
            from langgraph.store import base

            return getattr(base, kind)(**fields | {"namespace": tuple(fields["namespace"])})
    return fields


def _lazily(items: Callable[[], Iterable[Any]]) -> Generator[Any, None, None]:
    yield from items()


def _hook_method(cls: type, name: str, describe: Callable[[State], Call]) -> None:
    method = getattr(cls, name)
    signature = functions.signature_of(method)

    def trip(owner: Any, args: tuple[Any, ...], kwargs: State) -> RoundTrip:
        def call() -> Call:
            return describe(dict([*signature.bind(owner, *args, **kwargs).arguments.items()][1:]))

        def serialize(live: Any) -> State:
            return {"result": _serialize(owner, live)} | ({"in_memory": True} if _is_in_memory(owner) else {})

        return RoundTrip(call, serialize, lambda output: _restore(owner, output["result"]))

    is_async = inspect.iscoroutinefunction(method)
    dispatch: Any = Session.dispatch_async if is_async else Session.dispatch

    def hook(original: Any, self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return dispatch(Session(), trip(self, args, kwargs), lambda: original(self, *args, **kwargs))

    def list_hook(original: Any, self: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        results = _lazily(partial(original, self, *args, **kwargs))
        if (active_call := begin(trip(self, args, kwargs).describe)) is None:
            yield from results
            return
        live: Any = END

        def advance() -> Any:
            nonlocal live
            live = next(results, END)
            return END if live is END else _serialize(self, live)

        try:
            active_call.answer(lambda: None)
            while (recorded := active_call.next(advance)) is not END:
                yield _restore(self, recorded) if live is END else live
        finally:
            with scopes.muted():
                results.close()
            active_call.close()

    async def list_hook_async(original: Any, self: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        results = original(self, *args, **kwargs)
        active_call = begin(trip(self, args, kwargs).describe)
        live: Any = END

        async def advance() -> Any:
            nonlocal live
            live = await anext(results, END)
            return live if live is END or active_call is None else _serialize(self, live)

        try:
            if active_call:
                await active_call.answer_async(do_nothing)
            while (recorded := await (active_call.next_async(advance) if active_call else advance())) is not END:
                yield _restore(self, recorded) if live is END else live
        finally:
            with scopes.muted():
                await results.aclose()
            if active_call:
                active_call.close()

    if name in ("list", "alist"):
        patch(cls, name)(list_hook if name == "list" else list_hook_async)
    else:
        patch(cls, name, is_async=is_async)(hook)


def _hook_class_tree(base: Any, methods: dict[str, str], describe: Callable[[str, State], Call]) -> None:
    """Hook `base`, its subclasses, and subclasses that are defined later."""

    def hook_class(cls: Any) -> None:
        for method, operation in methods.items():
            for name in (method, f"a{method}"):
                if inspect.isfunction(vars(cls).get(name)):
                    _hook_method(cls, name, partial(describe, operation))
        for subclass in cls.__subclasses__():
            hook_class(subclass)

    def init_subclass(cls: Any, /, **options: Any) -> None:
        super(base, cls).__init_subclass__(**options)
        hook_class(cls)

    hook_class(base)
    base.__init_subclass__ = classmethod(init_subclass)


def install(checkpoint: ModuleType) -> None:
    _hook_class_tree(checkpoint.BaseCheckpointSaver, _SAVER_METHODS, _describe_checkpointer_call)


def install_ids(ids: ModuleType) -> None:
    @patch(ids, "uuid6")
    def generate(original: Any, *args: Any, **kwargs: Any) -> Any:
        """Record checkpoint ids. Task and interrupt ids derive from them, and must match those in a recorded load."""
        return ids.UUID(read_value("checkpoint id", lambda: str(original(*args, **kwargs)), from_libraries=True))


def install_store(store: ModuleType) -> None:
    _hook_class_tree(store.BaseStore, _STORE_METHODS, _describe_store_call)


def install_batching(batch: ModuleType) -> None:
    """Mute the batching task, which does the work of calls that are already steps."""
    patch(batch, "_run")(call_muted_async)
