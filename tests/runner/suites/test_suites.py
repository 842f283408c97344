"""Many runs at once, and scripts as tests."""

import difflib
import sys
from xml.etree import ElementTree

import pytest

WORKER = """
    import otel_agent_replay as otr

    @otr.agent
    def handle(number):
        with otr.correlate(conversation_id=f"ticket-{number % 2}"):
            open("notes", "x").close(), os.remove("notes")
            return ask(f"Ticket {number}" if number < 6 else f"Urgent {number}")

    for number in range(8):
        handle(number)
"""


def test_a_suite_is_grouped_by_first_divergence(project, isolation, tmp_path):
    project.agent(WORKER)
    project.record()
    flags = "--where", "true", "--jobs", "1", *isolation
    assert [report["verdict"] for report in project.replay(*flags).report] == ["identical"] * 8

    project.edit("agent.py", "Urgent", "Pressing")
    result = project.replay(*flags, "--junit", tmp_path / "junit.xml", status=1)

    assert [report["verdict"] for report in result.report] == ["identical"] * 6 + ["diverged"] * 2
    assert "8 runs: 6 identical, 2 diverged" in result.stderr
    assert result.stderr.count("at body.messages[].content") == 1 and not result.stdout
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), len(suite.findall("testcase/failure"))) == ("8", "2", 2)
    assert "No run matches" in project.replay("--where", "false", status=2).stderr


def test_runs_with_other_arguments_share_a_start_whether_they_pass_or_fail(project):
    project.agent("""
        import ssl
        ssl.create_default_context()
        print(ask(f"Ticket {sys.argv[1:]} {sys.orig_argv[3:]}"))
        """)
    for arguments in (["1"], ["-m", "é 2"], [], ["4"]):
        project.record(command=("python", "-u", "agent.py", *arguments))
    # A library that is loaded before the fork knows another process id than the agent's.
    project.write("lib/site-packages/early.py", "import os; pid = os.getpid()")
    project.env["PYTHONPATH"] = "lib/site-packages"
    marks = "import early, ssl; open('fresh' if early.pid == os.getpid() else 'forked', 'a')"
    project.edit("agent.py", "import ssl", marks)

    def outcomes(status):
        reports = project.replay("--where", "true", "--jobs", "1", status=status).report
        return [(report["verdict"], report["blocked"][0]["target"]) for report in reports]

    assert outcomes(0) == [("identical", "fresh")] + [("identical", "forked")] * 3
    project.edit("agent.py", "Ticket", "Case")
    assert outcomes(1) == [("diverged", "fresh")] + [("diverged", "forked")] * 3


@pytest.mark.parametrize("mechanism", ["bubblewrap", "landlock"])
def test_what_native_code_writes_in_one_run_is_not_there_in_the_next(project, request, mechanism):
    request.getfixturevalue(mechanism)
    project.agent("""
        import ctypes, otel_agent_replay as otr

        @otr.agent
        def handle(number):
            was_made = ctypes.CDLL(None).access(b"made", os.F_OK) == 0
            if number == 1:
                ctypes.CDLL(None).mkdir(b"made", 0o700)
            return ask(f"{number} {was_made}")

        for number in range(3):
            handle(number)
        """)
    project.record()
    (project.folder / "made").rmdir()
    flags = "--where", "true", "--jobs", "1", "--isolation", "kernel", "--history", "none"
    reports = project.replay(*flags, status=None).report
    writing = "incomplete" if mechanism == "landlock" and "no overlays" in reports[1]["stays_open"] else "identical"
    assert [report["verdict"] for report in reports] == ["identical", writing, "diverged"]


@pytest.mark.slow
def test_runs_that_need_their_own_hash_seed_pass_in_a_suite(project):
    project.agent("print(ask(str({'a', 'b', 'c', 'd', 'e', 'f'})))")
    for _ in range(4):
        project.record()
    assert {report["verdict"] for report in project.replay("--where", "true", "--jobs", "1").report} == {"identical"}


@pytest.mark.slow
def test_a_conversation_as_one_script_in_a_folder_of_tests(project):
    project.agent(WORKER)
    project.record()
    assert len(project.replay("--conversation", "ticket-1").report) == 4
    (project.folder / "cases").mkdir()
    script = project.script("--conversation", "ticket-0", name="cases/ticket.py")
    assert [script.index(text) for text in ("Ticket 0", "Ticket 2", "Urgent 6")] == sorted(
        script.index(text) for text in ("Ticket 0", "Ticket 2", "Urgent 6")
    )
    assert len(project.replay_script(name="cases/ticket.py").report) == 4

    project.edit("agent.py", "Urgent", "Pressing")
    failed = project.run(sys.executable, "-m", "pytest", "cases", status=1).stdout

    assert '+ actual   "Pressing 6"' in failed and "1 failed" in failed and "def test_replay" not in failed


@pytest.mark.slow
def test_one_command_records_a_script_again_and_the_change_is_small(refunded):
    refunded.edit(
        "agent.py",
        'request = {"model"',
        'messages += [{"role": "user", "content": "Sign off."}] * (len(messages) > 6)\n        request = {"model"',
    )
    refunded.script()
    old = (refunded.folder / "replay_test.py").read_text(encoding="utf-8")
    refunded.replay_script(status=1)

    refunded.provider.give("down", {}, 500)
    update = "python", "replay_test.py", "--update", "--base-url"
    assert "call failed" in refunded.run(*update, refunded.provider.url + "/given/down/v1", status=3).stderr
    assert (refunded.folder / "replay_test.py").read_text(encoding="utf-8") == old
    refunded.run(*update, refunded.provider.url + "/v1")

    assert refunded.replay_script().report["verdict"] == "identical"
    new = (refunded.folder / "replay_test.py").read_text(encoding="utf-8")
    changed = [line for line in difflib.ndiff(old.splitlines(), new.splitlines()) if line.startswith("+ ")]
    assert any("Sign off." in line for line in changed)
    assert len(changed) < 20, "\n".join(changed)
    assert "passes as it is" in refunded.run("python", "replay_test.py", "--update").stderr
