"""The places in a run that hold values: each step's input and output, and what the run was given from outside."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote_plus

from otel_agent_replay.analysis import json_view
from otel_agent_replay.analysis.provenance.links import MessagePart, Turn
from otel_agent_replay.diff.search import Index, Path, scalars
from otel_agent_replay.model import values
from otel_agent_replay.model.run import Run, Step

_PART_FIELDS = ("content", "arguments", "response", "uri")
# By a step's kind: the fields that describe the call or its protocol, and hold none of the agent's data.
_PROTOCOL_FIELDS = {
    "http": {"method", "headers", "credentials", "generated", "keys", "status", "reason"},
    "db": {"driver", "columns", "types", "status", "transaction", "in_transaction", "total_changes", "settings"},
    "process": {"use", "status"},
    "request": {"method", "scheme", "port", "root_path", "client"},
}
_PROTOCOL_FIELDS["model"] = _PROTOCOL_FIELDS["http"]
_URL_FIELDS = ("url", "query")


class Holder(NamedTuple):
    """One scalar of a place. For a step, `path` is its path in the step's JSON."""

    place: "Place"
    path: Path
    value: Any
    # The part of a prompt or of a reply that it is in.
    part: MessagePart | None = None


@dataclass(eq=False)
class Place:
    # None outside the run's steps, where `label` says what it is.
    step: Step | None
    is_output: bool = False
    contents: list[tuple[Path, Any, MessagePart | None]] = field(default_factory=list)
    label: str = ""

    def holders(self) -> Iterator[Holder]:
        for start, content, part in self.contents:
            for path, value in scalars(content, start):
                yield Holder(self, path, value, part)

    @cached_property
    def index(self) -> Index[Holder]:
        return index_of([self])


def index_of(places: list[Place]) -> Index[Holder]:
    return Index((holder, holder.path, holder.value) for holder in _first_holders(places))


def _first_holders(places: list[Place]) -> Iterator[Holder]:
    """Yield the places' scalars and keys. A message that prompt after prompt repeats is searched once."""
    seen: set[tuple[str, str | int]] = set()
    for place in places:
        for start, content, part in place.contents:
            if part:
                if (part.key, start[-1]) in seen:
                    continue
                seen.add((part.key, start[-1]))
            yield from (Holder(place, path, value, part) for path, value in scalars(content, start, with_keys=True))


def of_turn(turn: Turn) -> tuple[Place, Place]:
    """Return a model call's prompt and its response."""
    prompt, reply = (
        Place(turn.step, is_output, [content for part in parts for content in _contents_of_part(part)])
        for is_output, parts in ((False, turn.prompt), (True, turn.reply))
    )
    prompt.contents.append((("tools",), turn.tools, None))
    return prompt, reply


def _contents_of_part(part: MessagePart) -> Iterator[tuple[Path, Any, MessagePart]]:
    if not part.is_a("blob"):
        yield from (((*part.path, name), part.raw[name], part) for name in _PART_FIELDS if name in part.raw)


def of_step(step: Step) -> tuple[Place, Place]:
    """Return the input and the output of a step that is not known by its messages."""
    view = json_view.step_as_json(step)
    given = Place(step, False, list(_data(view["input"], ("input",), step.kind)))
    return given, Place(step, True, [*_data(view["output"], ("output",), step.kind), (("error",), view["error"], None)])


def _data(value: Any, path: Path, kind: str) -> Iterator[tuple[Path, Any, None]]:
    """Yield a call's input or output without the fields of its protocol."""
    ignored = _PROTOCOL_FIELDS.get(kind)
    if ignored and isinstance(value, list) and len(path) == 1:
        for position, item in enumerate(value):
            yield from _data(item, (*path, position), kind)
    elif ignored and isinstance(value, dict):
        for name, inner in value.items():
            if name not in ignored:
                is_encoded = name in _URL_FIELDS and kind in ("http", "request") and isinstance(inner, str)
                yield (*path, name), unquote_plus(inner) if is_encoded else inner, None
    else:
        yield path, value, None


def outside(run: Run) -> Iterator[Place]:
    """Yield what the run was given other than by its steps: its entry, files, and its process's earlier calls."""
    if entry := run.entry:
        if entry.kind == "command":
            yield Place(None, False, [(("entry", "command"), ["", *entry.command[1:]], None)], "the command line")
        else:
            label = "the inbound request" if entry.kind == "request" else f"the input of the {entry.kind}"
            yield Place(None, False, list(_data(values.plain(entry.input), ("entry", "input"), entry.kind)), label)
    changed = {change.path for change in run.file_changes}
    for reads in run.reads:
        if (
            reads.source == "file"
            and reads.site not in changed
            and isinstance(text := next(iter(reads.values), 0), str)
        ):
            yield Place(None, True, [(("files", reads.site), text, None)], f"the file {reads.site}")
    for step in run.steps:
        if not step.in_run and not step.setup and step.start_ns < run.started_at * 1e9:
            yield Place(None, True, of_step(step)[1].contents, f"{step.name}, before the run")
