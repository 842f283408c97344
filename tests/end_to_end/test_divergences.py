"""A replay of changed code must fail, and say where."""

import shutil
from xml.etree import ElementTree

import pytest

from tests.support.project import PRELUDE


def test_an_edited_prompt_is_shown_even_if_the_agent_catches_everything(project):
    project.agent("""
        system = "You are a refund agent. Check the order and the policy before you refund."
        messages = [{"role": "system", "content": system}, {"role": "user", "content": "My lamp broke."}]
        try:
            print(fetch("/v1/chat/completions", {"model": "gpt-4o-mini", "messages": messages})["id"])
        except BaseException:
            print("carrying on")
    """)
    project.record()
    project.edit("agent.py", "the policy before", "the weather before")

    replayed = project.replay("--junit", project.folder.parent / "junit.xml", status=1)

    [divergence] = replayed.report["divergences"]
    system = "You are a refund agent. Check the order and the {} before you refund."
    assert divergence["step"] == 1
    assert divergence["expected"] == {"body.messages[0].content": system.format("policy")}
    assert divergence["actual"] == {"body.messages[0].content": system.format("weather")}
    assert list(replayed.report["changed"]) == ["prompt_hash"]
    assert "weather" in replayed.stderr
    assert replayed.stdout == ""
    assert "weather" in ElementTree.parse(project.folder.parent / "junit.xml").find(".//failure").text


def test_a_request_recorded_twice_is_answered_twice_in_order_and_then_used_up(project, replay):
    project.agent("for _ in range(2): print(ask('Vote'))")
    recorded = project.record()
    project.edit("agent.py", "range(2)", "range(3)")

    replayed = replay(status=1)

    assert len(set(recorded.stdout.splitlines())) == 2
    assert replayed.stdout == recorded.stdout
    assert replayed.report["steps_matched"] == 2
    assert replayed.report["divergences"][0]["reason"].startswith("used up")


CHANGES = {
    "a call that is dropped": ("fetch('/random')\n", "", "unused: step 2"),
    "another address": ("'/random'", "'/orders/1'", "never recorded"),
    "another output": ("'done'", "'finished'", "the result differs"),
    "another exit status": ("exit(0)", "exit(4)", "the result differs"),
    "another argument": ("refund(30)", "refund(30.5)", "never recorded"),
    "another snapshot": ("['lamp']", "['lamp', 'rug']", "never recorded"),
    "another decision": ("'allow'", "'deny'", "never recorded"),
    "a tool's own call, made outside it": ("refund(30)", "fetch('/refunds', {'amount': 30})", "inside another step"),
}


def test_each_kind_of_change_diverges(project, replay):
    project.agent("""
        import otel_agent_replay as otr

        @otr.tool
        def refund(amount):
            return fetch('/refunds', {'amount': amount})

        ask('Hello')
        fetch('/random')
        otr.state('cart', ['lamp'])
        otr.decision('limit', 'allow', reason='under 500')
        refund(30)
        print('done')
        sys.exit(0)
    """)
    project.round_trip(replay=replay)
    original = (project.folder / "agent.py").read_text()
    for change, (old, new, reason) in CHANGES.items():
        project.edit("agent.py", old, new)
        report = replay(status=1).report
        assert reason in report["divergences"][0]["reason"], change
        project.write("agent.py", original)


def test_a_crash_is_identical_only_if_it_is_the_same_crash(project, replay):
    project.agent("print(ask('Hello'))\n{}['missing']")
    project.record(status=1)
    assert replay().report["verdict"] == "identical"

    project.edit("agent.py", "{}['missing']", "1 / 0")

    assert replay(status=1).report["divergences"][0]["actual"] == {
        "crashed_with": "ZeroDivisionError: division by zero"
    }


def test_a_header_that_means_something_is_compared_and_noise_is_not(project, replay):
    project.agent("""
        import secrets
        headers = {"X-Tenant": "acme", "X-Request-Id": secrets.token_hex(), "User-Agent": secrets.token_hex()}
        print(urllib.request.urlopen(urllib.request.Request(URL + "/random?b=1&a=2", headers=headers)).read())
    """)
    project.record()
    project.edit("agent.py", "b=1&a=2", "a=2&b=1")
    replay()
    project.edit("agent.py", "acme", "globex")
    assert replay(status=1).report["divergences"][0]["actual"] == {"headers.x-tenant": "globex"}


def test_an_extra_read_is_only_a_warning(project, replay):
    project.agent("import time\nprint(ask(f'It is {time.time()}'))")
    project.record()
    project.edit("agent.py", "import time\n", "import time\ndef log(): print(time.time(), file=sys.stderr)\nlog()\n")

    assert "time.time (log) was not in the recording" in replay().report["warnings"][0]


