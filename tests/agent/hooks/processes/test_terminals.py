"""Commands on a terminal of their own, as pexpect and ptyprocess start them."""

from tests.support.project import PRELUDE

SHELL = r"""
import asyncio, pexpect, pexpect.replwrap, ptyprocess
import otel_agent_replay as otr

shell = pexpect.spawn("sh", env=os.environ | {"PS1": "ready>"}, encoding="utf-8", echo=False, timeout=30)
shell.expect("ready>")

def run(line):
    shell.sendline(line)
    shell.expect("ready>")
    return repr(shell.before)

print(ask(run("echo ran >> effects; od -An -N4 -tx4 /dev/urandom")))
print(otr.tool(run)("sh second.sh"), run(". ./first.sh"), run("python worker.py"), shell.getecho(), shell.getwinsize())
shell.sendline("sleep 30")
print(shell.expect(["ready>", pexpect.TIMEOUT], timeout=0.2), shell.isalive())
shell.sendintr()
shell.expect("ready>")
shell.sendline("exit 3")
shell.expect(pexpect.EOF)
shell.close()
print(shell.exitstatus)

print(pexpect.run("date +%N", withexitstatus=True))
forgotten = pexpect.spawn("cat", use_poll=True)
forgotten.sendline("one")
print(forgotten.readline())
del forgotten
killed = ptyprocess.PtyProcessUnicode.spawn(["cat"], echo=False)
killed.write("two\n")
print(killed.readline().strip(), killed.terminate(force=True), killed.signalstatus)

async def later():
    child = pexpect.spawn("sh", ["-c", "sleep 0.1; date +%N; echo end; cat"])
    print(await child.expect("end", async_=True), child.before)

asyncio.run(later())
try:
    ptyprocess.PtyProcess.spawn(["no-such-program"])
except FileNotFoundError as error:
    print(error)
"""


def test_a_long_lived_shell(project, replay):
    project.write("worker.py", PRELUDE + "print(ask('buy milk'))")
    project.write("first.sh", "echo first")
    project.write("second.sh", "echo $$")
    project.agent(SHELL)
    recorded = project.round_trip(replay=replay)

    assert "1 True\n3\n" in recorded.stdout
    assert replay(isolation="guard").stdout == recorded.stdout
    assert (project.folder / "effects").read_text() == "ran\n"
    assert [step["kind"] for step in project.show()["steps"]].count("model") == 2
    edits = {"worker.py": "milk", "first.sh": "first", "second.sh": "$$"}
    for file, word in edits.items():
        project.edit(file, word, "other")
    stale = [divergence["reason"].split()[0] for divergence in replay(status=3).report["divergences"]]
    assert sorted(stale) == sorted(edits)
    project.edit("agent.py", "echo ran", "echo run")
    assert replay(status=1).report["divergences"][0]["step"] == 1
