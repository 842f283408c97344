"""Replays a run with the agent's real code: makes the plan, starts the sandbox, and judges the journal."""

import shlex
import sys
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from otel_agent_replay._agent import replay_files
from otel_agent_replay.engine.blockers import replay_blockers
from otel_agent_replay.engine.verdict import Attempt, Mode, events_that_count, judge, library_files, volatile
from otel_agent_replay.fingerprints import literals
from otel_agent_replay.model import journal as events
from otel_agent_replay.model.errors import NoConsent, OtrError
from otel_agent_replay.model.history import History, HistoryChoice
from otel_agent_replay.model.plan import ProbePlan, ReplayPlan
from otel_agent_replay.model.report import Report
from otel_agent_replay.model.run import Entry, Run
from otel_agent_replay.model.text import counted, one_line
from otel_agent_replay.model.tree import FUNCTION_KINDS, reachable_step
from otel_agent_replay.project import settings
from otel_agent_replay.project.settings import step_names
from otel_agent_replay.redact import placeholders, secrets
from otel_agent_replay.runner import commands, history, process, recorded_code
from otel_agent_replay.runner.isolation import IsolationChoice, Sandbox
from otel_agent_replay.runner.process import Start, Starter
from otel_agent_replay.runner.project_changes import ProjectChanges

if TYPE_CHECKING:
    from otel_agent_replay.runner.forks.code import CodeFork


@dataclass(slots=True)
class ReplayOptions:
    # The command to start in place of the recorded one.
    command: list[str] = field(default_factory=list)
    # Further functions to treat as tools, as MODULE:FUNCTION.
    tools: list[str] = field(default_factory=list)
    # The tools whose bodies should run.
    run_tools: list[str] = field(default_factory=list)
    isolation: IsolationChoice = "auto"
    # Which earlier runs of the process to replay first, and those that there are.
    history: HistoryChoice = field(default="auto", kw_only=True)
    earlier: History = field(default_factory=History, kw_only=True)
    # Whether to start the recorded commit's code in place of today's.
    at_commit: bool = field(default=False, kw_only=True)
    # Asks the user before a received run starts anything. Without it such a run is refused.
    consent: Callable[[str], bool] | None = None
    # A script's own directory, searched for the agent's code after `directory`.
    script_directory: Path | None = None
    break_at: int | None = None
    starter: Starter = field(default_factory=Starter)
    # Consent to all that a received run asks for, given beforehand.
    yes: bool = False
    # Where the agent's project is looked for.
    directory: Path = field(default_factory=Path.cwd)
    # The tools of a run that has no entry to name them. None takes them from the settings in `directory`.
    default_tools: list[str] | None = None

    def require_consent(self, question: str, remedy: str = "Allow it with --yes.") -> None:
        if self.yes:
            return
        if self.consent is None:
            raise NoConsent(f"{one_line(question)} {remedy}")
        if not self.consent(one_line(question)):
            raise NoConsent("Nothing was started.")


def replay(run: Run, options: ReplayOptions, fork: "CodeFork | None" = None) -> Report:
    """Start the agent in a sandbox, answer it from the run, and return the report."""
    mode = Mode.CODE_FORK if fork else Mode.CODE
    if run.entry is None:
        mode = Mode.REBUILT_FORK if fork else Mode.REBUILT
    if blockers := replay_blockers(run, with_code=True, is_fork=mode.is_fork):
        return judge(run, blockers, mode)
    entry, tool_warnings = _entry_with_tools(run, options)
    if options.break_at is not None:
        reachable_step(run, options.break_at, options.run_tools)
    choices = entry, options.command, options.directory, options.script_directory
    with recorded_code.at_commit(run, *choices) if options.at_commit else nullcontext() as restored:
        launch = restored or commands.choose(*choices)
        return _replay_agent(_Agent(run, entry, mode, launch, options, tool_warnings), mode, options, fork)


