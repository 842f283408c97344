"""A tool whose code has changed runs against its recorded calls, or the verdict says that it could not."""

import re
from pathlib import Path

import pytest

from otel_agent_replay.fingerprints import commands

SHOP = """
    import money
    import otel_agent_replay as otr

    @otr.tool
    def look_up(order):
        return fetch(f"/orders/{order}")

    @otr.tool
    def refund(dollars):
        return fetch("/refunds", {"order_id": "A-1", "amount": dollars * money.CENTS})

    print(ask(f"{look_up('A-1')} {refund(5)}"))
"""


def commit(project):
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.com"
    project.write(".gitignore", ".otr\n__pycache__\n")
    for words in (["init", "--quiet"], ["add", "."], [*identity, "commit", "--quiet", "--message", "Start"]):
        project.run("git", *words)


@pytest.fixture
def shop(project):
    project.write("money.py", "CENTS = 100\n")
    project.agent(SHOP)
    project.record()
    return project


def test_only_the_changed_tool_runs_and_the_others_are_named(shop):
    shop.edit("money.py", "CENTS", "# In a dollar.\nCENTS")
    unchanged = shop.replay("--isolation", "guard")
    assert unchanged.report["not_run"] == ["look_up", "refund"]
    assert "identical: 5 of 5 steps matched, guard isolation; bodies not run: look_up, refund" in unchanged.stderr

    shop.edit("agent.py", "dollars * money.CENTS", "money.CENTS * dollars")
    rewritten = shop.replay().report
    assert (rewritten["verdict"], rewritten["not_run"]) == ("identical", ["look_up"])

    (lack,) = shop.replay("--isolation", "guard", status=3).report["divergences"]
    assert "the code of refund has changed" in lack["reason"]

    shop.edit("money.py", "100", "10000")
    assert shop.replay(status=1).report["divergences"][0]["actual"] == {"body.amount": 50000}


def test_a_script_and_a_fork_know_the_code_too(shop):
    shop.script()
    assert "bodies not run: look_up, refund" in shop.replay_script().stderr
    shop.edit("money.py", "100", "10000")
    shop.replay_script(status=1)

    fork = shop.fork("--live-from", "5", "--base-url", f"{shop.provider.url}/v1", "--isolation", "guard").report
    assert fork["verdict"] == "forked"
    assert "the code of refund has changed" in fork["warnings"][0]
    shop.replay("--trace-id", fork["fork_trace_id"], status=1)


def test_tools_that_share_memory_run_together(project, replay):
    project.agent("""
        import otel_agent_replay as otr
        cart = []

        @otr.tool
        def add(price):
            cart.append(price)

        @otr.tool
        def total():
            return sum(cart)

        add(3), add(4)
        print(ask(f"Pay {total()}"))
    """)
    project.record()
    project.edit("agent.py", "sum(cart)", "sum(price for price in cart)")

    assert replay().report["not_run"] == []


def test_a_changed_tool_with_unrecorded_traffic_is_skipped_and_never_passes(project, replay):
    project.agent("""
        import socket
        import otel_agent_replay as otr
        connections = []

        @otr.tool
        def connect():
            connections.append(socket.create_connection(("127.0.0.1", int(URL.rpartition(":")[2]))))

        @otr.tool
        def notify():
            connections[0].sendall(b"NOTIFY ann\\r\\n\\r\\n")
            return len(connections[0].recv(1))

        connect(), print(notify(), ask("Hello"))
    """)
    project.record()
    assert replay().report["verdict"] == "identical"
    project.edit("agent.py", "NOTIFY ann", "NOTIFY bob")

    reasons = [lack["reason"] for lack in replay(status=3).report["divergences"]]
    assert "the code of notify has changed, and its body could not run: it uses a raw socket" in reasons[1]


def test_tracked_files_count_as_code_unless_the_run_changed_them(project, replay):
    project.write("limit.txt", "500")
    project.write("counter.txt", "1")
    project.write("export.py", "print('rows')\n")
    project.agent("""
        import pathlib, subprocess
        import otel_agent_replay as otr

        @otr.tool
        def limit():
            return int(pathlib.Path("limit.txt").read_text())

        @otr.tool
        def count():
            file = pathlib.Path("counter.txt")
            return file.write_text(file.read_text() + "1")

        print(ask(f"{limit()} {count()} {subprocess.check_output([sys.executable, 'export.py'])}"))
    """)
    commit(project)
    project.record()
    project.edit("export.py", "print", "# A comment.\nprint")
    assert replay().report["not_run"] == ["limit", "count"]

    project.edit("export.py", "rows", "columns")
    assert "export.py has changed" in replay(status=3).report["divergences"][0]["reason"]
    project.edit("limit.txt", "500", "5000")
    replay(status=1)


