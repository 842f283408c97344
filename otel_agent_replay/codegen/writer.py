"""The script writer for a run that otr recorded."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from typing import Any, get_args

from otel_agent_replay.codegen import bodies, bookkeeping, replies
from otel_agent_replay.codegen.attachments import Attachments
from otel_agent_replay.codegen.bookkeeping import Bookkeeping
from otel_agent_replay.codegen.literals import Invocation, Name, from_typed, non_empty
from otel_agent_replay.codegen.shared_values import Definitions, SharedValues
from otel_agent_replay.model.run import DIRECTORIES, RUN, Entry, FileChange, Function, Http, Kind, Reads, Run, Step
from otel_agent_replay.model.tree import FUNCTION_KINDS, Tree
from otel_agent_replay.model.values import TAG
from otel_agent_replay.providers import noise, wire

HEAD = '''"""A recorded run, as a test. It runs the agent's real code on the answers below, offline.

Run it with `python` (see --help) or with `pytest`. Edit a `reply`, a `response` or a `result`, and the agent gets
that value. Each `request` and `arguments` is what the agent is expected to send. Headers, start-up and other
details are in its `bookkeeping`, which is usually a file in the `.files` directory beside this one.
"""
'''
HELPERS = "Each Error Last Object Script Split Stream Typed call".split()
_RESULTS = ("returned", "yielded", "raised", "exit_status", "crashed_with")
_TYPED_FIELDS = ("arguments", "input", "items", "raises", "result")
_STATED_START_FIELDS = ("kind", "input", "command", "folder")
_STATED_INPUT_FIELDS = {"request": ("method", "path", "query", "body"), "job": ("args", "kwargs")}

Keywords = dict[str, Any]


class ScriptWriter:
    """Writes a run's statements. `bookkeeping` holds all that they leave out."""

    def __init__(self, run: Run, attachments: Attachments, bookkeeping_name: str) -> None:
        self._run, self._tree = run, Tree(run.steps)
        self._shared = SharedValues()
        self._has_timeouts = _has_timeouts(run)
        self._source = attachments.statement
        self._bookkeeping_name = bookkeeping_name
        self.bookkeeping = _notes(run)

    def text(self) -> str:
        run = self._run
        statements = [statement for step in run.steps if (statement := self._step(step))]
        blocks = ["\n".join(self._header()), *(self._block(*statement) for statement in statements)]
        if changes := [self._source(statement) for statement in _file_changes(run)]:
            blocks.append("\n".join(changes))
        result = {name: from_typed(run.result.get(name)) for name in _RESULTS if name in run.result}
        return "\n\n".join([*blocks, self._source(Invocation("run.ends", [], _ending(run) | result))])

    def _header(self) -> Iterator[str]:
        """Whoever reviews a received run must see all that it starts, and with which variables."""
        run, start = self._run, self.bookkeeping["starts"]
        yield self._source(constructor("Script", run, bookkeeping=self._bookkeeping_name), "run")
        stated = _take(start, _STATED_START_FIELDS if run.trusted else list(start))
        if "python_command" in start:
            start["command"] = stated["command"]
        if (names := _STATED_INPUT_FIELDS.get(stated.get("kind", ""))) and isinstance(stated.get("input"), dict):
            start["input"] = dict(stated["input"])
            stated["input"] = _take(start["input"], [name for name in names if start["input"].get(name)])
        yield self._source(Invocation("run.starts", [], _from_typed_fields(stated)))
        if run.environment and not run.trusted:
            yield self._source(Invocation("run.environment", [self.bookkeeping["environment"]]))
            self.bookkeeping["environment"] = {}

    def _step(self, step: Step) -> tuple[Definitions, Invocation] | None:
        """Add a step's entry to the bookkeeping, and return its statement if it has one."""
        if step.kind not in get_args(Kind):  # It is written as source code.
            raise ValueError(f"step {step.index} is of no known kind")
        outer = list(self._tree.lineage(step.parent))
        if bookkeeping.is_bookkeeping(step, is_in_tool=any(each.kind in FUNCTION_KINDS for each in outer)) or any(
            bookkeeping.is_bookkeeping(each, is_in_tool=True) for each in outer
        ):
            self.bookkeeping["steps"].append(_whole_step(step, self._has_timeouts))
            return None
        definitions: Definitions = []
        kept: Keywords = {}
        if isinstance(step.payload, Http):
            stated = self._exchange(step, definitions, kept)
        else:
            stated = _function(step.function)
            for name in ("arguments", "result") if _is_sql(step) else ():
                if isinstance(stated.get(name), dict) and TAG not in stated[name]:
                    stated[name] = dict(stated[name])
                    kept |= non_empty({name: _take(stated[name], bookkeeping.SQL_FIELDS)})
        stated |= _options(step, self._has_timeouts)
        is_in_main_agent = [each.kind for each in outer] == ["agent"]
        kept |= _take(stated, [*bookkeeping.STEP_FIELDS, *["inside"] * is_in_main_agent])
        if kept:
            self.bookkeeping["steps"].append({"step": step.index, "kind": step.kind} | kept)
        return definitions, Invocation(f"run.{step.kind}", [step.index, _target(step)], _from_typed_fields(stated))

    def _exchange(self, step: Step, definitions: Definitions, kept: Keywords) -> Keywords:
        http, stated = step.http, Keywords()
        if http.body:
            shared, stated["request"] = self._shared.share_history(bodies.read(http.body, exactly=False)[0])
            definitions += shared
        reply = replies.as_source(http) if step.is_chat and not step.error else None
        is_embedding = step.kind == "model" and not step.is_chat and http.response and http.response["status"] == 200
        if reply is None and not is_embedding:
            stated |= _response(step, definitions)
        else:
            kept |= _exact_response(http)
            stated |= {} if reply is None else {"reply": reply}
        return stated | _request_head(http)

    def _block(self, definitions: Definitions, statement: Invocation) -> str:
        texts: Definitions = []
        named = [(name, self._shared.share_texts(value, texts)) for name, value in definitions]
        if "request" in statement.keywords:
            statement.keywords["request"] = self._shared.share_texts(statement.keywords["request"], texts)
        return "\n".join([*(self._source(value, name) for name, value in (*texts, *named)), self._source(statement)])


