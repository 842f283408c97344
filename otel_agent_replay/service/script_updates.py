"""Updates a replay script after an intended change to the agent."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from otel_agent_replay.analysis.behaviour import new_bug
from otel_agent_replay.codegen import merging
from otel_agent_replay.codegen.revisions import Revision
from otel_agent_replay.engine.verdict.replayed import has_agent_steps, new_failure
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.history import with_added_columns
from otel_agent_replay.model.report import Report
from otel_agent_replay.model.run import Run
from otel_agent_replay.model.text import one_line
from otel_agent_replay.project.settings import PERSONAL
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.service import scripts
from otel_agent_replay.service.replays import ForkOptions, Replayer, ReplayInput

_GREEN = ("identical", "consistent")


@dataclass(slots=True)
class Update:
    """What an update of one script came to."""

    file: Path
    # The script's runs as they now are.
    replay_inputs: list[ReplayInput] = field(default_factory=list)
    # The last one explains a `refusal`.
    reports: list[Report] = field(default_factory=list)
    accepted: list[str] = field(default_factory=list)
    # Why nothing was written.
    refusal: str = ""

    def describe(self, *, is_written: bool = True) -> str:
        name = one_line(self.file.name)
        if self.refusal:
            return f"{name} is as it was, since {one_line(self.refusal)}."
        if not self.accepted:
            return f"{name} passes as it is."
        head = f"Updated {name}. It now accepts:" if is_written else f"An update of {name} would accept:"
        return "\n  ".join([head, *map(one_line, self.accepted)])


class _Refusal(Exception):
    def __init__(self, reason: str, report: Report) -> None:
        super().__init__(reason)
        self.report = report


@dataclass(slots=True)
class Updater:
    """Forks each run that no longer passes, and keeps the result only if it then replays.

    With `from_divergence`, a fork goes live where the replay first diverges, whatever `fork.live_from` says.
    """

    replayer: Replayer
    fork: ForkOptions
    from_divergence: bool
    # Whether the agent is started by another command than the script's.
    has_other_command: bool = False

    def plan(self, file: Path, replay_inputs: Sequence[ReplayInput]) -> Update:
        """Return the update, without writing it."""
        update = Update(file)
        for number, replay_input in enumerate(replay_inputs, 1):
            try:
                revised = self._with_added_columns(replay_input)
                run, report, changes = self._revise(file, replay_input, revised)
            except _Refusal as refusal:
                if not refusal.report.exit_status:
                    refusal.report.verdict = "incomplete"
                return Update(file, list(replay_inputs), [*update.reports, refusal.report], refusal=str(refusal))
            update.replay_inputs.append(_with_run(revised, run) if changes else replay_input)
            update.reports.append(report)
            update.accepted += [f"run {number}, {change}" if len(replay_inputs) > 1 else change for change in changes]
        return update

    def _with_added_columns(self, replay_input: ReplayInput) -> ReplayInput:
        """Keep the stubs of the columns that the earlier runs' queries have gained, for later replays."""
        if not (history := replay_input.history):
            return replay_input
        stubs = [(stub.name, stub.result) for stub in self.fork.stubs]
        runs = [with_added_columns(run, stubs) for run in history.runs]
        return replay_input._replace(history=replace(history, runs=runs))

    def _revise(self, file: Path, replay_input: ReplayInput, revised: ReplayInput) -> tuple[Run, Report, list[str]]:
        """Return the run as it should be, the report that shows it, and the changes. `revised` has today's history."""
        run, options, reasons = replay_input.run, self.fork, ["what the options ask for"]
        if self.from_divergence or options.live_from is None:
            report = self.replayer.replay(replay_input, quiet=True)
            if report.verdict in _GREEN and not options.edits:
                return run, report, []
            reasons = [divergence.reason for divergence in report.divergences[:1]] or reasons
            steps = [divergence.step for divergence in report.divergences if divergence.step]
            if self.from_divergence and steps:
                options = replace(options, live_from=min(steps))
            elif self.from_divergence:  # Only the result differs, so no model needs to be asked.
                options = replace(options, live_from=None, model=None, base_url=None)
        redaction = self._redaction(file, run)
        options = replace(options, is_stored=options.is_stored and options.live_from is not None)
        report = self.replayer.replay(revised, options)
        if report.verdict != "forked" or (fork := report.replayed) is None:
            raise _Refusal("the fork did not run to its end", report)
        if reason := _new_failure(run, fork) or ("the check did not pass" if report.exit_status else ""):
            raise _Refusal(reason, report)
        redaction.apply([fork], [revised.history])
        if run.entry is None:
            fork = replace(fork, trace_id=run.trace_id)
            if (again := self._replay(replay_input, fork)).verdict not in _GREEN:
                raise _Refusal("the updated script would not pass", again)
            return fork, report, reasons
        fork = fork if self.has_other_command else replace(fork, entry=run.entry)
        revision = Revision(replace(run, entry=fork.entry), fork)
        if report.kept_answers and any(step.is_chat for step in revision.removed):
            raise _Refusal("the agent makes fewer model calls, so a kept answer may be to another request", report)
        return self._first_passing(revised, revision), report, revision.describe() or reasons

    def _redaction(self, file: Path, run: Run) -> scripts.Redaction:
        """The fork holds today's values in full, also those that `otr script --redact` has removed."""
        context = self.replayer.context
        values = run.redacted_with or _kinds_removed(run, context.policy)
        try:
            return scripts.Redaction(context, values, file.absolute().parents)
        except OtrError as error:
            raise OtrError(f"Cannot update {file}, since its `redact` cannot be applied again. {error}") from None

    def _first_passing(self, replay_input: ReplayInput, revision: Revision) -> Run:
        edited = {edit.step for edit in self.fork.edits}
        answered = {stub.name for stub in self.fork.stubs}
        answered |= {step.name for step in replay_input.run.steps if step.index in edited}
        for with_recorded_digests, with_todays in revision.candidates(answered):
            report = self._replay(replay_input, with_recorded_digests)
            if report.verdict in _GREEN and not revision.needs_todays_digests:
                return with_recorded_digests
            # New digests would hide a change that the recording cannot test.
            if report.verdict != "incomplete" and (report := self._replay(replay_input, with_todays)).verdict in _GREEN:
                return with_todays
        raise _Refusal("the updated script would not pass", report)

    def _replay(self, replay_input: ReplayInput, run: Run) -> Report:
        return self.replayer.replay(_with_run(replay_input, run), quiet=True)


