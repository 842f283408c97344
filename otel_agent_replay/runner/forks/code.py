"""A fork of the agent's code. The agent records it inside the sandbox, and sends its live calls to the runner."""

import json
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from otel_agent_replay._agent.recorder.recording import Recording
from otel_agent_replay._agent.replay_files import SOCKET
from otel_agent_replay.analysis.behaviour import new_bug
from otel_agent_replay.engine.forks import uses
from otel_agent_replay.ingest.spools.assembler import Assembler
from otel_agent_replay.model import attributes as names
from otel_agent_replay.model import native
from otel_agent_replay.model.plan import ForkPlan
from otel_agent_replay.model.report import Report
from otel_agent_replay.model.run import Entry, Run
from otel_agent_replay.model.span import Span
from otel_agent_replay.project import settings, versions
from otel_agent_replay.redact import runs as run_redaction
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.runner.commands import Launch
from otel_agent_replay.runner.forks import storing
from otel_agent_replay.runner.forks.edits import EditedRun
from otel_agent_replay.runner.forks.models import LiveFailure, LiveModels
from otel_agent_replay.spool.reader import SpoolReader
from otel_agent_replay.traces.runs import to_run


class CodeFork:
    def __init__(
        self, edited: EditedRun, models: LiveModels | None, store_path: Path, policy: Policy, is_trusted: bool
    ) -> None:
        self._policy = policy
        self._edited, self._models, self._store_path, self._is_trusted = edited, models, store_path, is_trusted
        # Those of the latest start, with its run's root.
        self._spans: list[Span] = []
        self._root: Span | None = None

    def offline(self) -> "CodeFork":
        """Return the same fork with recorded answers in place of live ones, for a probe."""
        plan = self._edited.plan
        if plan.live_from is not None:
            plan = replace(plan, live_from=None, keeps_answers=True, changed_prompts={})
        return CodeFork(replace(self._edited, plan=plan), None, self._store_path, self._policy, self._is_trusted)

    @contextmanager
    def recording(self, launch: Launch, entry: Entry, directory: Path) -> Iterator[ForkPlan]:
        """Start the fork's recording and the server for live calls, and yield the plan for the agent."""
        config = replace(settings.load(launch.root), tools=entry.tools, entries=entry.entries, packages=entry.packages)
        config.stopwatches = entry.stopwatches
        config.sample_rate = 1.0
        about = {
            "fork": storing.attributes(self._edited, self._policy),
            "tracked": sorted(versions.tracked_files(launch.root)),
            "resource": storing.resource(self._edited.run),
        }
        location = launch.root, launch.directory
        self._recording = Recording(
            directory / "fork", launch.command, config, None, entry.hash_seed, location=location, extra_about=about
        )
        self._recording.finish_startup()
        with _serve_live_calls(directory / SOCKET, self._models):
            spool, fields_read = str(self._recording.spool.directory), _fields_read(self._edited.run, launch.root)
            yield replace(self._edited.plan, spool=spool, fields_read=fields_read)

    def finish(self, entry: Entry, status: int, report: Report, earlier_runs: list[Run]) -> None:
        """Finish the recording of one start of the agent."""
        recording = self._recording
        recording.end(status, stopped=report.verdict != "forked" or not entry.whole_process)
        recording.spool.close()
        spool = SpoolReader(recording.spool.directory)
        with spool.batch() as batch:
            assert batch is not None
            spans = list(Assembler(spool.about, []).assemble(batch.records(), set()))
        entries = [span for span in spans if span.attributes[names.ROLE] == "entry"]
        self._spans, self._root = spans, entries[-1 if entry.kind == "command" else 0] if entries else None
        if entries and (links := [("turn", run.trace_id, run.span_id) for run in earlier_runs if run.span_id]):
            native.write_history(entries[0], len(links), links)

    def store(self, report: Report) -> None:
        """Add the latest recording to its report, and store it as a new run if that is wanted."""
        if root := self._root:
            storing.mark_if_stopped(root, report, self._policy)
            if self._edited.fork_options.is_stored:
                storing.store(self._spans, self._store_path, self._policy, is_trusted=self._is_trusted)
                report.fork_trace_id = root.trace_id
            report.replayed = self._read_run(self._spans, root)
            report.inconclusive = report.inconclusive or new_bug(self._edited.run, report.replayed)
            outcomes = [step.outcome for step in report.replayed.steps if step.is_chat]
            if report.live_calls and outcomes[-1:] == ["error"]:  # The agent may have handled that by doing nothing.
                report.inconclusive = report.inconclusive or "the fork's last model call failed"
        else:
            report.inconclusive = report.inconclusive or "the fork recorded no run"
        report.warnings += self._models.warnings if self._models else []

    def _read_run(self, spans: list[Span], root: Span) -> Run:
        """Return the fork as the store would give it."""
        run = to_run(lambda trace_id: [s for s in spans if s.trace_id == trace_id], root.trace_id, root.span_id)
        parent = self._edited.run
        run.trusted, run.conversation_id, run.service = self._is_trusted, parent.conversation_id, parent.service
        run_redaction.redact(Redactor(self._policy), [run])  # The sandbox knows none of the real secrets.
        return run


def _fields_read(run: Run, root: Path) -> list[str]:
    """Return the fields that the run's source files read, as they are today."""
    names: set[str] = set()
    for path in (root / name for name in run.sources):
        with suppress(OSError):
            if path.is_file() and path.resolve().is_relative_to(root.resolve()):  # A received run may name any path.
                names |= uses.fields_read_in(path.read_text(encoding="utf-8", errors="replace"))
    return sorted(names)


@contextmanager
def _serve_live_calls(address: Path, models: LiveModels | None) -> Iterator[None]:
    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            assert models is not None
            request = json.loads(self.rfile.readline())
            try:
                body = request["body"].encode("latin-1")
                call = models.ask(request["url"], request["headers"], body, request["step"])
                pieces = [piece.decode("latin-1") for piece in call.chunks if piece]
                reply: dict[str, Any] = {"head": call.response, "pieces": pieces, "sent": call.sent}
            except LiveFailure as failure:
                reply = {"failure": str(failure)}
            self.wfile.write(json.dumps(reply).encode())

    class Server(socketserver.ThreadingUnixStreamServer):
        daemon_threads, request_queue_size = True, 128

    if models is None:
        yield
        return
    with Server(str(address), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
