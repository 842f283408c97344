"""Tells which calls may be writes, and which of them differ only in their values. In doubt, a call is no write.

A name can only rule a call out. Whether its answer is an acknowledgement depends on its `contents`.

`model.effects` errs the other way: it counts every `POST` and every command, since any of them may change something.
"""

import re
import shlex
from collections.abc import Hashable
from itertools import groupby, takewhile
from typing import Any
from urllib.parse import urlsplit

from otel_agent_replay.engine.forks import echoes, sql
from otel_agent_replay.engine.forks.echoes import Echoes, is_amount, words

# A call as `diff.calls` normalizes it, in plain JSON.
Call = dict[str, Any]

_WRITE_WORDS = frozenset(
    """
    add append apply book cancel charge commit cp create delete deploy enqueue insert logger mail mkdir mv notify pay
    post publish push put refund remove rm save send sendmail set submit tee touch transfer update upload upsert write
    """.split()
)
# These are also nouns, which may only say what is read, as in `refund_status`.
_NOUNS = frozenset("book charge commit deploy mail pay post refund transfer upload".split())
_READ_WORDS = frozenset(
    """
    calculate check classify complete completions convert count describe detail detect diff download eligibility embed
    embeddings estimate extract fetch find get history info list lookup parse predict preview price query quote read
    receive recommend rerank retrieve scan score scrape search select show status summarize translate validate verify
    """.split()
)
# Also what a `POST` asks to have computed, as in `/quotes`.
_READ_RESOURCE = re.compile(rf"({'|'.join(sorted(_READ_WORDS))})(e?s)?|queries|(predic|transla|modera)tions?")
# These fields and headers of a request choose an operation, so they are not among its values.
_OPERATION_FIELDS = ("action", "command", "method", "op", "operation", "operationname", "soapaction", "x-amz-target")
_WRITE_METHODS = ("DELETE", "PATCH", "POST", "PUT")
_SQL_WRITES = ("INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE", "NOTIFY")
_READS_EXISTING_ROWS = re.compile(r"(?i)\b(select|conflict|duplicate|ignore)\b")
_REDIS_WRITES = frozenset(
    """
    DEL EXPIRE EXPIREAT HDEL HMSET HSET JSON.SET LPUSH LREM LSET LTRIM MSET PEXPIRE PSETEX PUBLISH RPUSH SADD SET SETEX
    SREM UNLINK XACK XADD ZADD ZREM
    """.split()
)
# The operands of these programs name what they do.
_LAUNCHER = re.compile(r"python[\d.]*|(ba|z)?sh|node|git|gh|aws|az|gcloud|docker|kubectl|npm")
_SHELL_OPERATOR = re.compile(r"[|&;<>()]+")


def is_named_like_a_write(name: str) -> bool:
    """Go by the first word that tells, as in `send_status` and `get_refund`."""
    telling = [word for word in words(name) if word in _WRITE_WORDS or word == "log" or _is_read_word(word)]
    return next((word in _WRITE_WORDS for word in telling if word not in _NOUNS), bool(telling))


def _is_read_word(word: str) -> bool:
    return bool(_READ_RESOURCE.fullmatch(word))


def form(call: Call) -> Hashable:
    """Return what calls have in common that differ only in their values, or None if this one cannot be a write."""
    if "url" in call:
        return _request_form(call)
    if not isinstance(arguments := call["arguments"], dict):
        return None
    if "process" in call:
        command = _command_form(command_words(arguments))
        return command and (command, arguments.get("folder"), arguments.get("use"))
    name = call.get("db", "")
    if "sql" in arguments:
        is_write = sql.verb(arguments["sql"]) in _SQL_WRITES and name.startswith(_SQL_WRITES)
        return (arguments.get("driver"), sql.form(arguments["sql"])) if is_write else None
    if "driver" not in arguments and (commands := _redis_commands(arguments)):
        forms, are_writes = tuple(map(_redis_form, commands)), list(map(_is_redis_write, commands))
        if all(are_writes):
            return tuple(dict.fromkeys(forms))
        return forms if any(are_writes) else None  # A read finds its answer by its position.
    return name if is_named_like_a_write(name.partition(" ")[0]) else None


def sent_values(call: Call) -> Any:
    """Return the values that a call sends, laid out alike for calls of one form."""
    if "url" in call:
        return [urlsplit(call["url"]).path.split("/"), call.get("query"), call.get("body")]
    arguments = call["arguments"]
    if "process" in call:
        return command_words(arguments)
    if "db" in call and "sql" in arguments:
        return [sql.literals(arguments["sql"]), arguments.get("parameters"), arguments.get("many")]
    return arguments


def _without_ids(text: str) -> str:
    return re.sub(r"(?<![\w-])(?!v\d+\b)[A-Za-z_-]*\d[\w-]*", "?", text)


def _request_form(call: Call) -> Hashable:
    body = call.get("body")
    fields = [*call.get("query", {}).items(), *(body.items() if isinstance(body, dict) else ())]
    if call["method"].upper() not in _WRITE_METHODS or is_query(call):
        return None
    url, document = urlsplit(call["url"]), _graphql_document(call)
    address = call["method"], url.scheme, url.netloc, _without_ids(url.path), *call.get("credentials", ())
    operation = *_operations(call), sql.without_values(re.sub(r'"(?:[^"\\]|\\.)*"', "?", document))
    return address, operation, type(body).__name__, frozenset(name for name, _ in fields)


