"""The entry point of a fork: validates all that it can beforehand, then forks the agent's code or its transcript."""

from pathlib import Path

from otel_agent_replay.engine.blockers import fork_blockers
from otel_agent_replay.engine.verdict import Mode, judge
from otel_agent_replay.model.loop import Loop
from otel_agent_replay.model.report import Report
from otel_agent_replay.model.run import Run
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.runner.forks import edits, transcript
from otel_agent_replay.runner.forks.code import CodeFork
from otel_agent_replay.runner.forks.models import LiveModels
from otel_agent_replay.runner.forks.options import ForkOptions
from otel_agent_replay.runner.replay import ReplayOptions, replay


def fork(
    run: Run,
    options: ReplayOptions,
    fork_options: ForkOptions,
    store_path: Path,
    policy: Policy,
    loop: Loop | None = None,
) -> Report:
    edited = edits.apply(run, fork_options, options.run_tools)
    is_transcript = run.entry is None and not options.command
    if blockers := fork_blockers(edited.run, fork_options.live_from):
        return judge(Run(run.trace_id), blockers, Mode.TRANSCRIPT_FORK if is_transcript else Mode.CODE_FORK)
    models = None if fork_options.live_from is None else LiveModels(run, fork_options, edited.rewrites)
    if models and not run.trusted:
        origins = models.provider_origins if is_transcript else models.recorded_origins
        if servers := ", ".join(map(models.describe_origin, origins)):
            options.require_consent(
                f"Run {run.trace_id} was received, not recorded here. "
                f"A live fork would send your key to the servers that it names: {servers}.",
                "Allow it with --yes, or name a server with --base-url.",
            )
    if is_transcript:
        report = transcript.fork(run, edited, loop, models, store_path, policy)
    else:
        is_trusted = run.trusted or run.entry is None  # With no entry, the command and the URLs are the user's own.
        report = replay(edited.run, options, CodeFork(edited, models, store_path, policy, is_trusted))
    report.live_charges = models.charges if models else []
    return report
