"""A Python that the agent execs or starts is part of its run."""

import shutil
import sys

import pytest

from tests.support.project import PRELUDE

WORKER = """
import time
task = sys.stdin.readline().strip()
answer = ask(f"{task} {os.environ.get('MODE')}: buy milk")
with open("notes.txt", "a") as notes:
    notes.write(answer)
print(answer, time.time())
"""


@pytest.fixture
def with_worker(project):
    project.write("worker.py", PRELUDE + WORKER)
    return project


def write_program(project, name, text):
    project.write(name, text)
    (project.folder / name).chmod(0o755)


def test_a_launcher_and_the_program_that_it_execs_are_one_run(project, replay, isolation):
    write_program(project, "real", f"#!{sys.executable}\n{PRELUDE}\nimport time\nprint(ask('Hello'), time.time())")
    project.agent("""
        import time
        print(ask("Hello"), time.time(), flush=True)
        os.execvpe("real", ["real"], {"PATH": "/nowhere:.", "PROVIDER_URL": URL})
    """)
    recorded = project.record()
    replayed = replay(isolation=isolation[1])

    assert len(project.runs()) == 1
    assert (replayed.stdout, replayed.report["verdict"]) == (recorded.stdout, "identical")
    project.edit("real", "Hello", "Bye")
    assert replay(isolation=isolation[1], status=1).report["divergences"][0]["step"] == 2


def test_a_replay_can_start_from_the_real_program(project, replay):
    project.write("real.py", PRELUDE + "import time\nprint(ask('Hello'), time.time())")
    project.agent("os.execv(sys.executable, [sys.executable, 'real.py'])")
    recorded = project.record()

    assert replay(command=[sys.executable, "real.py"]).stdout == recorded.stdout


@pytest.mark.parametrize("command", [["./python"], [sys.executable, "-I", "-c", "open('effects', 'a').write('ran')"]])
def test_a_replay_execs_nothing_that_would_run_unguarded(project, replay, command):
    write_program(project, "python", "#!/bin/sh\necho ran >> effects")
    project.agent(f"ask('Hello')\nos.execv({command[0]!r}, {command!r})")
    project.record()

    assert "started with os.exec" in replay(isolation="guard", status=3).stderr
    assert (project.folder / "effects").read_text().count("ran") == 1


def test_a_child_that_asks_a_model_runs_again(with_worker, replay, write_script, isolation):
    project = with_worker
    project.agent("""
        import subprocess
        subprocess.run([sys.executable, "worker.py"], input=b"Plan", env=os.environ | {"MODE": "dry"})
        done = subprocess.run(f"'{sys.executable}' worker.py", shell=True, input=b"Check", capture_output=True)
        print(done.stderr, ask(done.stdout.decode()))
    """)
    recorded = project.record()
    write_script()

    kinds = [step["kind"] for step in project.sql("select kind from steps order by index")]
    assert kinds == ["process", "model", "process", "model", "model"]
    project.edit("worker.py", "import time", "import time  # A harmless edit.\nUNUSED = 1")
    for replayed in (replay(isolation=isolation[1]), project.replay_script(*isolation)):
        assert (replayed.stdout, replayed.report["verdict"]) == (recorded.stdout, "identical")


def test_a_fork_goes_live_inside_a_child(with_worker):
    with_worker.agent("import subprocess\nsubprocess.run([sys.executable, 'worker.py'], input=b'Plan')")
    with_worker.record()
    with_worker.edit("worker.py", "buy milk", "buy silk")

    with_worker.env["OTR_API_KEY"] = "unused"
    forked = with_worker.fork("--live-from", "2")

    assert (forked.report["verdict"], forked.report["live_calls"]) == ("forked", 1)
    assert with_worker.replay().stdout == forked.stdout


