"""Real database servers, each on a free loopback port and in a folder of its own."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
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

    def __init__(self, command, port, url, ready, stop=signal.SIGINT, **options):
        self.port, self.url, self._stop = port, url, stop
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
                threading.Thread(target=process.stdout.read, daemon=True).start()  # A full pipe would block it.
                yield self
            finally:
                process.send_signal(self._stop)
                process.wait()


class LastingServer:
    """A server that is slow to start, and so stays up during replays. `connections()` counts its clients so far."""

    def __init__(self, url, connections):
        self.url, self._connections = url, connections

    def running(self):
        return nullcontext()

    @contextmanager
    def unreached(self):
        before = self._connections()
        yield
        assert self._connections() == before, "the replay reached the server"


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


@contextmanager
def mariadb(folder):
    import pymysql

    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    server = need("mariadbd", "the MySQL tests", path)
    port = _free_port()
    settings = [
        "--no-defaults",
        f"--datadir={folder}/data",
        "--innodb-log-file-size=4M",
        "--innodb-flush-method=nosync",
    ]
    settings += ["--user=root"] * (os.geteuid() == 0)
    # `mariadb-install-db` is slower, and needs the client's package.
    tables = next(Path(server).resolve().parents[1].glob("share/m*/m*_system_tables.sql")).read_bytes()
    (folder / "data").mkdir()
    script = b"create database mysql;\nuse mysql;\n" + tables
    subprocess.run([server, *settings, "--bootstrap"], input=script, check=True, capture_output=True)
    (folder / "init.sql").write_text(
        f"create database shop character set utf8mb4;\ngrant all on *.* to shop@'%' identified by '{PASSWORD}';\n"
    )
    settings += ["--bind-address=127.0.0.1", f"--port={port}", "--socket=socket", f"--init-file={folder}/init.sql"]
    url = f"mysql://shop:{PASSWORD}@127.0.0.1:{port}/shop"
    with (
        Server(
            [server, *settings, "--skip-name-resolve"], port, url, "ready for connections", signal.SIGKILL
        ).running(),
        pymysql.connect(host="127.0.0.1", port=port, user="shop", password=PASSWORD) as connection,
    ):

        def connections():
            with connection.cursor() as cursor:
                cursor.execute("show global status like 'Connections'")
                return cursor.fetchone()

        yield LastingServer(url, connections)


@contextmanager
def mongodb(folder):
    """A replica set of one, since transactions need one."""
    import pymongo

    port = _free_port()
    command = [need("mongod", "the MongoDB tests"), "--dbpath", folder, "--bind_ip", "127.0.0.1", "--port", port]
    command += ["--replSet", "shop", "--nounixsocket", "--wiredTigerCacheSizeGB", "0.25"]
    command += ["--setParameter", "enableTestCommands=1", "--setParameter", "diagnosticDataCollectionEnabled=false"]
    url = f"mongodb://shop:{PASSWORD}@127.0.0.1:{port}/?replicaSet=shop"
    with (
        Server(command, port, url, "waiting for connections", signal.SIGKILL).running(),
        pymongo.MongoClient("127.0.0.1", port, directConnection=True) as client,
    ):
        client.admin.command("replSetInitiate", {"_id": "shop", "members": [{"_id": 0, "host": f"127.0.0.1:{port}"}]})
        while not client.admin.command("hello")["isWritablePrimary"]:
            time.sleep(0.05)
        client.admin.command("createUser", "shop", pwd=PASSWORD, roles=["root"])
        yield LastingServer(url, lambda: client.admin.command("serverStatus")["connections"]["totalCreated"])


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
    with server.unreached() if isinstance(server, LastingServer) else nullcontext():
        replayed = project.replay(*replay)
    assert (replayed.stdout, replayed.report["verdict"]) == (recorded.stdout, "identical")
    return replayed


def remove_sqlite_files(project):
    for path in project.folder.glob("*.db*"):
        path.unlink()


def assert_each_edit_diverges(project, edits):
    """Under the guard alone, so that only the hooks keep the replay from the server."""
    for old, new in edits:
        project.edit("agent.py", old, new)
        assert project.replay("--isolation", "guard", status=1).report["verdict"] == "diverged", new
        project.edit("agent.py", new, old)
