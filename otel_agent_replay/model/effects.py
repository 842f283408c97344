"""Classifies recorded calls: which of them have an external effect, and which only read or set a connection up."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from otel_agent_replay.model import lazy_regex

if TYPE_CHECKING:  # A recording agent loads this module, and does not need those classes.
    from otel_agent_replay.model.run import Reads, Run, Step

_READING_METHODS = ("GET", "HEAD", "OPTIONS")
SQL_COMMENT = lazy_regex.pattern(r"(?s)--[^\n]*|/\*.*?\*/")
# A keyword means nothing inside these.
_SQL_COMMENT_OR_QUOTE = lazy_regex.pattern(rf"""{SQL_COMMENT.pattern}|'[^']*'|"[^"]*"|`[^`]*`""")
# Any other statement is assumed to write.
_SQL_READ = lazy_regex.pattern(
    r"(?i)[\s(]*($|(select|with|values|table|show|explain|describe|declare|fetch|move|close|set|reset|discard|deallocate"
    r"|begin|start|commit|end|rollback|savepoint|release|pragma|desc|use)\b)"
)
# A statement that starts like a read still writes if it has one of these, or is a bare `SELECT function(...)`.
_SQL_WRITE_WITHIN = lazy_regex.pattern(
    r"(?is)\b(into|(?<!for )(?<!key )update\s.*\bset|delete\s.*\bfrom|nextval|next\s+value|setval|pg_notify)\b"
    r"|^\s*pragma\s+user_version\s*=|^\s*set\s+(@@)?(global|persist|persist_only|password|default|statement)\b"
    r"|^\s*(start|reset)\s+(master|binary|replica|slave|persist)\b"
    r"|^\s*select\s+(?!pg_catalog\.|current_|(now|version|count|exists|cast|coalesce|last_insert_rowid|changes)\b)"
    r"[\w.]+\s*\((?!.*\bfrom\b)"
)
_SQL_SETTING = lazy_regex.pattern(
    r"(?i)\s*(?:$|pragma\s+(?:journal_mode|foreign_keys|synchronous|busy_timeout|cache_size|temp_store|mmap_size)\b"
    r"|set\s+(?:session\s+)?(?:search_path|time\s*zone|\w+_timeout|application_name|client_encoding)\b"
    r"|set\s+(?:session\s+)?(?:names|sql_mode|time_zone)\b"
    r"|create\s+(?:\w+\s+){1,2}if\s+not\s+exists\b)"
)
# Its answer depends on where a named cursor stands.
_SQL_MOVES_CURSOR = lazy_regex.pattern(r"(?i)\s*(fetch|move)\s")
_SQL_CREATE_INDEX = lazy_regex.pattern(r"(?i)\s*create\s+(?:unique\s+)?index\b[^;]*;?\s*\Z")
# Any other of MongoDB's commands is assumed to write. So is a pipeline with one of these stages.
_MONGO_READS = frozenset(
    """
    aggregate buildinfo collstats connect count dbstats distinct explain find getmore hello ismaster listcollections
    listdatabases listindexes lookup ping serverstatus
    """.split()
)
_MONGO_WRITING_STAGES = ("$merge", "$out")
# For another database without SQL. Any other operation is assumed to write.
_READING_OPERATION = lazy_regex.pattern(
    r"(?i)(?!z?rem|zrangestore|h?get(del|set|ex)|setrange|lrem)"
    r"(connect|commit|rollback|begin|close|ping|auth|hello|client|select|info|h?exists|ttl|pttl|type|keys|watch"
    r"|subscribe|list|load|search|fetch|\w*(get\w*|len|card|scan|members?|range\w*|rank|score|count|vals|keys|index))\b"
)
# A `POST` that fetches an access token, by its URL and by its body.
_TOKEN_URL = lazy_regex.pattern(r"(?i)[^?]*/(oauth2?|auth|authenticate|(access[-_]?)?token|login)/?(\?|$)")
_TOKEN_GRANT = b"grant_type"
_MAX_CACHED_LENGTH = 4096
_FILE_CHANGES = ("write", "remove", "rename", "rmdir", "rmtree", "mkdir", "truncate", "link", "chmod", "chown")


