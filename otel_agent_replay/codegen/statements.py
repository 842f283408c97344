"""Collects the statements of a recorded run's script, and joins them with its bookkeeping to make the `Run`."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partialmethod
from pathlib import Path
from typing import Any

from otel_agent_replay.codegen import attachments, bodies, bookkeeping
from otel_agent_replay.codegen.bookkeeping import Bookkeeping, as_keywords
from otel_agent_replay.codegen.builder import BaseBuilder, RunBuilder, require_rising
from otel_agent_replay.model.errors import UNREADABLE, OtrError
from otel_agent_replay.model.history import History
from otel_agent_replay.model.run import PROLOGUE, RUN, Kind, Run
from otel_agent_replay.model.validation import find_damage
from otel_agent_replay.model.values import Encoded, encode

_Step = tuple[Kind, str, dict[str, Any]]


class ScriptBuilder(BaseBuilder):
    """The statements are carried out only by `_build`, so that a damaged file fails one test rather than collection.

    Each passes its arguments to the method of the same name in `RunBuilder`.
    """

    def __init__(self, file: Path, version: int, trace_id: str, name: str, recorded_with: dict[str, Any]) -> None:
        super().__init__(file, version, trace_id, name, recorded_with)
        self._embedded: Bookkeeping = {}
        self._steps: dict[int, _Step] = {}
        self._others: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = []

    def _step(self, kind: Kind, index: int, name: str, /, **keywords: Any) -> None:
        require_rising(self._file, next(reversed(self._steps), None), index)
        if "reply" in keywords and "response" in keywords:
            raise OtrError(f"In {self._file}, step {index} has both a `reply` and a `response`. Delete one.")
        if "request" in keywords:  # Much quicker than copying it.
            keywords["request"] = bodies.write(keywords["request"], [])
        self._steps[index] = kind, name, deepcopy(keywords)

    def _other(self, statement: str, /, *arguments: Any, **keywords: Any) -> None:
        self._others.append(deepcopy((statement, arguments, keywords)))

    model = partialmethod(_step, "model")
    http = partialmethod(_step, "http")
    tool = partialmethod(_step, "tool")
    retrieval = partialmethod(_step, "retrieval")
    db = partialmethod(_step, "db")
    process = partialmethod(_step, "process")
    human = partialmethod(_step, "human")
    agent = partialmethod(_step, "agent")
    state = partialmethod(_step, "state")
    decision = partialmethod(_step, "decision")
    starts = partialmethod(_other, "starts")
    environment = partialmethod(_other, "environment")
    reads = partialmethod(_other, "reads")
    file_change = partialmethod(_other, "file_change")
    sources = partialmethod(_other, "sources")
    in_order = partialmethod(_other, "in_order")
    ends = partialmethod(_other, "ends")

    def bookkeeping(self, content: Bookkeeping) -> None:
        """State the bookkeeping in the script itself, as a download does."""
        self._embedded = content

    def _build(self, bookkeeping_name: str) -> tuple[Run, History | None]:
        """Return the run and its history."""
        builder = RunBuilder(self._file, self._run.format, self._run.trace_id, self._run.name, self._run.provenance)
        builder.run.trusted, builder.run.forked_from = self._run.trusted, self._run.forked_from
        builder.run.redacted_with = self._run.redacted_with
        if not bookkeeping_name:
            self._carry_out(builder, deepcopy(self._embedded), str(self._file))
            return builder.run, None
        kept = bookkeeping.load(self._file, bookkeeping_name)
        path = attachments.directory_of(self._file) / bookkeeping_name
        if kept["trace_id"] != self._run.trace_id:
            raise OtrError(f"{path} belongs to another run than {self._file.name}. Restore it, or write both again.")
        where = f"{self._file} or {path.relative_to(self._file.parent)}"
        self._carry_out(builder, kept, where)
        with _reporting(f"In {where}"):
            _require_valid(builder.run)
            if not (history := kept.get("history")):
                return builder.run, None
            runs = list(map(self._earlier_run, history["runs"]))
            return builder.run, History(runs, int(history["of"]), sharing_digest=str(history.get("sharing", "")))

    def _carry_out(self, builder: RunBuilder, kept: Bookkeeping, where: str) -> None:
        with _reporting(f"In {where}"):
            steps = _joined_steps(self._steps, kept.get("steps", []))
        for index, (kind, name, keywords) in steps.items():
            with _reporting(f"In {where}, step {index}"):
                builder.step(kind, index, name, **keywords)
        with _reporting(f"In {where}"):
            for statement, arguments, keywords in self._others:
                if statement == "starts":
                    keywords = _joined_start(keywords, kept.get("starts", {}))
                getattr(builder, statement)(*arguments, **keywords)
            if kept:
                _add_notes(builder, kept)

    def _earlier_run(self, name: str) -> Run:
        kept = bookkeeping.load(self._file, name)
        with _reporting(f"In {attachments.directory_of(self._file) / name}"):
            builder = RunBuilder(self._file, kept["format"], kept["trace_id"], kept["name"], {})
            builder.run.trusted = self._run.trusted
            builder.starts(**as_keywords(kept["starts"]))
            for index, (kind, step_name, keywords) in _joined_steps({}, kept["steps"]).items():
                builder.step(kind, index, step_name, **keywords)
            for change in kept["file_changes"]:
                builder.file_change(**change | {"detail": Encoded(change["detail"])})
            builder.ends(**kept["ends"] | {name: Encoded(value) for name, value in kept["result"].items()})
            _add_notes(builder, kept)
            _require_valid(builder.run)
        return builder.run


@contextmanager
def _reporting(where: str) -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise OtrError(f"{where}: {problem.rpartition('() ')[2]}.") from None


def _require_valid(run: Run) -> None:
    if damage := find_damage(run):
        raise ValueError(damage)


def _joined_steps(stated: dict[int, _Step], entries: list[dict[str, Any]]) -> dict[int, _Step]:
    """Return all steps in order. Those inside a step that the script no longer has are left out."""
    steps = dict(stated)
    for entry in entries:
        keywords = as_keywords(entry)
        index, kind = keywords.pop("step"), keywords.pop("kind")
        if "name" in keywords:
            if index in steps:
                raise ValueError(f"both have a step {index}. Give the script's another number")
            if keywords.get("inside", RUN) in (RUN, PROLOGUE) or keywords["inside"] in steps:
                steps[index] = kind, keywords.pop("name"), keywords
        elif index in stated and stated[index][0] == kind:
            steps[index] = kind, stated[index][1], _joined(stated[index][2], keywords)
    return dict(sorted(steps.items()))


def _joined(stated: dict[str, Any], kept: dict[str, Any]) -> dict[str, Any]:
    """Join keyword arguments, and the fields of a dict that both have. The script has the last word."""
    joined = kept | stated
    for name in stated.keys() & kept.keys() & {"arguments", "input", "result"}:
        if isinstance(fields := encode(stated[name]), dict):
            joined[name] = Encoded(fields | {key: item for key, item in kept[name].value.items() if key not in fields})
    return joined


def _joined_start(stated: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    kept = as_keywords(entry)
    if kept.pop("command", None) != stated.get("command"):  # It would be started in place of an edited command.
        kept.pop("python_command", None)
    return _joined(stated, kept)


def _add_notes(builder: RunBuilder, kept: Bookkeeping) -> None:
    """Add all but the steps and the start, except where the script states the same thing."""
    run = builder.run
    owners = {RUN, PROLOGUE, *(step.index for step in run.steps)}
    stated_reads = {(reads.source, reads.site) for reads in run.reads}
    for entry in kept["reads"]:
        if entry.get("inside", RUN) in owners and (entry["source"], entry["site"]) not in stated_reads:
            builder.reads(**entry | {"values": Encoded(entry["values"])})
    run.provenance = run.provenance or kept["recorded_with"]
    run.forked_from = kept.get("forked_from")
    run.environment = kept["environment"] | run.environment
    if not run.sources:
        builder.sources(kept["sources"])
    turns = (turn if isinstance(turn, int) else tuple(turn) for turn in kept["order"])
    run.order = run.order or [turn for turn in turns if (turn if isinstance(turn, int) else turn[0]) in owners]