def _replay_agent(agent: "_Agent", mode: Mode, options: ReplayOptions, fork: "CodeFork | None") -> Report:
    run, launch = agent.run, agent.launch
    launch.is_bridged = "runtime" in run.provenance or (run.entry is None and commands.is_node(launch.command[0]))
    if launch.is_bridged and options.break_at is not None:
        raise OtrError(
            "--break opens Python's debugger, and this agent is not Python. "
            "To see what a step was given and what it answered, use `otr show`."
        )
    if launch.is_bridged:  # The report quotes what the agent does with the secrets that it loads today.
        from otel_agent_replay.bridge.proxy import known_secrets

        known_secrets.learn_from_files(launch.command, launch.directory, launch.root)
    earlier_runs = history.first_choice(options.earlier, options.history)
    first = agent.start(earlier_runs, fork=fork)
    is_quiet = options.starter.is_quiet
    if fork:
        final = _carry_on(first, agent, fork, options) if mode is Mode.CODE_FORK else first
        fork.store(final.report)
        return final.report
    if mode is not Mode.CODE:
        return first.report
    if not first.report.exit_status:
        return _check_edit(first, agent, options).report
    from otel_agent_replay.runner import probes

    def start_after(runs: list[Run]) -> Attempt:
        if not is_quiet:
            history_text = counted(len(runs), "earlier run")
            print(f"otr: it differs, so replaying again with other history ({history_text})", file=sys.stderr)
        return agent.probed(agent.start(runs))

    if options.break_at is not None:
        debugged = first if _has_reached(first, options.break_at) else _carry_on(first, agent, None, options)
        return (debugged if debugged.report.verdict == "incomplete" else agent.probed(first)).report
    final = agent.probed(first)
    if final.report.exit_status and options.history == "auto":
        final = history.widen(final, options.earlier, start_after)
    if not is_quiet and not final.report.exit_status:
        probes.print_rest(first, final)
    return (final if final.report.exit_status else _check_edit(final, agent, options)).report


def _check_edit(passed: Attempt, agent: "_Agent", options: ReplayOptions) -> Attempt:
    """Try edited code on what its replay cannot show: dropped native writes, wrong credentials and shared state."""
    if agent.run.entry is None or options.break_at is not None:
        return passed
    if not _has_code_changed(passed) or agent.project.has_only_cosmetic_edits():
        return passed
    from otel_agent_replay.runner import native_writes, refusals, shared_state

    earlier_runs = list(passed.facts.earlier_runs)

    @cache
    def announce(how: str) -> None:
        if not options.starter.is_quiet:
            print(f"otr: the code has changed, so replaying again {how}", file=sys.stderr, flush=True)

    def start_after(runs: list[Run]) -> Attempt:
        announce("after other conversations")
        return agent.probed(agent.start(runs))

    def start_refused(run: Run) -> Attempt:
        announce("with wrong credentials")
        return agent.variant(run=run).start(earlier_runs)

    with ExitStack() as stack:

        @cache
        def restored() -> tuple[_Agent, Attempt] | None:
            """Return the agent with its recorded code and its replay, unless that code cannot be restored."""
            launch = stack.enter_context(recorded_code.restored(agent.run, agent.launch))
            control = agent.variant(launch=launch, run_tools=_tools_that_ran(passed))
            try:
                attempt = control.probed(control.start(earlier_runs))
            except OtrError:  # The copy lacks something that the command needs.
                return None
            return None if _has_code_changed(attempt) else (control, attempt)

        def recorded() -> _Agent | None:
            return found[0] if (found := restored()) and not found[1].report.exit_status else None

        def control_refused(run: Run) -> Attempt | None:
            return control.variant(run=run).start(earlier_runs) if (control := recorded()) else None

        def control_after(runs: list[Run]) -> Attempt | None:
            return control.probed(control.start(runs)) if (control := recorded()) else None

        if gap := native_writes.find_fault(passed, lambda: found[1] if (found := restored()) else None):
            passed.journal.append(gap)
            passed.judge_again()
        else:
            refusals.check(agent.run, passed, start_refused, control_refused)
        if passed.report.exit_status or options.history != "auto" or agent.run.entry.whole_process:
            return passed
        return shared_state.check(passed, options.earlier, start_after, control_after)


def _tools_that_ran(attempt: Attempt) -> list[str]:
    ran = {event.step for event in attempt.journal if isinstance(event, events.Matched) and event.ran}
    return sorted({step.name for step in attempt.run.steps if step.index in ran and step.kind in FUNCTION_KINDS})