def test_a_template_that_was_recorded_outside_git_and_is_edited_in_a_checkout(project):
    project.write("prompt.txt", "Be kind.")
    project.agent("print(ask(open('prompt.txt').read()))")
    project.record()
    commit(project)
    project.replay()
    project.edit("prompt.txt", "kind", "curt")

    assert "prompt.txt has changed" in project.replay(status=3).report["divergences"][0]["reason"]


def test_tracked_data_that_no_hook_sees_read_counts_too(project, replay):
    project.write("prices.csv", "price\n5\n")
    project.write("rates.txt", "2")
    project.write("rate.py", "print(open('rates.txt').read())")
    project.write(".env", "LIMIT=500 # In dollars.\nUNUSED=1\n")
    project.agent("""
        import dotenv, pyarrow.csv, subprocess
        import otel_agent_replay as otr
        dotenv.load_dotenv(".env")

        @otr.tool
        def price():
            return pyarrow.csv.read_csv("prices.csv").to_pylist()

        print(ask(f"{price()} {subprocess.check_output([sys.executable, 'rate.py'])} {os.environ['LIMIT']}"))
    """)
    commit(project)
    project.record()
    (project.folder / "prices.csv").touch()
    assert replay().report["not_run"] == ["price"]
    project.edit(".env", "UNUSED=1", "UNUSED=2")
    assert replay().report["not_run"] == []

    project.edit(".env", "500", "5000")
    project.edit("rates.txt", "2", "3")
    command, variable = replay(status=3).report["divergences"]
    assert "rates.txt has changed" in command["reason"]
    assert ".env now gives LIMIT another value" in variable["reason"]

    project.edit("prices.csv", "5", "50")
    replay(status=1)


def test_a_tracked_file_counts_if_a_tool_only_looks_whether_it_exists(project, replay):
    project.write("FROZEN", "")
    project.agent("""
        import otel_agent_replay as otr

        @otr.tool
        def may_deploy():
            return not os.path.exists("FROZEN")

        print(may_deploy())
    """)
    commit(project)
    project.record()
    assert replay().report["not_run"] == ["may_deploy"]

    project.run("git", "rm", "FROZEN")
    assert replay(status=1).report["divergences"][0]["actual"] == {"returned": True}


def test_an_edited_dotenv_file_reaches_a_tool_that_iterates_over_the_environment(project, replay):
    project.write(".env", "APP_LIMIT=500\n")
    project.agent("""
        import dotenv
        import otel_agent_replay as otr
        dotenv.load_dotenv(".env")
        print(otr.tool(lambda: [value for name, value in os.environ.items() if name.startswith("APP_")])())
    """)
    commit(project)
    project.record()
    project.edit(".env", "500", "5000")

    assert replay(status=1).report["divergences"][0]["actual"] == {"returned[0]": "5000"}


def test_other_arguments_in_the_command_reach_a_tool(project):
    project.agent("""
        import otel_agent_replay as otr
        RATE = int(sys.argv[1])

        @otr.tool
        def convert(amount):
            return amount * RATE

        print(ask(str(convert(5))))
    """)
    project.record(command=("python", "agent.py", "2"))

    project.replay("--", "python", "agent.py", "2")
    project.replay("--", "python", "agent.py", "3", status=1)


def test_code_that_is_edited_while_the_agent_runs_is_not_vouched_for(project, replay):
    project.write("money.py", "def cents(dollars): return dollars * 100\n")
    project.agent("""
        import money
        import otel_agent_replay as otr
        open("money.py", "w").write("def cents(dollars): return dollars")
        print(ask(str(otr.tool(money.cents)(5))))
    """)
    project.record()

    assert replay(status=1).report["not_run"] == []


