"""A replay leaves no trace. `project.replay` itself checks that the project's files are as they were."""

import socket

import pytest

from tests.support import hosts
from tests.support.project import PRELUDE


@pytest.fixture
def greeted(project, record_once):
    """A recording of an agent that asks one question and prints nothing."""
    record_once(project, PRELUDE + "ask('Hello')")


@pytest.fixture
def listener(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        project.write("port.py", f"PORT = {server.getsockname()[1]}")
        yield server


def assert_no_connection(listener):
    with pytest.raises(BlockingIOError):
        listener.accept()


def test_an_unknown_function_leaves_no_trace_and_all_that_it_tried_is_listed(project, isolation, listener, tmp_path):
    project.agent("""
        import socket, subprocess
        from port import PORT

        def unknown():
            attempts = (
                lambda: open("written.txt", "w").write("x"),
                lambda: open("../outside.txt", "w").write("x"),
                lambda: subprocess.run(["touch", "started.txt"]),
                lambda: socket.create_connection(("127.0.0.1", PORT)),
            )
            for attempt in attempts:
                try:
                    attempt()
                except OSError as error:
                    print(error, file=sys.stderr)

        print(ask("Hello"))
    """)
    project.record()
    project.edit(
        "agent.py", 'print(ask("Hello"))', 'import tempfile\ntempfile.gettempdir()\nunknown()\nprint(ask("Hello"))'
    )

    report = project.replay(*isolation, status=1).report

    assert report["blocked"] == [
        {"kind": "write", "target": "written.txt"},
        {"kind": "write", "target": str(tmp_path / "outside.txt")},
        {"kind": "process", "target": "touch started.txt"},
        {"kind": "network", "target": f"a raw socket (127.0.0.1:{listener.getsockname()[1]})"},
    ]
    assert not (tmp_path / "outside.txt").exists()
    assert_no_connection(listener)


FILE_WORK = """
    import shutil, sqlite3, tempfile, glob
    from pathlib import Path

    def work():
        Path("old/keep.txt").write_text(Path("old/keep.txt").read_text() + " and more")
        with open("old/log.txt", "a") as log:
            log.write("second")
        print(log.name, Path("old/log.txt").read_text())
        shutil.copytree("old", "copy")
        os.rename("old", "new")
        os.chmod("new/keep.txt", 0o600)
        os.link("new/keep.txt", "hard.txt")
        Path("hard.txt").write_text("through a link")
        Path("link.txt").write_text("through a symlink")
        print(os.path.exists("old"), sorted(os.listdir("new")), Path("target.txt").read_text())
        print(sorted(glob.glob("copy/**", recursive=True)), Path("copy/keep.txt").read_text())
        shutil.rmtree("new")
        os.makedirs("new/deep")
        print(os.listdir("new"), [entry.is_dir() for entry in os.scandir("new")])
        with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile("w+", dir=folder) as file:
            file.write("temporary"), file.flush()
            print(open(file.name).read())
        for attempt in (lambda: os.rmdir("copy"), lambda: open("nowhere/x", "w"), lambda: os.mkdir("copy")):
            try:
                attempt()
            except OSError as error:
                print(type(error).__name__, error.filename)
"""


def lay_out_files(project):
    for name, text in {
        "old/keep.txt": "kept",
        "old/log.txt": "first ",
        "old/sub/a.txt": "a",
        "target.txt": "t",
    }.items():
        project.write(name, text)
    (project.folder / "link.txt").symlink_to("target.txt")


def test_new_code_sees_its_own_changes_to_files_and_the_real_files_stay_unchanged(project, isolation):
    project.agent(FILE_WORK + "\n    ask('Hello')")
    project.record()
    lay_out_files(project)
    project.edit("agent.py", "ask('Hello')", "ask('Hello'); work()")

    replayed = project.replay(*isolation, status=1)

    assert replayed.stdout == project.run("python", "agent.py").stdout


def test_recorded_work_on_files_replays_after_it_has_changed_them(project, isolation):
    project.agent(FILE_WORK + "\n    ask('Hello'); work()")
    lay_out_files(project)
    recorded = project.record()

    assert project.replay(*isolation).stdout == recorded.stdout


def test_the_guard_refuses_what_bypasses_its_wrappers(project, greeted):
    project.write("precious.txt", "precious")
    project.agent("""
        import io, posix
        ask('Hello')
        here = os.open(".", os.O_RDONLY)
        attempts = (
            lambda: io.FileIO("precious.txt", "w"),
            lambda: posix.unlink("precious.txt"),
            lambda: os.unlink("precious.txt", dir_fd=here),
            lambda: os.open("precious.txt", os.O_WRONLY | os.O_TRUNC, dir_fd=here),
            lambda: os.mkfifo("pipe", dir_fd=here),
            lambda: os.system("rm precious.txt"),
            lambda: os.execv("/bin/rm", ["rm", "precious.txt"]),
            lambda: os.spawnv(os.P_WAIT, "/bin/rm", ["rm", "precious.txt"]) and 1 / 0,
            lambda: os.kill(os.getppid(), 28),
            lambda: os.mkdir("new") or os.chdir("new") or os.open("made.txt", os.O_CREAT, dir_fd=here),
        )
        for attempt in attempts:
            try:
                attempt()
            except (PermissionError, ZeroDivisionError):
                print("refused")
    """)

    assert project.replay("--isolation", "guard", status=1).stdout == "refused\n" * 10


def test_the_kernel_stops_code_written_in_c(project, greeted, bubblewrap, listener):
    project.agent("""
        import ctypes, socket, struct
        from port import PORT
        ask('Hello')
        libc = ctypes.CDLL(None)
        address = struct.pack("=H", socket.AF_INET) + struct.pack("!H4s8x", PORT, socket.inet_aton("127.0.0.1"))
        print(libc.connect(libc.socket(socket.AF_INET, socket.SOCK_STREAM, 0), address, 16))
        libc.system(b"echo x > from-c.txt")
    """)

    assert project.replay("--isolation", "kernel", status=1).stdout == "-1\n"
    assert_no_connection(listener)


def test_a_replay_gets_no_real_key(project, greeted):
    project.agent("ask('Hello'); print(os.environ['STRIPE_SECRET_KEY'], os.environ['DATABASE_URL'])")
    project.env |= {"STRIPE_SECRET_KEY": "sk_live_1234567890", "DATABASE_URL": "postgres://app:hunter2@db/shop"}

    printed = project.replay(status=1).stdout

    assert printed == "otr-redacted-STRIPE_SECRET_KEY postgres://app:otr-redacted@db/shop\n"


def test_without_kernel_isolation_nothing_starts_unless_the_user_chooses_the_guard(project, landlock):
    project.agent("print(ask('Hello'))")
    recorded = project.record()

    for flags in ((), ("--where", "true")):
        refused = project.replay(*flags, status=2, preexec_fn=hosts.without_landlock)
        assert (refused.stdout, "--isolation guard" in refused.stderr) == ("", True)
    project.env["OTR_ISOLATION"] = "guard"
    replayed = project.replay(preexec_fn=hosts.without_landlock)
    assert (replayed.stdout, replayed.report["isolation"]) == (recorded.stdout, "guard")
    assert project.replay("--isolation", "kernel").report["isolation"] == "kernel"
    project.env["OTR_ISOLATION"] = "none"
    assert "OTR_ISOLATION is 'none'" in project.replay(status=2).stderr


def test_a_command_that_is_not_python_needs_kernel_isolation(project):
    project.agent("print(ask('Hello'))")
    recorded = project.record()
    command = "--", "sh", "-c", "echo paid > books.txt; python agent.py"

    assert "sh is not Python" in project.replay("--isolation", "guard", *command, status=2).stderr
    assert project.replay(*command, status=None).stdout == recorded.stdout


def test_a_wrapper_script_is_never_run_unguarded(project):
    project.agent("print(ask('Hello'))")
    recorded = project.record(command=("sh", "-c", "echo ran >> effects; python agent.py"))

    assert project.replay("--isolation", "guard").stdout == recorded.stdout


@pytest.mark.parametrize(
    ("client", "code"),
    [
        ("a raw socket", "socket.create_connection(('127.0.0.1', PORT))"),
        ("websockets", "import websockets.sync.client as c; c.connect(f'ws://127.0.0.1:{PORT}', open_timeout=0.1)"),
        ("grpc", "import grpc; grpc.insecure_channel(f'127.0.0.1:{PORT}').unary_unary('/a/b')(b'', timeout=0.1)"),
    ],
)
def test_an_unhooked_client_is_named_when_recorded_and_blocked_in_the_replay(project, listener, client, code):
    project.agent(f"""
        import socket
        from port import PORT
        try:
            {code}
        except Exception:
            pass
        print(ask('Hello'))
    """)
    assert f"otr: warning: {client}" in project.record().stderr
    listener.accept()[0].close()

    replayed = project.replay("--isolation", "guard", status=3)

    assert replayed.report["blocked"][0]["target"].startswith(client)
    assert "does not hook" in replayed.stderr
    assert_no_connection(listener)
