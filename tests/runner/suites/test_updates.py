"""One command brings a directory of scripts up to date, and each of them can still fail afterwards."""

import difflib
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.project import PRELUDE

pytestmark = pytest.mark.slow

AGENT = """
import otel_agent_replay as otr

@otr.tool
def refund(order, cents):
    return fetch("/refunds", {"order": order, "cents": cents})["cents"]

@otr.agent
def handle(order):
    ask(f"Be brief. Order {order} is broken.")
    return ask(f"Say that we sent {refund(order, 900)} cents.")

for order in ("A-1", "A-2"):
    handle(order)
"""
OWN_TEST = """

def test_the_refund_is_covered():  # It was 900.
    [refund] = run.replay(keep_answers=True).effects
    assert refund.input["body"]["cents"] <= 500
"""
UPDATE = "--otr-update", "--otr-keep-answers"
FIX = '"cents": cents', '"cents": min(cents, 500)'


@pytest.fixture
def suite(project, record_once):
    record_once(project, PRELUDE + AGENT)
    assert "2 written" in project.otr("script", "--where", "true", "-o", "cases").stderr
    return project


def run_pytest(project, *flags, status=0, target="cases"):
    hits = project.provider.hits.total()
    result = project.run(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", target, *flags, status=status)
    assert project.provider.hits.total() == hits
    return result.stdout


def texts(project):
    files = sorted(path for path in (project.folder / "cases").rglob("*.*") if path.suffix in (".py", ".json"))
    return {path: path.read_text(encoding="utf-8") for path in files}


def test_a_prompt_edit_is_all_that_changes(suite):
    before = texts(suite)
    suite.edit("agent.py", "Be brief.", "Be curt.")
    assert run_pytest(suite, "--otr-keep-answers").count("would accept") == 2 and texts(suite) == before

    assert run_pytest(suite, *UPDATE).count("body.messages[0].content") == 2

    assert texts(suite) == {path: text.replace("Be brief.", "Be curt.") for path, text in before.items()} != before
    assert "2 kept" in suite.otr("script", "--where", "true", "-o", "cases").stderr
    suite.edit("agent.py", "Be curt.", "Be brief.")
    assert "2 failed" in run_pytest(suite, status=1)


def test_a_fix_in_a_tool_keeps_the_users_test_and_guards_the_fix(suite):
    script = min((suite.folder / "cases").glob("*.py"))
    suite.edit(script, "    run.check()\n", "    run.check()\n" + OWN_TEST)
    before = texts(suite)
    suite.edit("agent.py", *FIX)

    output = run_pytest(suite, *UPDATE, target=script)

    assert "(POST /refunds): body.cents 900 -> 500" in output and "2 passed" in output
    expected = re.sub(r'(request=.*"cents": |response=.*"cents": |result=|we sent )900', r"\g<1>500", before[script])
    assert script.read_text(encoding="utf-8") == expected
    bookkeeping = script.with_suffix(".files") / "run.json"
    changes = difflib.ndiff(before[bookkeeping].splitlines(), texts(suite)[bookkeeping].splitlines())
    assert ['"stale"' in line for line in changes if line.startswith("+ ")] == [True]
    suite.edit("agent.py", *reversed(FIX))
    assert "2 failed" in run_pytest(suite, status=1, target=script)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('    return ask(f"Say', '    return str(f"Say', "fewer model calls"),
        ("def handle(order):", "def handle(order):\n    return", "no longer calls a model or a tool"),
        ("    return ask", "    return 1 + ask", "raised TypeError"),
        ("    return fetch", '    fetch("/random")\n    return fetch', "--stub 'GET /random="),
    ],
)
def test_what_would_empty_or_break_a_test_is_refused(suite, old, new, reason):
    before = texts(suite)
    suite.edit("agent.py", "Be brief.", "Be curt.")
    suite.edit("agent.py", old, new)

    script = min((suite.folder / "cases").glob("*.py"))
    assert reason in suite.run(sys.executable, script, "--update", "--keep-answers", status=3).stderr
    assert texts(suite) == before


def test_a_bug_in_a_tool_is_refused_although_the_agent_catches_it(suite):
    suite.edit("agent.py", '"cents": cents', '"cents": min(cents, limt)')
    suite.edit(
        "agent.py",
        "    return ask",
        "    try: sent = refund(order, 900)\n    except Exception: sent = 0\n    return ask",
    )
    suite.edit("agent.py", "{refund(order, 900)}", "{sent}")

    script = min((suite.folder / "cases").glob("*.py"))
    assert "NameError" in suite.run(sys.executable, script, "--update", "--keep-answers", status=3).stderr


@pytest.mark.parametrize("rules", ["email", "share.toml"])
def test_an_update_removes_again_what_the_script_was_redacted_of(project, rules):
    project.agent('print(ask("Be brief. Write to ann@example.com."), "ann@example.com")')
    project.write("share.toml", "[redact.patterns]\ncustomer = 'ann@[a-z]+[.]com'\n")
    project.record()
    project.otr("script", "--where", "true", "-o", "cases", "--redact", rules)
    [script] = (project.folder / "cases").glob("*.py")
    if rules == "email":  # As a released script, which does not say how it was redacted.
        script.write_text(re.sub(r'redact=\["email"\],\s*', "", script.read_text(encoding="utf-8")), encoding="utf-8")
    project.edit("agent.py", "Be brief.", "Be curt.")

    run_pytest(project, *UPDATE)

    written = "".join(texts(project).values())
    assert "Be curt." in written and "ann@" not in written
    if rules == "share.toml":
        project.edit("agent.py", "Be curt.", "Be kind.")
        (project.folder / rules).unlink()
        assert "cannot be applied again" in run_pytest(project, *UPDATE, status=1)
        assert "".join(texts(project).values()) == written


def test_a_released_script_is_updated(project):
    formats = Path(__file__).parents[2] / "formats"
    for file in (formats / "agent.py", formats / "1" / "replay.py"):
        shutil.copy(file, project.folder)
    project.edit("agent.py", "Refund {order}", "Refuse {order}")

    assert "Updated replay.py" in run_pytest(project, *UPDATE, target="replay.py")

    project.replay_script(name="replay.py")
    project.edit("agent.py", "Refuse {order}", "Refund {order}")
    project.replay_script(name="replay.py", status=1)
