"""Describes a SQL statement as a call: its short name, its attributes, and whether it is connection set-up."""

import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from types import ModuleType
from typing import Any

from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import callers, values
from otel_agent_replay.model.attributes import STEP_LIBRARY
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.effects import SQL_COMMENT
from otel_agent_replay.redact import secrets, sql

# Savepoints, cursors and portals that asyncpg, SQLAlchemy and Django name by a count, a thread or an address.
_GENERATED_NAME = re.compile(
    r"(?<=__asyncpg_savepoint_)[0-9a-f]+|(?<=__asyncpg_portal_)[0-9a-f]+"
    r'|(?<="c_)[0-9a-f]{8,}_[0-9a-f]+(?=")'
    r'|(?<=SAVEPOINT ["`]s)\d+_x\d+|(?<="_django_curs_)\w+'
)
_TABLE = re.compile(
    r"(?i)\b(?:from|into|update|table|index|view)\s+(?:(?:if|not|exists|only|or|replace|ignore)\s+)*([\w.\"`\[\]]+)"
)
# Each driver records results in its own form, so the driver is part of a call's input.
_SYSTEMS = {
    "aiomysql": "mysql",
    "asyncpg": "postgresql",
    "psycopg": "postgresql",
    "psycopg2": "postgresql",
    "pymongo": "mongodb",
    "pymysql": "mysql",
    "sqlite3": "sqlite",
}
_MAX_SCAN_LENGTH = 4000
# Drivers, ORMs and wrappers, which run statements for their callers.
_INTERMEDIARIES = tuple(
    """
    aiomysql aiosqlite anyio asgiref asyncpg beanie databases dataset dbutils ddtrace django flask_pymongo
    flask_sqlalchemy gridfs mongoengine motor odmantic pandas peewee playhouse polars pony psycopg psycopg2
    psycopg_pool pymongo pymysql records redis sentry_sdk sqlalchemy sqlite_utils sqlmodel tortoise wrapt
    """.split()
)

_POOL_METHODS = ("_connect", "_check_connection", "check_connection", "_reset_connection")
_DJANGO_METHODS = ("connect", "is_usable", "mysql_server_data")
# By module, then by class. The program's own callbacks, such as a pool's `init`, run within these.
_SETUP_METHODS: dict[str, dict[str, tuple[str, ...]]] = {
    "asyncpg.pool": {"Pool": ("_get_new_connection",), "PoolConnectionHolder": ("release",)},
    "django.db.backends.mysql.base": {"DatabaseWrapper": _DJANGO_METHODS},
    "django.db.backends.mysql.features": {"DatabaseFeatures": ("_mysql_storage_engine", "has_zoneinfo_database")},
    "django.db.backends.postgresql.base": {"DatabaseWrapper": _DJANGO_METHODS},
    "psycopg_pool": dict.fromkeys(
        ("ConnectionPool", "AsyncConnectionPool", "NullConnectionPool", "AsyncNullConnectionPool"), _POOL_METHODS
    ),
    "sqlalchemy.engine.default": {"DefaultDialect": ("_do_ping_w_event",)},
    "sqlalchemy.pool.base": {"_ConnectionRecord": ("_ConnectionRecord__connect",)},
}

_is_setup: ContextVar[bool] = ContextVar("otr_setting_up", default=False)


def call(
    driver: str, operation: str, subject: str, fields: dict[str, Any], *, text: str = "", setup: bool = False
) -> Call:
    setup = setup or _is_setup.get()
    # The suffix keeps a pool's `SELECT 1` from matching the agent's own.
    name = f"{operation} {subject[:60]}".rstrip() + (" (set-up)" if setup else "")
    attributes = {"db.system.name": _SYSTEMS.get(driver, driver), "db.operation.name": operation}
    if text:
        attributes["db.query.text"] = text
    if driver != "langgraph" and (library := _calling_library()):  # A graph's store holds the agent's own memories.
        attributes[STEP_LIBRARY] = library
    encoded = values.encode(fields | {"driver": driver} if driver in _SYSTEMS else fields)
    missing = ""
    if values.has_opaque(encoded) and values.has_opaque(encoded := values.without_opaque_fields(encoded)):
        missing = "a parameter is of a type that cannot be recorded"
    return Call("db", name, values.Encoded(encoded), attributes=attributes, setup=setup, missing=missing)


def _calling_library() -> str | None:
    """Return the package that is using the database, or None if that may be the agent's own code."""
    frame = callers.frame_outside(*_INTERMEDIARIES)
    package = (frame.f_globals.get("__name__") or "").partition(".")[0]
    if package in _INTERMEDIARIES or package in sys.stdlib_module_names:  # The caller is on another thread.
        return None
    return package if callers.code_of(frame) is callers.Code.LIBRARY else None


def connect(driver: str, **address: Any) -> Call:
    """Describe the opening of a connection. The address must hold no credential."""
    fields = {key: str(value) for key, value in address.items() if value}
    return call(driver, "CONNECT", fields.get("database", ""), fields, setup=True)


def statement(driver: str, text: str, *, setup: bool = False, operation: str = "", **details: Any) -> Call:
    if "TABLE" in text or "table" in text:
        sql.learn_tables(text)
    text = sql.redact_literals(_GENERATED_NAME.sub("N", text), secrets.redact)
    if columns := sql.parameter_columns(text):
        details["parameters"] = sql.redact_cells(details.get("parameters"), columns, secrets.redact)
        details["many"] = [sql.redact_cells(row, columns, secrets.redact) for row in details.get("many", ())]
    verb, table = summary(text)
    fields = {"sql": text} | {key: value for key, value in details.items() if value}
    return call(driver, operation or verb, table, fields, text=text, setup=setup)


def summary(text: str) -> tuple[str, str]:
    """Return a statement's operation, and the first table that it names."""
    return _summary(text[:_MAX_SCAN_LENGTH])


@lru_cache(maxsize=512)
def _summary(text: str) -> tuple[str, str]:
    text = SQL_COMMENT.sub(" ", text)
    verb, table = re.search(r"[A-Za-z]+", text), _TABLE.search(text)
    return verb[0].upper() if verb else "PING", re.sub(r'["`\[\]]', "", table[1]) if table else ""


def snapshot(row: Any) -> Any:
    """Copy a row of parameters, since a generator may yield the same list or dict repeatedly and change it."""
    return row.copy() if type(row) in (list, dict) else row


@contextmanager
def _setting_up() -> Iterator[None]:
    previous = _is_setup.get()
    _is_setup.set(True)
    try:
        yield
    finally:
        _is_setup.set(previous)


def _mark(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _setting_up():
        return original(*args, **kwargs)


async def _mark_async(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _setting_up():
        return await original(*args, **kwargs)


def install_setup_marker(module: ModuleType) -> None:
    """Mark as set-up the queries by which pools and dialects open, test and reset their connections.

    When these run depends on what the process did before, so they must not decide a replay's verdict.
    """
    for class_name, names in _SETUP_METHODS[module.__name__].items():
        cls = getattr(module, class_name)
        for name in names:
            member = inspect.getattr_static(cls, name, None)
            if hasattr(member, "func"):  # A cached property.
                patch(member, "func")(_mark)
            elif member is not None:
                patch(cls, name)(_mark_async if inspect.iscoroutinefunction(getattr(cls, name)) else _mark)
            if isinstance(member, staticmethod):
                setattr(cls, name, staticmethod(vars(cls)[name]))
