"""What the agent does to files and databases, and in which order, is part of what a replay compares."""

import textwrap

import pytest

from tests.support.project import PRELUDE

FILES = """
    import asyncio, csv, logging, pathlib, shutil, tempfile, zipfile
    answer = ask("Decide")
    os.makedirs("out", exist_ok=True)
    with open("out/decision.txt", "w", newline="\\r\\n") as file:
        file.write(f"approved\\n{answer}")
    with open("ledger.csv", "a") as file:
        csv.writer(file).writerow(["A-1", 10])
    open("out/dropped.bin", "wb").write(b"\\xff\\x01")
    open("out/raw.bin", "wb", buffering=0).write(b"raw")
    descriptor, name = tempfile.mkstemp(dir="out")
    with os.fdopen(descriptor, "w") as file:
        file.write("atomic")
    os.replace(name, "out/state.json")
    descriptor = os.open("out/low.txt", os.O_WRONLY | os.O_CREAT)
    os.write(descriptor, b"low level")
    os.close(descriptor)
    asyncio.run(asyncio.to_thread(pathlib.Path("out/thread.txt").write_text, "threaded"))
    shutil.copy("out/state.json", "copy.json")
    with zipfile.ZipFile("out/all.zip", "w") as archive:
        archive.writestr("note.txt", "zipped")
    pathlib.Path("large.txt").write_text("line\\n" * 300_000 + "end")
    os.chmod("copy.json", 0o600)
    os.rename("old.txt", "archived.txt")
    fetch("/refunds", {"order_id": "A-1", "amount": 10})
    os.remove("stale.txt")
    unclosed = open("out/unclosed.txt", "w")
    unclosed.write("left open")
    print("done")
"""


@pytest.fixture
def files(project):
    project.write("old.txt", "old")
    project.write("stale.txt", "stale")
    project.agent(FILES)
    project.record()
    project.write("old.txt", "old")
    return project


def reasons(result):
    return [divergence["reason"] for divergence in result.report["divergences"]]


def test_other_content_diverges_however_it_is_written(files, replay):
    assert (files.folder / "out/decision.txt").read_bytes().startswith(b"approved\r\n")
    edits = {
        "out/decision.txt": ("approved", "denied"),
        "ledger.csv": ('"A-1", 10]', '"A-1", 1000]'),
        "out/dropped.bin": ("x01", "x02"),
        "out/raw.bin": ('b"raw"', 'b"RAW"'),
        "out/state.json": ('"atomic"', '"ATOMIC"'),
        "out/low.txt": ("low level", "LOW LEVEL"),
        "out/thread.txt": ("threaded", "THREADED"),
        "copy.json": ('copy("out/state.json"', 'copy("out/low.txt"'),
        "out/all.zip": ("zipped", "ZIPPED"),
        "large.txt": ('"end"', '"END"'),
        "old.txt": ("archived.txt", "elsewhere.txt"),
        "out/unclosed.txt": ("left open", "LEFT OPEN"),
    }
    for old, new in edits.values():
        files.edit("agent.py", old, new)

    replayed = replay(status=1)

    assert sorted(reasons(replayed)) == sorted(f"the change to {path} differs from the recording" for path in edits)
    assert replayed.report["divergences"][0]["actual"]["content"].startswith("denied\r\n")


def test_an_added_a_dropped_and_a_moved_change_diverge_in_a_script_too(files):
    files.script()
    files.replay_script()
    files.edit("agent.py", 'os.chmod("copy.json", 0o600)', 'shutil.rmtree("out", ignore_errors=True); os.mkdir("out")')
    files.edit("agent.py", 'os.remove("stale.txt")', "")
    files.edit("agent.py", 'fetch("/refunds"', 'os.remove("stale.txt"); fetch("/refunds"')

    assert reasons(files.replay_script(status=1)) == [
        "unused: the file change `chmod copy.json` was recorded, and the agent never made it",
        "never recorded: the file change `remove out`",
        "out of order: the file change `remove stale.txt` now comes before step 2 (POST /refunds)",
    ]


LOGGING = """
class Handler(logging.Handler):
    def emit(self, record):
        with open("own.log", "a") as file:
            file.write(str(record.created))

logging.basicConfig(handlers=[Handler(), logging.FileHandler("a.log"), logging.StreamHandler(open("b.log", "a"))])
logging.error("Starting")
"""


def test_logs_and_another_way_to_write_the_same_file_do_not(files, replay):
    files.edit("agent.py", "answer = ", f"{LOGGING}answer = ")
    files.edit("agent.py", 'open("out/raw.bin", "wb", buffering=0).write(b"raw")', "_ = 0")
    files.edit("agent.py", "_ = 0", 'pathlib.Path("t").write_text("raw"); os.replace("t", "out/raw.bin")')

    assert replay().report["verdict"] == "identical"


