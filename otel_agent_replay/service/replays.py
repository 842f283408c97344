"""Replays and forks: of the agent's code if there is any to start, and otherwise of the run's transcript."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.errors import IncompleteError, NoConsent, OtrError
from otel_agent_replay.model.history import History
from otel_agent_replay.model.loop import Loop
from otel_agent_replay.model.report import Behaviour, Report
from otel_agent_replay.model.run import Run
from otel_agent_replay.redact import placeholders
from otel_agent_replay.redact import runs as run_redaction
from otel_agent_replay.redact.divergences import redact_fields
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.runner import suites
from otel_agent_replay.runner.forks.options import Assignments, ForkOptions, redact_stub
from otel_agent_replay.runner.process import Starter
from otel_agent_replay.runner.replay import ReplayOptions, replay
from otel_agent_replay.service import history, repository
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.report_checks import Check
from otel_agent_replay.service.selection import RunFilter, RunId
from otel_agent_replay.service.suite_loader import BatchingReader, open_batching_reader

__all__ = ["Assignments", "ForkOptions", "ReplayOptions"]


class ReplayInput(NamedTuple):
    run: Run
    # A transcript's script states its loop. Without one, the loop is inferred from the run.
    loop: Loop | None = None
    history: History | None = None


# One run of a suite: its trace id, and a function that loads it.
Case = tuple[str, Callable[[], ReplayInput]]
# Replays one run several times at once: a fork for each item, or a plain replay for None. True asks for warm starts.
BatchReplay = Callable[[Sequence[ForkOptions | None], bool], list[Report]]


def load_run(context: Context, run_id: RunId, fork: ForkOptions | None = None) -> ReplayInput:
    reader = repository.open_store(context, run_id)
    run = repository.read(reader, *reader.find_run(*run_id))
    context.audit("fork" if fork else "replay", trace_ids=[run.trace_id])
    return ReplayInput(run, history=history.load(reader, run))


def load_suite(context: Context, run_filter: RunFilter, fork: ForkOptions | None = None) -> list[Case]:
    reader = open_batching_reader(context)
    run_ids = repository.find_runs(reader, run_filter)
    context.audit("fork" if fork else "replay", trace_ids=[trace_id for trace_id, _ in run_ids])
    return _cases(reader, run_ids)


def load_partition(context: Context, run_ids: list[tuple[str, str]]) -> list[Case]:
    """Load one worker's share of a distributed suite, whose driver has audited them all."""
    return _cases(open_batching_reader(context), run_ids)


def _cases(reader: BatchingReader, run_ids: list[tuple[str, str]]) -> list[Case]:
    def load(ids: tuple[str, str]) -> ReplayInput:
        run = reader.load(ids)
        return ReplayInput(run, history=history.load(reader, run))

    reader.plan_batches(run_ids)
    return [(ids[0], partial(load, ids)) for ids in run_ids]


