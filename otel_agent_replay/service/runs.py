"""One run, and what a front end can ask about it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

from otel_agent_replay.analysis import effects, json_view, routine
from otel_agent_replay.analysis.provenance.origins import Origin as Origin
from otel_agent_replay.analysis.provenance.origins import Origins
from otel_agent_replay.engine.blockers import Treatment, first_unanswerable_step, replay_blockers, treatment
from otel_agent_replay.model.effects import file_changes
from otel_agent_replay.model.run import RUN, Http, Run, Step
from otel_agent_replay.model.tree import Tree
from otel_agent_replay.providers import exchange
from otel_agent_replay.service import costs, preview, repository
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.selection import RunId
from otel_agent_replay.store.database import Row, literal
from otel_agent_replay.store.reader import StoreReader

_MAX_SAME_TRACE = 20
_MIN_BAR_PERCENT = 1.2


@dataclass(frozen=True)
class Line:
    step: Step
    depth: int
    has_children: bool
    preview: str
    # The position of its bar, in percent of the run's duration.
    left: float
    width: float


@dataclass(frozen=True)
class Outline:
    """A run's steps as the lines of a tree, each with a preview and its bar in a timeline."""

    # By step index, in the tree's order.
    lines: dict[int, Line]
    # By a tool call's id, the step that ran it.
    calls: dict[str, int]
    # By a model step's index, the tool calls that it asked for and no hook saw, as JSON with a `preview`.
    derived_calls: dict[int, list[dict[str, Any]]]


class RunView:
    def __init__(
        self, context: Context, run: Run, same_trace: Sequence[Row] = (), reader: StoreReader | None = None
    ) -> None:
        self.run = run
        # The `name` and `span_id` of other runs in its trace, such as the request that queued this job.
        self.same_trace = same_trace
        self._reader = reader
        self._effect_tools = context.settings.effects

    @cached_property
    def steps(self) -> dict[int, Step]:
        """The run's own steps, by index."""
        return {step.index: step for step in self.run.steps if step.in_run}

    def to_json(self) -> dict[str, Any]:
        return json_view.run_as_json(self.run)

    def to_priced_json(self) -> dict[str, Any]:
        """Return `to_json()` with the cost of the run and of each model step. The view must come from `show`."""
        assert self._reader is not None
        return costs.add_to_json(self._reader, self.to_json())

    def step_to_json(self, step: Step) -> dict[str, Any]:
        """Return a step in full, with what is new in its prompt and the state at that point."""
        return json_view.step_in_context(self.run, step)

    def overview(self) -> dict[str, Any]:
        """Return `to_json()` with the first prompt and the last answer, as `messages`, in place of the steps."""
        chats = [step for step in self.steps.values() if step.is_chat]
        overview = json_view.run_as_json(replace(self.run, steps=chats[:1] + chats[-1:]))
        del overview["derived_tool_calls"]
        calls = [call for call in overview.pop("steps") if "request_model" in call]
        if not calls:
            return overview | {"messages": []}
        questions = [message for message in calls[0]["input"] if message["role"] == "user"]
        return overview | {"messages": questions[-1:] + calls[-1]["output"][:1]}

    def http_bodies(self, step: Step) -> dict[str, bytes]:
        """Return the bytes of the request and of the response, if the step has any."""
        if not isinstance(step.payload, Http):
            return {}
        return {"request": step.payload.body, "response": exchange.response_body(step.payload)}

    def spans_query(self, step: Step | None) -> str:
        """Return the SQL that selects a step's span, or else all spans of the run."""
        if step and step.span_id:
            trace_ids = [step.trace_id] if step.trace_id else self.run.trace_ids[:100]
            span = f" and span_id = {literal(step.span_id)}"
        else:
            trace_ids = self.run.trace_ids[:100]
            span = ""
        traces = ", ".join(map(literal, trace_ids)) or "NULL"
        return f"select span_id, name, status, attributes, events\nfrom spans\nwhere trace_id in ({traces}){span}"

    def effects(self) -> list[dict[str, Any]]:
        """Return each external effect, with the model answer, decisions and approvals that led to it."""
        return effects.list_effects(self.run, self._effect_tools)

    def origins(self, step: Step, *, from_end: bool = False) -> Iterator[Origin]:
        """Yield where each value of a step's input came from."""
        return self._origins.of_input(step, from_end=from_end)

    @cached_property
    def _origins(self) -> Origins:
        return Origins(self.run)

    def changed_files(self) -> list[tuple[str, str]]:
        """Return each distinct action and path."""
        return list(dict.fromkeys((change.source, change.site) for change in file_changes(self.run)))

    @cached_property
    def effect_steps(self) -> dict[int, str]:
        """The kind of effect of each step that has one, by index. Routine steps are left out."""
        kinds = effects.effect_kinds(self.run, self._effect_tools)
        return {index: kind for index, kind in kinds.items() if not routine.is_routine(self.steps[index])}

    @cached_property
    def routine_steps(self) -> set[int]:
        """The steps that a tree hides by default."""
        return self.routine_steps_given(chain.from_iterable(self.outline.derived_calls.values()))

    def routine_steps_given(self, derived_calls: Iterable[dict[str, Any]]) -> set[int]:
        """Like `routine_steps`, for a caller that has already parsed the run's messages."""
        return routine.routine_steps(self.steps.values(), derived_calls)

    @cached_property
    def outline(self) -> Outline:
        return _build_outline(self.steps, self.to_json())

    @cached_property
    def blockers(self) -> list[str]:
        """Why the run cannot be replayed. Empty if it can."""
        return [blocker.reason for blocker in replay_blockers(self.run)]

    @cached_property
    def stopping_step(self) -> Step | None:
        """The step at which a replay would stop for lack of an answer."""
        return first_unanswerable_step(self.run)

    def replay_treatment(self, step: Step) -> Treatment:
        return treatment(self.run, step)

    def skipped_ancestors(self, step: Step) -> list[Step]:
        """Return the steps around this one whose bodies a replay skips, innermost first."""
        tree = Tree(self.run.steps)
        return [ancestor for ancestor in tree.lineage(step.parent) if not tree.runs_again(ancestor)]

    def validate_edits(self, step: Step, sets: list[str]) -> None:
        """Raise the `OtrError` that a fork would raise for these values of `--set`, which change `step`."""
        from otel_agent_replay.runner.forks import edits
        from otel_agent_replay.runner.forks.options import ForkOptions

        run_tools = [tool.name for tool in self.skipped_ancestors(step)] if self.run.entry else []
        edits.apply(self.run, ForkOptions.parse(sets), run_tools)