def _graphql_document(call: Call) -> str:
    query = call["body"].get("query") if isinstance(call.get("body"), dict) else None
    return query.strip() if isinstance(query, str) and re.match(r"\s*(\{|(query|mutation)\b[^{]*\{)", query) else ""


def _operations(call: Call) -> list[str]:
    parts = (part for name in ("headers", "query", "body") if isinstance(part := call.get(name), dict))
    return sorted(str(value) for part in parts for name, value in part.items() if name.lower() in _OPERATION_FIELDS)


def is_query(call: Call) -> bool:
    """Return whether a `POST` says that it reads. An answer such as `{"ok": true}` is then its data."""
    if call.get("method", "").upper() != "POST":
        return False
    if document := _graphql_document(call):
        return not document.startswith("mutation")
    segments = [part for part in urlsplit(call["url"]).path.split("/") if part and "?" not in _without_ids(part)]
    names = [name.rpartition(".")[2] for name in _operations(call)] or segments[-1:]
    has_read_word = any(_is_read_word(word) for name in names for word in words(name))
    return has_read_word and not any(map(is_named_like_a_write, names))


def reports_failure(answer: Any) -> bool:
    if not isinstance(answer, dict):
        return False
    return bool(answer.get("error") or answer.get("errors")) or False in (answer.get("ok"), answer.get("success"))


def rows_are_acknowledged(recorded: Call, actual: Call, cells: list[tuple[str, Any]], sent: Echoes) -> bool:
    """Return whether the cells that a write returned would be there for today's values too."""
    old, new = ((sql.without_values(call["sql"]), len(call.get("many", ()))) for call in (recorded, actual))
    if old != new:  # There would be another number of rows.
        return False
    if sql.verb(old[0]) == "INSERT" and not _READS_EXISTING_ROWS.search(old[0]):  # It may also return defaults.
        return not any(is_amount(cell) and not (is_key(name) or sent.is_echo(name, cell)) for name, cell in cells)
    if has_other_condition(recorded, actual):  # Which rows it finds is data.
        return False
    return bool(cells) and all(is_key(name) or sent.was_sent(cell) for name, cell in cells)


def has_other_condition(recorded: Call, actual: Call) -> bool:
    return any(old := _condition(recorded)) and old != _condition(actual)


def _condition(call: Call) -> list[Any]:
    return [sql.condition(call["sql"], row) for row in call.get("many") or [call.get("parameters")]]


def is_key(name: str) -> bool:
    return echoes.is_generated(name) and words(name)[-1] not in ("status", "code", "version")


def _redis_commands(arguments: dict[str, Any]) -> list[list[Any]]:
    return arguments.get("commands") or ([arguments["command"]] if isinstance(arguments.get("command"), list) else [])


def _is_redis_write(command: list[Any]) -> bool:
    operation, options = str(command[0]).upper(), {str(word).upper() for word in command[3:]}
    return operation in _REDIS_WRITES and not (operation == "SET" and options & {"GET", "NX", "XX"})


def _redis_form(command: list[Any]) -> str:
    """A pipeline's other commands must be the recorded ones, since their answers are data."""
    return _without_ids(repr(command[:2])) if _is_redis_write(command) else repr(command)


def command_words(arguments: dict[str, Any]) -> list[str]:
    command = arguments.get("command", [])
    if isinstance(command, list) and command[1:2] == ["-c"] and len(command) == 3 and command[0].endswith("sh"):
        command = command[2]
    if isinstance(command, list):
        return command
    lexer = shlex.shlex(command.replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return []


def _command_form(command: list[str]) -> tuple[str, ...] | None:
    """Return a command without its operands, if each of its pipelines ends in a write."""
    pipelines = [list(part) for is_end, part in groupby(command, lambda word: word in ("&&", "||", ";")) if not is_end]
    kept: list[str] = []
    for pipeline in pipelines:
        stages = [list(stage) for is_pipe, stage in groupby(pipeline, lambda word: word == "|") if not is_pipe]
        if not stages or not _is_writing_stage(stages[-1]):
            return None
        for stage in stages:
            name = _program_name(stage)
            kept += [*name, *map(_option_or_operator, stage[len(name) :])]
    return tuple(kept) or None


def _program_name(stage: list[str]) -> list[str]:
    """Return the program, and for one such as `git` its operands up to the one that tells whether it writes."""
    if not _LAUNCHER.fullmatch(stage[0].rpartition("/")[2]):
        return stage[:1]
    name = list(takewhile(lambda word: not word.startswith("-") and " " not in word, stage[:3]))
    return next((name[:end] for end, word in enumerate(name, 1) if is_named_like_a_write(word)), name)


def _is_writing_stage(stage: list[str]) -> bool:
    if stage[0] in ("echo", "printf"):
        return ">" in stage or ">>" in stage
    return is_named_like_a_write(" ".join(word.rpartition("/")[2] for word in _program_name(stage)))


def _option_or_operator(word: str) -> str:
    return word.partition("=")[0] if re.match(r"--?[A-Za-z]", word) or _SHELL_OPERATOR.fullmatch(word) else "?"
