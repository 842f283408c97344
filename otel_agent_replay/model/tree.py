"""A run's steps as a tree, and which of them a replay runs again."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from otel_agent_replay.model import values
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.run import Printed, Run, Step
from otel_agent_replay.model.scope import CHILD_PREFIX

FUNCTION_KINDS = ("tool", "retrieval", "human")
# The unhooked client of a socket to a Python command. It needs no recording if that command runs again.
CHILD_SOCKET = "zmq (to a child process)"
# Listed among a command's unhooked clients if its Python had a wrapper, so that a replay does not run it.
WRAPPER = "a shell or a launcher"
# The source of such a Python's reads of its environment, which the wrapper may have changed from the run's.
WRAPPED_VARIABLE = "variable"
_MAX_STEPS_LISTED = 20


class Tree:
    def __init__(self, steps: list[Step]) -> None:
        self._steps = {step.index: step for step in steps}
        self._children: defaultdict[int, list[Step]] = defaultdict(list)
        self._runs_again: dict[int, bool] = {}
        for step in steps:
            self._children[step.parent].append(step)

    def __getitem__(self, index: int) -> Step:
        return self._steps[index]

    def lineage(self, index: int) -> Iterator[Step]:
        """Yield the step with this number, if there is one, and then its ancestors."""
        while (step := self._steps.get(index)) is not None:
            yield step
            if step.parent >= index:  # Only a damaged run has this, and it could be a cycle.
                return
            index = step.parent

    def descendants(self, index: int, *, in_skipped_commands: bool = True) -> Iterator[Step]:
        """Yield a step's descendants, depth first. What a skipped command did matters to no replay of that step."""
        stack = self._children[index][::-1]
        while stack:
            step = stack.pop()
            yield step
            if in_skipped_commands or step.kind != "process" or self.runs_again(step):
                stack += [child for child in self._children[step.index][::-1] if child.index > step.index]

    def runs_again(self, step: Step) -> bool:
        """Return whether a replay runs a step's body.

        A function's body runs if it is marked to, if it is in effect a sub-agent, or if its result is opaque.
        """
        if step.kind == "process":
            if step.index not in self._runs_again:
                self._runs_again[step.index] = self._is_replayable_agent(step)
            return self._runs_again[step.index]
        if step.kind not in FUNCTION_KINDS:
            return step.kind == "agent"
        if step.index not in self._runs_again:
            inner = self.descendants(step.index, in_skipped_commands=False)
            is_sub_agent = step.kind == "tool" and any(map(_shows_a_sub_agent, inner))
            ending = [step.function.output, step.function.items, step.error]
            is_opaque = step.outcome != "cancelled" and values.has_opaque(ending)
            self._runs_again[step.index] = step.reruns or is_sub_agent or is_opaque
        return self._runs_again[step.index]

    def _is_replayable_agent(self, command: Step) -> bool:
        """Return whether a command asked a model, and the recording holds all that it needs to run again."""
        inner = list(self.descendants(command.index))
        if command.unhooked or not any(step.kind == "model" for step in inner):
            return False
        is_whole = all(step.fidelity != "missing" and step.outcome != "uncertain" for step in inner)
        # A tool that talks to the command may be skipped.
        return is_whole and all(use.parent == command.parent for use in self.uses_of(command))

    def uses_of(self, command: Step) -> list[Step]:
        """Return the reads, writes and waits of a command that are steps of their own, since another task made them."""
        return self._uses[command.index]

    @cached_property
    def _uses(self) -> defaultdict[int, list[Step]]:
        uses: defaultdict[int, list[Step]] = defaultdict(list)
        latest: dict[str, int] = {}
        for step in self._steps.values():
            if step.kind != "process":
                continue
            if not (isinstance(step.function.input, dict) and "use" in step.function.input):
                latest[step.name] = step.index
            elif step.name in latest:
                uses[latest[step.name]].append(step)
        return uses

    def comparable_output(self, printed: list[Printed]) -> list[Printed]:
        """Return the output that a replay should repeat.

        A Python command's output is recorded as it prints, for a replay that runs it, and as it reaches the agent's
        stdout, for one that does not.
        """

        def is_repeated(text: Printed) -> bool:
            for step in self.lineage(text.step):
                is_echo = step.index == text.step and text.task in ("", CHILD_PREFIX)
                if step.kind == "process" and is_echo == self.runs_again(step):
                    return False
            return True

        return list(filter(is_repeated, printed))

    def asks_a_model(self, step: Step) -> bool:
        return any(child.is_chat for child in self.descendants(step.index))

    def is_within_skipped(self, index: int) -> bool:
        """Return whether this step or one of its ancestors is answered without running its body."""
        return any(not self.runs_again(step) for step in self.lineage(index))


def _shows_a_sub_agent(step: Step) -> bool:
    if step.reruns and step.kind in ("human", "state"):  # The tool called its framework, such as to pause it.
        return True
    # A search tool that embeds its query is still only a tool.
    return step.kind == "agent" or step.is_chat


def last_step_index(run: Run) -> int:
    return max((step.index for step in run.steps if step.in_run), default=0)


def numbered_step(run: Run, index: int) -> Step:
    steps = [step for step in run.steps if step.in_run]
    if match := next((step for step in steps if step.index == index), None):
        return match
    if not steps:
        raise OtrError(f"This run has no step {index}. It has no steps.")
    names = ", ".join(f"{step.index} {step.name}" for step in steps[:_MAX_STEPS_LISTED])
    if len(steps) > _MAX_STEPS_LISTED:
        names += ", …"
    raise OtrError(f"This run has no step {index}. Its steps are 1 to {last_step_index(run)}: {names}.")


def reachable_step(run: Run, index: int, run_tools: list[str]) -> Step:
    """Return the step that a user names, or raise if it is inside a body that a replay skips."""
    step, tree = numbered_step(run, index), Tree(run.steps)
    for outer in tree.lineage(step.parent):
        if not tree.runs_again(outer) and outer.name not in run_tools:
            raise OtrError(
                f"Step {index} is inside step {outer.index} ({outer.name}), whose body does not run. "
                f"Choose that step, or add --run-tool {outer.name}."
            )
    return step
