"""Credentials in SQL: the literals, parameters and cells that belong to a column such as `password`."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from otel_agent_replay.model import lazy_regex, values
from otel_agent_replay.redact import edits, names
from otel_agent_replay.redact.credentials import Replace

_STRING = r"'(?>[^']++|'')*+'"
_TOKEN = lazy_regex.pattern(
    rf"(?P<skipped>--[^\n]*+|/\*(?:.*?\*/|.*)|::\w++|%%)|(?P<literal>{_STRING})"
    r"""|(?P<parameter>[?$]\d++|\?|%(?:\(\w++\))?[sbt]|[:@$]\w++)|(?P<word>\w++|"[^"]*+"|`[^`]*+`)|[][(),;=]""",
    re.DOTALL,
)
# Each ends the value that a column is given or compared with.
_CLAUSES = frozenset("and or where from returning on order group limit union when then else end valid with".split())
# Password hashes. A program verifies passwords against them, which it could not do with a placeholder.
_HASH = lazy_regex.pattern(
    r"\$\w[\w-]*\$[\w$./+=,-]*|(?:pbkdf2|scrypt|argon2|bcrypt|SCRAM).*[$:].*|[0-9a-f]{32}(?:[0-9a-f]{8})*"
)
_CREATE_TABLE = lazy_regex.pattern(r"""(?i)create\s+(?:\w+\s+)?table\s+[\w\s."`]*?["`]?(\w+)["`]?\s*\(([^;]*)\)""")
_COLUMN = lazy_regex.pattern(r"""(?:^|,)\s*["`]?(\w+)""")
_MAX_CACHED_LENGTH = 4096
_BARE_INSERT = lazy_regex.pattern(r"""(?i)\binto\s++(?:["`]?(\w++)["`]?\.)?["`]?(\w++)["`]?\s++values\b""")
# The columns of the tables with a credential, for an INSERT without a column list.
_tables: dict[str, list[str]] = {}
# The tables, with or without one, that the database need not be asked about.
_known_tables: set[str] = set()


def learn_tables(script: str) -> None:
    for table, definition in _CREATE_TABLE.findall(script):
        learn_table(table, _COLUMN.findall(re.sub(r"\([^()]*\)|--.*", "", definition)))


def learn_table(table: str, columns: list[str]) -> None:
    _known_tables.add(table.lower())
    if any(map(names.is_likely, columns)):
        _tables[table.lower()] = columns
        _parameter_columns.cache_clear()


def unknown_tables(statement: str) -> list[tuple[str, str]]:
    """Return the schema, if given, and the name of each table whose columns an INSERT needs and does not name."""
    tables = _BARE_INSERT.findall(statement) if isinstance(statement, str) else ()
    return [(schema, table) for schema, table in dict.fromkeys(tables) if table.lower() not in _known_tables]


def postgres_columns_query(schema: str, table: str) -> str:
    """Return a query for a table's columns. It succeeds even if there is no such table, so no transaction fails."""
    place = f"lower(n.nspname) = '{schema.lower()}'" if schema else "pg_catalog.pg_table_is_visible(c.oid)"
    return (
        "SELECT a.attname FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_class c ON c.oid = a.attrelid "
        "JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace "
        f"WHERE c.relname IN ('{table}', '{table.lower()}') AND {place} AND a.attnum > 0 AND NOT a.attisdropped "
        "ORDER BY a.attrelid, a.attnum"
    )


def mysql_columns_query(schema: str, table: str) -> str:
    """Like `postgres_columns_query`, for MySQL."""
    database = f"'{schema}'" if schema else "DATABASE()"
    return (
        f"SELECT column_name FROM information_schema.columns WHERE table_schema = {database} "
        f"AND table_name = '{table}' ORDER BY ordinal_position"
    )


