"""Inference of a run's loop from its steps.

Each part of a prompt is traced to its source by id and position, and only then by content. So a part that was changed
still gets its true source, and the replay diverges on it.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from itertools import takewhile
from typing import Any

from otel_agent_replay.analysis.provenance.links import Links, MessagePart, Turn
from otel_agent_replay.analysis.transcript import history, recipes
from otel_agent_replay.analysis.transcript.sources import Sources
from otel_agent_replay.analysis.transcript.text_provenance import Template, words
from otel_agent_replay.diff.arguments import EMPTY_VALUES, as_received, same_value
from otel_agent_replay.model import values
from otel_agent_replay.model.loop import Loop, Value
from otel_agent_replay.model.run import RUN, Run, Step
from otel_agent_replay.model.tree import Tree

# The recipe of a part that should not be in the prompt. It is left out, so the replay diverges on it.
_UNEXPLAINED: Any = object()
_THINKING = re.compile(r"<(think|thinking|reasoning)>.*?</\1>", re.DOTALL)


def plan(run: Run) -> Loop:
    links = Links(run)
    sources = Sources(run, links)
    loop = Loop(calls={index: call.call_ref for index, call in links.call_by_tool.items() if call.call_ref})
    for turn in links.turns:
        loop.prompts[turn.step.index] = _PromptPlanner(turn, links, sources).entries()
    loop.unchecked = sources.describe_unchecked()
    tree = Tree(run.steps)
    for tool in (step for step in run.steps if step.kind == "tool"):
        if recipe := _return_recipe(tool.function.output, list(tree.descendants(tool.index)), sources):
            loop.returns[tool.index] = recipe
    if (answer := run.result.get("answer")) not in EMPTY_VALUES:
        if recipe := _return_recipe(answer, run.steps, sources):
            loop.returns[RUN] = recipe
        else:
            loop.unchecked.append("the final answer is no model's last reply, so it was not checked.")
    return loop


def _return_recipe(recorded: Any, steps: list[Step], sources: Sources) -> Any:
    """Return the recipe for an agent's answer, from its last reply's text or from the arguments of a final call."""
    last = next((step for step in reversed(steps) if step.exchange and step.exchange.reply.messages), None)
    if last is None:
        return None
    recorded = values.plain(recorded)
    reply, ref = sources.answers[last.index], Value(last.index)
    candidates = list(recipes.reply_values(reply, ref))
    for value, value_ref in candidates:
        if value and same_value(value, recorded):
            return value_ref
    template = Template(recorded if isinstance(recorded, str) else "")
    for value, value_ref in candidates:
        template.match_fields(value, value_ref)
    if not template and not template.contains_words(reply["text"]) and template.text.strip() not in reply["text"]:
        return ref["text"] if template.match_changed(reply["text"], ref["text"]) else None
    return template.recipe() if template else None


class _PromptPlanner:
    """Infers one prompt's recipe: the history so far, the last reply, its tools' results, and whatever is new."""

    def __init__(self, turn: Turn, links: Links, sources: Sources) -> None:
        self._turn, self._links, self._sources = turn, links, sources
        # The entries that the recorded prompt lacks before a part, or under None at its end.
        self._missing: defaultdict[MessagePart | None, list[Any]] = defaultdict(list)
        # Maps a part of this prompt to the part of the previous reply that it repeats.
        self._repeats: dict[MessagePart, MessagePart] = {}
        self._answered_calls: set[MessagePart] = set()

    def entries(self) -> list[Any]:
        """Return the prompt's recipe: an entry for each part, or one for a whole reply."""
        turn, previous = self._turn, self._turn.previous
        if previous:
            self._carry_system(previous)
            self._carry_history(previous)
            self._pair_with_reply(previous)
        texts = {}
        for part in turn.prompt:
            if part.recipe is None and not self._trace(part):
                part.recipe = part.as_message()
                if part.is_a("text") and isinstance(part.item["content"], str):
                    texts[part] = Template(part.item["content"])
        calls = previous.calls if previous else []
        awaited = [call.tool_steps[-1] for call in calls if call.tool_steps and call not in self._answered_calls]
        self._sources.link_texts(list(texts.values()), turn, awaited)
        for part, template in texts.items():
            part.recipe = part.as_message(content=template.recipe())
        if previous:
            self._add_missing_turn(previous)
            if not history.is_another_agent(turn, previous):
                self._add_missing_results(previous, awaited)
        entries = [entry for part in turn.prompt for entry in (*self._missing[part], part.recipe)] + self._missing[None]
        return self._with_whole_replies([entry for entry in entries if entry is not _UNEXPLAINED])

    def _note(self, remark: str) -> None:
        self._sources.unchecked["prompt", remark].add(self._turn.step.index)

    def _is_history_server_side(self) -> bool:
        return all(part.item["role"] != "assistant" for part in self._turn.history) and not self._turn.reply_start

    def _carry_system(self, previous: Turn) -> None:
        old, new = ([part for part in turn.prompt if part.item["role"] == "system"] for turn in (previous, self._turn))
        if self._is_history_server_side() and not new:
            return
        if history.is_unexpected_system_change(self._turn, previous):
            self._missing[self._turn.prompt[0]] += [part.recipe for part in old]
            for part in new:
                part.recipe = _UNEXPLAINED
            return
        entries = {part.key: part.recipe for part in old}
        for part in new:
            part.recipe = entries.get(part.key)
        if self._turn.system != previous.system:
            self._note("has other instructions than the one before, and they were taken as given")

    def _carry_history(self, previous: Turn) -> None:
        turn = self._turn
        if self._is_history_server_side():
            self._note("leaves the history to the provider, so only its new messages were checked")
            return
        position = 0
        for is_same, start, old, new in history.segments(previous.history, turn.history[: turn.reply_start]):
            if is_same:
                for old_part, part in zip(old, new, strict=True):
                    part.recipe = old_part.recipe
            elif history.is_another_agent(turn, previous):
                self._note("is another agent's view of the history, so what it adds or leaves out was taken as given")
            elif remark := history.explain(turn, previous, start, old, new):
                self._note(f"{remark}, which was taken as given")
                for part in new:
                    part.recipe = part.as_message() if part.is_a("tool_call_response") else None
            elif not self._are_other_steps_answers(old, new):
                self._missing[turn.history[position]] += [part.recipe for part in old]
                for part in new:
                    part.recipe = _UNEXPLAINED
            position += len(new)

    def _are_other_steps_answers(self, old: list[MessagePart], new: list[MessagePart]) -> bool:
        """Return whether the new parts are a summary of the old ones, or a parallel branch's additions."""
        turn, previous = self._turn, self._turn.previous
        known = set(previous.keys) | {part.key for part in previous.reply} if previous else set()
        templates = [Template(str(part.item["content"])) for part in new if part.is_a("text")]
        if old and templates and previous:
            between = (other for other in self._links.turns if previous.step.index < other.step.index < turn.step.index)
            texts = [self._sources.answers[other.step.index]["text"] for other in between]
            return any(template.match_whole(text, Value(0)) for template in templates for text in texts)
        return not old and all(part.key not in known and self._origin(part.answered_call or part) for part in new)

    def _pair_with_reply(self, previous: Turn) -> None:
        """Pair the parts that follow the history with the previous reply's: by id, then by content, then by type."""
        new_parts = self._turn.new_parts
        recent = [part for part in new_parts if part.item["role"] == "assistant"]
        leading = list(takewhile(lambda part: part.item["role"] == "assistant", new_parts))
        tests: tuple[tuple[list[MessagePart], Callable[[MessagePart, MessagePart], bool]], ...] = (
            (recent, lambda part, origin: part.key == origin.key and part.item.get("id") == origin.item.get("id")),
            (recent, lambda part, origin: part.item.get("id", 0) == origin.item.get("id", 1)),
            (recent, lambda part, origin: part.key == origin.key),
            (leading, lambda part, origin: part.item["type"] == origin.item["type"] in ("text", "tool_call")),
        )
        unpaired = list(previous.reply)
        for candidates, test in tests:
            for part in candidates:
                origin = next((origin for origin in unpaired if test(part, origin)), None)
                if origin and part not in self._repeats:
                    self._repeats[part] = origin
                    unpaired.remove(origin)
        is_structured = any(part.item["type"].startswith("tool_call") for part in new_parts)
        if is_structured and not self._is_history_server_side() and not history.is_another_agent(self._turn, previous):
            self._missing[new_parts[0]] += [origin.ref for origin in unpaired if origin.tool_steps]

    def _origin(self, part: MessagePart) -> MessagePart | None:
        """Return the part of an earlier reply that this part repeats."""
        return self._repeats.get(part) or self._links.reply_part(part, self._turn.step.index)

    def _trace(self, part: MessagePart) -> bool:
        """Set the recipe of a part that comes from an earlier reply or result. Return whether it does."""
        if part.is_a("tool_call_response"):
            return self._trace_result(part)
        if part.item["role"] != "assistant" or (origin := self._origin(part)) is None:
            return False
        part.recipe = origin.ref
        if part.key != origin.key:
            explain = self._explain_changed_text if part.is_a("text") else self._explain_changed_call
            explain(part, origin)
        return True

    def _explain_changed_call(self, part: MessagePart, origin: MessagePart) -> None:
        requested, sent = origin.item.get("arguments"), part.item.get("arguments")
        is_converted = isinstance(requested, str) or same_value(as_received(requested, sent), sent)
        keeps_all = not isinstance(requested, dict) or (isinstance(sent, dict) and requested.keys() <= sent.keys())
        if part.item.get("name") == origin.item.get("name") and is_converted and keeps_all:
            self._note("repeats a call with its arguments repaired or filled in")
            part.recipe = part.as_message()

    def _explain_changed_text(self, part: MessagePart, origin: MessagePart) -> None:
        text, in_prompt = str(origin.item["content"]), str(part.item["content"])
        template = Template(in_prompt)
        reply_text, reply_ref = self._sources.answers[origin.ref.step]["text"], Value(origin.ref.step)["text"]
        if template.match_whole(reply_text, reply_ref) or template.match_whole(text, origin.ref["content"]):
            if not template.extends_value():
                part.recipe = part.as_message(content=template.recipe())
            return
        is_tidied = words(_THINKING.sub("", text)) == words(in_prompt) or same_value(text, in_prompt)
        if is_tidied or (f"\n{in_prompt.strip()}\n" in f"\n{text}\n") or template.match_truncated(text, origin.ref):
            self._note("repeats a reply in part, or reformatted")
            part.recipe = part.as_message()

    def _trace_result(self, part: MessagePart) -> bool:
        previous = self._turn.previous
        call = self._origin(part.answered_call) if part.answered_call else None
        if previous and not part.answered_call and part in self._turn.new_parts:
            unpaired = [origin for origin in previous.calls if origin not in self._answered_calls]
            by_id = (origin for origin in unpaired if origin.item.get("id") == part.item.get("id"))
            by_name = (origin for origin in unpaired if part.item.get("name") in (None, origin.item["name"]))
            call = next(by_id, None) or next(by_name, None)
        if call is None or not call.tool_steps:
            if previous and part in self._turn.new_parts:
                self._note("has a result that no recorded tool gave, which was taken as given")
            return False
        self._answered_calls.add(call)
        in_prompt = part.raw.get("response")
        # Equal calls cannot be told apart by their arguments, and a tool that failed may have been retried.
        tools = list(call.tool_steps)
        if previous and call in previous.calls:
            for other in previous.calls:
                if other.key == call.key:
                    tools += [tool for tool in other.tool_steps if tool.call_id != other.item.get("id", "")]
        matching = (tool for tool in reversed(tools) if same_value(self._sources.answers[tool.index], in_prompt))
        response = self._sources.response_recipe(next(matching, call.tool_steps[-1]), in_prompt, self._turn)
        part.recipe = part.as_message(response=response)
        return True

    def _add_missing_results(self, previous: Turn, awaited: list[Step]) -> None:
        if self._turn.step.outcome != "ok":  # A missing result may be why the provider rejected the prompt.
            return
        answered = {part.answered_call for part in self._turn.history}
        for part, origin in self._repeats.items():
            if origin.call_ref and not origin.tool_steps and part not in answered:
                self._missing[None].append(_response(origin, None))
        for tool in awaited:
            call = self._links.call_by_tool[tool.index]
            has_nothing = tool.outcome != "ok" or self._sources.answers[tool.index] in EMPTY_VALUES
            if call in self._repeats.values() or not (has_nothing or tool.index in self._sources.used):
                self._missing[None].append(_response(call, Value(tool.index)))

    def _add_missing_turn(self, previous: Turn) -> None:
        """Expect an earlier reply and its results if the same prompt is sent again although its tools succeeded."""
        turn = self._turn
        for sibling in previous.successors[: previous.successors.index(turn)]:
            tools = [call.tool_steps[-1] for call in sibling.calls if call.tool_steps]
            succeeded = tools and all(tool.outcome == "ok" and tool.index < turn.step.index for tool in tools)
            if succeeded and not sibling.successors and (sibling.keys, sibling.system) == (turn.keys, turn.system):
                self._missing[None] += [origin.ref for origin in sibling.reply]
                for tool in tools:
                    self._missing[None].append(_response(self._links.call_by_tool[tool.index], Value(tool.index)))

    def _with_whole_replies(self, entries: list[Any]) -> list[Any]:
        replies = {turn.reply[0].ref: turn.reply for turn in self._links.turns if turn.reply}
        joined, index = [], 0
        while index < len(entries):
            entry = entries[index]
            parts = [origin.ref for origin in replies.get(entry, [])] if isinstance(entry, Value) else []
            is_whole = bool(parts) and entries[index : index + len(parts)] == parts
            joined.append(Value(parts[0].step) if is_whole else entry)
            index += len(parts) if is_whole else 1
        return joined


def _response(call: MessagePart, result: Value | None) -> dict[str, Any]:
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": call.item.get("id"), "response": result}]}
