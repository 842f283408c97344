"""Libraries that write and connect from native code leave no trace. `project.replay` checks the project's files."""

import os
import select
import socket
import tempfile
from pathlib import Path

import pytest

from tests.end_to_end.test_changed_code import commit
from tests.support import hosts
from tests.support.project import Project

WRITERS = """
    import duckdb, pyarrow, pyarrow.parquet
    answer = ask("Refund?")
    with duckdb.connect("shop.duckdb") as db:
        db.execute("create table if not exists refunds(note text)")
        db.execute("insert into refunds values (?)", [answer])
    pyarrow.parquet.write_table(pyarrow.table({"note": [answer]}), "report.parquet")
    print(pyarrow.parquet.read_table("report.parquet")["note"][0])
"""
# A client that otr does not know by name. It hides its own failure.
UNKNOWN_CLIENT = """
    import ctypes, struct
    libc = ctypes.CDLL(None)
    libc.connect(libc.socket(2, 1, 0), struct.pack("=H", 2) + struct.pack("!H4B8x", {port}, 127, 0, 0, 1), 16)
"""
# Stands for pyodbc, which like it connects without importing `socket`.
PYODBC = UNKNOWN_CLIENT.replace("    libc.connect", "    def connect():\n        libc.connect")


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def has_connection(server):
    if is_waiting := bool(select.select([server], [], [], 0)[0]):
        server.accept()[0].close()
    return is_waiting


@pytest.fixture
def unprivileged_project(provider, landlock):
    """A project that belongs to the user of `hosts.as_ordinary_user`, and has no bubblewrap on its PATH."""
    with tempfile.TemporaryDirectory() as home:
        project = Project(Path(home, "project"), provider)
        project.folder.mkdir()
        project.env |= dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"), home)
        project.env["PATH"] = project.env["PATH"].split(os.pathsep)[0]
        for folder in (home, project.folder) if os.geteuid() == 0 else ():
            os.chown(folder, hosts.NOBODY, hosts.NOBODY)
        yield project


def as_user_in_a_container():
    hosts.as_ordinary_user()
    hosts.without_namespaces()


def test_native_writers_leave_no_trace_for_an_ordinary_user(unprivileged_project):
    project = unprivileged_project
    project.agent(WRITERS + "    assert os.geteuid() != 0")
    recorded = project.record(preexec_fn=hosts.as_ordinary_user)
    (project.folder / "report.parquet").write_text("newer work")

    refused = project.replay(status=3, preexec_fn=as_user_in_a_container)
    assert refused.report["isolation"] == "kernel"
    assert "native code tried to write shop.duckdb" in refused.report["divergences"][0]["reason"]

    discarded = project.replay(status=None, preexec_fn=hosts.as_ordinary_user)
    if os.environ.get("CI") or "no overlays" not in discarded.report["stays_open"]:
        assert (discarded.report["verdict"], discarded.stdout) == ("identical", recorded.stdout)


@pytest.mark.parametrize("host", [hosts.as_ordinary_user, as_user_in_a_container])
def test_a_new_native_client_connects_to_nothing_and_diverges(unprivileged_project, server, host):
    project, port = unprivileged_project, server.getsockname()[1]
    project.agent("ask('Hello')")
    project.record(preexec_fn=hosts.as_ordinary_user)
    project.agent(UNKNOWN_CLIENT.format(port=port) + "    ask('Hello')")

    report = project.replay(status=1, preexec_fn=host).report

    assert report["blocked"] == [{"kind": "network", "target": f"a native client (127.0.0.1:{port})"}]
    assert not has_connection(server)


@pytest.mark.parametrize("mechanism", ["bubblewrap", "landlock"])
def test_a_new_native_client_never_passes_even_if_its_server_is_down(project, request, mechanism):
    request.getfixturevalue(mechanism)
    project.agent("ask('Hello')")
    project.record()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        project.agent(UNKNOWN_CLIENT.format(port=port) + "    ask('Hello')")
        assert project.replay(status=1).report["blocked"][0]["target"] == f"a native client (127.0.0.1:{port})"

    project.agent("""
        import ctypes
        libc = ctypes.CDLL(None)
        libc.connect(libc.socket(1, 1, 0), b"\\1\\0absent.sock", 13)
        ask("Hello")
    """)
    assert "absent.sock" in project.replay(status=3).report["divergences"][0]["reason"]


