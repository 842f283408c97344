"""Values that differ in every run: libraries' clocks and draws are replayed, and the rest are found by probing."""

import re
import time

import pytest

from tests.support.project import PRELUDE

LIBRARY = """
import os, random, tempfile, textwrap, time

def pick():
    return random.choice(range(10**9))

def stamp():
    return time.time(), time.time_ns(), time.strftime("%H:%M:%S")

def scratch_name():
    with tempfile.TemporaryDirectory() as name:
        return os.path.basename(name)

def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started

def polled(is_slow):
    started, turns = time.monotonic(), 0
    while turns < 3 * is_slow and time.monotonic() < started + 60:
        turns += 1
        time.sleep(0.01)
    return time.monotonic() - started

def new_id():
    return os.urandom(8).hex()

def print_settings_path():
    print(textwrap.fill("Settings: " + os.path.expanduser("~/settings"), 40))

def pid():
    return os.getpid()
"""


@pytest.fixture(autouse=True)
def library(project):
    project.write("../site-packages/library.py", LIBRARY)
    project.env["PYTHONPATH"] = str(project.folder.parent / "site-packages")


def volatile_paths(replayed):
    return [field["path"] for field in replayed.report["volatile"]]


def test_a_library_gets_its_recorded_clock_draws_and_temporary_names(project, replay):
    project.agent("import library; print(ask(f'{library.pick()} {library.stamp()} {library.scratch_name()}'))")

    assert "volatile" not in project.round_trip(replay=replay).stderr


def test_an_unrecorded_clock_read_gets_the_time_of_the_recording(project):
    project.agent("print(ask('Hello'))")
    project.record()
    started = re.search(r'"at": ([\d.]+)', project.script())[1]
    project.edit("replay_test.files/run.json", started, "1000000000.0")
    project.agent("""
        import datetime, library, time
        print(ask('Hello'))
        utc = datetime.UTC
        years = [time.gmtime().tm_year, time.ctime()[-4:], datetime.date.today().year, datetime.datetime.now(utc).year]
        print(*years, datetime.datetime.fromtimestamp(library.stamp()[0]).year, file=sys.stderr)
    """)

    assert abs(float(started) - time.time()) < 600
    assert "2001 2001 2001 2001 2001" in project.replay_script().stderr


def test_an_id_that_the_server_repeats_is_volatile_and_the_whole_output_is_printed_once(project):
    project.agent("""
        import secrets
        print("Sending", end=" ", flush=True)
        nonce = secrets.token_urlsafe(12)
        assert fetch("/refunds", {"nonce": nonce})["nonce"] == nonce
        print(ask(f"It was {nonce}") and "done")
    """)
    project.record()
    replayed = project.replay()

    assert (replayed.stdout, replayed.report["verdict"]) == ("Sending done\n", "consistent")
    assert replayed.report["volatile"][0] == {"step": 1, "path": "body.nonce"}
    assert "volatile: step 1: body.nonce" in replayed.stderr


@pytest.mark.parametrize("sandbox", ["landlock", "bubblewrap"])
def test_a_duration_and_a_pid_are_volatile_also_after_a_harmless_edit(project, replay, sandbox, request):
    request.getfixturevalue(sandbox)
    project.agent("""
        import library
        took = library.timed(lambda: ask("Hello"))
        fetch("/refunds", {"pid": library.pid(), "took": took})
    """)
    project.record()
    project.edit("agent.py", "took = ", "seconds = took = ")
    replayed = replay()

    assert (replayed.report["verdict"], volatile_paths(replayed)) == ("consistent", ["body.pid", "body.took"])


def test_a_duration_after_a_loop_that_now_polls_less_often_is_the_recorded_one(project, replay):
    project.agent("import library; fetch('/refunds', {'took': library.polled(dict(os.environb).get(b'SLOW') == b'1')})")
    project.record(env=project.env | {"SLOW": "1"})
    project.edit("agent.py", "import library", "import library; unused = 1")  # Unchanged code is excused more.

    assert replay().report["verdict"] == "consistent"


def test_the_report_shows_the_real_change_beyond_a_volatile_value(project, replay):
    project.agent("import library; ask(library.new_id()); ask('Refund 1')")
    project.record()
    project.edit("agent.py", "Refund 1", "Refund all")
    (divergence,) = replay(status=1).report["divergences"]

    assert (divergence["step"], divergence["actual"]) == (2, {"body.messages[0].content": "Refund all"})


def test_a_file_with_a_random_name_and_content_is_volatile(project, replay):
    project.agent("""
        import library
        with open(f"report-{library.new_id()}.txt", "w") as file:
            file.write(f"{ask('Hello')} {library.new_id()}")
    """)
    project.record()

    assert sorted(volatile_paths(replay())) == ["content", "path"]