def _has_code_changed(attempt: Attempt) -> bool:
    return any(isinstance(event, events.CodeChanged) for event in attempt.journal)


def _carry_on(first: Attempt, agent: "_Agent", fork: "CodeFork | None", options: ReplayOptions) -> Attempt:
    """If a fork, or a replay on its way to the debugger, stopped at a volatile value, start it again to get past it."""
    if not volatile.may_be_volatile(first.report):
        return first
    from otel_agent_replay.runner import probes

    earlier_runs, is_quiet = list(first.facts.earlier_runs), options.starter.is_quiet
    way = probes.way_past(
        first, lambda plan: agent.start(earlier_runs, plan, fork and fork.offline()), is_quiet=is_quiet
    )
    if way is None:
        return first
    debugs = options.break_at is not None and not _has_reached(first, options.break_at)
    again = agent.start(earlier_runs, way[0], fork, debugs=debugs)
    again.report.volatile += [place for place in way[1] if place not in again.report.volatile]
    again.report.live_calls += first.report.live_calls
    if not (is_quiet or debugs):
        probes.print_rest(first, again)
    return again


def _has_reached(attempt: Attempt, step: int) -> bool:
    return any(isinstance(event, events.Matched) and event.step == step for event in attempt.journal)


class _Agent:
    """Starts the agent of one run, each time in a new sandbox."""

    def __init__(
        self,
        run: Run,
        entry: Entry,
        mode: Mode,
        launch: commands.Launch,
        options: ReplayOptions,
        warnings: list[events.Warned],
    ) -> None:
        self.run, self._entry, self._mode = run, entry, mode
        self.launch, self._options, self._warnings = launch, options, warnings
        self.project = ProjectChanges(run, launch.root)
        self._start_count = 0

    def variant(
        self, *, run: Run | None = None, launch: commands.Launch | None = None, run_tools: list[str] | None = None
    ) -> "_Agent":
        """Return a silent agent for another request, or another copy of the project."""
        entry = replace(self._entry, input=run.entry.input) if run and run.entry else self._entry
        options = replace(self._options, run_tools=run_tools or self._options.run_tools)
        other = _Agent(run or self.run, entry, self._mode, launch or self.launch, options, self._warnings)
        other._start_count = self._start_count
        return other

    def probed(self, attempt: Attempt) -> Attempt:
        """If the attempt may differ only in volatile values, find out. Return the attempt whose report counts."""
        if not volatile.may_be_volatile(attempt.report):
            return attempt
        from otel_agent_replay.runner import probes

        start = partial(self.start, list(attempt.facts.earlier_runs))
        return probes.run(attempt, start, is_quiet=self._options.starter.is_quiet)

    def start(
        self,
        earlier_runs: list[Run],
        probe: ProbePlan | None = None,
        fork: "CodeFork | None" = None,
        *,
        debugs: bool = False,
    ) -> Attempt:
        """Only the first start, and one that `debugs`, shows the agent's output and opens the debugger."""
        run, entry, launch, options = self.run, self._entry, self.launch, self._options
        with options.starter.sandboxed(launch, options.isolation) as (directory, sandbox):
            if not self._start_count:
                self._check_may_start(sandbox)
            plan = _make_plan(run, entry, options, sandbox, self.project)
            plan.probe, plan.earlier_runs, plan.checkout = probe, earlier_runs, str(launch.checkout or "")
            idle_seconds = settings.load(launch.root).idle_seconds
            start = Start(entry.hash_seed, idle_seconds, 0 if debugs else self._start_count, len(earlier_runs))
            plan.break_at = None if start.probe_number else options.break_at
            self._start_count += 1
            with fork.recording(launch, entry, directory) if fork else nullcontext() as plan.fork:
                replay_files.save_plan(directory, plan)
                status = options.starter.run(launch, sandbox, directory, start)

            journal = list(replay_files.read_journal(directory))
            for event in journal:
                if isinstance(event, events.SecretFound):
                    secrets.learn_value(event.kind, event.value)
            journal = [*self._warnings, *events_that_count(journal, self._mode)]
            if status and not any(isinstance(event, events.Matched) for event in journal):
                process.explain_missing_module(launch, sandbox)
            started = next((event for event in journal if isinstance(event, events.Started)), None)
            if started is None:
                raise OtrError(
                    f"`{shlex.join(launch.command)}` ended with status {status} and started no Python or Node that otr "
                    "could hook. Give the agent's own command after `--`."
                )
            journal += recorded_code.stray_imports(launch, journal)
            facts = self.project.facts(journal, status, plan.fork)
            facts.earlier_runs, facts.history = earlier_runs, options.earlier
            facts.sees_native_writes = sandbox.sees_native_code
            facts.is_probe = probe is not None and probe.volatile is None
            facts.is_unchanged &= not (plan.has_other_inputs or (probe and self.project.has_unseen_data_changed()))
            attempt = Attempt(plan.run, journal, self._mode, facts)
            attempt.report.isolation, attempt.report.stays_open = sandbox.level, sandbox.stays_open
            if fork:
                fork.finish(entry, status, attempt.report, earlier_runs)
        attempt.report.changed |= self.project.changed_versions(started.packages or {})
        return attempt

    def _check_may_start(self, sandbox: Sandbox) -> None:
        if sandbox.level == "guard" and not self.launch.is_python:
            remedy = "" if self.launch.is_bridged else ", or give the agent's Python command after `--`"
            raise OtrError(
                f"{self.launch.command[0]} is not Python, so under guard isolation it would run for real. "
                f"Use kernel isolation{remedy}."
            )
        if not self.run.trusted and not self._options.command:
            self._options.require_consent(_consent_question(self.run, self.launch, sandbox))