def _kinds_removed(run: Run, policy: Policy) -> list[str]:
    """For a script that does not state its `--redact`, return the personal data that its placeholders stand for."""
    text = repr(run)
    return [kind for kind in PERSONAL if kind not in policy.personal and f"otr-redacted-{kind}-" in text]


def _with_run(replay_input: ReplayInput, run: Run) -> ReplayInput:
    return ReplayInput(run, history=replay_input.history and replace(replay_input.history))


def _new_failure(run: Run, fork: Run) -> str:
    """Return how the fork fails where the run did not, which is never accepted unseen, or "" if it does not."""
    if _failed_model_calls(fork) > _failed_model_calls(run):
        return "a live model's call failed"
    if failure := new_failure(run, fork.result, has_acted=has_agent_steps(fork.steps)):
        return f"{failure}. If that is intended, record it again"
    if has_agent_steps(run.steps) and not has_agent_steps(fork.steps):
        return "the agent no longer calls a model or a tool, so the script would test nothing"
    return new_bug(run, fork)


def _failed_model_calls(run: Run) -> int:
    return sum(step.kind == "model" and step.outcome != "ok" for step in run.steps)


def write(update: Update, conversation: str | None) -> None:
    """Write what an update has accepted. The file keeps the user's own code, comments and line ends."""
    if not update.accepted:
        return
    runs, histories = [each.run for each in update.replay_inputs], [each.history for each in update.replay_inputs]
    script = scripts.render(runs, conversation, histories)
    try:
        content = update.file.read_bytes()
        script.text = merging.merge(content.decode("utf-8-sig").replace("\r\n", "\n"), script.text)
    except (OSError, UnicodeDecodeError, SyntaxError, merging.CannotMerge) as error:
        raise OtrError(f"Cannot update {update.file}: {error}.") from None
    if b"\r\n" in content:
        script.text = script.text.replace("\n", "\r\n")
    if content.startswith(codecs.BOM_UTF8):
        script.text = "\ufeff" + script.text
    scripts.save(script, update.file)
