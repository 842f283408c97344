"""What the statements of a script do to its `Run`. Stored scripts rely on the signatures."""

import base64
import gzip
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from otel_agent_replay.codegen import attachments, bodies, replies
from otel_agent_replay.model.attributes import FORMAT_VERSION
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.run import (
    HTTP_KINDS,
    RUN,
    Entry,
    FileChange,
    Function,
    Http,
    HttpRequest,
    Kind,
    Outcome,
    Printed,
    Reads,
    ResponseHead,
    Run,
    Step,
    Turn,
)
from otel_agent_replay.model.values import TAG, Encoded, encode
from otel_agent_replay.providers import exchange as exchanges
from otel_agent_replay.providers import wire


def Typed(tag: str, value: Any, of: str | None = None) -> Encoded:
    """Return a value that has no Python literal, such as `Typed("date", "2026-12-25")`."""
    return Encoded({TAG: tag, **({"class": of} if of else {}), "value": encode(value)})


def Object(cls: str, fields: Any, **state: Any) -> Encoded:
    """Return an instance of `module:Class`, which is looked up inside the agent."""
    return Encoded({TAG: "object", "class": cls, "value": encode(fields), **encode(state)})


def Error(cls: str, arguments: list[Any], **state: Any) -> Encoded:
    """Return an exception of the class `module:Class`."""
    return Encoded({TAG: "error", "class": cls, "value": encode(arguments), **encode(state)})


def require_rising(file: Path, previous: int | None, index: int) -> None:
    if previous is not None and previous >= index:
        raise OtrError(f"In {file}, step {index} follows step {previous}. Numbers must rise.")


class BaseBuilder:
    """The statements that both kinds of script have."""

    def __init__(self, file: Path, version: int, trace_id: str, name: str, recorded_with: dict[str, Any]) -> None:
        if version > FORMAT_VERSION:
            raise OtrError(f"{file} was written by a newer version of otel-agent-replay. Upgrade to run it.")
        self._file = file
        self._run = Run(trace_id, name, provenance=recorded_with, format=version)

    def _add(
        self,
        step: Step,
        *,
        raises: Any = None,
        outcome: Outcome | None = None,
        unfinished: Any = None,
        seconds: float = 0.0,
        inside: int = RUN,
        task: str = "",
        rerun: bool = False,
        setup: bool = False,
        effects: bool = False,
        library: str = "",
        beside_the_run: bool = False,
        earlier: str = "",
        missing: str = "",
        reconciled: str = "",
        fingerprint: str = "",
        tracked_files: Sequence[str] = (),
        unhooked: Sequence[str] = (),
        details: Any = None,
    ) -> None:
        require_rising(self._file, self._run.steps[-1].index if self._run.steps else None, step.index)
        step.error = encode(raises)
        step.outcome = outcome or ("ok" if raises is None else "error")
        step.unfinished = unfinished or (None if raises is None else "waiting")
        step.parent, step.task, step.seconds = inside, task, seconds
        step.reruns, step.setup, step.in_run = rerun, setup, not beside_the_run
        step.effects, step.library = effects, library
        step.is_earlier, step.trace_id = bool(earlier), earlier
        step.fidelity, step.fidelity_reason = "missing" if missing else "exact", missing
        step.fingerprint, step.details = fingerprint, encode(details)
        step.tracked_files, step.unhooked = list(tracked_files), list(unhooked)
        if reconciled:
            step.fidelity, step.fidelity_reason, step.reconciled = "rebuilt", reconciled, {"why": reconciled}
        self._run.steps.append(step)

    def file(self, name: str) -> bytes:
        return attachments.read(self._file, name, checks_digest=self._run.format > 1)

    def base64(self, name: str, prefix: str = "") -> str:
        return prefix + base64.b64encode(self.file(name)).decode()


