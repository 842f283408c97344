"""Commands are answered from the recording, and never started."""

import os
import sys

import pytest

EVERY_WAY = r"""
import select, selectors, signal, subprocess, tempfile, threading, time
from subprocess import PIPE, STDOUT, Popen, run
FRESH = 'echo ran >> "$EFFECTS_FILE"; od -An -N4 -tx4 /dev/urandom'

print(run(FRESH + "; echo $$ >&2; exit 3", shell=True, capture_output=True, text=True))
print(subprocess.check_output(["head", "-c", "9", "/dev/urandom"]))
print(len(run(["cat"], input=b"x" * 300_000, stdout=PIPE).stdout))
run(["env", sys.executable, "-c", "import os; assert 'OTR_HANDOVER' not in os.environ"], check=True)
print(os.popen(FRESH).read(), os.system(FRESH + "; exit 2"), run(FRESH, shell=True).returncode)
try:
    run(["no-such-program"])
except FileNotFoundError as error:
    print(error)

with Popen(f"{FRESH}; {FRESH} >&2", shell=True, stdout=PIPE, stderr=STDOUT, text=True) as child:
    print(child.pid, list(child.stdout))
for size in (0, 1):
    with Popen(["sh"], stdin=PIPE, stdout=PIPE, text=True, bufsize=size) as shell:
        for _ in range(2):
            shell.stdin.write(FRESH + "\n")
            print(shell.stdout.readline())

with Popen(["sh"], stdin=PIPE, stdout=PIPE) as shell:
    print(select.select([shell.stdout], [], [], 0.05)[0])
    os.write(shell.stdin.fileno(), b"echo $$\n")
    with selectors.DefaultSelector() as selector:
        selector.register(shell.stdout, selectors.EVENT_READ)
        print(len(selector.select()), os.read(shell.stdout.fileno(), 99), selector.select(0.01))

with Popen(["sh"], stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0) as shell:
    poller, (never_ready, _) = select.poll(), os.pipe()
    for file in (never_ready, shell.stdout, shell.stderr):
        poller.register(file, select.POLLIN)
    print(poller.poll(20))
    shell.stdin.write(b"echo $$ >&2\n")
    print([os.read(number, 99) for number, _ in poller.poll()], poller.poll(0))
    print(select.select({never_ready, shell.stdout}, [], [], 0))

child = Popen(f"{FRESH}; {FRESH} >&2", shell=True, stdout=PIPE, stderr=PIPE)
heard = []
reader = threading.Thread(target=lambda: heard.extend(child.stderr))
reader.start()
print(child.stdout.read(), reader.join(), heard, child.wait())

first = Popen(FRESH, shell=True, stdout=PIPE)
second = Popen(["tr", "a-f", "A-F"], stdin=first.stdout, stdout=PIPE)
first.stdout.close()
print(second.communicate(), first.wait())

try:
    run(FRESH + "; exec sleep 60", shell=True, capture_output=True, timeout=0.3)
except subprocess.TimeoutExpired as error:
    print(error.output)
child = Popen(["sleep", "60"], start_new_session=True)
print(child.poll())
os.killpg(os.getpgid(child.pid), signal.SIGTERM)
print(child.wait())
child, polls = Popen(["sleep", "0.1"]), 0
while child.poll() is None:
    polls += 1
    time.sleep(0.01)
print(polls, child.returncode)

with open("log.txt", "w") as log:
    run(FRESH, shell=True, stdout=log)
with tempfile.TemporaryFile() as scratch:
    run(FRESH, shell=True, stdout=scratch)
    scratch.seek(0)
    print(open("log.txt").read(), scratch.read())

left = Popen(["cat"], stdin=PIPE, stdout=PIPE)
threading.Thread(target=left.stdout.read, daemon=True).start()
"""

IN_A_LOOP = r"""
import anyio, asyncio, uvloop
from asyncio.subprocess import PIPE
FRESH = 'echo ran >> "$EFFECTS_FILE"; od -An -N4 -tx4 /dev/urandom'

async def output():
    child = await asyncio.create_subprocess_shell("cat; " + FRESH, stdin=PIPE, stdout=PIPE)
    return await child.communicate(b"in"), child.returncode, child.pid

async def main():
    print(await asyncio.gather(output(), output()))
    shell = await asyncio.create_subprocess_exec("sh", stdin=PIPE, stdout=PIPE)
    shell.stdin.write(b"echo $$; echo $$\n")
    await shell.stdin.drain()
    print(await shell.stdout.readline(), shell.returncode)
    shell.stdin.close()
    print([line async for line in shell.stdout], await shell.wait())
    slow = await asyncio.create_subprocess_exec("sleep", "60", stdout=PIPE)
    try:
        await asyncio.wait_for(slow.communicate(), 0.2)
    except TimeoutError:
        slow.kill()
        print(await slow.wait())
    await (await asyncio.create_subprocess_shell(FRESH)).wait()
    print(await anyio.run_process(["sh", "-c", "cat; " + FRESH], input=b"in"))

asyncio.run(main())
uvloop.run(main())
"""


@pytest.mark.parametrize("code", [EVERY_WAY, IN_A_LOOP], ids=["subprocess", "asyncio"])
def test_every_way_to_run_a_command_replays(project, replay, write_script, isolation, code):
    project.agent(code + "ask('Hello')")
    recorded = project.record()
    write_script()

    assert "otr: warning" not in recorded.stderr
    for replayed in (replay(isolation=isolation[1]), project.replay_script(*isolation)):
        assert (replayed.stdout, replayed.report["verdict"]) == (recorded.stdout, "identical")
        assert not [blocked for blocked in replayed.report["blocked"] if blocked["kind"] == "process"]
        assert "warning" not in replayed.stderr


