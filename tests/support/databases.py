"""Real PostgreSQL and Redis servers, each on a free loopback port and in a folder of its own."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path

from tests.support.programs import need

PASSWORD = "correct-horse-7"


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """`with server.running():` may be repeated. The data stays."""

    def __init__(self, command, port, url, ready, **options):
        self.port, self.url = port, url
        self._command, self._ready, self._options = [str(word) for word in command], ready, options

    @contextmanager
    def running(self):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
        with subprocess.Popen(self._command, **pipes, **self._options) as process:
            try:
                log = []
                while not log or self._ready not in log[-1].lower():
                    log.append(process.stdout.readline())
                    assert log[-1], "the server did not start:\n" + "".join(log)
                yield self
            finally:
                process.send_signal(signal.SIGINT)
                process.communicate()


@contextmanager
def postgres():
    path = os.pathsep.join([*sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True), os.environ["PATH"]])
    initdb, server = (need(program, "the PostgreSQL tests", path) for program in ("initdb", "postgres"))
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), _free_port()
        options = {"cwd": folder}
        if os.geteuid() == 0:  # It refuses to run as root.
            options["user"] = "nobody"
            shutil.chown(folder, "nobody")
        (folder / "password").write_text(PASSWORD)
        login = ["--username=shop", "--pwfile=password", "--auth=password"]
        creation = [initdb, "data", *login, "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run(creation, check=True, capture_output=True, **options)
        settings = ["fsync=off", "unix_socket_directories=", "timezone=Europe/Berlin", "log_min_messages=log"]
        command = [server, "-D", "data", "-h", "127.0.0.1", "-p", port, *(f"--{setting}" for setting in settings)]
        url = f"postgresql://shop:{PASSWORD}@127.0.0.1:{port}/postgres"
        yield Server(command, port, url, "ready to accept connections", **options)


def redis(folder):
    port = _free_port()
    program = need("redis-server", "the Redis tests")
    command = [program, "--bind", "127.0.0.1", "--port", port, "--save", "", "--requirepass", PASSWORD]
    return Server(command, port, f"redis://:{PASSWORD}@127.0.0.1:{port}/1", "ready to accept connections", cwd=folder)


def holds_password(store):
    """In the spool's files, so call it before a command takes them in."""
    files = [path for path in store.rglob("*") if path.is_file()]
    assert files
    return any(PASSWORD.encode() in path.read_bytes() for path in files)


def faithful(project, *flags, server=None, replay=()):
    """agent.py prints the same when plain, when recorded, and when replayed with its database gone."""
    with server.running() if server else nullcontext():
        plain = project.run("python", "agent.py")
        remove_sqlite_files(project)
        recorded = project.record(*flags)
    assert "warning" not in recorded.stderr, recorded.stderr
    assert recorded.stdout == plain.stdout != ""
    assert not holds_password(project.store)
    remove_sqlite_files(project)
    project.env.pop("DATABASE_URL", None)
    replayed = project.replay(*replay)
    assert (replayed.stdout, replayed.report["verdict"]) == (recorded.stdout, "identical")
    return replayed


def remove_sqlite_files(project):
    for path in project.folder.glob("*.db*"):
        path.unlink()