def test_changed_tools_that_ran_side_by_side_end_in_their_recorded_order(project, replay):
    project.agent("""
        import asyncio
        import otel_agent_replay as otr

        @otr.tool
        async def wait(seconds):
            await asyncio.sleep(seconds)
            return seconds

        async def one(seconds):
            ended.append(await wait(seconds))

        async def main():
            await asyncio.gather(one(0.3), one(0.15), one(0))

        ended = []
        asyncio.run(main())
        print(ask(str(ended)))
    """)
    project.record()
    project.edit("agent.py", "return seconds", "return seconds + 0")

    assert replay().report["not_run"] == []


def test_a_recording_without_fingerprints_is_identical_only_on_its_commit(project):
    project.write("money.py", "CENTS = 100\n")
    project.agent(SHOP)
    commit(project)
    project.record()
    for fingerprint in set(re.findall(r'"fingerprint": "\w+"', project.script())):
        project.edit("replay_test.files/run.json", fingerprint, '"fingerprint": ""')

    assert project.replay_script().report["verdict"] == "identical"
    project.edit("money.py", "100", "10000")
    report = project.replay_script().report
    assert (report["verdict"], report["not_run"]) == ("consistent", ["look_up", "refund"])


def test_reads_follow_their_code_when_it_moves_and_when_logging_is_added(project, replay):
    project.agent("""
        import logging, time, uuid

        def main():
            for order in range(2):
                ticket = uuid.uuid4()
                created = time.time()
                print(ask(f"{ticket} {created} {uuid.uuid4()} {time.time()}"))

        main()
    """)
    recorded = project.record()
    project.edit("agent.py", "ticket = uuid.uuid4()", "ticket = new_id()")
    project.edit("agent.py", "created = time.time()", "created = now()")
    project.edit("agent.py", "def main", "def new_id(): return uuid.uuid4()\ndef now(): return time.time()\ndef main")
    assert replay().stdout == recorded.stdout

    project.edit(
        "agent.py", "ticket = new_id()", "logging.info('%s', time.time(), uuid.uuid4())\n        ticket = uuid.uuid4()"
    )
    project.edit("agent.py", "created = now()", "created = time.time()")
    assert replay().stdout == recorded.stdout


def test_plug_ins_and_resources_count_however_they_are_loaded(project, replay):
    files = "by_spec.py", "by_runpy.py", "by_exec.py", "data/by_pkgutil.txt", "data/by_resources.txt"
    for file in (*files, "data/__init__.py"):
        project.write(file, "LIMIT = 500")
    project.agent("""
        import importlib.resources, importlib.util, pkgutil, runpy, warnings
        import otel_agent_replay as otr
        warnings.simplefilter("ignore")
        spec = importlib.util.spec_from_file_location("plug_in", "by_spec.py")
        plug_in = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(plug_in)

        def by_spec(): return plug_in.LIMIT
        def by_runpy(): return runpy.run_path("by_runpy.py")["LIMIT"]
        def by_exec(): return exec(open("by_exec.py").read(), names := {}) or names["LIMIT"]
        def by_pkgutil(): return pkgutil.get_data("data", "by_pkgutil.txt").decode()
        def by_resources(): return importlib.resources.read_text("data", "by_resources.txt")

        for function in (by_spec, by_runpy, by_exec, by_pkgutil, by_resources):
            otr.tool(function)()
    """)
    commit(project)
    project.record()
    assert len(replay().report["not_run"]) == len(files)

    for file in files:
        project.edit(file, "500", "5000")
        (divergence,) = replay(status=1).report["divergences"]
        assert Path(file).stem in divergence["reason"]
        project.edit(file, "5000", "500")


def test_what_reaches_a_tool_through_its_framework_counts(project, replay):
    project.agent("""
        from langchain_core.runnables import RunnableConfig, ensure_config
        from langchain_core.tools import tool
        from pydantic import BaseModel, field_validator

        class Refund(BaseModel):
            amount: int

            @field_validator("amount")
            def in_cents(cls, amount): return amount * 100

        @tool(args_schema=Refund, description="Refund")
        def validated(amount): return amount

        @tool(description="Refund")
        def given(config: RunnableConfig): return config["configurable"]["limit"]

        @tool(description="Refund")
        def fetched(): return ensure_config()["configurable"]["limit"]

        validated.invoke({"amount": 5})
        for one in (given, fetched):
            one.invoke({}, {"configurable": {"limit": 100}})
    """)
    project.record()
    project.edit("agent.py", "100", "1000")

    divergences = replay(status=1).report["divergences"]
    assert [divergence["actual"] for divergence in divergences] == [{"returned": n} for n in (5000, 1000, 1000)]