def test_edits_to_a_child_or_to_its_input_diverge(with_worker, replay):
    project = with_worker
    project.agent("""
        import subprocess
        subprocess.run([sys.executable, "worker.py"], input=b"Plan", env=os.environ | {"MODE": "dry"})
    """)
    project.record()

    for file, old, new in [
        ("worker.py", "buy milk", "buy silk"),
        ("worker.py", "write(answer)", "write(task)"),
        ("worker.py", "print(answer,", "print(task,"),
        ("worker.py", "time.time())", "time.time()); sys.exit(4)"),
        ("agent.py", "Plan", "Scheme"),
        ("agent.py", "dry", "wet"),
    ]:
        project.edit(file, old, new)
        assert replay(status=1).report["verdict"] == "diverged", new
        project.edit(file, new, old)


def test_children_of_threads_and_event_loops_in_a_functions_run(with_worker, replay):
    with_worker.agent("""
        import asyncio, subprocess, threading
        import otel_agent_replay as otr

        async def work(task):
            child = await asyncio.create_subprocess_exec(sys.executable, "worker.py", stdin=-1, stdout=-1)
            print(await child.communicate(task))

        async def both():
            await asyncio.gather(work(b"One"), work(b"Two"))

        @otr.agent
        def handle():
            asyncio.run(both())
            child = subprocess.Popen([sys.executable, "worker.py"], stdin=-1, stdout=-1)
            (reader := threading.Thread(target=lambda: print(child.stdout.read()))).start()
            child.stdin.write(b"Three\\n")
            child.stdin.close()
            reader.join()
            return child.wait()

        handle()
    """)
    with_worker.round_trip(replay=replay)


def test_other_python_children_are_answered_from_the_recording(project, replay):
    project.write("plain.py", "import os\nopen('effects', 'a').write('ran')\nprint(os.urandom(4).hex())")
    listening = "import socket\nsocket.create_server(('127.0.0.1', 0))\n"
    project.write("server.py", PRELUDE + listening + "print(ask('Hi'), os.urandom(4))")
    project.agent("""
        import subprocess
        for script in ("plain.py", "server.py"):
            subprocess.run([sys.executable, script])
            print(subprocess.run([sys.executable, script], capture_output=True))
        ask("Hello")
    """)
    assert project.round_trip(replay=replay).stdout.count("stderr=b''") == 2

    project.edit("server.py", "Hi", "Ho")
    assert "server.py has changed" in replay(status=3).stderr


def test_a_library_gives_its_child_a_pid_and_a_temporary_name(with_worker, replay):
    with_worker.write(
        "site-packages/kernels.py",
        """
        import os, posix, subprocess, sys, tempfile

        def start():
            with tempfile.NamedTemporaryFile() as file:
                variables = os.environ | {"PARENT_PID": str(posix.getpid())}
                subprocess.run([sys.executable, "worker.py", file.name], input=b"Plan", env=variables)
        """,
    )
    with_worker.agent("sys.path.append('site-packages')\nimport kernels\nkernels.start()")
    with_worker.round_trip(replay=replay)


def test_a_command_with_an_environment_of_its_own_writes_no_bytecode_in_a_replay(with_worker, tmp_path):
    cache = tmp_path / "bytecode"
    with_worker.agent(f"""
        import subprocess
        variables = dict(PROVIDER_URL=URL, PYTHONPYCACHEPREFIX={str(cache)!r})
        subprocess.run([sys.executable, "worker.py"], env=variables, input=b"Note")
    """)
    with_worker.record()
    shutil.rmtree(cache)

    assert with_worker.replay("--isolation", "guard").report["verdict"] == "identical"
    assert not cache.exists()


def test_os_system_runs_a_python_command_again(with_worker, replay, isolation):
    with_worker.edit("worker.py", "sys.stdin.readline().strip()", "sys.argv[1]")
    with_worker.agent("print(os.system('python worker.py Plan'))")
    recorded = with_worker.record()

    with_worker.edit("worker.py", "import time", "import time\nUNUSED = 1")
    assert replay(isolation=isolation[1]).stdout == recorded.stdout
    with_worker.edit("worker.py", "buy milk", "buy silk")
    assert replay(isolation=isolation[1], status=1).report["divergences"][0]["step"] == 2


