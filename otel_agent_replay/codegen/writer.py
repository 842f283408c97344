"""The script writer for a run that otr recorded."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict, fields
from typing import Any, get_args

from otel_agent_replay.codegen import bodies
from otel_agent_replay.codegen.attachments import Attachments
from otel_agent_replay.codegen.literals import Invocation, Name, from_typed, non_empty
from otel_agent_replay.codegen.shared_values import Definitions, SharedValues
from otel_agent_replay.model.run import DIRECTORIES, RUN, Entry, Function, Http, Kind, Reads, Run, Step
from otel_agent_replay.model.tree import Tree
from otel_agent_replay.providers import noise, wire

HEAD = '''"""A recorded run, as a test. It runs the agent's real code on the answers below, offline.

Run it with `python` (see --help) or with `pytest`. Edit a `response` or a `result`, and the agent gets that
value. Each `request` and `arguments` is what the agent is expected to send.
"""
'''
HELPERS = "Each Error Last Object Script Split Stream Typed".split()
_RESULTS = ("returned", "yielded", "raised", "exit_status", "crashed_with")


class ScriptWriter:
    def __init__(self, run: Run, entry: Entry, attachments: Attachments) -> None:
        self._run, self._entry, self._tree = run, entry, Tree(run.steps)
        self._shared = SharedValues()
        self._has_timeouts = any(step.outcome == "cancelled" for step in run.steps)
        self._source = attachments.statement

    def text(self) -> str:
        run = self._run
        statements = [self._step(step) for step in run.steps]
        blocks = ["\n".join(self._header())]
        blocks += [self._block(step, *statement) for step, statement in zip(run.steps, statements, strict=True)]
        if reads := [self._source(statement) for statement in _reads(run)]:
            blocks.append("\n".join(["# What the agent read: clocks, random draws, ids and files.", *reads]))
        if changes := [self._source(statement) for statement in _file_changes(run)]:
            blocks.append("\n".join(["# The files that the agent is expected to change.", *changes]))
        if run.sources:
            digests = {key: ",".join(run.sources[key]) for key in sorted(run.sources)}
            sources = self._source(Invocation("run.sources", [digests]))
            blocks.append(f"# Digests of the recorded code. A tool whose code has changed runs its body.\n{sources}")
        if run.order:
            order = self._source(Invocation("run.in_order", [run.order]))
            blocks.append(f"# The order in which concurrent answers arrived, by step number.\n{order}")
        return "\n\n".join([*blocks, self._source(self._ending())])

    def _header(self) -> list[str]:
        run, entry, defaults = self._run, self._entry, Entry()
        start = {name: value for name, value in asdict(entry).items() if value != getattr(defaults, name)}
        start.pop("name", None)
        if entry.python_command[1:] == entry.command[1:]:
            start.pop("python_command", None)
        if "input" in start:
            start["input"] = from_typed(entry.input)
        script = constructor("Script", run, forked_from=run.forked_from, recorded_with=run.provenance)
        lines = [
            self._source(script, "run"),
            self._source(Invocation("run.starts", [], start | non_empty({"at": run.started_at}))),
        ]
        if run.environment:
            lines.append(self._source(Invocation("run.environment", [dict(sorted(run.environment.items()))])))
        return lines

    def _step(self, step: Step) -> tuple[Definitions, Invocation]:
        definitions: Definitions = []
        if isinstance(http := step.payload, Http):
            answers: Definitions = []
            target = f"{http.request['method']} {http.request['url']}"
            content = _request(http) | _response(step, answers)
            if "request" in content:
                definitions, content["request"] = self._shared.share_history(content["request"])
            definitions += answers
        else:
            target, content = step.name, {"arguments": from_typed(step.function.input)}
            content |= {"result": from_typed(step.function.output)} if step.function.output is not None else {}
            content |= non_empty({"items": from_typed(step.function.items)})
        is_usual = step.unfinished == ("waiting" if step.error else None) and step.outcome in ("ok", "error")
        options = {
            "raises": from_typed(step.error),
            "outcome": step.outcome if step.outcome in ("cancelled", "uncertain") else None,
            "unfinished": None if is_usual else step.unfinished,
            "seconds": round(step.seconds, 3) if self._has_timeouts else 0,
            "inside": step.parent,
            "task": step.task,
            "rerun": step.reruns,
            "setup": step.setup,
            "beside_the_run": not step.in_run,
            "earlier": step.is_earlier and step.trace_id,
            "reconciled": step.reconciled and step.fidelity_reason,
            "missing": step.fidelity == "missing" and step.fidelity_reason,
            "fingerprint": step.fingerprint,
            "tracked_files": step.tracked_files,
            "unhooked": step.unhooked,
        }
        if step.details is not None:
            content["details"] = from_typed(step.details)
        if step.kind not in get_args(Kind):  # It is written as source code.
            raise ValueError(f"step {step.index} is of no known kind")
        return definitions, Invocation(f"run.{step.kind}", [step.index, target], content | non_empty(options))

    def _block(self, step: Step, definitions: Definitions, statement: Invocation) -> str:
        texts: Definitions = []
        named = [(name, self._shared.share_texts(value, texts)) for name, value in definitions]
        if "request" in statement.keywords:
            statement.keywords["request"] = self._shared.share_texts(statement.keywords["request"], texts)
        lines = [self._source(value, name) for name, value in (*texts, *named)]
        if step.is_earlier:
            lines.insert(0, "# A read of an earlier request, which this run may have found in a cache.")
        elif self._tree.is_within_skipped(step.parent):
            comment = f"# Made by the body of step {step.parent:d}, which runs if its code changes, or with --run-tool."
            lines.insert(0, comment)
        return "\n".join([*lines, self._source(statement)])

    def _ending(self) -> Invocation:
        run = self._run
        stdout: Any = [
            (part.text, part.step, part.task) if part.step != RUN or part.task else part.text for part in run.stdout
        ]
        is_one_text = len(stdout) == 1 and isinstance(stdout[0], str)
        ending = {"stdout": stdout[0]} if is_one_text else non_empty({"stdout": stdout})
        ending |= {name: from_typed(run.result.get(name)) for name in _RESULTS if name in run.result}
        ending |= non_empty({"cut_short": run.outcome in ("uncertain", "cancelled"), "unhooked": run.unhooked})
        return Invocation("run.ends", [], ending)


def constructor(class_name: str, run: Run, **optional: Any) -> Invocation:
    """Return the call that creates a script's `run`."""
    identity = {"format": run.format, "trace_id": run.trace_id, "name": run.name}
    return Invocation(class_name, [], identity | non_empty({"received": not run.trusted, **optional}))


