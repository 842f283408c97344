"""Decides whether a tool's code or libraries have changed since it was recorded, and whether its body can then run."""

from typing import Any, Literal, Protocol

from otel_agent_replay.engine.decisions import IncomingCall
from otel_agent_replay.model.journal import LibrariesDiffer, LibrariesUnchecked
from otel_agent_replay.model.plan import ReplayPlan
from otel_agent_replay.model.run import NATIVE_WRITE, STALE, WHOLE_PROJECT, Step
from otel_agent_replay.model.tree import Tree

BodyStatus = Literal["unchanged", "changed", "unknown"]


class CodeInspector(Protocol):
    """Facts about the agent's code as it is now, which only its runtime can find out."""

    def have_modules_changed(self) -> bool:
        """Return whether a loaded module of the project differs from the recorded one."""

    def compare(self, code: Any, fingerprint: str) -> tuple[bool, bool]:
        """Return whether what `IncomingCall.code` can reach has this fingerprint, and whether all of it is known."""

    def configuration(self, code: Any) -> tuple[list[str], list[str]]:
        """Return the `packages` and the `configured` names of `LibrariesUnchecked`."""

    def other_libraries(self, code: Any, fingerprint: str) -> dict[str, list[str | None]]:
        """Return the libraries that the code can reach and that differ, as in `LibrariesDiffer.versions`."""


class ChangedCode:
    def __init__(self, plan: ReplayPlan, inspector: CodeInspector) -> None:
        self._inspector = inspector
        self.tree = Tree(plan.run.steps)
        self._changed_files = set(plan.changed_files)
        self._has_kernel_isolation = plan.has_kernel_isolation
        self._has_other_inputs = plan.has_other_inputs
        self._has_project_changed = bool(plan.changed_files) or plan.has_other_inputs
        self._native_writers = {
            change.step: change.detail for change in plan.run.file_changes if change.action == NATIVE_WRITE
        }

    def status(self, step: Step, call: IncomingCall) -> BodyStatus:
        if not step.fingerprint:
            return "unknown"
        if step.fingerprint == STALE:
            return "changed"
        if not self.has_project_changed():
            return "unchanged"
        files = {file for inner in (step, *self.tree.descendants(step.index)) for file in inner.tracked_files}
        if step.fingerprint == WHOLE_PROJECT or files & self._changed_files:
            return "changed"
        is_same, is_complete = self._inspector.compare(call.code, step.fingerprint)
        if not is_same:
            return "changed"
        # Only running the body shows what a library passes to it, or which edited data it reads unseen.
        # If it cannot run, the verdict looks at the edit.
        is_complete &= not self._has_other_inputs
        return "unchanged" if is_complete or self.obstacle(step, call) else "changed"

    def unchecked(self, step: Step, call: IncomingCall) -> list[LibrariesUnchecked]:
        """Return what an edit may have configured for an unchanged tool whose body cannot run."""
        if not (self.has_project_changed() and (obstacle := self.obstacle(step, call))):
            return []
        packages, configured = self._inspector.configuration(call.code)
        event = LibrariesUnchecked(step.index, packages, configured, obstacle, self._has_other_inputs)
        return [event] if packages or configured else []

    def upgrade(self, step: Step, call: IncomingCall) -> LibrariesDiffer | None:
        """Return which of an unchanged tool's libraries differ, if any, and what keeps its body from running."""
        if not (versions := self._inspector.other_libraries(call.code, step.fingerprint)):
            return None
        missing = next((name for name, (_, today) in versions.items() if today is None), None)
        return LibrariesDiffer(step.index, versions, f"it needs {missing}" if missing else self.obstacle(step, call))

    def obstacle(self, step: Step, call: IncomingCall) -> str:
        """Return why running the body would prove nothing or be unsafe, or "" if it can run."""
        for inner in (step, *self.tree.descendants(step.index, in_skipped_commands=False)):
            if inner.kind == "process" and not self.tree.runs_again(inner):
                continue
            if inner.unhooked:
                return f"it uses {inner.unhooked[0]}, whose traffic was not recorded"
            if library := self._native_writers.get(inner.index):
                return f"it uses {library}, whose writes were not recorded"
        if call.obstacle or self._has_kernel_isolation:
            return call.obstacle
        return "a changed body runs only under kernel isolation"

    def has_project_changed(self) -> bool:
        if not self._has_project_changed and self._inspector.have_modules_changed():
            self._has_project_changed = True
        return self._has_project_changed