def test_a_call_that_is_repeated_with_a_new_id_diverges(project, replay):
    project.agent("import library\nfor _ in range(1): ask(library.new_id())")
    project.record()
    project.edit("agent.py", "range(1)", "range(2)")

    assert replay(status=1).report["verdict"] == "diverged"


@pytest.mark.parametrize("order", ["'5f2a9c01'", "ask('Which order?')[-9:-1]"], ids=["constant", "answer"])
def test_a_value_that_is_replaced_by_an_id_that_was_already_drawn_diverges(project, replay, order):
    kept = order if "ask" in order else None
    project.agent(f"import secrets; nonce, order = secrets.token_hex(4), {order}; fetch('/refunds', dict(id=order))")
    project.record()
    project.edit(
        "agent.py", f"{order}; fetch('/refunds', dict(id=order))", f"{kept}; fetch('/refunds', dict(id=nonce))"
    )

    assert replay(status=1).report["verdict"] == "diverged"


def test_an_id_that_is_now_in_another_case_diverges(project, replay):
    project.agent("import secrets; ask(secrets.token_hex(32))")
    project.record()
    project.edit("agent.py", "(32)", "(32).upper()")

    assert replay(status=1).report["verdict"] == "diverged"


def test_what_a_command_prints_to_the_agent_is_not_printed_after_probes(project):
    project.write("worker.py", PRELUDE + "import secrets; ask(secrets.token_hex(8)); print('done')")
    project.agent("import subprocess; print(subprocess.check_output([sys.executable, 'worker.py']))")
    recorded, replayed = project.record(), project.replay()

    assert (replayed.stdout, replayed.report["verdict"]) == (recorded.stdout, "consistent")


def test_an_id_of_unknown_origin_is_volatile_only_while_the_code_is_unchanged(project, replay):
    project.agent("import posix; ask(posix.urandom(8).hex())")
    project.record()
    assert replay().report["verdict"] == "consistent"

    project.edit("agent.py", "import posix", "import posix as posix")
    assert replay(status=1).report["verdict"] == "diverged"


def test_an_edit_to_data_that_only_native_code_reads_is_a_change(project, replay):
    project.write("rate.csv", "1")
    project.agent("""
        import io, secrets
        with open("report.bin", "wb") as report:
            report.write(b"\\xff\\0" + io.FileIO("rate.csv").read() + secrets.token_bytes(16))
        ask("Hello")
    """)
    project.run("sh", "-c", "git init -q && git add . && git -c user.name=Ann -c user.email=a@example.com commit -qm a")
    project.record()
    assert replay().report["verdict"] == "consistent"

    project.edit("rate.csv", "1", "9")
    assert replay(status=1).report["verdict"] == "diverged"


def test_a_replay_that_matches_or_has_a_changed_word_starts_the_agent_once(project):
    project.agent("print('started', file=sys.stderr); ask('Refund one')")
    project.record()
    matching = project.replay()
    project.edit("agent.py", "Refund one", "Refund three")

    assert "replaying again" not in matching.stderr + project.replay(status=1).stderr
    project.edit("agent.py", "Refund three", "Refund two")
    assert "replaying again" in project.replay(status=1).stderr


def test_a_library_may_print_the_path_of_another_home(project, replay):
    project.agent("import library; print(ask('Hello')); library.print_settings_path()")
    project.env["HOME"] = "/home/ann"
    project.record()

    for home in ("/home/robert", "/home/" + "robert" * 9):
        project.env["HOME"] = home
        assert replay().report["verdict"] == "identical"


def test_unchanged_code_that_diverges_is_told_the_likely_cause(project, replay):
    project.agent("""
        import otel_agent_replay as otr
        notes = []

        @otr.tool
        def remember(text):
            notes.append(text)

        remember("milk")
        ask(f"Notes: {notes}")
    """)
    project.record()
    warning = replay(status=1).report["warnings"][0]

    assert "the code is unchanged" in warning and warning.endswith("--run-tool remember.")
    assert replay(run_tools=["remember"]).report["verdict"] == "identical"


def test_an_idle_replay_ends_with_a_verdict(project, replay):
    project.write("otr.toml", "idle_seconds = 0.1")
    project.agent("ask('One'); ask('Two')")
    project.record()
    project.edit("agent.py", "ask('Two')", "import select; select.select([], [], [])")
    (gap,) = replay(status=3).report["divergences"]

    assert "idle" in gap["reason"] and "idle_seconds" in gap["reason"] and gap["step"] == 2
