"""The earlier answers that prompts may be built from, and which of them some prompt uses."""

from collections import defaultdict
from typing import Any

from otel_agent_replay.analysis.provenance.links import Links, Turn
from otel_agent_replay.analysis.transcript import recipes, results
from otel_agent_replay.analysis.transcript.text_provenance import Template, leaves
from otel_agent_replay.diff.arguments import EMPTY_VALUES, same_value
from otel_agent_replay.model.loop import Value
from otel_agent_replay.model.run import RUN, Run, Step
from otel_agent_replay.model.tree import FUNCTION_KINDS, Tree

# A shorter value that no model asked for may occur in a text by chance.
_MIN_QUOTED_LENGTH = 8
# How many of the latest steps a text is searched for. This keeps the cost linear in the run's length.
_MAX_STEPS_SEARCHED = 50


class Sources:
    def __init__(self, run: Run, links: Links) -> None:
        self.answers = {step.index: recipes.answer_of(step) for step in run.steps}
        # The steps of which something was not checked, by a subject (such as "result") and a remark on it.
        self.unchecked: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
        self.used: set[int] = set()
        self._run, self._links, self._tree = run, links, Tree(run.steps)

    def response_recipe(self, tool: Step, in_prompt: Any, turn: Turn) -> Any:
        """Return the recipe for a tool's result that a prompt gives as the response to its call."""
        self.used.add(tool.index)
        if tool.outcome != "ok" and not same_value(self.answers[tool.index], in_prompt):
            recipe, remark = in_prompt, "is a failure, which the prompt reports in the agent's own words"
        else:
            recipe, remark = results.derive(self.answers[tool.index], Value(tool.index), in_prompt)
        if recipe == Value(tool.index) and not same_value(self.answers[tool.index], in_prompt):
            # A model may have been asked to summarize it.
            for other in self._earlier_steps(turn):
                text = self.answers[other.index]["text"] if other.exchange and other.index > tool.index else ""
                if text and (template := Template(str(in_prompt))).match_whole(text, Value(other.index)["text"]):
                    recipe = template.recipe()
        if not tool.span_id:
            remark = "is known only from the next prompt, so it was compared only with the prompts after that"
        if remark:
            self.unchecked["result", remark].add(tool.index)
        return recipe

    def _earlier_steps(self, turn: Turn) -> list[Step]:
        """Return the steps that had answered before this turn, the latest first."""
        ancestors = {step.index for step in self._tree.lineage(turn.step.index)}
        earlier = [step for step in self._run.steps if step.index < turn.step.index and step.index not in ancestors]
        return earlier[: -_MAX_STEPS_SEARCHED - 1 : -1]

    def link_texts(self, templates: list[Template], turn: Turn, awaited: list[Step]) -> None:
        """Find earlier answers in a prompt's new texts. `awaited` are the tools whose results should be there."""
        if not templates:
            return
        absent = []
        for step in self._earlier_steps(turn):
            answer, ref = self.answers[step.index], Value(step.index)
            if step.exchange:
                self._link_reply(templates, answer, ref)
            elif step.kind in FUNCTION_KINDS and answer not in EMPTY_VALUES:
                is_sought = step in awaited or len(str(answer)) >= _MIN_QUOTED_LENGTH
                if is_sought and any(template.match_whole(answer, ref) for template in templates):
                    self.used.add(step.index)
                elif is_sought and step.index not in self.used and self._is_relevant(step, turn, awaited):
                    absent.append(step)
        remainders = [self._link_fields(templates, step, step in awaited) for step in absent]
        for step, (holders, remainder) in zip(absent, remainders, strict=True):
            self._link_changed_fields(holders or templates, step, remainder, is_quoted=bool(holders))

    def _is_relevant(self, step: Step, turn: Turn, awaited: list[Step]) -> bool:
        """Return whether this turn may use a step's result. Another agent's may resemble a text here by chance."""
        ancestors = {RUN, *(outer.index for outer in self._tree.lineage(turn.step.index))}
        is_near = step.parent in ancestors or self._tree[step.parent].kind == "agent"
        return step in awaited or (step.index not in self._links.call_by_tool and is_near)

    def _link_reply(self, templates: list[Template], reply: dict[str, Any], ref: Value) -> None:
        for value, value_ref in recipes.reply_values(reply, ref):
            is_sought = value and len(str(value)) >= _MIN_QUOTED_LENGTH
            if is_sought and not any(template.match_whole(value, value_ref) for template in templates):
                # A sub-agent's task is one argument of the call that started it.
                for leaf_ref, text in leaves(value, value_ref):
                    for template in templates:
                        if template.text == text and template.match_whole(text, leaf_ref):
                            break

    def _link_fields(
        self, templates: list[Template], step: Step, is_awaited: bool
    ) -> tuple[list[Template], list[tuple[Value, Any]]]:
        """Match a result field by field. Return the templates that hold a field, and the fields that none holds."""
        holders, remainder = [], []
        for ref, value in leaves(self.answers[step.index], Value(step.index)):
            is_sought = is_awaited or len(str(value)) >= _MIN_QUOTED_LENGTH
            holder = next((template for template in templates if is_sought and template.match_whole(value, ref)), None)
            if holder is None:
                remainder.append((ref, value))
            elif holder not in holders:
                holders.append(holder)
        return holders, remainder

    def _link_changed_fields(
        self, templates: list[Template], step: Step, remainder: list[tuple[Value, Any]], *, is_quoted: bool
    ) -> None:
        """Match the remaining fields in a truncated or changed form, and note those that no text shows."""
        unseen = []
        for ref, value in remainder:
            if is_quoted and any(template.match_whole(value, ref) for template in templates):
                continue
            match_changed = Template.match_changed_field if is_quoted else Template.match_changed
            if isinstance(value, str) and any(
                template.contains_words(value) or template.match_truncated(value, ref) for template in templates
            ):
                is_quoted = is_quoted or len(value) >= _MIN_QUOTED_LENGTH
                if is_quoted:
                    self.unchecked["result", "is truncated or reformatted in the prompt"].add(step.index)
            elif any(match_changed(template, value, ref) for template in templates):
                is_quoted = True
            else:
                unseen.append(ref)
        if is_quoted:
            self.used.add(step.index)
            if remark := results.unchecked_fields_remark(unseen):
                self.unchecked["result", remark].add(step.index)

    def describe_unchecked(self) -> list[str]:
        """Return a sentence for each thing that was not checked. Call it once all prompts are planned."""
        for step in self._run.steps:
            is_unused = step.kind in FUNCTION_KINDS and step.index not in self.used
            if step.exchange and not step.exchange.prompt.messages:
                self.unchecked["input", "holds no messages, so it was not checked"].add(step.index)
            elif is_unused and self.answers[step.index] is not None:
                self.unchecked["result", "is in no later prompt, so it was not checked"].add(step.index)
        return [
            f"the {subject} of {'steps' if len(steps) > 1 else 'step'} {', '.join(map(str, sorted(steps)))} {remark}."
            for (subject, remark), steps in self.unchecked.items()
        ]