def _values_with_columns(statement: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Yield each literal and parameter with its column's name, which is empty if it has none."""
    inserted: list[str] = []
    column, previous, clause = "", "", ""
    depth = position = 0
    for token in _TOKEN.finditer(statement):
        word = token[0].strip('"`').lower()
        if token["skipped"]:
            continue
        if token["literal"] or token["parameter"]:
            if clause == "values" and depth and position < len(inserted):
                yield inserted[position], token
            else:
                yield column, token
            column = ""
        elif word in ("[", "]"):  # The commas of an array do not separate columns. Elsewhere, these quote a name.
            depth += (1 if word == "[" else -1) * (clause == "values")
            continue
        elif word in ("(", ")"):
            depth += 1 if word == "(" else -1
            position = 0 if depth == 0 else position
        elif word == ",":
            column, position = "", position + (depth == 1)
        elif word == ";" or word in _CLAUSES:
            column, clause, depth = "", "", 0
        elif word == "into":
            inserted, clause = [], word
        elif word == "values" and clause == "into":
            inserted, clause = inserted or _tables.get(previous, []), word
        elif clause == "into" and depth == 1:
            inserted.append(word)
        elif word in ("=", "like", "in"):
            column = "password" if clause == "pragma" and previous in ("key", "rekey") else previous
        elif word == "password" or (previous, word) == ("identified", "by"):
            column = "password"
        elif word == "pragma":
            clause = word
        previous = word


def secret_literals(statement: str) -> Iterator[tuple[int, int, str]]:
    """Yield the start and end of each credential inside its quotes, and its column."""
    for column, token in _values_with_columns(statement):
        if token["literal"] and is_secret(column, token[0][1:-1]):
            yield token.start() + 1, token.end() - 1, column


def is_secret(column: str, value: Any) -> bool:
    if not isinstance(value, str) or not names.is_likely(column) or not value:
        return False
    if _HASH.fullmatch(value) and names.is_password(column):
        return False
    return names.is_certain(column) or (names.looks_like_token(value) and not names.is_identifier(value))


def redact_literals(statement: str, replace: Replace) -> str:
    hits = secret_literals(statement) if "'" in statement and _may_name_credential(statement) else ()
    changes = [(start, end, replace(column, statement[start:end].replace("''", "'"))) for start, end, column in hits]
    return edits.apply(statement, changes)


def _may_name_credential(statement: str) -> bool:
    lower = statement.lower()
    stems = ("pass", "pw", "secret", "key", "token", "cred", "auth", "identified", *_tables)
    return any(stem in lower for stem in stems)


def parameter_columns(statement: str) -> dict[int | str, str]:
    """Return the columns that may hold a credential, by their parameter's index or name."""
    if not _may_name_credential(statement):
        return {}
    if len(statement) > _MAX_CACHED_LENGTH:
        return _parameter_columns.__wrapped__(statement)
    return _parameter_columns(statement)


@lru_cache(maxsize=256)
def _parameter_columns(statement: str) -> dict[int | str, str]:
    columns: dict[int | str, str] = {}
    parameters = ((column, token[0]) for column, token in _values_with_columns(statement) if token["parameter"])
    for index, (column, raw) in enumerate(parameters):
        name = raw[2:-2] if raw.startswith("%") else raw[1:]
        if names.is_likely(column):
            columns[int(name) - 1 if name.isdecimal() else name or index] = column
    return columns


def redact_cells(row: Any, columns: dict[int | str, str], replace: Replace) -> Any:
    """Redact a row, or a statement's parameters. `columns` are by index or by name."""

    def cell(position: int | str, value: Any) -> Any:
        column = columns.get(position)
        return replace(column, str.__str__(value)) if column and is_secret(column, value) else value

    if type(row) is dict:
        return {name: cell(name, value) for name, value in row.items()}
    return type(row)(map(cell, range(len(row)), row)) if type(row) in (list, tuple) else row


def redact_document(value: Any, replace: Replace, field: str = "") -> Any:
    """Redact a MongoDB command or reply, whose fields are judged as columns are. An operator keeps its field's name."""
    if type(value) is list:
        return [redact_document(item, replace, field) for item in value]
    if type(value) is dict and values.TAG not in value:
        fields = {name: field if name.startswith("$") else name.rpartition(".")[2] for name in value}
        return {name: redact_document(item, replace, fields[name]) for name, item in value.items()}
    return replace(field, value) if type(value) is str and is_secret(field, value) else value


def row_columns(columns: Any) -> dict[int | str, str]:
    """Return the result columns that may hold a credential, by index."""
    named = enumerate(columns if type(columns) is list else ())
    return {index: name for index, name in named if type(name) is str and names.is_likely(name)}
