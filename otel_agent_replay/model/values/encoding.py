"""Encodes Python values as typed JSON. It consumes no iterator and mutates nothing."""

import base64
import collections
import dataclasses
import datetime
import enum
import math
import sys
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from otel_agent_replay.model import callers
from otel_agent_replay.model.blob import Blob

TAG = "$type"
_CONTAINERS: tuple[type, ...] = (dict, list, tuple)
# How to get the built-in value of a subclass's instance, whatever conversions the subclass overrides.
_SCALARS: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes.__bytes__,
}
_MAX_DEPTH = 100
# Python refuses to print integers of thousands of digits.
_MAX_INTEGER_BITS = 4096
# Classes whose `str` is all that their constructor needs.
AS_TEXT = {
    "asyncpg.pgproto.pgproto:UUID",
    "bson.decimal128:Decimal128",
    "bson.objectid:ObjectId",
    "decimal:Decimal",
    "fractions:Fraction",
    "ipaddress:IPv4Address",
    "ipaddress:IPv4Interface",
    "ipaddress:IPv4Network",
    "ipaddress:IPv6Address",
    "ipaddress:IPv6Interface",
    "ipaddress:IPv6Network",
    "pathlib:PosixPath",
    "pathlib:PurePosixPath",
    "pydantic.networks:AnyUrl",
    "pydantic.networks:HttpUrl",
    "uuid:UUID",
}
# Modules of a library whose classes are plain values.
_VALUE_MODULES = frozenset(
    "bson.datetime_ms bson.dbref bson.max_key bson.min_key bson.regex bson.timestamp pymongo.results".split()
)
# What an exception holds outside its `args` and its `__dict__`.
_ERROR_FIELDS = {
    OSError: ("errno", "strerror", "filename", "filename2"),
    SystemExit: ("code",),
    UnicodeError: ("encoding", "object", "start", "end", "reason"),
    ImportError: ("msg", "name", "path"),
}


@dataclasses.dataclass(slots=True)
class Encoded:
    """Typed JSON that `encode` leaves as it is."""

    value: Any


class EncodedError(Exception):
    """An exception of another runtime, as typed JSON that `encode` leaves as it is."""

    def __init__(self, value: Any) -> None:
        self.value = value


def encode(value: Any) -> Any:
    return _encode(value, [])


def class_name(cls: type) -> str:
    module = {"__mp_main__": "__main__", "pathlib._local": "pathlib"}.get(cls.__module__, cls.__module__)
    # The hooks give the agent objects of their own, such as a SQLite connection. Their stored names must not change.
    module = module.replace("otel_agent_replay._agent.hooks.", "otel_agent_replay.hooks.")
    return f"{module}:{cls.__qualname__}"


def _tagged(tag: str, value: Any, cls: type | None = None) -> dict[str, Any]:
    return {TAG: tag, "value": value} if cls is None else {TAG: tag, "class": class_name(cls), "value": value}


def _encode(value: Any, ancestor_ids: list[int]) -> Any:
    cls = type(value)
    if value is None or cls is str or cls is bool:
        return value
    if cls is int:
        return value if value.bit_length() <= _MAX_INTEGER_BITS else _tagged("int", hex(value))
    if cls is float:
        return value if math.isfinite(value) else _tagged("float", repr(value))
    if cls is Encoded or issubclass(cls, EncodedError):
        return value.value
    if cls is Blob:
        return _encode(value.whole(), ancestor_ids)
    if len(ancestor_ids) >= _MAX_DEPTH or id(value) in ancestor_ids:
        return _tagged("opaque", None, cls)
    ancestor_ids.append(id(value))
    try:
        encode_kind = _encode_builtin if cls.__module__ == "builtins" else _encode_other
        return encode_kind(value, cls, ancestor_ids)
    except Exception:  # A property that raises, or a dict that another thread is changing.
        return _tagged("opaque", None, cls)
    finally:
        ancestor_ids.pop()


def _encode_builtin(value: Any, cls: type, ancestor_ids: list[int]) -> Any:
    if cls is list:
        return [_encode(item, ancestor_ids) for item in value]
    if cls is dict:
        if TAG not in value and all(type(key) is str for key in value):
            return {key: _encode(item, ancestor_ids) for key, item in value.items()}
        pairs = [[_encode(key, ancestor_ids), _encode(item, ancestor_ids)] for key, item in value.items()]
        return _tagged("dict", pairs)
    if cls in (tuple, set, frozenset):
        return _tagged(cls.__name__, [_encode(item, ancestor_ids) for item in value])
    if cls in (bytes, bytearray, memoryview):
        return _tagged(cls.__name__, base64.b64encode(bytes(value)).decode())
    if cls is complex:
        return _tagged("complex", repr(value))
    if cls is range:
        return _tagged("range", [value.start, value.stop, value.step])
    if isinstance(value, BaseException):
        return _encode_error(value, ancestor_ids)
    return _tagged("opaque", None, cls)


