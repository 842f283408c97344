"""Replays many runs in parallel, each in a new process or in a fork of an interpreter with its libraries loaded."""

import json
import os
import re
import select
import subprocess
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from otel_agent_replay._agent import replay_files, startup
from otel_agent_replay.model.errors import NoConsent, OtrError
from otel_agent_replay.model.journal import LibrariesLoaded
from otel_agent_replay.model.report import Divergence, Report
from otel_agent_replay.runner import isolation, process
from otel_agent_replay.runner.commands import Launch
from otel_agent_replay.runner.idleness import IdleWatch
from otel_agent_replay.runner.isolation import IsolationChoice, NoIsolation, Sandbox
from otel_agent_replay.runner.process import Start, Starter
from otel_agent_replay.runner.replay import ReplayOptions

# A run's trace id, and the function that replays it.
Case = tuple[str, Callable[[ReplayOptions], Report]]

# With fewer, a warm start costs more than it saves.
_MIN_CASES_PER_WARM_WORKER = 3
_MAX_INTERPRETERS = 4
_WORD = re.compile(r"\w+|\W")


def replay_all(
    cases: Sequence[Case], options: ReplayOptions, jobs: int | None, *, warm: bool
) -> Generator[tuple[int, Report], None, None]:
    """Yield each case's position and report as it ends. With `warm`, a case that fails may be replayed twice."""
    jobs = jobs or os.cpu_count() or 1
    warm &= len(cases) >= _MIN_CASES_PER_WARM_WORKER * jobs
    confirmed_failures: set[str] = set()

    def replay_case(trace_id: str, replay: Callable[[ReplayOptions], Report]) -> Report:
        if warm and workers.can_start_warm:
            report = _replay_or_report_error(trace_id, replay, workers.options(warm=True))
            # A warm interpreter has another hash seed, and has loaded its libraries unrecorded. So a failure
            # counts only if a fresh one has failed in the same way.
            if not report.exit_status or _signature(report) in confirmed_failures:
                return report
        report = _replay_or_report_error(trace_id, replay, workers.options(warm=False))
        confirmed_failures.add(_signature(report))
        return report

    with closing(Workers(options, jobs)) as workers:
        positions = {workers.pool.submit(replay_case, *case): position for position, case in enumerate(cases)}
        yield from ((positions[future], future.result()) for future in as_completed(positions))


class Workers:
    """A pool of threads that start agents. Each keeps its own warm interpreters."""

    def __init__(self, options: ReplayOptions, jobs: int) -> None:
        self.pool = ThreadPoolExecutor(jobs)
        self._cold = ColdStarter()
        self._worker = threading.local()
        self._warm_starters = ExitStack()
        lock = threading.Lock()

        @cache
        def allows(question: str) -> bool:
            assert options.consent is not None
            return options.consent(f"Some of these runs were received, not recorded here. {question}")

        def consent(question: str) -> bool:
            """Ask once for all runs that would start the same thing. The first sentence only names the run."""
            with lock:
                return allows(question.partition(". ")[2])

        self._cold_options = replace(options, starter=self._cold, consent=consent if options.consent else None)

    @property
    def can_start_warm(self) -> bool:
        """Whether a cold start has shown which libraries to load."""
        return bool(self._cold.modules)

    def options(self, *, warm: bool) -> ReplayOptions:
        """Return the options for a replay in the calling thread, which must be one of the pool's."""
        if not warm:
            return self._cold_options
        if not hasattr(self._worker, "starter"):
            self._worker.starter = self._warm_starters.enter_context(closing(WarmStarter(self._cold)))
        return replace(self._cold_options, starter=self._worker.starter)

    def close(self) -> None:
        self._cold.interrupted.set()
        with self._warm_starters:
            self.pool.shutdown(cancel_futures=True)


def _signature(report: Report) -> str:
    """Identify a failure by the words removed and added, so that one edit of a template is the same in every run."""
    if not report.divergences:
        return ""
    first = report.divergences[0]
    sides = [json.dumps(side, ensure_ascii=False, default=repr) for side in (first.expected, first.actual)]
    expected_words, actual_words = (Counter(_WORD.findall(side)) for side in sides)
    if expected_words == actual_words:  # The same words in another order may be due to the hash seed.
        return repr((first.reason, sides))
    return repr((first.reason, sorted(expected_words - actual_words), sorted(actual_words - expected_words)))