def as_bookkeeping(run: Run) -> Bookkeeping:
    """Return the whole of a run that has no statements, since it is only history."""
    has_timeouts = _has_timeouts(run)
    changes = [
        {"action": each.action, "path": each.path, "detail": each.detail} | _scope(each) for each in run.file_changes
    ]
    return _notes(run) | {
        "format": run.format,
        "name": run.name,
        "steps": [_whole_step(step, has_timeouts) for step in run.steps],
        "file_changes": changes,
        "ends": _ending(run),
        "result": {name: run.result.get(name) for name in _RESULTS if name in run.result},
    }


def constructor(class_name: str, run: Run, **optional: Any) -> Invocation:
    """Return the call that creates a script's `run`."""
    identity = {"format": run.format, "trace_id": run.trace_id, "name": run.name}
    marks = {"received": not run.trusted, "redact": run.redacted_with}
    return Invocation(class_name, [], identity | non_empty(marks | optional))


def _take(keywords: Keywords, names: Sequence[str]) -> Keywords:
    return {name: keywords.pop(name) for name in list(keywords) if name in names}


def _from_typed_fields(keywords: Keywords) -> Keywords:
    return {name: from_typed(value) if name in _TYPED_FIELDS else value for name, value in keywords.items()}


def _has_timeouts(run: Run) -> bool:
    return any(step.outcome == "cancelled" for step in run.steps)


def _is_sql(step: Step) -> bool:
    return step.kind == "db" and isinstance(step.function.input, dict) and "sql" in step.function.input


def _notes(run: Run) -> Bookkeeping:
    """Return a run's bookkeeping, as yet without its steps."""
    assert run.entry is not None
    entry, defaults = run.entry, Entry()
    start = {name: value for name, value in asdict(entry).items() if value != getattr(defaults, name)}
    start.pop("name", None)
    if entry.python_command[1:] == entry.command[1:]:
        start.pop("python_command", None)
    return {
        "trace_id": run.trace_id,
        **non_empty({"forked_from": run.forked_from}),
        "recorded_with": run.provenance,
        "starts": start | non_empty({"at": run.started_at}),
        "environment": dict(sorted(run.environment.items())),
        "steps": [],
        "reads": list(_reads(run)),
        "sources": {key: ",".join(run.sources[key]) for key in sorted(run.sources)},
        "order": run.order,
    }