def show(context: Context, run_id: RunId) -> RunView:
    reader = repository.open_store(context, run_id)
    run = repository.read(reader, *reader.find_run(*run_id))
    query = "SELECT name, span_id FROM runs WHERE trace_id = ? AND span_id <> ? ORDER BY started_at LIMIT ?"
    same_trace = repository.fetch_rows(reader, query, [run.trace_id, run.span_id, _MAX_SAME_TRACE])
    context.audit("show", trace_ids=[run.trace_id])
    return RunView(context, run, same_trace, reader)


def _build_outline(steps: dict[int, Step], run: dict[str, Any]) -> Outline:
    previews = {step["index"]: preview.compact_preview(step) for step in run["steps"]}
    executed_calls = [(call.id, call.step) for call in json_view.pair_tool_calls(run["steps"]).calls]
    uses = Counter(call_id for call_id, _ in executed_calls)
    calls = {call_id: index for call_id, index in executed_calls if call_id and index and uses[call_id] == 1}
    derived: dict[int, list[dict[str, Any]]] = {}
    for call in run["derived_tool_calls"]:
        derived.setdefault(call["model_step"], []).append(call | {"preview": preview.compact_preview(call)})
    return Outline({line.step.index: line for line in _lines(steps, previews)}, calls, derived)


def _lines(steps: dict[int, Step], previews: dict[int, str]) -> Iterator[Line]:
    children: dict[int, list[Step]] = {}
    for step in steps.values():
        has_parent = step.parent in steps and step.parent < step.index
        children.setdefault(step.parent if has_parent else RUN, []).append(step)
    timed = [step for step in steps.values() if step.start_ns]
    start_ns = min((step.start_ns for step in timed), default=0)
    duration_ns = max((step.start_ns - start_ns + step.seconds * 1e9 for step in timed), default=0) or 1
    stack = [(step, 0) for step in reversed(children.pop(RUN, []))]
    while stack:
        step, depth = stack.pop()
        width = max(100 * step.seconds * 1e9 / duration_ns, _MIN_BAR_PERCENT) if step.start_ns else 0
        left = min(100 * max(step.start_ns - start_ns, 0) / duration_ns, 100 - width)
        yield Line(step, depth, step.index in children, previews[step.index], round(left, 2), round(width, 2))
        stack += [(child, depth + 1) for child in reversed(children.get(step.index, []))]