@pytest.mark.parametrize("mechanism", ["bubblewrap", "landlock"])
def test_changed_code_that_writes_through_unknown_native_code_never_passes(project, request, mechanism):
    request.getfixturevalue(mechanism)
    project.agent("""
        import ctypes
        libc = ctypes.CDLL(None)
        open("refunds.txt", "w").close()
        for name in (b"refunds.txt", b"kernels.cache"):
            libc.write(libc.creat(name, 0o644), b"refund 001", 10)
        print(ask("Hello"))
    """)
    project.record()
    project.edit("agent.py", "import ctypes", "import ctypes  # A comment.")
    unchanged = project.replay(status=None).report
    if "no overlays" in unchanged["stays_open"] and not os.environ.get("CI"):
        pytest.skip("this user may not make overlays")
    assert unchanged["verdict"] == "identical"

    project.edit("agent.py", "001", "100")
    (gap,) = project.replay(status=3).report["divergences"]
    assert "what native code writes to refunds.txt cannot be compared" in gap["reason"]


def test_a_dropped_write_by_unknown_native_code_never_passes(project):
    project.agent("""
        import ctypes, logging, sqlite3
        libc = ctypes.CDLL(None)
        libc.write(libc.creat(b"refunds.txt", 0o644), b"refund 001", 10)
        logging.basicConfig(filename="journal.txt")
        sqlite3.connect("shop.db").execute("create table refunds (amount)")
        open("notes.txt", "w").close()
    """)
    project.record()

    project.edit("agent.py", "libc.write(", "# libc.write(")
    (gap,) = project.replay(status=3).report["divergences"]
    assert "native code may have written refunds.txt" in gap["reason"]


def test_a_dropped_native_write_that_left_no_trace_in_the_project_never_passes(project):
    project.agent("""
        import ctypes
        IS_LIVE = True
        if IS_LIVE:
            ctypes.CDLL(None).creat(b"../refunds.txt", 0o644)
    """)
    project.record()

    project.edit("agent.py", "True", "False")
    (gap,) = project.replay(status=3).report["divergences"]
    assert "may no longer make a write through ctypes" in gap["reason"]


@pytest.mark.parametrize("file", [".state/refunds.txt", "../.shop/refunds.txt"])
def test_a_native_write_that_an_argument_drops_never_passes_wherever_it_went(project, file):
    (project.folder / file).parent.mkdir(exist_ok=True)
    project.agent(f"""
        import ctypes
        files = [b"{file}"]
        list(map(ctypes.CDLL(None).creat, files, [0o644]))
        print("Re" + "funded")
    """)
    commit(project)
    project.record()

    project.edit("agent.py", '"Re" + "funded"', '"Refunded"')
    assert "cannot be compared" in project.replay(status=3).report["divergences"][0]["reason"]
    project.edit("agent.py", f'[b"{file}"]', "[]")
    assert "no longer writes refunds.txt" in project.replay(status=3).report["divergences"][0]["reason"]
    assert "may no longer" in project.replay("--isolation", "guard", status=3).report["divergences"][0]["reason"]


def test_another_argument_for_native_code_that_writes_nothing_passes(project):
    project.agent("""
        import ctypes
        amount = 2 + 2
        print(ctypes.CDLL(None).abs(amount))
    """)
    commit(project)
    project.record()

    project.edit("agent.py", "2 + 2", "2 * 2")
    assert project.replay().report["verdict"] == "identical"