def _ending(run: Run) -> Keywords:
    stdout = [(part.text, part.step, part.task) if part.step != RUN or part.task else part.text for part in run.stdout]
    is_one_text = len(stdout) == 1 and isinstance(stdout[0], str)
    ending = {"stdout": stdout[0]} if is_one_text else non_empty({"stdout": stdout})
    return ending | non_empty({"cut_short": run.outcome in ("uncertain", "cancelled"), "unhooked": run.unhooked})


def _file_changes(run: Run) -> Iterator[Invocation]:
    for change in run.file_changes:
        detail = [] if change.detail is None else [from_typed(change.detail)]
        yield Invocation("run.file_change", [change.action, change.path, *detail], _scope(change))


def _scope(change: FileChange) -> Keywords:
    return non_empty({"inside": change.step, "task": change.task, "after": change.after})


def _target(step: Step) -> str:
    return "{method} {url}".format_map(step.http.request) if isinstance(step.payload, Http) else step.name


def _whole_step(step: Step, has_timeouts: bool) -> Keywords:
    if isinstance(http := step.payload, Http):
        request = bodies.read(http.body, exactly=False)[0]
        is_binary = isinstance(request, bytes)
        content = {"request_bytes": bookkeeping.piece_as_json(request)} if is_binary else {"request": request}
        content = (content if http.body else {}) | _request_head(http) | _exact_response(http)
    else:
        content = _function(step.function)
    return {"step": step.index, "kind": step.kind, "name": _target(step)} | content | _options(step, has_timeouts)


def _function(function: Function) -> Keywords:
    result = {} if function.output is None else {"result": function.output}
    return {"arguments": function.input} | result | non_empty({"items": function.items})


def _options(step: Step, has_timeouts: bool) -> Keywords:
    is_usual = step.unfinished == ("waiting" if step.error else None) and step.outcome in ("ok", "error")
    options = {
        "raises": step.error,
        "outcome": step.outcome if step.outcome in ("cancelled", "uncertain") else None,
        "unfinished": None if is_usual else step.unfinished,
        "seconds": round(step.seconds, 3) if has_timeouts else 0,
        "inside": step.parent,
        "task": step.task,
        "rerun": step.reruns,
        "setup": step.setup,
        "effects": step.effects,
        "library": step.library,
        "beside_the_run": not step.in_run,
        "earlier": step.is_earlier and step.trace_id,
        "reconciled": step.reconciled and step.fidelity_reason,
        "missing": step.fidelity == "missing" and step.fidelity_reason,
        "fingerprint": step.fingerprint,
        "tracked_files": step.tracked_files,
        "unhooked": step.unhooked,
    }
    return ({} if step.details is None else {"details": step.details}) | non_empty(options)


def _request_head(http: Http) -> Keywords:
    headers = noise.meaningful_headers(http.request)
    # An empty list means that there were none. An older recording has no list.
    credentials = {"credentials": http.request["credentials"]} if "credentials" in http.request else {}
    return non_empty({"request_headers": headers, "keys": http.request.get("keys")}) | credentials


def _decoded_response(http: Http) -> tuple[list[bytes], Keywords]:
    """Return the chunks of a response's body without its compression, and its head."""
    assert http.response is not None
    headers, body = [(name, value) for name, value in http.response["headers"]], b"".join(http.chunks)
    length, encoding = wire.header(headers, "content-length"), wire.header(headers, "content-encoding")
    # A body whose length contradicts its headers is written verbatim, and so are its headers.
    is_verbatim = bool(length) and length != str(len(body))
    if encoding and not is_verbatim:
        try:
            body = wire.decompress(body, encoding)
            headers = [pair for pair in headers if pair[0].lower() != "content-encoding" or encoding == "gzip"]
        except ValueError:
            is_verbatim = True
    if length and not is_verbatim:  # The builder fills it in, so that it follows an edit.
        headers = [(name, "" if name.lower() == "content-length" else value) for name, value in headers]
    status = http.response["status"], http.response["reason"]
    head = {
        "status": None if status == (200, "OK") else status,
        "headers": dict(headers) if len(dict(headers)) == len(headers) else headers,
        "verbatim": is_verbatim,
    }
    return [body] if length or encoding else http.chunks, non_empty(head)