def _encode_other(value: Any, cls: type, ancestor_ids: list[int]) -> Any:
    name = class_name(cls)
    if isinstance(value, enum.Enum):
        return _tagged("enum", _encode(value.value, ancestor_ids), cls)
    if cls in (datetime.datetime, datetime.date, datetime.time):
        zone = getattr(getattr(value, "tzinfo", None), "key", None)
        return _tagged(cls.__name__, f"{value.isoformat()}[{zone}]" if zone else value.isoformat())
    if cls is datetime.timedelta:
        return _tagged("timedelta", [value.days, value.seconds, value.microseconds])
    if name in AS_TEXT:
        return _tagged("text", str(value), cls)
    if isinstance(value, BaseException):
        return _encode_error(value, ancestor_ids)
    if cls.__module__ == "numpy" and hasattr(value, "dtype") and value.dtype.kind in "biufcSU":
        array = {"dtype": str(value.dtype), "shape": list(value.shape), "items": _encode(value.tolist(), ancestor_ids)}
        return _tagged("numpy", array, cls)
    if cls is collections.deque:
        return _tagged("deque", [_encode(list(value), ancestor_ids), value.maxlen])
    if cls is collections.defaultdict and value.default_factory in (None, int, float, str, list, set, dict):
        factory = value.default_factory and value.default_factory.__name__
        return _tagged("defaultdict", [_encode(dict(value), ancestor_ids), factory])
    if not isinstance(value, type) and _is_record_class(cls):
        return _encode_object(value, _fields(value, cls), ancestor_ids)
    if issubclass(cls, tuple(_SCALARS)):
        return _encode_object(value, _scalar_fields(value, cls), ancestor_ids)
    return _tagged("opaque", None, cls)


def is_data_class(cls: type) -> bool:
    """Return whether a class's instances are encoded by their fields.

    A library's other objects are clients, sessions and sockets, which hold credentials and cannot be rebuilt.
    """
    return _is_record_class(cls) or issubclass(cls, tuple(_SCALARS))


def _is_record_class(cls: type) -> bool:
    if dataclasses.is_dataclass(cls) or any(hasattr(cls, mark) for mark in ("__pydantic_fields__", "__attrs_attrs__")):
        return True
    if cls in (types.SimpleNamespace, collections.OrderedDict, collections.Counter):
        return True
    if cls.__module__ in _VALUE_MODULES:
        return True
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return True
    real_bases = (base for base in cls.__mro__ if base.__module__ not in ("abc", "typing", "collections.abc"))
    return all(_is_own(base) or base in (object, *_SCALARS, *_CONTAINERS) for base in real_bases)


def _is_own(cls: type) -> bool:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if file is None:
        return cls.__module__ == "__main__"
    return callers.classify(cls.__module__, file) is callers.Code.OWN


def _fields(value: Any, cls: type) -> dict[str, Any]:
    fields = dict(getattr(value, "__dict__", {}))
    for base in cls.__mro__:
        for name, member in vars(base).items():
            is_slot = isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(base)
            if is_slot and not name.startswith("__"):
                with suppress(AttributeError):  # Not `getattr`, since `__getattr__` may fill an empty slot.
                    fields[name] = member.__get__(value)
    return fields


def _scalar_fields(value: Any, cls: type) -> dict[str, Any]:
    """Return the fields of a library's kind of string or number. One may lead to a whole document, so only scalars."""
    fields = {
        name: field if field is None or type(field) in (bool, *_SCALARS) else _opaque(type(field))
        for name, field in _fields(value, cls).items()
    }
    return fields | {"state": _opaque(cls)} if _is_rebuilt_natively(value) else fields


def _opaque(cls: type) -> Encoded:
    return Encoded(_tagged("opaque", None, cls))


def _encode_object(value: Any, fields: dict[str, Any], ancestor_ids: list[int]) -> dict[str, Any]:
    cls = type(value)
    encoded = _tagged("object", _encode(fields, ancestor_ids), cls)
    for builtin in (*_CONTAINERS, *_SCALARS):
        if isinstance(value, builtin):
            encoded["base"] = _encode(_SCALARS.get(builtin, builtin)(value), ancestor_ids)
    if hasattr(cls, "__pydantic_fields__") and hasattr(value, "__pydantic_fields_set__"):
        state = {
            "unset": [name for name in fields if name not in value.__pydantic_fields_set__] or None,
            "extra": getattr(value, "__pydantic_extra__", None),
            "private": getattr(value, "__pydantic_private__", None),
        }
        encoded.update({key: _encode(item, ancestor_ids) for key, item in state.items() if item is not None})
    return encoded


def _encode_error(error: BaseException, ancestor_ids: list[int]) -> dict[str, Any]:
    cls = type(error)
    fields = _fields(error, cls)
    for base, names in _ERROR_FIELDS.items():
        if isinstance(error, base):
            fields.update({name: field for name in names if (field := getattr(error, name, None)) is not None})
    encoded = _tagged("error", _encode(list(error.args), ancestor_ids), cls)
    if (message := str(error)) != (error.args[0] if len(error.args) == 1 else None):
        encoded["message"] = message
    if fields:
        encoded["fields"] = _encode(fields, ancestor_ids)
    if isinstance(error.__cause__, Exception) and not _is_rebuilt_natively(error.__cause__):
        encoded["cause"] = _encode(error.__cause__, ancestor_ids)
    if _is_rebuilt_natively(error):
        encoded["fields"] = {"state": _tagged("opaque", None, cls)}
    return encoded


def _is_rebuilt_natively(value: Any) -> bool:
    """Return whether its class has a native constructor with hidden state, as pydantic's ValidationError does."""
    native = (base for base in type(value).__mro__ if isinstance(vars(base).get("__new__"), types.BuiltinFunctionType))
    package = next(native).__module__.partition(".")[0]
    # psycopg2's hook copies an error's state to its fields.
    return package not in sys.stdlib_module_names and package != "psycopg2"
