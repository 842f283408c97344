"""Runs the agent's real code against a `Run`."""

import os
import shlex
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from otel_agent_replay import _startup
from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.core.run import Entry, Run
from otel_agent_replay.core.tree import FUNCTION_KINDS
from otel_agent_replay.hooks import named
from otel_agent_replay.launcher import changes, commands, isolation, rebuilt
from otel_agent_replay.launcher.isolation import Wanted
from otel_agent_replay.launcher.report import Divergence, Report
from otel_agent_replay.launcher.verdict import Judge
from otel_agent_replay.player import plan as plans
from otel_agent_replay.player.guard import groups
from otel_agent_replay.redact import credentials

# The agent's exporters are blocked, and would go on retrying when it ends.
_QUICK_EXPORTERS = {"OTEL_EXPORTER_OTLP_TIMEOUT": "1", "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT": "1"}
# boto3 may first want credentials at another place than in the recording, and would then search the machine for them.
_AWS_DUMMIES = {
    "AWS_ACCESS_KEY_ID": credentials.PLACEHOLDER,
    "AWS_SECRET_ACCESS_KEY": credentials.PLACEHOLDER,
    "AWS_EC2_METADATA_DISABLED": "true",
}


@dataclass(slots=True)
class Options:
    command: list[str] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    run_tools: list[str] = field(default_factory=list)
    isolation: Wanted = "auto"
    # Asked, with what would be started, for a run that came from elsewhere. Without it such a run is refused.
    consent: Callable[[str], bool] | None = None
    near: Path | None = None
    stdout: IO[Any] | None = None


def replay(run: Run, options: Options) -> Report:
    report = Report(run.trace_id, steps_recorded=sum(step.in_run for step in run.steps))
    report.divergences = [Divergence(None, gap) for gap in run.gaps]
    if is_rebuilt := run.entry is None and any(step.rebuilt for step in run.steps):
        from otel_agent_replay.launcher import transcript

        if not options.command:
            return transcript.replay(run)
        report.divergences = transcript.lacks(run)
    elif run.entry is None and not run.gaps:
        report.divergences = [Divergence(None, "the trace holds no model call for an agent to make again")]
    if report.divergences:
        report.verdict = "incomplete"
        return report
    entry = _with_tools(run, run.entry or Entry(), options, report)
    start = commands.choose(entry, options.command, options.near)
    with tempfile.TemporaryDirectory(prefix="otr-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        sandbox = isolation.choose(options.isolation, [start.root, start.folder], folder)
        report.isolation, report.stays_open = sandbox.level, sandbox.stays_open
        _check_wrapper(start, sandbox, options, report)
        if not run.trusted and not options.command:
            _ask(run, start, sandbox, options.consent)
        plan = plans.Plan(replace(run, entry=entry), str(start.root), options.run_tools, sandbox.overlays, is_rebuilt)
        plan.save(folder)
        status = _run(start, sandbox, _environment(entry, folder), folder, options.stdout)
        judge = (rebuilt.RebuiltJudge if is_rebuilt else Judge)(run, entry, report)
        judge.read(plans.read_journal(folder))
    if status and not report.steps_matched:
        commands.explain_missing_module(start)
    if judge.packages is None:
        raise OtrError(
            f"`{shlex.join(start.command)}` ended with status {status} and started no Python that otr could hook. "
            "Give the agent's own command after `--`."
        )
    judge.conclude(status)
    report.changed |= changes.since(run.provenance, start.root, judge.packages)
    return report


def _with_tools(run: Run, entry: Entry, options: Options, report: Report) -> Entry:
    recorded = sorted({step.name for step in run.steps if step.kind in FUNCTION_KINDS})
    for name in options.run_tools:
        if name not in recorded:
            raise OtrError(f"This run has no tool {name} to run. Its tools: {', '.join(recorded) or 'none'}.")
    tools = list(entry.tools)
    for name in options.tools:
        if not named.bare([name]).isdisjoint(recorded) or run.entry is None:
            tools.append(name)
        else:
            report.warnings.append(f"{name} was no tool when this was recorded, so its body runs in the sandbox.")
    return replace(entry, tools=tools)


def _check_wrapper(start: commands.Start, sandbox: isolation.Isolation, options: Options, report: Report) -> None:
    if sandbox.level == "kernel" or start.is_python:
        return
    unguarded = f"{start.command[0]} is not Python, and the guard covers only the Python that it starts."
    if not options.command:
        raise OtrError(f"{unguarded} Install bubblewrap for kernel isolation, or give the command after `--`.")
    report.warnings.append(unguarded)


def _ask(run: Run, start: commands.Start, sandbox: isolation.Isolation, consent: Callable[[str], bool] | None) -> None:
    question = (
        f"Run {run.trace_id} was received, not recorded here, and anyone who reaches the receiver can write one. "
        f"It would start `{shlex.join(start.command)}` in {start.folder}, under {sandbox.level} isolation, "
        f"with no keys and with the recorded variables: {', '.join(run.environment) or 'none'}."
    )
    if consent is None or not consent(question):
        raise OtrError(f"{question} Allow it with --yes." if consent is None else "Nothing was started.")


def _environment(entry: Entry, folder: Path) -> dict[str, str]:
    dummies = {name: credentials.variable(name, value) or "" for name, value in os.environ.items()}
    environment = _startup.child_environment(dummies) | _QUICK_EXPORTERS | _AWS_DUMMIES
    environment |= {plans.VARIABLE: str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
    if entry.hash_seed is not None:
        environment["PYTHONHASHSEED"] = entry.hash_seed
    return environment


def _run(
    start: commands.Start,
    sandbox: isolation.Isolation,
    environment: dict[str, str],
    folder: Path,
    stdout: IO[Any] | None,
) -> int:
    """Ends with the agent, or when any of its processes asks. None of them is left running."""
    prefix = [*sandbox.prefix, "--chdir", str(start.folder), "--"] if sandbox.prefix else []
    agent = subprocess.Popen(
        [*prefix, *start.command],
        cwd=start.folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        start_new_session=True,
    )
    waiter = threading.Thread(target=agent.wait, daemon=True)
    waiter.start()
    try:
        while waiter.is_alive() and not plans.is_stop_asked(folder):
            waiter.join(0.02)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(agent.pid, signal.SIGKILL)
        if sandbox.level == "guard":
            groups.end_all(folder)
        waiter.join()
    return agent.returncode
