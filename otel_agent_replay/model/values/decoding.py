"""Decodes typed JSON. Classes are looked up by name, and instances are filled in without calling `__init__`."""

import base64
import builtins
import collections
import datetime
import enum
import importlib
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from otel_agent_replay.model.values.encoding import AS_TEXT, TAG, is_data_class

_refuse: Callable[[str], NoReturn] | None = None


class Opaque:
    """A placeholder for a recorded value that cannot be rebuilt, such as a socket."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"<unrecorded {self._name}>"


def distrust(refuse: Callable[[str], NoReturn]) -> None:
    """From now on, call `refuse` for a value that would import a module, or whose class `encode` would not write."""
    global _refuse
    _refuse = refuse


def decode(value: Any) -> Any:
    if type(value) is list:
        return [decode(item) for item in value]
    if type(value) is not dict:
        return value
    if TAG not in value:
        return {key: decode(item) for key, item in value.items()}
    if value[TAG] in _SIMPLE:
        return _SIMPLE[value[TAG]](value["value"])
    return _WITH_CLASS[value[TAG]](value)


def find_class(name: str) -> Any:
    """Return the class named `module:qualified name`."""
    module, _, path = name.partition(":")
    if "<locals>" in path:
        return _find_local_class(module, path)
    if _refuse and name not in AS_TEXT and not _is_loaded(module, path):
        _refuse(f"a value is of the class {name}, which the agent has not loaded")
    target: Any = sys.modules.get(module) or importlib.import_module(module)
    for part in path.split("."):
        target = getattr(target, part)
    if not isinstance(target, type):
        raise TypeError(f"{name} is not a class")
    return target


def _is_loaded(module: str, path: str) -> bool:
    """Return whether the class is already imported. Avoids `getattr`, which makes a lazy module import it."""
    target: Any = sys.modules.get(module)
    for part in path.split("."):
        target = getattr(target, "__dict__", {}).get(part)
    return target is not None


def _find_local_class(module: str, path: str) -> type:
    """Return the newest class of this name. One defined inside a function cannot be imported."""
    stack: list[type] = [object]
    while stack:
        cls = stack.pop()
        if cls.__qualname__ == path and cls.__module__ == module:
            return cls
        stack += type.__subclasses__(cls)
    raise LookupError(f"{module}:{path} is defined inside a function that has not run")


def _time_parser(cls: Any) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        text, _, zone = text.rstrip("]").partition("[")
        moment = cls.fromisoformat(text)
        if not zone:
            return moment
        from zoneinfo import ZoneInfo

        zoned = moment.replace(tzinfo=ZoneInfo(zone))
        return zoned if zoned.utcoffset() == moment.utcoffset() else zoned.replace(fold=1)

    return parse


def _defaultdict(value: list[Any]) -> Any:
    factories = {factory.__name__: factory for factory in (int, float, str, list, set, dict)}
    return collections.defaultdict(factories.get(value[1]), decode(value[0]))


def _asgi_scope(value: dict[str, Any]) -> dict[str, Any]:
    """Its headers and query are stored as text, which redaction can read."""
    headers = [(name.encode("latin-1"), text.encode("latin-1")) for name, text in value["headers"]]
    return {**decode(value), "headers": headers, "query_string": value["query_string"].encode("latin-1")}


def _text(encoded: dict[str, Any]) -> Any:
    if encoded["class"] not in AS_TEXT:
        raise TypeError(f"{encoded['class']} is not made from text")
    return find_class(encoded["class"])(encoded["value"])


def _enum(encoded: dict[str, Any]) -> Any:
    cls = find_class(encoded["class"])
    if not issubclass(cls, enum.Enum):
        raise TypeError(f"{encoded['class']} is not an enum")
    return cls(decode(encoded["value"]))


def _numpy(encoded: dict[str, Any]) -> Any:
    value = encoded["value"]
    array = importlib.import_module("numpy").array(decode(value["items"]), value["dtype"]).reshape(value["shape"])
    return array if encoded["class"] == "numpy:ndarray" else array[()]


def _object(encoded: dict[str, Any]) -> Any:
    cls, fields, base = find_class(encoded["class"]), decode(encoded["value"]), decode(encoded.get("base"))
    if _refuse and not is_data_class(cls):
        _refuse(f"a value is of the class {encoded['class']}, which is not one for data")
    if isinstance(base, dict | list):
        instance = cls.__new__(cls)
        if isinstance(base, list):
            list.extend(instance, base)
        else:
            mapping = collections.OrderedDict if isinstance(instance, collections.OrderedDict) else dict
            for key, item in base.items():
                mapping.__setitem__(instance, key, item)
    elif base is not None:
        instance = type(base).__new__(cls, base)
    else:
        instance = cls.__new__(cls) if cls.__module__ == "types" else object.__new__(cls)
    _set_fields(instance, fields)
    if hasattr(cls, "__pydantic_fields_set__"):
        extra = decode(encoded.get("extra"))
        fields_set = {*fields, *(extra or ())} - set(encoded.get("unset", ()))
        object.__setattr__(instance, "__pydantic_fields_set__", fields_set)
        object.__setattr__(instance, "__pydantic_extra__", extra)
        object.__setattr__(instance, "__pydantic_private__", decode(encoded.get("private")))
    return instance


def _set_fields(instance: Any, fields: dict[str, Any]) -> None:
    for name, item in fields.items():
        member = getattr(type(instance), name, None) if isinstance(name, str) else None
        if type(member).__name__ in ("member_descriptor", "getset_descriptor"):
            member.__set__(instance, item)  # type: ignore[union-attr]
        else:
            vars(instance)[name] = item


def _error(encoded: dict[str, Any]) -> BaseException:
    cls, arguments = find_class(encoded["class"]), decode(encoded["value"])
    if issubclass(cls, BaseExceptionGroup):
        error: BaseException = BaseExceptionGroup.__new__(cls, *arguments)
    else:
        builtin: Any = next(base for base in cls.__mro__ if getattr(builtins, base.__name__, None) is base)
        if not issubclass(builtin, BaseException):
            raise TypeError(f"{encoded['class']} is not an exception")
        try:
            error = builtin.__new__(cls)
        except TypeError:  # A native base, such as ssl.SSLError, insists on its own.
            error = cls.__new__(cls)
    error.args = tuple(arguments)
    _set_fields(error, decode(encoded.get("fields", {})))
    if "cause" in encoded:
        error.__cause__ = decode(encoded["cause"])
    return error


_SIMPLE: dict[str, Callable[[Any], Any]] = {
    "int": lambda text: int(text, 16),
    "float": float,
    "complex": complex,
    "range": lambda bounds: range(*bounds),
    "dict": lambda pairs: {decode(key): decode(item) for key, item in pairs},
    "tuple": lambda items: tuple(decode(items)),
    "set": lambda items: set(decode(items)),
    "frozenset": lambda items: frozenset(decode(items)),
    "deque": lambda value: collections.deque(decode(value[0]), value[1]),
    "defaultdict": _defaultdict,
    "asgi scope": _asgi_scope,
    "bytes": base64.b64decode,
    "bytearray": lambda text: bytearray(base64.b64decode(text)),
    "memoryview": lambda text: memoryview(base64.b64decode(text)),
    "datetime": _time_parser(datetime.datetime),
    "date": _time_parser(datetime.date),
    "time": _time_parser(datetime.time),
    "timedelta": lambda parts: datetime.timedelta(*parts),
}
_WITH_CLASS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "opaque": lambda encoded: Opaque(encoded["class"]),
    "text": _text,
    "enum": _enum,
    "numpy": _numpy,
    "object": _object,
    "error": _error,
}
