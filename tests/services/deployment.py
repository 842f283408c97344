"""A service, the server that records it, and the laptop of a colleague who replays it.

A case is a folder in `cases/`: requirements.txt, case.py, and the service's code. case.py sets:

    PROCESSES      the commands to record, the web server first. {port} is filled in.
    SECRETS        variables that only the server has
    TOKEN_SECONDS  how long its tokens and cookies are valid
    EDIT           (file, old, new): a change to the prompt of every unit of work
    UNITS          the names of its units of work, with a conversation's turns in order
    environment    environment(database_url, redis_url, provider_url) returns the server's other variables
    traffic        traffic(port, markers) uses the service. Each unit's marker must reach a model call of that unit.

It may also set:

    SCHEMA         SQL to run first
    prepare        prepare(server), which runs before the processes start
    CREDENTIALS    more secrets, by name. `traffic` may add to them.
"""

import os
import runpy
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psycopg

from tests.support import databases
from tests.support.project import QUIET, Project

CASES = Path(__file__).with_name("cases")


def load_case(name):
    optional = {"SCHEMA": "", "CREDENTIALS": {}, "prepare": lambda server: None}
    case = SimpleNamespace(**optional | runpy.run_path(str(CASES / name / "case.py")), name=name, folder=CASES / name)
    case.markers = {unit: f"ref{secrets.token_hex(5)}" for unit in case.UNITS}
    return case


class Host(Project):
    """A checkout and an empty HOME, both under `top`. Of the tests' own variables, it inherits only PATH."""

    def __init__(self, top, environment, provider):
        super().__init__(top / "checkout", provider)
        self.top, self.environment = top, environment
        (top / "home").mkdir(parents=True)
        path = f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}"
        self.env = QUIET | {"HOME": str(top / "home"), "LANG": "C.UTF-8", "PATH": path}

    def files(self):
        """Leaves out .git, whose index even `git status` rewrites."""
        return {path: content for path, content in super().files().items() if ".git" not in path.parts}


class Server(Host):
    def deploy(self, case):
        shutil.copytree(case.folder, self.folder, ignore=shutil.ignore_patterns("case.py", "__pycache__"))
        for words in ("init", "add .", "-c user.name=Dev -c user.email=dev@example.com commit -m Release"):
            self.run("git", *words.split())

    def serve(self, case, *prefix):
        """Start the databases and each of the case's commands after `prefix`, send the traffic, and stop them all."""
        with ExitStack() as stack:
            postgres = stack.enter_context(stack.enter_context(databases.postgres()).running())
            redis = stack.enter_context(databases.redis(self.top).running())
            if case.SCHEMA:
                with psycopg.connect(postgres.url) as connection:
                    connection.execute(case.SCHEMA)
            self.env |= case.SECRETS | case.environment(postgres.url, redis.url, self.provider.url)
            case.prepare(self)
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = probe.getsockname()[1]
            for command in case.PROCESSES:
                words = command.format(port=port).split()
                stack.enter_context(supervised(self, [*prefix, *words], port, self.top.parent / f"{words[0]}.log"))
            case.traffic(port, case.markers)


class Laptop(Host):
    def take_over(self, server):
        """Clone the server's repository and copy its store. Nothing else of the server remains."""
        server.run("git", "clone", "--quiet", ".", self.folder)
        shutil.copytree(server.store, self.store)
        shutil.rmtree(server.top)
        exports = [f"export {name}={shlex.quote(value)}" for name, value in self.env.items()]
        (self.top / "env.sh").write_text("\n".join([*exports, f"cd {shlex.quote(str(self.folder))}\n"]))

    def clone(self, name):
        """Return another machine beside this one, with the repository and no store."""
        other = Host(self.top.with_name(name), self.environment, self.provider)
        self.run("git", "clone", "--quiet", ".", other.folder)
        return other


@contextmanager
def supervised(project, command, port, log):
    """Start a process and wait until the port is open. At the end, ask it to stop, and then kill its group."""
    with log.open("wb") as output:
        process = project.start(*command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while not _is_open(port):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