def test_a_variable_that_is_set_from_an_argument_counts(project, replay):
    project.agent("""
        import otel_agent_replay as otr

        def configure(mode):
            os.environ["PAYMENT_MODE"] = mode

        @otr.tool
        def pay():
            return os.environ["PAYMENT_MODE"]

        configure("test"), pay()
    """)
    project.record()
    project.edit("agent.py", '"test"', '"live"')

    replay(status=1)


def test_a_new_tracked_file_where_the_agent_looked_is_not_vouched_for(project, replay):
    project.write("policies/returns.md", "30 days")
    project.agent("""
        import glob
        print(glob.glob("policies/*.md"), os.path.exists("override.toml"), os.path.exists("cache.json"))
        open("cache.json", "w").close()
    """)
    commit(project)
    project.record()
    project.write("docs/guide.md", "Unrelated")
    commit(project)
    replay()

    project.write("policies/shipping.md", "Free")
    project.write("override.toml", "limit = 5")
    commit(project)
    lacks = replay(status=3).report["divergences"]
    assert [lack["reason"].split()[0] for lack in lacks] == ["override.toml", "policies/shipping.md"]


def test_a_new_file_counts_before_it_is_added_to_git_unless_it_is_state(project, replay):
    for file in ("prompts/returns.md", "skills/refund/SKILL.md", "plugins/.gitkeep", "inbox/sample.txt", "out/a.json"):
        project.write(file, "")
    project.agent("""
        import glob, subprocess
        print(glob.glob("skills/*/SKILL.md"), *map(os.listdir, (".", "prompts", "plugins", "inbox", "out")))
        print(*map(os.path.exists, ("override.toml", "STOP", "made.json", "ignored.toml")))
        open("out/b.json", "w").close()
        subprocess.run(["touch", "made.json"])
    """)
    commit(project)
    project.write("inbox/1.txt", "")
    project.record()
    project.script()
    project.write(".git/info/exclude", "ignored.toml")
    for state in ("inbox/2.txt", "out/c.json", "STOP", "ignored.toml", "prompts/returns.md.swp"):
        project.write(state, "")
    replay()

    new_files = ["override.toml", "plugins/refund.py", "prompts/shipping.md", "skills/cancel/SKILL.md"]
    for file in new_files:
        project.write(file, "")
    assert [gap["reason"].split()[0] for gap in replay(status=3).report["divergences"]] == new_files


def test_an_edited_prompt_counts_before_it_is_added_to_git_and_an_input_does_not(project, replay):
    names = "prompt.md", "ticket.txt", "ignored.md", "inbox/ticket.md"
    project.agent(f"print(ask(str([open(name).read() for name in {names}])))")
    commit(project)
    project.write(".git/info/exclude", "ignored.md")
    for name in names:
        project.write(name, "old")
    project.record()
    for name in names[1:]:
        project.write(name, "new")
    assert replay().report["verdict"] == "identical"

    project.write("prompt.md", "new")
    (gap,) = replay(status=3).report["divergences"]

    assert gap["reason"].startswith("prompt.md has changed")


def test_outside_git_a_file_that_a_module_reads_as_it_is_imported_is_no_input(project, replay):
    project.write("shop.py", "LIMIT = open('limit.txt').read()")
    project.agent("import shop; print(shop.LIMIT, open('ticket.txt').read())")
    for name in ("limit.txt", "ticket.txt"):
        project.write(name, "old")
    project.record()
    for name in ("limit.txt", "ticket.txt"):
        project.write(name, "new")

    (gap,) = replay(status=3).report["divergences"]

    assert gap["reason"].startswith("limit.txt has changed") and "imported" in gap["reason"]


def test_a_listed_file_that_is_deleted_and_a_read_one_that_is_edited_after_git_add_count(project, replay):
    project.write("policies/returns.md", "30 days")
    project.agent("print(os.listdir('policies'), open('prompt.txt').read())")
    commit(project)
    project.write("prompt.txt", "Be kind.")
    project.record()
    commit(project)
    replay()

    project.edit("prompt.txt", "kind", "curt")
    (project.folder / "policies/returns.md").unlink()
    gaps = replay(status=3).report["divergences"]
    assert [gap["reason"].split()[0] for gap in gaps] == ["prompt.txt", "policies/returns.md"]