class Replayer:
    """Replays runs with one set of options. Every report that it returns is redacted, and has the result of `check`."""

    def __init__(self, context: Context, options: ReplayOptions | None = None, check: Check | None = None) -> None:
        self.context = context
        self._check = check
        options = options or ReplayOptions()
        starter = Starter(has_stdin=options.break_at is not None)
        self._options = replace(
            options, starter=starter, directory=context.directory, default_tools=context.settings.tools
        )

    def replay(self, replay_input: ReplayInput, fork: ForkOptions | None = None, *, quiet: bool = False) -> Report:
        """Replay one run or, with `fork`, fork it. `quiet` discards the agent's output."""
        options = replace(self._options, starter=Starter(is_quiet=True)) if quiet else self._options
        self._try_check([replay_input], fork)
        return self.checked(self._replay(replay_input, fork, options))

    def recorded_report(self, run: Run) -> Report:
        """Return a report on what the recorded run itself did. Nothing is started."""
        report = Report(run.trace_id, verdict="identical", replayed=run)
        report.behaviour = self._behaviour(run)
        return report

    def checked(self, report: Report) -> Report:
        """Give the report the result of the check, if there is one."""
        if self._check:
            result = self._check.apply(report)
            result.message = Redactor(replace(self.context.policy, detector="")).text(result.message)
        return report

    def _try_check(self, replay_inputs: Iterable[ReplayInput], fork: ForkOptions | None) -> None:
        """Raise `BrokenCheck` for a faulty check before any live call is paid for."""
        if self._check and fork and fork.live_from is not None:
            for replay_input in replay_inputs:
                self._check.apply(self.recorded_report(replay_input.run))

    def replay_suite(
        self,
        cases: Sequence[Case],
        fork: ForkOptions | None,
        jobs: int | None,
        *,
        needs_consent_for_all: bool = True,
        keeps_behaviour: bool = True,
    ) -> Iterator[tuple[int, Report]]:
        """Yield each case's index and report, as it ends.

        A run that lacks consent stops the suite if `needs_consent_for_all`, and is otherwise reported as incomplete.
        Without `keeps_behaviour`, a report forgets its run once it is checked, so that memory does not grow with them.
        """

        def replay_case(load: Callable[[], ReplayInput], options: ReplayOptions) -> Report:
            try:
                return self._replay(load(), fork, options)
            except NoConsent as refusal:
                if needs_consent_for_all:
                    raise
                raise OtrError(str(refusal)) from None

        replays = [(trace_id, partial(replay_case, load)) for trace_id, load in cases]
        self._try_check(_loadable(cases), fork)
        with closing(suites.replay_all(replays, self._options, jobs, warm=fork is None)) as reports:
            for index, report in reports:
                if report.verdict == "incomplete" and not report.inconclusive:  # It could not be loaded or started.
                    report.inconclusive = report.divergences[0].reason
                self.checked(report)
                if not keeps_behaviour:
                    report.replayed, report.behaviour = None, Behaviour
                yield index, report

    @contextmanager
    def batches(self, replay_input: ReplayInput, jobs: int) -> Iterator[BatchReplay]:
        """Yield a function that replays this run quietly. Its workers last from one batch to the next."""

        def replay_in_worker(is_warm: bool, fork: ForkOptions | None) -> Report:
            return self._replay(replay_input, fork, workers.options(warm=is_warm))

        def replay_batch(forks: Sequence[ForkOptions | None], is_warm: bool) -> list[Report]:
            return list(map(self.checked, workers.pool.map(partial(replay_in_worker, is_warm), forks)))

        with closing(suites.Workers(self._options, jobs)) as workers:
            yield replay_batch

    def _replay(self, replay_input: ReplayInput, fork: ForkOptions | None, options: ReplayOptions) -> Report:
        if fork is None:
            placeholders.key_for_replay()
        else:  # A fork is stored, so the key of its placeholders must be too.
            placeholders.key()
        policy = self.context.policy
        try:
            report = self._dispatch(replay_input, fork, options)
        except NoConsent as refusal:
            if self.context.caller.front_end in ("python", "spark") and str(refusal).endswith("--yes."):
                raise NoConsent(str(refusal).removesuffix("--yes.") + "yes=True.") from None
            raise
        _redact(report, policy)
        if report.replayed:
            report.behaviour = self._behaviour(report.replayed, is_redacted=fork is not None)
        return report

    def _behaviour(self, run: Run, *, is_redacted: bool = True) -> Callable[[], Behaviour]:
        @cache
        def behaviour() -> Behaviour:
            from otel_agent_replay.analysis.behaviour import behaviour_of

            with scopes.muted():  # The caller may be an agent that is being recorded.
                shown = run if is_redacted else deepcopy(run)
                if not is_redacted:
                    run_redaction.redact(_value_redactor(self.context.policy), [shown])
                return behaviour_of(shown, self.context.settings.effects)

        return behaviour

    def _dispatch(self, replay_input: ReplayInput, fork: ForkOptions | None, options: ReplayOptions) -> Report:
        run, loop, earlier = replay_input
        options = replace(options, earlier=earlier or History())
        has_code = run.entry or options.command
        if not has_code and (options.tools or options.run_tools):
            raise OtrError("--tool and --run-tool are for the agent's code. Give its command after `--`.")
        if not has_code and options.at_commit:
            raise IncompleteError(f"Run {run.trace_id} is a transcript, with no code to check out. Drop --at-commit.")
        if fork is not None:
            from otel_agent_replay.runner.forks.fork import fork as make_fork

            return make_fork(run, options, fork, self.context.local_store_path, self.context.policy, loop)
        if has_code:
            return replay(run, options)
        from otel_agent_replay.analysis import transcript

        return transcript.replay(run, loop, break_at=options.break_at)


def _loadable(cases: Iterable[Case]) -> Iterator[ReplayInput]:
    for _, load in dict.fromkeys(cases):  # An experiment repeats its cases.
        with suppress(OtrError):  # The suite reports it.
            yield load()


def _value_redactor(policy: Policy) -> Redactor:
    with suppress(OtrError):  # A replay does not need a custom detector installed.
        return Redactor(policy.validate())
    return Redactor(replace(policy, detector=""))


def _redact(report: Report, policy: Policy) -> None:
    """Redact a report in place. It quotes what the agent did today, which has passed through no recorder."""
    # A custom detector is for the agent's values. It would misread our own sentences.
    redactor = value_redactor = Redactor(replace(policy, detector=""))
    if policy.detector and report.divergences:
        value_redactor = _value_redactor(policy)
    for divergence in report.divergences:
        divergence.reason = redactor.text(divergence.reason)
        divergence.expected = redact_fields(value_redactor, divergence.expected)
        divergence.actual = redact_fields(value_redactor, divergence.actual)
    report.inconclusive = redactor.text(report.inconclusive)
    report.hidden_effects = redactor.text(report.hidden_effects)
    report.next_flag = shlex.join(redact_flags(shlex.split(report.next_flag), policy))
    report.blocked = redactor.value(report.blocked)
    report.warnings = redactor.value(report.warnings)
    report.files_changed = redactor.value(report.files_changed)


def redact_flags(words: Sequence[str], policy: Policy) -> list[str]:
    """Redact a fork's options before they are quoted for a shell. Afterwards, a quote might be taken with a secret."""
    redactor = Redactor(replace(policy, detector=""))
    pairs = pairwise(["", *words])
    return [redact_stub(word, redactor) if flag == "--stub" else redactor.text(word) for flag, word in pairs]