class RunBuilder(BaseBuilder):
    """Builds a run that otr recorded."""

    @property
    def run(self) -> Run:
        return self._run

    def step(self, kind: Kind, index: int, name: str, /, **keywords: Any) -> None:
        if kind in HTTP_KINDS:
            self._exchange(kind, index, name, **keywords)
        else:
            self._function(kind, index, name, **keywords)

    def starts(self, *, input: Any = None, at: float = 0.0, **fields: Any) -> None:
        """State the command and the time, and for a function's or a request's run its `kind` and `input`."""
        self._run.started_at = at
        self._run.entry = Entry(name=self._run.name, input=encode(input), **fields)

    def environment(self, variables: dict[str, str | None]) -> None:
        self._run.environment |= variables

    def _function(
        self, kind: Kind, index: int, name: str, *, arguments: Any, result: Any = None, items: Any = (), **options: Any
    ) -> None:
        self._add(Step(index, kind, name, Function(encode(arguments), encode(result), encode(list(items)))), **options)

    def _exchange(
        self,
        kind: Kind,
        index: int,
        target: str,
        *,
        request: Any = b"",
        request_headers: dict[str, str] | None = None,
        keys: list[dict[str, str]] | None = None,
        credentials: list[str] | None = None,
        response: Any = b"",
        reply: Any = None,
        status: int | Sequence[Any] = (200, "OK"),
        headers: Any = (),
        style: str = "",
        chunks: list[int] | None = None,
        verbatim: bool = False,
        **options: Any,
    ) -> None:
        method, _, url = target.partition(" ")
        header_pairs = [list(pair) for pair in (headers.items() if isinstance(headers, dict) else headers)]
        if isinstance(response, bodies.Stream):
            pieces = response.chunks(style.split())
        else:
            pieces = [bodies.write(response, style.split())]
        if chunks:
            body = b"".join(pieces)
            pieces = [body[start:stop] for start, stop in pairwise([*accumulate(chunks[:-1], initial=0), None])]
        if not verbatim:
            if wire.header(header_pairs, "content-encoding") == "gzip" and any(pieces):
                pieces = [gzip.compress(b"".join(pieces), mtime=0)]
            for pair in header_pairs:
                if pair[0].lower() == "content-length":
                    pair[1] = str(sum(map(len, pieces)))
        code, reason = (status, "") if isinstance(status, int) else status
        call = HttpRequest(method=method, url=url, headers=request_headers or {})
        if keys:
            call["keys"] = keys
        if credentials is not None:
            call["credentials"] = credentials
        http = Http(call, bodies.write(request, []))
        step = Step(index, kind, f"{method} {urlsplit(url).path or '/'}", http)  # As the recorder names it.
        if kind == "model" and (exchange := exchanges.parse(http)):
            step.name = exchange.name
        http.response = ResponseHead(status=code, reason=reason, headers=header_pairs)
        http.chunks = list(filter(None, pieces))
        if reply is not None:
            step.payload = replies.with_reply(http, reply)
        self._add(step, **options)

    def reads(
        self, source: str, site: str, values: Any, *, inside: int = RUN, task: str = "", incidental: bool = False
    ) -> None:
        self._run.reads.append(Reads(source, site, encode(values), inside, task, incidental))

    def file_change(
        self, action: str, path: str, detail: Any = None, *, inside: int = RUN, task: str = "", after: int = RUN
    ) -> None:
        self._run.file_changes.append(FileChange(action, path, encode(detail), inside, task, after))

    def sources(self, digests: dict[str, str]) -> None:
        self._run.sources = {key: digest.split(",") for key, digest in digests.items()}

    def in_order(self, turns: list[Turn]) -> None:
        self._run.order = turns

    def ends(self, *, stdout: Any = (), cut_short: bool = False, unhooked: Any = (), **result: Any) -> None:
        """State the run's end. `stdout` is text, or a list of texts and `(text, step, task)` tuples."""
        parts = [stdout] if isinstance(stdout, str) else stdout
        self._run.stdout = [Printed(part) if isinstance(part, str) else Printed(*part) for part in parts]
        self._run.result, self._run.unhooked = encode(result), list(unhooked)
        self._run.outcome = "uncertain" if cut_short else "ok"
        if self._run.format < 2 and (entry := self._run.entry) and not entry.whole_process:
            entry.unhooked, self._run.unhooked = self._run.unhooked, []  # Format 1 did not mark the prologue's.