@pytest.mark.parametrize(
    ("command", "files"),
    [
        (
            "node tools/main",
            {
                "tools/main.js": "const rates = require('./rates'); import('../lib/money.js')",
                "tools/rates/index.js": "module.exports = require('./table')",
                "tools/rates/table.json": "{}",
                "lib/money.ts": "import { round } from '@/round'",
                "src/round.ts": "",
            },
        ),
        ("npm run export", {"package.json": '{"scripts": {"export": "node export.mjs"}}', "export.mjs": ""}),
        (
            "bin/export",
            {
                "bin/export": '#!/bin/sh\n. "${0%/*}/settings"\nfor part in "$ROOT"/parts/*.sh; do . "$part"; done',
                "bin/settings": "source limits.env",
                "limits.env": "",
                "parts/one.sh": "",
            },
        ),
        ("bin/report", {"bin/report": "#!/usr/bin/env python3\nimport rows", "bin/rows.py": ""}),
        ("cd jobs && sh run.sh", {"jobs/run.sh": "python -c 'import rows'", "jobs/rows.py": ""}),
        ("grep -r refund docs notes/*.md", {"docs/policy/returns.md": "", "notes/today.md": ""}),
        ("ruby job.rb", {"job.rb": "require_relative 'lib/tax'", "lib/tax.rb": ""}),
        ("perl job.pl", {"job.pl": "use Shop::Tax;", "lib/Shop/Tax.pm": ""}),
    ],
    ids=["node", "npm", "shell", "python", "cd", "directory", "ruby", "perl"],
)
def test_what_a_script_in_any_language_imports_counts_too(tmp_path, command, files):
    for name, text in (files | {"unrelated.js": "", "tools/unrelated.sh": ""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    named = commands.named_files({"command": command.split()}, tmp_path, lambda key: (tmp_path / key).is_file())

    assert named == sorted(files)


def test_an_mcp_servers_script_is_looked_for_in_its_working_directory(tmp_path):
    arguments = commands.arguments_of({"server": "python server.py"}, {"folder": "servers"})

    assert commands.named_files(arguments, tmp_path, "servers/server.py".__eq__) == ["servers/server.py"]


def test_the_files_that_a_commands_script_names_count_too(project):
    project.write("Makefile", "export:\n\tsh scripts/export.sh\n")
    project.write("scripts/export.sh", '# See README.md\n. "$(dirname "$0")/settings.sh"\npython -m report\n')
    for file in ("scripts/settings.sh", "report.py", "README.md"):
        project.write(file, "")

    files = commands.named_files(
        {"command": ["make", "export"]}, project.folder, lambda key: (project.folder / key).is_file()
    )

    assert files == ["Makefile", "report.py", "scripts/export.sh", "scripts/settings.sh"]


def test_what_came_before_instrument_is_no_divergence_and_its_settings_count(project, replay):
    project.write("limits.json", "500")
    project.agent("""
        import tarfile
        import otel_agent_replay as otr
        LIMIT = json.load(open("limits.json"))
        open("started.txt", "w").close()
        report = open("report.txt", "w")
        otr.instrument()

        @otr.tool
        def limit():
            return LIMIT

        with tarfile.open("all.tar", "w") as archive:
            archive.addfile(tarfile.TarInfo("first"))
        print(ask("Hello"), file=report), limit()
    """)
    commit(project)
    project.run("python", "agent.py")
    assert replay().report["verdict"] == "identical"

    project.edit("limits.json", "500", "5000")
    project.edit("agent.py", '"first"', '"other"')
    assert [divergence["reason"] for divergence in replay(status=1).report["divergences"]] == [
        "step 2 (limit) ran again, and ended differently",
        "the change to all.tar differs from the recording",
    ]


def test_an_edit_sees_what_an_unchanged_tool_did_to_its_argument(project, replay):
    project.agent("""
        import otel_agent_replay as otr

        @otr.tool
        def check(problems):
            problems.append("damaged")

        problems = []
        check(problems)
        print("Approved")
    """)
    project.record()

    project.edit("agent.py", '"Approved"', '"Refused" if problems else "Approved"')
    assert replay(status=1).stdout.strip() == "Refused"