def test_a_tracked_file_is_code_and_any_other_is_the_world(project, replay):
    project.write("prompt.txt", "Be brief.")
    project.write("ticket.txt", "My lamp broke.")
    project.agent("print(ask(open('prompt.txt').read() + open('ticket.txt').read()))")
    git = ["git", "-c", "user.name=T", "-c", "user.email=t@example.com"]
    for words in (["init", "-q"], ["add", "agent.py", "prompt.txt"], ["commit", "-qm", "Start"]):
        project.run(*git, *words)
    project.record()
    commit = project.run("git", "rev-parse", "HEAD").stdout.strip()

    project.write("ticket.txt", "Another ticket.")
    assert replay().report["files_changed"] == ["ticket.txt"]

    project.write("prompt.txt", "Be kind.")
    report = replay(status=1).report
    assert report["divergences"][0]["actual"] == {"body.messages[0].content": "Be kind.My lamp broke."}
    assert report["changed"]["commit"] == {"recorded": commit, "today": f"{commit} with uncommitted changes"}


def test_a_run_from_a_subfolder_replays_in_another_checkout(project, tmp_path):
    project.agent("print(ask(open('../data.txt').read()))")
    project.write("app/.keep", "")
    project.write("data.txt", "the world")
    (project.folder / "agent.py").rename(project.folder / "app" / "agent.py")
    (project.folder / ".git").mkdir()
    command = ("python", project.folder / "app" / "agent.py")
    recorded = project.record("--store", project.store, command=command, cwd=project.folder / "app")
    project.folder = project.folder.rename(tmp_path / "laptop")
    (project.folder / "data.txt").unlink()

    assert project.replay().stdout == recorded.stdout


def test_a_recorded_answer_that_names_the_old_checkout_leads_to_the_new_one(project, tmp_path):
    project.write("prompt.txt", "Be brief.")
    project.agent("""
        import pathlib
        top = os.popen("git rev-parse --show-toplevel").read().strip()
        print(ask(pathlib.Path(top, "prompt.txt").read_text()))
        os.chdir(top)
        pathlib.Path(top, "draft.txt").write_text(open("prompt.txt").read())
        os.rename(f"{top}/draft.txt", f"{top}/sent.txt")
    """)
    project.run("sh", "-c", "git init -q && git add . && git -c user.name=Ann -c user.email=a@example.com commit -qm a")
    project.record()
    old = project.folder
    project.folder = shutil.copytree(old, tmp_path / "laptop")

    project.edit("prompt.txt", "brief", "kind")
    assert project.replay(status=1).report["divergences"][0]["actual"] == {"body.messages[0].content": "Be kind."}

    project.edit("prompt.txt", "kind", "brief")
    shutil.rmtree(old)
    assert project.replay().report["verdict"] == "identical"


@pytest.mark.parametrize(
    "use",
    [
        "sys.path.insert(0, top + '/src'); import rules",
        "import runpy; runpy.run_path(top + '/src/rules.py')",
        "import subprocess; subprocess.run([sys.executable, top + '/src/rules.py'])",
        "import subprocess; subprocess.run([sys.executable, 'src/rules.py'], cwd=top); os.system(f'ls {top}/agent.py')",
    ],
    ids=["import", "run_path", "command", "cwd"],
)
def test_code_that_is_found_through_the_old_checkouts_path_is_the_new_ones(project, replay, tmp_path, use):
    project.write("src/rules.py", PRELUDE + "ask('Refund five')")
    project.agent(f"top = os.popen('git rev-parse --show-toplevel').read().strip()\n{use}")
    project.run("sh", "-c", "git init -q && git add . && git -c user.name=Ann -c user.email=a@example.com commit -qm a")
    project.record()
    project.folder = shutil.copytree(project.folder, tmp_path / "laptop")
    assert replay().report["verdict"] == "identical"

    project.edit("src/rules.py", "five", "everything")
    assert replay(status=1).report["divergences"][0]["actual"] == {"body.messages[0].content": "Refund everything"}


def test_an_edit_to_a_script_that_git_does_not_track_yet_counts_if_a_command_runs_it(project, replay):
    project.agent("os.system('cat notes.py'); os.system('python pay.py'); ask('Hi')")
    project.run("sh", "-c", "git init -q && git add . && git -c user.name=Ann -c user.email=a@example.com commit -qm a")
    for name, code in {"pay.py": "import rates", "rates.py": "print(5)", "notes.py": "print(5)"}.items():
        project.write(name, code)
    project.record()
    project.edit("notes.py", "5", "500")
    assert replay().report["verdict"] == "identical"

    project.edit("rates.py", "5", "500")
    assert "rates.py has changed" in replay(status=3).stderr


def test_ids_that_a_library_makes_up_are_renamed_in_results(project, replay):
    project.write("site-packages/framework.py", "import secrets, uuid\nmade = uuid.UUID(secrets.token_hex(16))")
    project.agent(
        "sys.path.append('site-packages')\nfrom framework import made\nprint(ask('Hi'), made, made, object())"
    )
    project.record()

    assert "renaming ids" in replay().report["warnings"][0]


def test_trace_text_cannot_steer_the_terminal(project):
    project.agent(r"print(ask('Hello \x1b]0;owned\x07'))")
    project.record()
    project.edit("agent.py", "Hello", "Bye")

    shown = project.replay(status=1).stderr + project.otr("show", "--last", "--step", "1").stdout

    assert "owned" in shown
    assert "\x1b" not in shown and "\x07" not in shown