def kind_of(step: Step, tool_names: Collection[str] = ()) -> str | None:
    """Return what kind of effect a step is, or None if it is not known to be one.

    `tool_names` are tools that have effects besides those marked so.
    """
    if step.kind == "tool":
        return "tool" if step.effects or step.name in tool_names else None
    if step.setup:
        return None
    if step.kind == "http":
        return None if step.http.request["method"].upper() in _READING_METHODS else "request"
    if step.kind == "db" and isinstance(step.function.input, dict):
        return "database" if _query_writes(step.name, step.function.input) else None
    if step.kind == "process" and isinstance(step.function.input, dict):
        return None if step.name.startswith("mcp ") else "command"
    return None


def is_cacheable(kind: str, name: str, call_input: Any, body: bytes) -> bool:
    """Return whether a call is a read, so that its answer may stand in for a later equal call of its process."""
    if kind == "db":
        is_read = isinstance(call_input, dict) and not _query_writes(name, call_input)
        return is_read and not _SQL_MOVES_CURSOR.match(call_input.get("sql") or "")
    if kind == "model":
        return "embed" in call_input["url"].partition("?")[0].lower()
    if kind != "http":
        return False
    method = call_input["method"].upper()
    return method in _READING_METHODS or (
        method == "POST" and bool(_TOKEN_GRANT in body or _TOKEN_URL.match(call_input["url"]))
    )


def is_cacheable_step(step: Step) -> bool:
    if step.kind in ("model", "http"):
        return is_cacheable(step.kind, step.name, step.http.request, step.http.body)
    return is_cacheable(step.kind, step.name, step.function.input, b"")


def ends_transaction(kind: str, name: str) -> bool:
    return kind == "db" and name.startswith(("COMMIT", "ROLLBACK"))


def is_transaction_control(kind: str, name: str) -> bool:
    return ends_transaction(kind, name) or (kind == "db" and name.startswith(("BEGIN", "START")))


def _query_writes(name: str, query: dict[str, Any]) -> bool:
    if sql := query.get("sql"):
        return _short_sql_writes(sql) if len(sql) <= _MAX_CACHED_LENGTH else _sql_writes(sql)
    if query.get("driver") != "pymongo":
        return not _READING_OPERATION.match(name)
    command = query.get("command")
    stages = str(command.get("pipeline")) if isinstance(command, dict) else ""
    is_read = name.partition(" ")[0].lower() in _MONGO_READS
    return not is_read or any(repr(stage) in stages for stage in _MONGO_WRITING_STAGES)


def _sql_writes(sql: str) -> bool:
    sql = sql.replace("/*!", "").replace("/*M!", "")  # MySQL executes such a comment.
    bare_sql = _SQL_COMMENT_OR_QUOTE.sub(lambda match: " " if match[0][0] in "-/" else "_", sql)
    return any(not _SQL_READ.match(part) or _SQL_WRITE_WITHIN.search(part) for part in bare_sql.split(";"))


_short_sql_writes = lru_cache(maxsize=256)(_sql_writes)


def is_connection_setting(sql: str) -> bool:
    """Return whether this is what a program runs on each new connection, and could run twice to no effect."""
    return all(_SQL_SETTING.match(statement) for statement in SQL_COMMENT.sub(" ", sql).split(";"))


def only_creates_index(step: Step) -> bool:
    is_statement = step.kind == "db" and isinstance(step.function.input, dict)
    return is_statement and bool(_SQL_CREATE_INDEX.match(step.function.input.get("sql") or ""))


def file_changes(run: Run) -> Iterator[Reads]:
    """Yield the file operations that the run's own code made successfully. Their outcomes are recorded as reads."""
    for reads in run.reads:  # An outcome of None is a success.
        if reads.source in _FILE_CHANGES and not reads.incidental and reads.step >= 0 and None in reads.values:
            yield reads
