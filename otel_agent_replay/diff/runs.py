"""Comparison of two runs' JSON views: where they differ, and whether that matters. Doubt is never `equivalent`."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from otel_agent_replay.diff import actions, conversations, fields, messages, noise, stops
from otel_agent_replay.diff.actions import Actions, Observed
from otel_agent_replay.diff.alignment import Pair, align
from otel_agent_replay.diff.changes import Bearing, Change, first_difference
from otel_agent_replay.diff.noise import JsonView
from otel_agent_replay.diff.prose import Judgement, TextComparer

_SUMMARIES = {
    None: "nothing differs",
    "noise": "only ids and times differ",
    "order": "the same actions, in another order",
    "wording": "the same actions and conclusion, in other words",
    "path": "the same conclusion, by another path",
    "conclusion": "another conclusion",
    "doubt": "it cannot be told whether the conclusion is the same",
    "stopped": "a fork that stopped has no conclusion",
}
# Tools that a provider runs itself, and that only read. Any other, such as a remote MCP server's, may act.
_HOSTED_READS = ("web_search", "web_fetch", "file_search", "tool_search", "code_")
# A difference in these parts of a run's end may or may not be another action.
_DOUBTFUL_ENDINGS = {
    "other calls": "the model asks for other calls, and nothing shows that they only read",
    "files": "the runs changed other files",
}


@dataclass(slots=True)
class Diff:
    verdict: Literal["identical", "equivalent", "different", "undecided"]
    kind: str | None
    summary: str
    method: str
    reason: str
    first_difference: Change | None
    changes: list[Change]
    # The indexes of the steps that correspond to each other.
    alignment: list[tuple[int | None, int | None]]


def compare(first: JsonView, second: JsonView, observed: tuple[Observed, Observed], compare_text: TextComparer) -> Diff:
    is_raw_same = _raw_content(first) == _raw_content(second)
    runs = noise.normalize_ids(first, second), noise.normalize_ids(second, first)
    run_actions = actions.classify(runs[0], observed[0]), actions.classify(runs[1], observed[1])
    if first["entry"] is None or second["entry"] is None:  # Another instrumentation sees less than we do.
        runs = _comparable_outline(runs[0]), _comparable_outline(runs[1])
    pairs = align(runs[0]["steps"], runs[1]["steps"])
    stopped = [stops.has_stopped(run) for run in runs]
    # These answers are compared with the runs' endings, and a fork that stopped has none.
    last_answers = [None if any(stopped) else _last_answer(run)[0] for run in runs]
    edited = {
        pair.indexes for pair in pairs if pair.indexes[0] in observed[1].edits or pair.indexes[1] in observed[0].edits
    }
    reported: set[str] = set()
    changes = [
        change
        for pair in stops.reached(pairs, stopped, [side.routine for side in observed])
        for change in _step_changes(pair, run_actions, last_answers, reported, is_edited=pair.indexes in edited)
    ]
    for change in changes:
        is_routine = (
            index is None or index in side.routine for index, side in zip(change.steps, observed, strict=True)
        )
        change.is_routine = all(is_routine) and change.steps not in edited
    changes.sort(key=lambda change: change.is_routine)
    if any(stopped):
        judgement, endings = stops.explain(runs, pairs, stopped)
        # The fork did ask for that step. It looks dropped if another task went on past it.
        changes = [change for change in changes if all(change.steps != stop.steps for stop in endings)]
    else:
        judgement = _judge_steps(changes, pairs, run_actions, observed)
        judgement, endings = _judge_endings(runs, judgement, compare_text)
    changes = sorted(changes + endings, key=lambda change: change.is_routine)
    kind = "stopped" if any(stopped) else _difference_kind(judgement, changes, is_raw_same)
    return Diff(
        judgement.verdict if kind else "identical",
        kind,
        _SUMMARIES[kind],
        judgement.method,
        judgement.reason,
        first_difference(changes, runs, edited),
        changes,
        [pair.indexes for pair in pairs],
    )


def _judge_steps(
    changes: list[Change], pairs: list[Pair], run_actions: tuple[Actions, Actions], observed: tuple[Observed, Observed]
) -> Judgement:
    if action := next((change for change in changes if change.bears_on == "conclusion"), None):
        return Judgement("different", "exact", f"{action.name}, which may have side effects, is {action.change}")
    if possible_action := next((change for change in changes if _is_possible_action(change, run_actions)), None):
        reason = f"{possible_action.name} is {possible_action.change}, and nothing shows that it only reads"
        return Judgement("undecided", "exact", reason)
    if names := next(actions.reordered(pairs, run_actions[0], observed), None):
        return Judgement("undecided", "exact", f"{' and '.join(names)} may have side effects, and changed order")
    return Judgement("equivalent", "exact")


def _judge_endings(
    runs: tuple[JsonView, JsonView], judgement: Judgement, compare_text: TextComparer
) -> tuple[Judgement, list[Change]]:
    """Return the final judgement, given that of the steps, and the changes in how the runs ended."""
    changes = []
    for name, expected, actual in _ending_differences(*runs):
        if judgement.verdict != "different":
            ending_judgement = _judge_ending(name, expected, actual, compare_text)
            if judgement.verdict != "undecided" or ending_judgement.verdict != "equivalent":  # A doubt stays.
                judgement = ending_judgement
        differences = fields.differences({name: expected}, {name: actual})
        changes.append(Change("changed", "conclusion", (None, None), "end", name, *differences))
    if judgement.verdict == "equivalent" and any(run["fidelity"] == "missing" for run in runs):
        judgement = Judgement("undecided", "exact", "a run lacks some of its content")
    return judgement, changes


def _is_possible_action(change: Change, run_actions: tuple[Actions, Actions]) -> bool:
    """Return whether a tool that may have effects got other arguments. Another result alone has an external cause."""
    is_possible = change.steps[0] in run_actions[0].possible or change.steps[1] in run_actions[1].possible
    return is_possible and change.is_other_call


def _judge_ending(name: str, expected: Any, actual: Any, compare_text: TextComparer) -> Judgement:
    if name in _DOUBTFUL_ENDINGS:
        return Judgement("undecided", "exact", _DOUBTFUL_ENDINGS[name])
    if isinstance(expected, str) and isinstance(actual, str) and name != "status":
        return compare_text(expected, actual)
    return Judgement("different", "exact", f"the {name} differs")


def _difference_kind(judgement: Judgement, changes: list[Change], is_raw_same: bool) -> str | None:
    if judgement.verdict != "equivalent":
        return "conclusion" if judgement.verdict == "different" else "doubt"
    bearings = {change.bears_on for change in changes}
    for bearing, kind in (("path", "path"), ("order", "order"), ("conclusion", "wording")):
        if bearing in bearings:
            return kind
    return None if is_raw_same else "noise"


def _raw_content(run: JsonView) -> str:
    keys = "kind", "name", "outcome", "input", "output", "error"
    return json.dumps([[[step.get(key) for key in keys] for step in run["steps"]], run["result"]], sort_keys=True)


def _comparable_outline(run: JsonView) -> JsonView:
    """Reduce a run to what any instrumentation records."""
    steps = [step for step in run["steps"] if step["kind"] in ("model", "tool", "retrieval")]
    return run | {"steps": steps, "result": {"answer": _last_answer(run)[1] or run["result"].get("answer")}}


def _step_changes(
    pair: Pair,
    run_actions: tuple[Actions, Actions],
    last_answers: list[int | None],
    reported: set[str],
    *,
    is_edited: bool,
) -> Iterator[Change]:
    numbers = pair.indexes
    step = pair.first or pair.second
    assert step is not None
    is_action = numbers[0] in run_actions[0].likely or numbers[1] in run_actions[1].likely
    bearing: Bearing = "conclusion" if is_action else "path"
    if pair.first is None or pair.second is None:
        content = {"input": step["input"]} if "request_model" not in step else {"output": _reply(step)}
        sides = (content, {}) if pair.first else ({}, content)
        yield Change("dropped" if pair.first else "added", bearing, numbers, step["kind"], step["name"], *sides)
        return
    if pair.is_moved:
        yield Change("moved", "order", numbers, step["kind"], step["name"])
    is_last = list(numbers) == last_answers
    differences = fields.differences(
        *(_comparable_fields(side, is_last, is_edited) for side in (pair.first, pair.second))
    )
    for values, side in zip(differences, (pair.first, pair.second), strict=True):
        if "output" in values and values["output"] is None:  # A blank text is compared as null, but shown as it is.
            values["output"] = side["output"]
    change = Change("changed", bearing, numbers, step["kind"], step["name"], *differences)
    if "request_model" in step:
        for message_change in conversations.changes(_external_messages(pair.first), _external_messages(pair.second)):
            key = json.dumps([message_change["was"], message_change["is"]])
            if key not in reported:  # Every later prompt repeats it.
                reported.add(key)
                change.messages.append(message_change)
    if change.expected or change.actual or change.messages:
        yield change


def _external_messages(step: JsonView) -> list[Any]:
    """Return a prompt without the replies and tool results, which are compared at their own steps."""
    return [message for message in step["input"] if message["role"] not in ("assistant", "tool")]


def _reply(step: JsonView) -> dict[str, Any]:
    items = messages.normalize_messages(step["output"][:1])
    calls = [{"name": item["name"], "arguments": item["arguments"]} for item in items if item["type"] == "tool_call"]
    text = "".join(str(item["content"]) for item in items if item["type"] == "text")
    return {"text": text, "calls": sorted(calls, key=lambda call: json.dumps(call, sort_keys=True))}


def _comparable_fields(step: JsonView, is_last: bool, is_edited: bool) -> dict[str, Any]:
    view = {"outcome": step["outcome"], "error": noise.mask_timestamps(step["error"])}
    if "request_model" in step:
        view["model"] = step["response_model"] or step["request_model"]
        view["tools"] = sorted(str(tool.get("name")) for tool in step["tools"]) or None
        if is_edited and (_reply(step)["calls"] or not is_last):
            return view | {"output": _reply(step)}
        # Tool calls are compared at the tools' steps, and the last answer with the run's ending.
        return view | {"output": {} if is_last or _reply(step)["calls"] else {"text": _reply(step)["text"]}}
    if step["kind"] == "agent":
        return view
    return view | {
        "input": messages.normalize_arguments(step["input"]),
        "output": noise.mask_timestamps(messages.normalize_result(step["output"])),
    }


def _last_answer(run: JsonView) -> tuple[int | None, str]:
    chats = (step for step in reversed(run["steps"]) if "request_model" in step and step["output"])
    return next(((step["index"], _reply(step)["text"]) for step in chats), (None, ""))


def _ending_differences(*runs: JsonView) -> Iterator[tuple[str, Any, Any]]:
    ends = []
    for run in runs:
        _, answer = _last_answer(run)
        result = json.dumps(run["result"])
        if answer.strip():  # Where the result repeats the answer, that is judged once.
            result = result.replace(json.dumps(answer.strip())[1:-1], "<answer>")
        calls, other_calls = _calls_without_steps(run)
        ending = {"status": run["status"], "answer": answer or run["result"].get("answer")}
        ends.append(json.loads(result) | ending | {"calls": calls, "other calls": other_calls})
    for name in dict.fromkeys(["status", "calls", "answer", *ends[0], *ends[1]]):
        if any(fields.differences(ends[0].get(name), ends[1].get(name))):
            yield name, ends[0].get(name), ends[1].get(name)


def _calls_without_steps(run: JsonView) -> tuple[list[Any], list[Any]]:
    """Return the likely and the possible actions among the tool calls that have no step, as in a hand-written loop."""
    last_answer, _ = _last_answer(run)
    with_steps = {step["name"] for step in run["steps"] if step["kind"] == "tool"}
    likely: list[Any] = []
    possible: list[Any] = []
    for step in run["steps"]:
        if "request_model" not in step:
            continue
        for call in _reply(step)["calls"]:
            if step["index"] == last_answer or call["name"] not in with_steps:
                if actions.is_named_like_a_read(str(call["name"])) or (with_steps and step["index"] != last_answer):
                    possible.append(call)
                else:
                    likely.append(call)
        for item in messages.normalize_messages(step["output"][:1]):
            if item["type"] == "server_tool_call" and not str(item.get("name")).startswith(_HOSTED_READS):
                possible.append(item.get("server_tool_call"))
    return likely, sorted(possible, key=lambda call: json.dumps(call, sort_keys=True))
