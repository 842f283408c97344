"""The state of a replay in one process, which the player and its calls in progress share."""

import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from typing import Any, NoReturn

from otel_agent_replay._agent.player.output import Output, has_native_code_printed
from otel_agent_replay._agent.player.schedule import Schedule
from otel_agent_replay._agent.replay_files import Journal
from otel_agent_replay.engine.engine import Engine
from otel_agent_replay.model import callers, values
from otel_agent_replay.model import journal as events
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.plan import ReplayPlan
from otel_agent_replay.model.run import UNFINISHED_TASKS, Step, Turn
from otel_agent_replay.redact import secret_files, secrets

_exit = os._exit  # The original, before a hook replaces it.


class Playback:
    # How long a run with no recorded end may go on after its last step, if daemons keep the process from idling.
    max_settle_seconds = 3.0

    def __init__(self, plan: ReplayPlan, engine: Engine, journal: Journal, *, is_child: bool) -> None:
        self.run = plan.run
        self.engine = engine
        self.engine_lock = threading.RLock()
        self.journal = journal
        self.schedule = Schedule(plan.run.order, self._warn_of_absent_turn)
        self.output = Output(plan.run.stdout, bool(plan.run.order), journal)
        self.before_stopping: Callable[[], None] = lambda: None
        self.has_code_changed: Callable[[], bool] = lambda: False
        # Finds where the agent defines the tools that no hook saw. Only a replay of a trace has any.
        self.locate_functions: Callable[[list[str]], dict[str, str]] = lambda _: {}
        self._lists_imports = plan.lists_imports and not is_child

    def drop_order(self) -> None:
        """For a child process. The recorded order is restored only in the process that the run began in."""
        self.schedule = Schedule([], self._warn_of_absent_turn)
        self.output.after_fork()

    def report(self, findings: Iterable[events.Event]) -> None:
        for event in findings:
            self.journal.write(event)

    def warn(self, message: str) -> None:
        if not self.engine.on_miss.has_left_recording:
            self.journal.write_once(events.Warned(message))

    def _warn_of_absent_turn(self, turn: Turn) -> None:
        if isinstance(turn, int):
            self.warn(f"step {turn} did not come when it was due, so later answers did not wait for it.")

    def encode(self, value: Any) -> Any:
        """Return a value as the recorder would have written it, apart from redaction."""
        return self.engine.matcher.relocation.in_json(values.encode(value))

    def encode_error(self, error: BaseException) -> Any:
        return self.engine.matcher.relocation.in_json(secrets.redact_error(values.encode(error)))

    def decode(self, encoded: Any, step: int | None = None) -> Any:
        if not isinstance(encoded, (dict, list)):  # Most reads. These values are their own encoding.
            return encoded
        try:
            with scopes.muted():
                return values.decode(encoded)
        except Exception as error:
            self.stop(events.Diverged(step, f"today's code cannot rebuild a recorded value: {error!r}"))

    @cached_property
    def unfinished_tasks(self) -> dict[str, bool]:
        """The tasks that were running when the recorded run ended, and whether it had waited for each."""
        recorded = (reads.values[-1] for reads in self.run.reads if reads.source == UNFINISHED_TASKS)
        return {name: was_awaited for tasks in recorded for name, was_awaited in tasks}

    def was_unfinished(self, task: str) -> bool:
        """Return whether this task, or the one that started it, outlived the recorded run."""
        return any(task == name or task.startswith(f"{name}/") for name in self.unfinished_tasks)

    def seconds_until_end_of(self, step: Step) -> float:
        """Return the recorded time up to a step's end. A timeout may span earlier steps and sleeps, now skipped."""
        slept = sum(sum(reads.values) for reads in self.run.reads if reads.source == "sleep")
        return float(self._cumulative_seconds[step.index] + slept)

    @cached_property
    def _cumulative_seconds(self) -> dict[int, float]:
        totals = accumulate(step.seconds for step in self.run.steps)
        return {step.index: total for step, total in zip(self.run.steps, totals, strict=True)}

    def report_end(self) -> None:
        """Write out what is held back, and what is only known when the process ends."""
        self.output.release_all()
        with scopes.muted():
            if names := self.engine.matcher.bypassed_tools():
                self.journal.write(events.ToolsBypassed(names, self.locate_functions(names)))
            if self.run.sources and self.has_code_changed():
                self.journal.write(events.CodeChanged())
                if has_native_code_printed():
                    self.journal.write(events.NativeAccess("write", "stdout"))
            if secret_files.opened:
                self.journal.write(events.CredentialsFilesOpened(sorted(secret_files.opened)))
            if secrets.variables_read:
                self.journal.write(events.CredentialVariablesRead(sorted(secrets.variables_read)))
            self.journal.write(events.SourcesLoaded([path for _, path, _ in callers.own_modules()]))
        if self._lists_imports:
            self.journal.write(events.LibrariesLoaded(callers.libraries_loaded()))

    def end_run(self) -> None:
        """Called when a function's or a request's run has ended."""
        if self.run.entry and not self.run.entry.whole_process:
            self.stop(None)

    def stop(self, reason: events.Event | None) -> NoReturn:
        """End the agent's processes. An exception would not do, since the agent may catch them all."""
        if reason:
            self.journal.write(reason)
        self.report_end()
        for stream in filter(None, (sys.stdout, sys.__stdout__, sys.stderr)):
            with suppress(Exception):
                stream.flush()
        self.before_stopping()
        self.journal.ask_to_stop()
        _exit(1)