def _replay_or_report_error(trace_id: str, replay: Callable[[ReplayOptions], Report], options: ReplayOptions) -> Report:
    try:
        return replay(options)
    except (NoConsent, NoIsolation):
        raise
    except OtrError as error:
        return Report(trace_id, verdict="incomplete", divergences=[Divergence(None, str(error))])


class ColdStarter(Starter):
    """Starts a new process, and learns which libraries its program loads."""

    wants_imports = True

    def __init__(self) -> None:
        super().__init__(is_quiet=True)
        # The libraries that each program loads.
        self.modules: dict[str, list[str]] = {}

    def run(self, launch: Launch, sandbox: Sandbox, directory: Path, start: Start) -> int:
        status = super().run(launch, sandbox, directory, start)
        for event in replay_files.read_journal(directory):
            if isinstance(event, LibrariesLoaded) and launch.is_python:
                self.modules.setdefault(_interpreter_key(launch), event.modules)
        return status


class WarmStarter(ColdStarter):
    """Forks from an interpreter that has the libraries loaded, or starts cold if they are unknown. One per worker."""

    def __init__(self, shared: ColdStarter) -> None:
        super().__init__()
        self.modules = shared.modules
        self.interrupted = shared.interrupted
        self._exit_stack = ExitStack()
        self._interpreters: dict[str, tuple[subprocess.Popen[bytes], Path, Sandbox]] = {}

    @contextmanager
    def sandboxed(self, launch: Launch, choice: IsolationChoice) -> Iterator[tuple[Path, Sandbox]]:
        key = _interpreter_key(launch)
        if key in self.modules and key not in self._interpreters and len(self._interpreters) < _MAX_INTERPRETERS:
            self._interpreters[key] = self._warm_up(launch, choice)
        self.wants_imports = key not in self._interpreters
        if self.wants_imports:
            with super().sandboxed(launch, choice) as fresh:
                yield fresh
            return
        _, sandbox_directory, sandbox = self._interpreters[key]
        with tempfile.TemporaryDirectory(dir=sandbox_directory, ignore_cleanup_errors=True) as name:
            yield Path(name), sandbox

    def _warm_up(self, launch: Launch, choice: IsolationChoice) -> tuple["subprocess.Popen[bytes]", Path, Sandbox]:
        sandbox_directory, sandbox = self._exit_stack.enter_context(super().sandboxed(launch, choice))
        # What a run wrote to the overlays would be there in the next. So Python's writes go to each run's own
        # scratch copies, and those of C code fail. If that matters, the run is replayed cold.
        sandbox = isolation.read_only(sandbox, sandbox_directory)
        interpreter = subprocess.Popen(
            sandbox.wrap(launch.program),
            cwd=launch.directory,
            # With the replay variable set, an interpreter that fails to load otr exits instead of running the agent.
            env=process.environment(None) | {startup.WARM_VARIABLE: "1", replay_files.VARIABLE: str(sandbox_directory)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        self._exit_stack.enter_context(interpreter)
        _send(interpreter, self.modules[_interpreter_key(launch)])
        return interpreter, sandbox_directory, sandbox

    def run(self, launch: Launch, sandbox: Sandbox, directory: Path, start: Start) -> int:
        if _interpreter_key(launch) not in self._interpreters:
            return super().run(launch, sandbox, directory, start)
        interpreter, sandbox_directory, _ = self._interpreters[_interpreter_key(launch)]
        assert interpreter.stdout is not None
        _send(interpreter, [str(directory), launch.command[len(launch.program) :]])
        watch = IdleWatch(interpreter.pid, directory, start.idle_seconds)
        while not select.select([interpreter.stdout], [], [], 0.1)[0]:
            watch.stop_if_idle()
            if self.interrupted.is_set():
                replay_files.Journal(directory).ask_to_stop()
        process.journal_refusals(sandbox_directory, directory, launch.root)
        return int(interpreter.stdout.readline() or 1)

    def close(self) -> None:
        self._exit_stack.close()


def _interpreter_key(launch: Launch) -> str:
    """Return a key under which runs that differ only in their arguments share an interpreter."""
    return repr((launch.program, launch.directory, launch.root))


def _send(interpreter: "subprocess.Popen[bytes]", message: object) -> None:
    assert interpreter.stdin is not None
    with suppress(BrokenPipeError):  # Its run then fails, and is replayed cold.
        interpreter.stdin.write(json.dumps(message).encode() + b"\n")