def test_a_python_behind_a_wrapper_is_recorded_and_does_not_run_again(project, replay):
    # Nothing that the commands name shows which files these are.
    project.write("prompts/first.txt", "buy milk")
    project.write(".env", "TONE=dry")
    project.write(
        "site-packages/planner.py",
        PRELUDE
        + """
sys.path.append("plans")
import dotenv, words
dotenv.load_dotenv(".env")
print(ask(f"{words.VERB} {words.tone()} {sys.stdin.read()} {open('prompts/first.txt').read()}"))
""",
    )
    project.write(
        "plans/words.py", "import os\nVERB = 'Plan'\ndef tone(): return os.environ['TONE'] + os.getenv('MODE')"
    )
    launch = f"MODE=wrapped PYTHONPATH=$PYTHONPATH:site-packages exec {sys.executable}"
    write_program(project, "shims/python", f'#!/bin/sh\necho ran >> effects\n{launch} "$@"')
    project.write("relay.py", "import os\nos.system('echo Three | shims/python -m planner')")
    project.agent("""
        import subprocess
        import otel_agent_replay as otr

        @otr.tool
        def plan():
            return subprocess.run(["shims/python", "-m", "planner"], input=b"Two", capture_output=True).stdout

        print(os.getenv("MODE"), flush=True)
        os.system("echo One | shims/python -m planner | tr a-z A-Z")
        print(plan(), flush=True)
        subprocess.run([sys.executable, "relay.py"])
        os.system("echo 'import os; os.getenv(\\"HOME\\")' > made.py && python made.py; rm made.py")
    """)
    project.write(".gitignore", "site-packages\neffects\n.otr\n__pycache__")
    project.run("sh", "-c", "git init -q && git add . && git -c user.name=A -c user.email=a@b.c commit -qm Start")
    project.round_trip(replay=replay)

    steps = [(step["kind"], step["parent"]) for step in project.show()["steps"]]
    assert [steps[parent - 1][0] for kind, parent in steps if kind == "model"] == ["process"] * 3
    project.edit("agent.py", "    return subprocess", "    unused = 1\n    return subprocess")
    assert replay().report["verdict"] == "identical"
    for file, old, new in [
        ("prompts/first.txt", "milk", "silk"),
        ("plans/words.py", "Plan", "Skip"),
        (".env", "dry", "wet"),
    ]:
        project.edit(file, old, new)
        assert file in replay(status=3).stderr
        project.edit(file, new, old)


GENERATING = """
import subprocess, tempfile

def run(directory, *command):
    with open(f"{directory}/words.py", "w") as file:
        file.write("PROMPT = 'buy milk'")
    with open(f"{directory}/made.py", "w") as file:
        file.write(f"#!{sys.executable}\\n{PRELUDE}\\nimport words\\n")
        file.write("print(ask(words.PROMPT), open('out', 'w').write(__name__))\\n1 / 0")
    os.chmod(f"{directory}/made.py", 0o755)
    done = subprocess.run(command, cwd=directory, capture_output=True)
    print(done.returncode, done.stdout, done.stderr.rpartition(b"made.py")[2])

run(".", sys.executable, "made.py")
with tempfile.TemporaryDirectory() as temporary:
    run(temporary, sys.executable, f"{temporary}/made.py")
    run(temporary, "./made.py")
"""


def test_a_generated_script_runs_again(project, replay, isolation):
    project.agent(f"PRELUDE = {PRELUDE!r}\n{GENERATING}")
    recorded = project.record()
    (project.folder / "made.py").unlink()
    project.write("words.py", "PROMPT = 'left by a later run'")

    replayed = replay(isolation=isolation[1])
    assert (replayed.stdout, replayed.report["verdict"]) == (recorded.stdout, "identical")