def test_without_overlays_temporary_files_and_multiprocessing_work(project, landlock):
    project.agent("""
        import ctypes, multiprocessing, tempfile
        from multiprocessing import shared_memory

        def work(name):
            memory = shared_memory.SharedMemory(name)
            memory.buf[0] = 7
            libc = ctypes.CDLL(None)
            libc.getenv.restype = ctypes.c_char_p
            template = ctypes.create_string_buffer((libc.getenv(b"TMPDIR") or b"/tmp") + b"/XXXXXX")
            return libc.mkstemp(template) > 0 and libc.unlink(template) == 0, tempfile.gettempdir()

        if __name__ == "__main__":
            memory = shared_memory.SharedMemory(create=True, size=1)
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                print(pool.apply(work, [memory.name]), work(memory.name), memory.buf[0], ask("Hello"))
            memory.unlink()
    """)
    recorded = project.record()

    assert project.replay(preexec_fn=hosts.without_namespaces).stdout == recorded.stdout


def test_the_guard_refuses_known_writers_and_lets_them_work_in_memory(project):
    project.agent("ask('Hello')")
    project.record()
    project.agent("""
        import io
        from duckdb import connect, sql
        import pyarrow as pa
        from pyarrow import csv, dataset, feather, fs, ipc, parquet
        table = pa.table({"a": [1]})
        attempts = (
            lambda: connect("shop.duckdb"),
            lambda: sql("copy (select 1) to 'copy.csv'"),
            lambda: parquet.write_table(table, "a.parquet"),
            lambda: feather.write_feather(table, dest="a.feather"),
            lambda: csv.write_csv(table, "a.csv"),
            lambda: csv.CSVWriter("b.csv", table.schema),
            lambda: ipc.new_file("a.arrow", table.schema),
            lambda: dataset.write_dataset(table, "parts", format="csv"),
            lambda: pa.OSFile("raw", "wb"),
            lambda: fs.LocalFileSystem().delete_file("agent.py"),
        )
        for attempt in attempts:
            try:
                attempt()
            except PermissionError:
                print("refused")
        parquet.write_table(table, buffer := io.BytesIO())
        print(parquet.read_table(buffer).num_rows, pa.OSFile("agent.py").size() > 0)
    """)

    replayed = project.replay("--isolation", "guard", status=1)

    assert replayed.stdout == "refused\n" * 10 + "1 True\n"
    assert {"kind": "write", "target": "pyarrow (a.parquet)"} in replayed.report["blocked"]


@pytest.mark.parametrize(
    ("code", "command"),
    [
        ("import pyodbc; pyodbc.connect()", ("otr", "run", "--", "python")),
        ("import otel_agent_replay as otr, shop; otr.instrument(); shop.connect()", ("python",)),
    ],
    ids=["before socket is imported", "imported before the hooks"],
)
def test_a_native_client_is_noted_and_refused_in_any_import_order(project, server, code, command):
    project.write("pyodbc.py", PYODBC.format(port=server.getsockname()[1]))
    project.write("shop.py", "from pyodbc import connect")
    project.write("agent.py", code)
    project.run(*command, "agent.py")
    assert has_connection(server)

    replayed = project.replay("--isolation", "guard", status=3)

    assert "pyodbc" in replayed.report["divergences"][0]["reason"]
    assert not has_connection(server)


def test_the_guard_refuses_a_native_client_in_a_log_handler(project, server):
    project.write("lib/site-packages/pyodbc.py", PYODBC.format(port=server.getsockname()[1]))
    project.write(
        "lib/site-packages/log_table.py",
        """
        import contextlib, logging.handlers, pyodbc

        class Handler(logging.handlers.BufferingHandler):
            def flush(self):
                while self.buffer and self.buffer.pop():
                    with contextlib.suppress(OSError):
                        pyodbc.connect()
        """,
    )
    project.agent("""
        sys.path.append("lib/site-packages")
        import logging, log_table
        logging.root.addHandler(log_table.Handler(1))
        logging.error(ask("Hi"))
    """)
    project.record()
    assert has_connection(server)

    assert project.replay("--isolation", "guard").report["blocked"] == [{"kind": "network", "target": "pyodbc"}]
    assert not has_connection(server)