def _exact_response(http: Http) -> Keywords:
    """Return a response as bookkeeping, which gives back its very bytes."""
    if not http.response:
        return {}
    chunks, head = _decoded_response(http)
    if len(chunks) == 1 and not isinstance((parsed := bodies.read(chunks[0], exactly=True))[0], bytes):
        return {"response": parsed[0]} | non_empty({"style": " ".join(parsed[1])}) | head
    return {"response_chunks": list(map(bookkeeping.piece_as_json, chunks))} | head


def _response(step: Step, definitions: Definitions) -> Keywords:
    if not step.http.response:
        return {}
    chunks, head = _decoded_response(step.http)
    body, exactly = b"".join(chunks), step.kind == "http"
    value: Any
    if "verbatim" in head:
        value, style = bodies.text_or_bytes(body), list[str]()
    elif parsed_stream := bodies.read_stream(body, step.http.response_header("content-type"), exactly=exactly):
        stream, style = parsed_stream
        names = _name_repeated_texts(stream, step.index, definitions)
        value = Invocation("Stream", [_as_source(stream.events, names)], non_empty({"shared": stream.shared}))
    else:
        value, style = bodies.read(body, exactly=exactly)
    sizes = list(map(len, chunks)) if exactly and len(chunks) > 1 else None
    return ({"response": value} if body else {}) | head | non_empty({"style": " ".join(style), "chunks": sizes})


def _name_repeated_texts(stream: bodies.Stream, index: int, definitions: Definitions) -> dict[Any, Name]:
    """Name each streamed text that later events repeat, as in OpenAI's Responses, so that one edit changes all."""
    leaves = bodies.leaves(stream.events)
    texts = {leaf for leaf in leaves if isinstance(leaf, str) and leaf}
    names: dict[Any, Name] = {}
    for leaf in leaves:
        if isinstance(leaf, bodies.Split) and leaf.text in texts and leaf.text not in names:
            name = f"streamed_{index:d}" + (f"_{len(definitions) + 1}" if definitions else "")
            definitions.append((name, _as_source(leaf, {})))
            names |= {id(leaf): Name(name), leaf.text: Name(f"{name}.text")}
    return names


def _as_source(value: Any, names: dict[Any, Name]) -> Any:
    if name := names.get(value if isinstance(value, str) else id(value)):
        return name
    if isinstance(value, bodies.Split | bodies.Each | bodies.Last):
        return Invocation(type(value).__name__, [getattr(value, field.name) for field in fields(value)])
    if isinstance(value, dict):
        return {key: _as_source(item, names) for key, item in value.items()}
    return [_as_source(item, names) for item in value] if isinstance(value, list) else value


def _reads(run: Run) -> Iterator[Keywords]:
    """Yield the reads without frameworks' many timestamps, unless their year appears in a call or a result.

    Frameworks' ids all stay: one that appears nowhere may be the seed of another that does.
    """
    sent = [
        run.result,
        [part.text for part in run.stdout],
        [[change.path, change.detail] for change in run.file_changes],
        [step.details for step in run.steps],
        [step.payload.input for step in run.steps if isinstance(step.payload, Function)],
    ]
    http_calls = (step.payload for step in run.steps if isinstance(step.payload, Http))
    texts = [json.dumps(sent), *(http.body.decode("latin-1") + http.request["url"] for http in http_calls)]
    years = {word[:4] for text in texts for word in re.findall(r"[0-9a-f]{4,}", text)}
    directories = run.mentioned_directories()

    def is_significant(reads: Reads) -> bool:
        if reads.source in DIRECTORIES:
            return reads.source in directories
        if not reads.incidental or not reads.source.startswith("date"):
            return True
        return any(str(value)[:4] in years for value in reads.values)

    for reads in filter(is_significant, run.reads):
        scope = non_empty({"inside": reads.step, "task": reads.task, "incidental": reads.incidental})
        yield {"source": reads.source, "site": reads.site, "values": reads.values} | scope
