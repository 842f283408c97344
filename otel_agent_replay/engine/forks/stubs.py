"""Makes a step of the JSON that `--stub` gives for a request or a query, in the form that the call's hook records."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from otel_agent_replay.engine.decisions import IncomingCall
from otel_agent_replay.engine.forks import sql
from otel_agent_replay.engine.forks.added_columns import Source
from otel_agent_replay.model import values
from otel_agent_replay.model.run import Function, Http, ResponseHead, Step

# The index of a step that the recording does not have.
_NEW = -2
# Statements that give no data, each with whether a transaction is open after it.
_TRANSACTION_CONTROL = {
    "BEGIN": True,
    "START": True,
    "SAVEPOINT": True,
    "RELEASE": True,
    "COMMIT": False,
    "ROLLBACK": False,
}
# By Python type, the OID and the name of PostgreSQL's type, and MySQL's character set and type code.
_POSTGRES_TYPES = {
    bool: (16, "bool"),
    int: (20, "int8"),
    float: (701, "float8"),
    str: (25, "text"),
    dict: (114, "json"),
}
_MYSQL_TYPES = {bool: (63, 1), int: (63, 8), float: (63, 5), str: (45, 253), dict: (45, 245)}


class InvalidStub(ValueError):
    """A stub has another shape than its call needs."""


def name_of(name: str, statement: str) -> str:
    """Return the name of the stub for a call. Preparing a statement goes by that of the statement."""
    if statement and name.startswith("PREPARE"):
        return sql.verb(statement) + name.removeprefix("PREPARE").removesuffix(" (set-up)")
    return name


def statement_of(call: IncomingCall) -> str:
    return str(call.input.get("sql", "")) if call.kind == "db" else ""


def is_transaction_control(call: IncomingCall) -> bool:
    statement = statement_of(call)
    return sql.verb(statement) in _TRANSACTION_CONTROL and ";" not in statement.rstrip("; \n")


def as_step(call: IncomingCall, stub: Any, recorded: Iterable[Step], source: Source | None = None) -> Step:
    """The recorded steps supply what JSON lacks, such as types. `source` has the rows for a stub of new columns."""
    if call.kind == "http":
        return Step(_NEW, call.kind, call.name, _response(call, stub))
    driver = call.input.get("driver")
    queries = (step for step in recorded if step.kind == "db" and isinstance(step.function.input, dict))
    similar = [step for step in queries if step.function.input.get("driver") == driver and step.outcome == "ok"]
    if driver in _RESULTS:
        is_of_columns = isinstance(stub, dict) and sql.result_columns(statement_of(call))
        table = _Table.widened(call, stub, similar, source) if is_of_columns else _Table.of(call, stub, similar)
        return Step(_NEW, call.kind, call.name, _RESULTS[driver](table))
    match call.attributes.get("db.system.name"):
        case "mongodb":
            stub = {"reply": _mongodb_reply(call, stub)}
        case "redis" if not any(isinstance(step.function.output, str) for step in similar):  # It decodes no answers.
            stub = _as_bytes(stub)
        case "langgraph":
            stub = {"result": stub}
    return Step(_NEW, call.kind, call.name, Function(call.input, values.encode(stub)))


def rows_of(result: Function) -> list[list[Any]]:
    """Return the recorded rows of a statement. sqlite3's are its pieces."""
    pieces = [piece["rows"] if isinstance(piece, dict) else piece for piece in result.items]
    return result.output.get("rows") or [row for piece in pieces for row in piece]


def _response(call: IncomingCall, stub: Any) -> Http:
    is_whole = isinstance(stub, dict) and {"status", "body"} <= stub.keys() <= {"status", "body", "headers"}
    response = stub if is_whole and isinstance(stub["status"], int) else {"status": 200, "body": stub}
    status, body, given = response["status"], response["body"], response.get("headers", {})
    if not 200 <= status < 600 or not isinstance(given, dict):
        raise InvalidStub('a response is written as {"status": 404, "headers": {"name": "value"}, "body": ...}')
    content = (body or "").encode() if isinstance(body, str | None) else json.dumps(body).encode()
    headers = {"content-type": "text/plain; charset=utf-8" if isinstance(body, str) else "application/json"}
    headers |= {name.lower(): str(value) for name, value in given.items()} | {"content-length": str(len(content))}
    reason = next((known.phrase for known in HTTPStatus if known == status), "")
    head = ResponseHead(status=status, reason=reason, headers=list(map(list, headers.items())))
    return Http(call.input, call.body, head, [content] if content else [])


