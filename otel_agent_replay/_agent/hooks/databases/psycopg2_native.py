"""What psycopg2 keeps in C: its results, its errors' fields, and its classes' special methods."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import psycopg2

_IMMUTABLE_TYPE = 1 << 8
# The words in a `PyTypeObject` between its object header and `tp_flags`.
_WORDS_BEFORE_FLAGS = 19
_DIAGNOSTICS = [name for name in vars(psycopg2.extensions.Diagnostics) if not name.startswith("_")]


@contextmanager
def unlocked(cls: type) -> Iterator[None]:
    """Let a native class be patched. Unlike with `set_in_native_class`, this works for special methods too."""
    offset = object.__basicsize__ + _WORDS_BEFORE_FLAGS * ctypes.sizeof(ctypes.c_void_p)
    flags = ctypes.c_ulong.from_address(id(cls) + offset)
    if flags.value != cls.__flags__:
        raise TypeError("this Python lays out its classes differently")
    immutable = flags.value & _IMMUTABLE_TYPE
    flags.value &= ~_IMMUTABLE_TYPE
    try:
        yield
    finally:
        flags.value |= immutable


@cache
def _libpq() -> ctypes.PyDLL:
    """Return the libpq that psycopg2 is linked with. Its accessors never block, so they keep the GIL."""
    library = ctypes.PyDLL(psycopg2._psycopg.__file__)
    library.PQfname.restype = library.PQgetvalue.restype = library.PQcmdStatus.restype = ctypes.c_char_p
    library.PQftype.restype = ctypes.c_uint
    return library


class Result:
    """A cursor's `PGresult`, with the attributes that psycopg 3 has for one."""

    def __init__(self, cursor: Any) -> None:
        self._pq, self._pointer = _libpq(), ctypes.c_void_p(cursor.pgresult_ptr)
        self.command_status = self._pq.PQcmdStatus(self._pointer)
        self.status = self._pq.PQresultStatus(self._pointer)
        self.nfields, self.ntuples = self._pq.PQnfields(self._pointer), self._pq.PQntuples(self._pointer)

    def __getattr__(self, name: str) -> Any:
        """Return a function of a column's number, such as `fname`."""
        return lambda column: getattr(self._pq, f"PQ{name}")(self._pointer, column)

    def get_value(self, row: int, column: int) -> bytes | None:
        value: bytes = self._pq.PQgetvalue(self._pointer, row, column)
        return None if not value and self._pq.PQgetisnull(self._pointer, row, column) else value


def expose_fields(error: Any) -> None:
    """Copy an error's native fields to where they are recorded with it, also if it leaves a tool."""
    diagnostics = {name: value for name in _DIAGNOSTICS if (value := getattr(error.diag, name)) is not None}
    vars(error).update(pgcode=error.pgcode, pgerror=error.pgerror, diag=diagnostics)  # Unpickling reads these names.


def _field(name: str) -> property:
    native, native_code = vars(psycopg2.Error)[name], vars(psycopg2.Error)["pgcode"]

    def get(error: Any) -> Any:
        if name not in vars(error) or native_code.__get__(error) is not None:
            return native.__get__(error)
        value = vars(error)[name]
        return SimpleNamespace(**dict.fromkeys(_DIAGNOSTICS) | value) if name == "diag" else value

    return property(get)


def install() -> None:
    """Make a replayed error give its recorded fields."""
    _libpq()
    fields = {name: _field(name) for name in ("pgcode", "pgerror", "diag")}
    with unlocked(psycopg2.Error):
        for name, field in fields.items():
            setattr(psycopg2.Error, name, field)
