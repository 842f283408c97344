"""A run that a page has opened, with what its tree and its links need."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from starlette.exceptions import HTTPException

from otel_agent_replay.converter import effects
from otel_agent_replay.converter.gists import gist
from otel_agent_replay.converter.showing import step_as_json
from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.core.run import RUN, Run, Step
from otel_agent_replay.core.tree import Tree
from otel_agent_replay.launcher import stored, transcript
from otel_agent_replay.store.database import Row, literal
from otel_agent_replay.store.reader import Reader
from otel_agent_replay.web import listing
from otel_agent_replay.web.site import Site

_GIST = 160
_MOST_RELATED = 200


@dataclass(frozen=True)
class Line:
    """A step in the tree. `left` and `width` place its bar, in percent."""

    step: Step
    depth: int
    has_children: bool
    gist: str
    left: float
    width: float


@dataclass
class Opened:
    run: Run
    row: Row
    related: dict[str, list[Row]]
    effects: dict[int, str]

    @property
    def id(self) -> str:
        return str(self.row["id"])

    @cached_property
    def steps(self) -> dict[int, Step]:
        return {step.index: step for step in self.run.steps if step.in_run}

    @cached_property
    def calls(self) -> dict[str, int]:
        """The step that ran each tool call, by the call's id, if that is unique."""
        uses = Counter(step.call_id for step in self.steps.values())
        return {step.call_id: step.index for step in self.steps.values() if step.call_id and uses[step.call_id] == 1}

    @cached_property
    def uncertain(self) -> list[int]:
        """The steps at which a replay would stop."""
        found = (step for step in self.steps.values() if step.outcome == "uncertain" and step.kind != "agent")
        tree = Tree(self.run.steps)
        return [step.index for step in found if not tree.is_within_skipped(step.parent)]

    @cached_property
    def lacks(self) -> list[str]:
        """Why it cannot be replayed."""
        if self.run.entry or self.run.gaps:
            return self.run.gaps
        return [lack.reason for lack in transcript.lacks(self.run)]

    @cached_property
    def lines(self) -> dict[int, Line]:
        """By number, in the tree's order."""
        children: dict[int, list[Step]] = {}
        for step in self.steps.values():
            is_inside = step.parent in self.steps and step.parent < step.index
            children.setdefault(step.parent if is_inside else RUN, []).append(step)
        timed = [step for step in self.steps.values() if step.start_ns]
        start = min((step.start_ns for step in timed), default=0)
        length = max((step.start_ns + step.seconds * 1e9 - start for step in timed), default=0) or 1
        lines, waiting = {}, [(step, 0) for step in reversed(children.get(RUN, []))]
        while waiting:
            step, depth = waiting.pop()
            width = max(100 * step.seconds * 1e9 / length, 1.2) if step.start_ns else 0
            left = min(100 * max(step.start_ns - start, 0) / length, 100 - width)
            said = " ".join(gist(step_as_json(step))[:_GIST].split())
            lines[step.index] = Line(step, depth, step.index in children, said, round(left, 2), round(width, 2))
            waiting += [(child, depth + 1) for child in reversed(children.get(step.index, []))]
        return lines


def open_run(site: Site, given: str, *, may_lag: bool = False) -> Opened:
    """By any id that `otr diff` takes."""
    return site.source.kept(("run", given), partial(_read, site, given), may_lag=may_lag)


def _read(site: Site, given: str, reader: Reader) -> Opened:
    try:
        trace_id, span_id = reader.find_run(*given.split(":", 1))
    except OtrError as error:
        raise HTTPException(404, str(error)) from None
    run = stored.read(reader, trace_id, span_id)
    with stored.distrusting(run):
        related = _related(reader, run, trace_id, span_id)
        return Opened(run, related.pop("own")[0], related, effects.marked(run, site.settings.effects))


def _related(reader: Reader, run: Run, trace_id: str, span_id: str) -> dict[str, Any]:
    """Each group is in the order of time. Of a long one, the runs nearest to this."""
    is_own = f"trace_id = {literal(trace_id)} AND span_id = {literal(span_id)}"
    hosted = listing.listed(step.span_id for step in run.steps if step.kind == "agent" and not step.in_run)
    groups = {
        "own": is_own,
        "parent": f"trace_id = {listing.listed([run.forked_from])}",
        "forks": f"forked_from = {literal(trace_id)}",
        "agents": f"trace_id = {literal(trace_id)} OR span_id IN ({hosted})",
        "conversation": f"forked_from IS NULL AND conversation_id = {listing.listed([run.conversation_id])}",
    }
    cases = " ".join(f"WHEN {condition} THEN '{name}'" for name, condition in groups.items())
    nearness = f"abs(epoch(started_at) - (SELECT epoch(min(started_at)) FROM runs WHERE {is_own}))"
    rows = listing.fetch(
        reader,
        f"""
        FROM (SELECT *, CASE {cases} END AS relation FROM runs) WHERE relation IS NOT NULL
        QUALIFY row_number() OVER (PARTITION BY relation ORDER BY {nearness}) <= {_MOST_RELATED}
        ORDER BY started_at, run_id
        """,
    )
    rows = listing.with_ids(reader, rows)
    return {name: [row for row in rows if row["relation"] == name] for name in groups}