def _file_changes(run: Run) -> Iterator[Invocation]:
    for change in run.file_changes:
        detail = [] if change.detail is None else [from_typed(change.detail)]
        scope = non_empty({"inside": change.step, "task": change.task, "after": change.after})
        yield Invocation("run.file_change", [change.action, change.path, *detail], scope)


def _request(http: Http) -> dict[str, Any]:
    headers = noise.meaningful_headers(http.request)
    body = {"request": bodies.read(http.body, exactly=False)[0]} if http.body else {}
    # An empty list means that there were none. An older recording has no list.
    credentials = {"credentials": http.request["credentials"]} if "credentials" in http.request else {}
    return body | non_empty({"request_headers": headers, "keys": http.request.get("keys")}) | credentials


def _response(step: Step, definitions: Definitions) -> dict[str, Any]:
    http = step.http
    if not http.response:
        return {}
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
    value: Any
    exactly = step.kind == "http"
    if is_verbatim:
        value, style = bodies.text_or_bytes(body), list[str]()
    elif parsed_stream := bodies.read_stream(body, wire.header(headers, "content-type"), exactly=exactly):
        stream, style = parsed_stream
        names = _name_repeated_texts(stream, step.index, definitions)
        value = Invocation("Stream", [_as_source(stream.events, names)], non_empty({"shared": stream.shared}))
    else:
        value, style = bodies.read(body, exactly=exactly)
    status = http.response["status"], http.response["reason"]
    is_chunked = step.kind == "http" and len(http.chunks) > 1 and not length and not encoding
    options = {
        "status": None if status == (200, "OK") else status,
        "headers": dict(headers) if len(dict(headers)) == len(headers) else headers,
        "style": " ".join(style),
        "chunks": [len(chunk) for chunk in http.chunks] if is_chunked else None,
        "verbatim": is_verbatim,
    }
    return ({"response": value} if body else {}) | non_empty(options)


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


def _reads(run: Run) -> Iterator[Invocation]:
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
        yield Invocation("run.reads", [reads.source, reads.site, from_typed(reads.values)], scope)