@pytest.mark.parametrize("sandbox", ["landlock", "bubblewrap"])
def test_a_shell_on_a_pty(project, replay, sandbox, request):
    request.getfixturevalue(sandbox)
    project.agent(r"""
        import pty, select, subprocess
        master, slave = pty.openpty()
        shell = subprocess.Popen(["sh"], stdin=slave, stdout=slave, stderr=slave, start_new_session=True)
        os.close(slave)
        os.write(master, b"echo $$ >> $EFFECTS_FILE; echo $$; exit 3\n")
        try:
            while select.select([master], [], [], 30)[0]:
                print(os.read(master, 99))
        except OSError as error:
            print(error, shell.wait())
        os.close(master)
        ask("Hello")
    """)
    project.round_trip(replay=replay)

    project.edit("agent.py", "exit 3", "exit 4")
    assert "the stdin of step 1 differs" in replay(status=1).stderr


def test_a_commands_input_is_compared_with_the_recording(project, replay):
    project.agent(r"""
        import subprocess
        subprocess.run(["cat"], input=b"one", stdout=subprocess.DEVNULL, cwd="/", env={"MODE": "dry"})
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as child:
            child.stdin.write(b"two")
        subprocess.run(["touch", "first"])
    """)
    project.record()
    source = (project.folder / "agent.py").read_text()

    for old, new in [
        ("one", "1"),
        ('"/"', '"/usr"'),
        ("dry", "wet"),
        ("two", "2"),
        ('b"two"', 'b""'),
        ("first", "2nd"),
    ]:
        project.write("agent.py", source.replace(old, new))
        replayed = replay(status=1)
        assert replayed.report["verdict"] == "diverged", new
    assert {"kind": "process", "target": "touch 2nd"} in replayed.report["blocked"]
    assert "PermissionError" in replayed.stderr


def test_a_script_shows_output_as_text_and_replays_in_another_directory(project):
    project.agent("""
        import subprocess
        child = os.path.join(os.path.dirname(os.path.abspath(__file__)), "child.py")
        said = subprocess.check_output([sys.executable, child, "--api-key", "hunter2"])
        ask("Hello")
        sys.exit(said != b"all good\\n" and said.decode())
    """)
    project.write("child.py", "print('all good')")
    project.record()
    script = project.script()
    project.folder = project.folder.rename(project.folder.with_name("elsewhere"))

    assert '"stdout": "all good\\n"' in script and "hunter2" not in script
    assert '["python", "./child.py", "--api-key", "otr-redacted-' in script
    assert project.replay_script().report["verdict"] == "identical"
    project.edit("replay_test.py", "all good", "disk full")
    assert "disk full" in project.replay_script(status=1).stderr


def test_a_shell_that_tools_share_replays_whether_or_not_they_run(project, replay):
    project.agent(r"""
        import subprocess
        shell = subprocess.Popen(["sh"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)

        def bash(line):
            shell.stdin.write(line + "\n")
            subprocess.run("echo printed by $$", shell=True)
            return shell.stdout.readline()

        print(bash("echo $$"), bash("date +%N"), shell.communicate("echo bye\n"))
    """)
    replayed = project.round_trip("--tool", "agent:bash", replay=replay)

    assert replayed.stdout.count("printed by") == 2
    assert replay(run_tools=["bash"]).stdout == replayed.stdout


def test_a_daemon_outlives_the_agent_and_keeps_its_stdout(project):
    os.mkfifo(project.folder / "go")
    project.agent("""
        import subprocess
        subprocess.Popen("read word < go; echo $word", shell=True, start_new_session=True)
    """)
    with project.start(sys.executable, "-m", "otel_agent_replay", "run", "--", "python", "agent.py") as recording:
        assert recording.wait() == 0
        (project.folder / "go").write_text("still here\n")
        assert recording.stdout.read() == "still here\n"


def test_probes_are_not_steps_and_unrecorded_streams_are_reported(project):
    project.agent("""
        import platform, subprocess
        platform.processor()
        outlet, inlet = os.pipe()
        subprocess.run(["echo", "hi"], stdout=inlet)
        print(os.read(outlet, 9))
    """)

    assert project.record().stdout == "b'hi\\n'\n"
    assert [(step["name"], step["fidelity"]) for step in project.show()["steps"]] == [("echo hi", "missing")]
    assert project.replay(status=3).report["verdict"] == "incomplete"


def test_a_command_in_a_directory_that_the_agent_made_replays(project, isolation):
    project.agent("""
        import subprocess, tempfile
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            print(subprocess.check_output(["pwd"]), subprocess.check_output(["ls", "-d", os.getcwd()]))
    """)

    assert project.record().stdout == project.replay(*isolation).stdout


def test_a_daemon_thread_may_read_for_longer_than_when_recorded(project):
    project.agent("""
        import subprocess, threading
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        listener = threading.Thread(target=child.stdout.read, daemon=True)
        pass
    """)
    project.record()
    project.edit("agent.py", "pass", "listener.start(); listener.join(0.2)")

    assert project.replay().report["verdict"] == "identical"


def test_a_watchdog_that_saw_a_command_exit_need_not_see_it_again(project):
    project.agent("""
        import subprocess, threading, time
        started = time.perf_counter()
        command = subprocess.Popen(["true"])
        subprocess.run(["sleep", "3"])
        if time.perf_counter() - started >= 3:  # A replay skips that wait.
            (watchdog := threading.Thread(target=command.poll)).start()
            watchdog.join()
        print(ask("Hello"))
    """)
    project.round_trip()