def _mongodb_reply(call: IncomingCall, stub: Any) -> dict[str, Any]:
    if isinstance(stub, list):
        namespace = f"{call.input['command'].get('$db')}.{call.name.partition(' ')[2]}"
        return {"cursor": {"id": 0, "ns": namespace, "firstBatch": stub}, "ok": 1}
    if not isinstance(stub, dict | int):
        raise InvalidStub("it must be a list of documents, a count, or the server's whole reply")
    return {"ok": 1} | (stub if isinstance(stub, dict) else {"n": stub, "nModified": stub})


def _as_bytes(value: Any) -> Any:
    if isinstance(value, dict):
        return {key.encode(): _as_bytes(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_bytes, value))
    return value.encode() if isinstance(value, str) else value


@dataclass(slots=True)
class _Table:
    """A stub's result of a statement."""

    call: IncomingCall
    verb: str
    # None for a statement that gives no rows.
    columns: list[str] | None
    rows: list[list[Any]]
    count: int
    is_in_transaction: bool
    # By column name, a recorded result that has such a column, and its position there.
    known: dict[str, tuple[Function, int]]
    # By position, the cells of each column that stays as it was recorded.
    kept: dict[int, list[Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, call: IncomingCall, stub: Any, similar: list[Step]) -> "_Table":
        statement, verb = statement_of(call), sql.verb(statement_of(call))
        similar = sorted(
            similar, key=lambda step: (step.name == name_of(call.name, statement), not step.setup)
        )  # The best is last.
        results = [
            step.function
            for step in similar
            if sql.verb(step.function.input.get("sql", "")) not in ("", *_TRANSACTION_CONTROL)
        ]
        state = results[-1].output if results else {}
        is_open = state.get("in_transaction") or state.get("transaction") == "open"
        is_open = _TRANSACTION_CONTROL.get(verb, bool(is_open)) or (verb == "ROLLBACK" and " TO " in statement.upper())
        if not isinstance(stub, list):
            if not isinstance(stub, int | None) or sql.result_columns(statement):
                raise InvalidStub("it must be a list of rows or, for a statement that gives none, a count")
            return cls(call, verb, None, [], stub or 0, is_open, {})
        # asyncpg records the description of a prepared statement under the same key.
        tables = [
            result for result in results if all(isinstance(name, str) for name in result.output.get("columns", ()))
        ]
        known = {name: (table, at) for table in tables for at, name in enumerate(table.output.get("columns", ()))}
        columns, rows = _columns_and_rows(stub, sql.result_columns(statement))
        return cls(call, verb, columns, rows, len(rows), is_open, known)

    @classmethod
    def widened(cls, call: IncomingCall, stub: dict[str, Any], similar: list[Step], source: Source | None) -> "_Table":
        """Return the source's rows, each with the stub's values in the new columns."""
        if source is None:
            raise InvalidStub("it must be a list of rows, since no recorded query differs only in its columns")
        result, names = source.step.function, sql.result_columns(statement_of(call))
        old = {position: at for position, at in enumerate(source.positions) if at is not None}
        if lacking := [name for position, name in enumerate(names) if position not in old and name not in stub]:
            raise InvalidStub(f"it gives no value for {', '.join(lacking)}")
        rows, row = rows_of(result), [stub.get(name) for name in names]
        table = cls.of(call, [row] * len(rows), similar)
        table.columns = [source.columns[old[n]] if n in old else name for n, name in enumerate(names)]
        table.known |= {table.columns[position]: (result, at) for position, at in old.items()}
        table.kept = {position: [row[at] for row in rows] for position, at in old.items()}
        return table

    def _with_kept(self, rows: Iterable[Iterable[Any]]) -> list[list[Any]]:
        return [
            [self.kept[position][number] if position in self.kept else cell for position, cell in enumerate(row)]
            for number, row in enumerate(rows)
        ]

    @property
    def status(self) -> str:
        """PostgreSQL's command tag."""
        if self.verb in _TRANSACTION_CONTROL:
            return self.verb
        return f"{'INSERT 0' if self.verb == 'INSERT' else self.verb} {self.count}"

    def types(self, default: Callable[[type], Any]) -> list[Any]:
        """Return each column's recorded type, or else the default for its first value."""
        types = []
        for position, name in enumerate(self.columns or ()):
            kind = type(next((row[position] for row in self.rows if row[position] is not None), ""))
            result, at = self.known.get(name, (Function(output={}), 0))
            types.append(
                result.output["types"][at] if "types" in result.output else default(dict if kind is list else kind)
            )
        return types

    def typed_rows(self) -> list[list[Any]]:
        """Return the rows as typed JSON, with a `Decimal` or a date where the recorded column has one."""
        examples = []
        for name in self.columns or ():
            result, at = self.known.get(name, (Function(output={}), 0))
            examples.append(next((row[at] for row in rows_of(result) if row[at] is not None), None))
        return self._with_kept(map(values.encode_like, examples, row) for row in self.rows)

    def text_rows(self, true: str, false: str) -> list[list[Any]]:
        def text(cell: Any) -> Any:
            if isinstance(cell, bool):
                return true if cell else false
            return json.dumps(cell) if isinstance(cell, dict | list | float) else cell

        return self._with_kept(map(text, row) for row in self.rows)


def _columns_and_rows(stub: list[Any], listed: list[str]) -> tuple[list[str], list[list[Any]]]:
    is_listed = bool(listed) and "*" not in listed
    if stub and all(isinstance(row, dict) and row.keys() == stub[0].keys() for row in stub):
        columns = listed if is_listed and set(listed) == stub[0].keys() else list(stub[0])
        if is_listed and columns is not listed and len(columns) != len(listed):
            raise InvalidStub(f"each row must have the columns {', '.join(listed)}")
        return columns, [[row[name] for name in columns] for row in stub]
    if not all(isinstance(row, list) for row in stub):
        raise InvalidStub("its rows must all be lists, or objects with the same keys")
    width = len(listed) if is_listed or not stub else len(stub[0])
    if any(len(row) != width for row in stub):
        raise InvalidStub(f"each row must have {width} values")
    return listed if is_listed else [f"column{number}" for number in range(1, (width or 1) + 1)], stub


def _sqlite(table: _Table) -> Function:
    is_write = table.verb in ("INSERT", "UPDATE", "DELETE", "REPLACE")
    output: dict[str, Any] = {"in_transaction": True} if table.is_in_transaction else {}
    output |= {"rowcount": table.count} if is_write else {}
    output |= {"columns": table.columns} if table.columns else {}
    return Function(table.call.input, output, [table.typed_rows()] if table.rows else [])


def _libpq(table: _Table) -> Function:
    output: dict[str, Any] = {"status": table.status, "transaction": "open" if table.is_in_transaction else "idle"}
    if table.columns:
        types = table.types(lambda kind: [_POSTGRES_TYPES[kind][0], -1, -1])
        output |= {"columns": table.columns, "types": types, "rows": table.text_rows("t", "f")}
    return Function(table.call.input, output)


def _asyncpg(table: _Table) -> Function:
    if table.call.name.startswith("PREPARE"):
        types = table.types(lambda kind: [*_POSTGRES_TYPES[kind], "scalar", "pg_catalog"])
        columns = [[name, *kind] for name, kind in zip(table.columns or (), types, strict=True)]
        return Function(table.call.input, {"parameters": [], "columns": columns})
    output = {"status": table.status, "completed": True, "columns": table.columns or [], "rows": table.typed_rows()}
    return Function(table.call.input, output | ({"in_transaction": True} if table.is_in_transaction else {}))


def _mysql(table: _Table) -> Function:
    output: dict[str, Any] = {"warnings": 0, "status": 0}
    if not table.columns:
        return Function(table.call.input, output | {"rowcount": table.count, "lastrowid": 0, "message": ""})
    types = table.types(lambda kind: ["", _MYSQL_TYPES[kind][0], 0, _MYSQL_TYPES[kind][1], 0, 0])
    return Function(
        table.call.input, output | {"columns": table.columns, "types": types, "rows": table.text_rows("1", "0")}
    )


_RESULTS: dict[str | None, Callable[[_Table], Function]] = {
    "aiomysql": _mysql,
    "asyncpg": _asyncpg,
    "psycopg": _libpq,
    "psycopg2": _libpq,
    "pymysql": _mysql,
    "sqlite3": _sqlite,
}