def test_a_skipped_tools_writes_to_a_shared_file_are_its_own(project):
    project.agent("""
        import otel_agent_replay as otr
        report = open("report.txt", "w")

        @otr.tool
        def note():
            print("from the tool", file=report)

        print("before", file=report), note(), print(ask("Hello"), file=report)
        print("done")
    """)

    assert project.round_trip().report["not_run"] == ["note"]


def test_a_librarys_cache_does_not_count_and_a_file_that_the_agent_named_does(project, replay):
    project.write(
        "site-packages/tables.py",
        """
        import secrets
        def save(path, text):
            open("cache.txt", "w").write(secrets.token_hex())
            open(path, "w").write(text)
    """,
    )
    project.agent("sys.path.append('site-packages'); import tables; tables.save('table.csv', 'one'); print(ask('Hi'))")
    project.round_trip(replay=replay)
    project.edit("agent.py", "'one'", "'two'")

    assert reasons(replay(status=1)) == ["the change to table.csv differs from the recording"]


STORAGE = """
    import os, secrets, tempfile

    def save(directory, text):
        os.makedirs(directory, exist_ok=True)
        with open(os.path.join(directory, "x.txt"), "w") as file:
            file.write(text)

    def save_by_default(text):
        save(".storage", text)

    class Store:
        def __init__(self, directory):
            self.directory = directory

        def put(self, text):
            save(self.directory, text)

        def put_atomically(self, text):
            with tempfile.TemporaryDirectory() as scratch:
                save(scratch, text)
                os.replace(f"{scratch}/x.txt", partial := f"{self.directory}/{secrets.token_hex()}")
            os.replace(partial, f"{self.directory}/atomic.txt")
            save(".storage/cache", secrets.token_hex())
            open("storage.log", "a").write(secrets.token_hex())

    def stamp():
        save("stamps", secrets.token_hex())
"""


def test_what_a_library_writes_at_a_place_of_its_choice_counts_once_the_code_has_changed(project, replay):
    outside = project.folder.parent / ".outside"
    project.write("site-packages/storage.py", STORAGE)
    project.agent(f"""
        sys.path.append("site-packages")
        import storage
        store = storage.Store("kept")
        storage.save("out", "refund 1"), storage.save_by_default("refund 1")
        store.put("refund 1"), store.put_atomically("refund 1"), storage.Store("{outside}").put("refund 1")
        print(ask("Hi"))
    """)
    project.record()
    project.edit("agent.py", "store", "renamed")
    assert replay().report["verdict"] == "identical"

    project.edit("agent.py", "refund 1", "refund 100")
    files = "out/x.txt", ".storage/x.txt", "kept/x.txt", "kept/atomic.txt", "/.outside/x.txt"
    for file, divergence in zip(files, replay(status=1).report["divergences"], strict=True):
        assert divergence["reason"].endswith(f"{file} differs from the recording")
        assert divergence["actual"] == {"content": "refund 100"}


def test_a_librarys_own_ids_in_a_file_do_not_fail_unchanged_code_and_dropping_the_file_does(project, replay):
    project.write("site-packages/storage.py", STORAGE)
    project.agent("sys.path.append('site-packages'); import storage; storage.stamp(); print(ask('Hi'))")
    project.record()
    project.edit("agent.py", "import json", "# A comment.\nimport json")
    assert replay().report["verdict"] == "identical"

    project.edit("agent.py", "storage.stamp();", "")
    assert reasons(replay(status=1))[0].startswith("unused: the file change `write stamps/x.txt`")


def test_changed_code_that_writes_from_native_code_never_passes(project, bubblewrap):
    project.agent("""
        import pyarrow.parquet
        pyarrow.parquet.write_table(pyarrow.table({"refund": [10]}), "refunds.parquet")
        print(ask("Hello"))
    """)
    project.round_trip()
    project.edit("agent.py", "[10]", "[1000]")

    assert "what it writes through pyarrow cannot be compared" in reasons(project.replay(status=3))[0]


UNUSUAL_CHANGES = """
    with open("seek.txt", "r+") as file:
        file.seek(1), file.write("9")
    with open("truncate.txt", "r+") as file:
        file.truncate(1)
    descriptor = os.open("pwrite.txt", os.O_RDWR)
    os.pwrite(descriptor, b"1", 0), os.close(descriptor)
    os.close(os.open("mode.txt", os.O_CREAT | os.O_WRONLY, 0o600))
    with open("fchmod.txt", "w") as file:
        os.fchmod(file.fileno(), 0o400), os.fsync(file.fileno())
    os.utime("utime.txt", (1, 1))
    os.makedirs("queue/a1")
    print(ask("Hello"))
"""