def _entry_with_tools(run: Run, options: ReplayOptions) -> tuple[Entry, list[events.Warned]]:
    """Return the run's entry with the tools that the options add, and a warning for each that cannot be added."""
    recorded = sorted({step.name for step in run.steps if step.kind in FUNCTION_KINDS})
    for name in options.run_tools:
        if name not in recorded:
            raise OtrError(f"This run has no tool {name} to run. Its tools: {', '.join(recorded) or 'none'}.")
    if run.entry:
        tools = list(run.entry.tools)
    elif options.default_tools is None:
        tools = list(settings.load(options.directory).tools)
    else:
        tools = list(options.default_tools)
    warnings = []
    for name in options.tools:
        if not step_names([name]).isdisjoint(recorded) or run.entry is None:
            tools.append(name)
        else:
            warning = f"{name} was not a tool when this was recorded, so its body runs in the sandbox."
            warnings.append(events.Warned(warning))
    return replace(run.entry or Entry(), tools=tools), warnings


def _make_plan(run: Run, entry: Entry, options: ReplayOptions, sandbox: Sandbox, project: ProjectChanges) -> ReplayPlan:
    recorded_arguments = entry.command[1:], entry.python_command[1:]
    has_other_arguments = bool(options.command) and options.command[1:] not in recorded_arguments
    has_tools = any(step.fingerprint for step in run.steps)
    return ReplayPlan(
        run=replace(
            run, entry=literals.with_written_keys(run, entry, project.root), reads=library_files.reads_to_replay(run)
        ),
        root=str(project.root),
        run_tools=options.run_tools,
        overlays=sandbox.overlays,
        is_rebuilt=run.entry is None,
        may_import=run.trusted or options.yes or not options.command,
        has_kernel_isolation=sandbox.level == "kernel",
        ports=sandbox.ports,
        changed_files=project.changed_files,
        has_other_inputs=has_other_arguments or (has_tools and project.has_unseen_data_changed()),
        stale_files=list(project.stale_files),
        absent_variables=sorted(project.absent_variables),
        lists_imports=options.starter.wants_imports,
        key=placeholders.key_for_replay(),
    )


def _consent_question(run: Run, launch: commands.Launch, sandbox: Sandbox) -> str:
    return (
        f"Run {run.trace_id} was received, not recorded here, and anyone who reaches the receiver can write one. "
        f"It would start `{shlex.join(launch.command)}` in {launch.directory}, under {sandbox.level} isolation, "
        f"with no keys and with the recorded variables: {', '.join(run.environment) or 'none'}. "
        "It could import any module there."
    )