def test_positions_modes_times_and_empty_directories_are_compared(project, replay):
    for name in ("seek", "truncate", "pwrite", "utime"):
        project.write(f"{name}.txt", "00000")
    project.agent(UNUSUAL_CHANGES)
    project.record()
    project.edit("agent.py", "descriptor", "renamed")
    assert replay().report["verdict"] == "identical"
    edits = {
        "seek": ("seek(1)", "seek(2)"),
        "truncate": ("truncate(1)", "truncate(2)"),
        "pwrite": ('b"1"', 'b"2"'),
        "mode": ("0o600", "0o666"),
        "fchmod": ("0o400", "0o444"),
        "utime": ("(1, 1)", "(2, 2)"),
    }
    for old, new in [*edits.values(), ("a1", "a2")]:
        project.edit("agent.py", old, new)

    assert reasons(replay(status=1)) == [
        "the change to queue/a1 differs from the recording",
        *(f"the change to {name}.txt differs from the recording" for name in edits),
    ]


def test_what_cannot_be_compared_passes_only_while_the_code_is_unchanged(project, replay):
    project.write("mapped.bin", "00000")
    project.agent("""
        import ctypes, mmap, sqlite3
        libc = ctypes.CDLL(None)
        with open("mapped.bin", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
            memory[:3] = b"one"
        with open("appended.bin", "ab") as file:
            libc.write(file.fileno(), b"one", 3)
        with open(".env", "w") as file:
            file.write("LIMIT=one")
        libc.printf(b"one")

        def rate():
            return "one"

        database = sqlite3.connect(":memory:")
        database.create_function("rate", 0, rate)
        print(ask(str(database.execute("select rate()").fetchall())))
    """)
    project.record()
    assert replay().report["verdict"] == "identical"
    project.edit("agent.py", 'one"', 'two"')

    subjects = "mapped.bin", "appended.bin", "rate returns", "stdout", ".env"
    assert all(subject in reason for subject, reason in zip(subjects, reasons(replay(status=3)), strict=True))


DATABASES = """
    import sqlite3, subprocess, uuid
    os.makedirs("live", exist_ok=True), os.makedirs("test", exist_ok=True)
    live, test = sqlite3.connect("live/shop.db"), sqlite3.connect("test/shop.db")
    test.execute("pragma foreign_keys = on")
    test.execute("create table notes(text)")
    STATEMENTS = ["select 1", "select 2", "insert into notes values (1)", "select count(*) from notes", "commit"]
    for statement in STATEMENTS:
        test.execute(statement).fetchall()
    subprocess.run(["true"], env={**os.environ})
    print(ask("Hello"), "7c9e6679-7425-40de-944b-e07fc1f90ae7", uuid.uuid5(uuid.NAMESPACE_DNS, "shop"))
"""


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"select 1", "select 2"', '"select 2", "select 1"', None),
        ('"select count(*) from notes", "commit"', '"commit", "select count(*) from notes"', "out of order"),
        ('"select 2", "insert into notes values (1)"', '"insert into notes values (1)", "select 2"', "out of order"),
        ("test.execute(statement)", "live.execute(statement)", "differs from the recording"),
        ('test.execute("pragma foreign_keys = on")', "", "unused"),
        ("**os.environ}", "**os.environ, 'FORCE': '1'}", "(true) differs from the recording"),
        ("90ae7", "90ae8", "the result differs"),
        ('DNS, "shop"', 'DNS, "bank"', "the result differs"),
    ],
    ids=["two reads", "commit", "read and write", "database", "setting", "variable", "constant id", "derived id"],
)
def test_edits_that_make_the_same_calls(project, record_once, replay, old, new, reason):
    record_once(project, PRELUDE + textwrap.dedent(DATABASES))
    project.edit("agent.py", old, new)

    replayed = project.replay(status=int(reason is not None))

    assert reason is None or reason in reasons(replayed)[0]


@pytest.mark.parametrize(
    "unrecorded", ["socket.create_connection(address).close()", "os.waitpid(os.posix_spawnp('true', ['true'], {}), 0)"]
)
def test_a_run_with_unrecorded_traffic_never_passes_even_if_that_is_dropped(project, unrecorded, replay):
    project.agent(f"import socket; address = '127.0.0.1', int(URL.rpartition(':')[2])\n{unrecorded}\nprint(ask('Hi'))")
    project.record()
    project.edit("agent.py", unrecorded, "")

    assert "that traffic was never recorded" in reasons(replay(status=3))[0]


def test_a_bare_system_exit_is_compared_under_instrument(project):
    project.agent("import otel_agent_replay as otr; otr.instrument(); print(ask('Hello')); raise SystemExit(4)")
    project.run("python", "agent.py", status=4)
    project.replay()
    project.edit("agent.py", "SystemExit(4)", "SystemExit(0)")

    assert project.replay(status=1).report["divergences"][0]["expected"] == {"exit_status": 4}


def test_a_duration_in_a_file_is_replayed(project):
    project.agent("""
        import time
        started = time.perf_counter()
        print(ask("Hello"))
        with open("metrics.jsonl", "a") as file:
            json.dump({"seconds": time.perf_counter() - started}, file)
    """)

    project.round_trip()
