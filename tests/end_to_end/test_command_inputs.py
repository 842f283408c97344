"""What a command depends on without naming it: the variables that it inherits, and sources that no script lists."""

import sys

import pytest

from otel_agent_replay.fingerprints import commands

COMMIT = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a"
DEPLOY = """
    import subprocess
    variables = None
    print(subprocess.check_output(["sh", "-c", "echo to $DEPLOY_STAGE"], env=variables))
"""
FILTERED = '{name: value for name, value in os.environ.items() if not name.startswith("DEPLOY_")}'


@pytest.mark.parametrize(
    "edit",
    [
        FILTERED,
        *(pytest.param(edit, marks=pytest.mark.slow) for edit in ("{}", 'None; del os.environ["DEPLOY_STAGE"]')),
    ],
)
def test_a_variable_that_is_now_withheld_from_a_command_diverges(project, edit):
    project.agent(DEPLOY)
    project.record(env=project.env | {"DEPLOY_STAGE": "test", "ONLY_THEN": "1"})
    project.env |= {"DEPLOY_STAGE": "test", "ONLY_NOW": "1"}

    project.edit("agent.py", "None\nprint", "dict(os.environ)\nprint")
    assert project.replay().report["verdict"] == "identical"
    project.edit("agent.py", "dict(os.environ)", edit)
    assert "DEPLOY_STAGE" in str(project.replay(status=1).report["divergences"])


def test_a_filter_that_this_machine_has_no_variable_for_is_not_vouched_for(project):
    project.agent(DEPLOY)
    project.record(env=project.env | {"DEPLOY_STAGE": "test"})

    project.edit("agent.py", "None\nprint", f"{FILTERED}\nprint")
    assert "DEPLOY_STAGE" in project.replay(status=3).report["divergences"][0]["reason"]


def test_a_filter_stays_green_on_another_machine_until_it_is_dropped(project):
    project.agent(DEPLOY.replace("None", FILTERED))
    project.record(env=project.env | {"DEPLOY_STAGE": "test"})

    project.edit("agent.py", "variables", "passed")
    assert project.replay().report["verdict"] == "identical"
    project.env["DEPLOY_STAGE"] = "test"
    project.edit("agent.py", "env=passed", "env=None")
    assert project.replay(status=1).report["verdict"] == "diverged"


def test_a_compiled_programs_sources_count_even_without_the_binary(project):
    project.agent('import subprocess\nprint(subprocess.check_output(["./rate"]))')
    project.write("src/rate.c", "int rate = 3;")
    project.run("sh", "-c", f"{COMMIT} && cp /bin/true rate && touch src/draft.c")
    project.record()
    project.run("git", "add", "src")
    (project.folder / "rate").unlink()

    project.edit("agent.py", "print(", "output = print(")
    assert project.replay().report["verdict"] == "identical"
    project.write("src/tax.c", "")
    project.run("git", "add", "src")
    project.edit("src/rate.c", "3", "4")
    reasons = [divergence["reason"] for divergence in project.replay(status=3).report["divergences"]]
    assert sorted(reason.split()[0] for reason in reasons) == ["src/rate.c", "src/tax.c"]


@pytest.mark.parametrize(
    ("command", "script", "expected"),
    [
        ("go run .", "", "cmd/rate/main.go go.mod"),
        ("cargo run --quiet", "", "Cargo.toml src/lib.rs"),
        ("make", "", "Cargo.toml cmd/rate/main.go go.mod src/lib.rs"),
        ("rate --all", "", "cmd/rate/main.go go.mod"),
        ("sh job.sh", "go test ./...", "cmd/rate/main.go go.mod"),
        ("python job.py", "importlib.import_module(name)", "jobs/rows.py test_rows.py"),
        ("pytest -q", "", "jobs/rows.py test_rows.py"),
        ("node job.js", "require('./jobs/' + name)", "jobs/rows.js"),
        ("node job.js", "await import(`./jobs/${name}.js`)", "jobs/rows.js"),
        ("ruby job.rb", 'require_relative "jobs/#{name}"', "jobs/rows.rb"),
        ("sh job.sh", '. "jobs/$1.sh"', "jobs/rows.sh"),
        ("node job.js", "require('fs'); import('os'); import { load } from 'yaml'; load(text)", ""),
        ("ruby job.rb", "require 'json'\ninclude Comparable", ""),
        ("python job.py", "import re; re.compile('a').exec(); print('exec')", ""),
        ("sh job.sh", 'echo "ready to go"; git diff origin/main', ""),
    ],
)
def test_a_command_with_unknown_dependencies_uses_every_source_of_its_language(tmp_path, command, script, expected):
    tracked = "Cargo.toml cmd/rate/main.go go.mod jobs/rows.js jobs/rows.py jobs/rows.rb jobs/rows.sh src/lib.rs"
    files = dict.fromkeys([*tracked.split(), "README.md"], "") | {"test_rows.py": "import jobs.rows"}
    scripts = {command.split()[-1]: script} if script else {}
    for name, text in (files | scripts).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    sources = commands.SourcesByLanguage(tmp_path, lambda: frozenset(files))

    used = commands.named_files({"command": command.split()}, tmp_path, (files | scripts).__contains__, sources)

    assert used == sorted([*scripts, *expected.split()])


@pytest.mark.parametrize(
    ("command", "script", "expected"),
    [
        (["./rate"], "", "data/rates.csv pricing/tax.go"),
        (["quote", "--all"], "", "data/rates.csv pricing/tax.go"),
        (["sh", "-c", "echo a | /usr/local/bin/quote"], "", "data/rates.csv pricing/tax.go"),
        (["sh", "job.sh"], "set -e\nquote", "data/rates.csv pricing/tax.go"),
        (["go", "test"], "", "data/rates.csv pricing/tax.go tests/case.json"),
        (["python", "job.py"], "open(f'data/{name}.csv')", "data/rates.csv"),
        (["grep", "-rn", "lamp", "."], "", "data/rates.csv"),
        (["price"], "", "data/rates.csv pricing/cli.py"),
        (["python", "job.py"], "print(open('/etc/hostname').read())", ""),
        (["python", "-c", "import sys; print(sys.argv)"], "", ""),
        (["git", "commit", "-m", "Fix (some; things)"], "", ""),
        (["sh", "job.sh"], "if true; then echo a | wc -l; fi", ""),
    ],
)
def test_a_program_that_cannot_be_read_uses_any_edited_file_but_docs(tmp_path, command, script, expected):
    edited = "data/rates.csv pricing/tax.go pricing/cli.py tests/case.json README.md docs/a.txt .gitignore".split()
    scripts = {command[-1]: script} if script else {}
    (tmp_path / "pyproject.toml").write_text('[project.scripts]\nprice = "pricing.cli:main"')
    for name, text in scripts.items():
        (tmp_path / name).write_text(text)
    kinds = {file: commands.unknown_input_kind(file, tmp_path) for file in edited}
    sources = commands.SourcesByLanguage(tmp_path, lambda: frozenset([*edited, "pyproject.toml"]), kinds)

    used = commands.named_files({"command": command}, tmp_path, {*edited, *scripts}.__contains__, sources)

    assert used == sorted([*scripts, *expected.split()])


def test_data_that_only_a_program_opens_is_compared_with_how_the_run_found_and_left_it(project, replay):
    project.write("../bin/quote", "#!/bin/sh\ncat rates.csv fees.csv; echo 1 >> ledger.csv")
    (project.folder.parent / "bin/quote").chmod(0o755)
    project.env["PATH"] += f":{project.folder.parent}/bin"
    project.agent('import subprocess\nprint(subprocess.check_output(["quote"]))')
    for name in ("rates.csv", "fees.csv", "ledger.csv", "README.md"):
        project.write(name, "3")
    project.run("sh", "-c", f"{COMMIT} && echo uncommitted >> fees.csv")
    project.record()
    project.write("README.md", "4")
    assert replay().report["verdict"] == "identical"

    project.write("rates.csv", "4")
    project.write("fees.csv", "3")
    reasons = [divergence["reason"] for divergence in replay(status=3).report["divergences"]]
    assert sorted(reason.split()[0] for reason in reasons) == ["fees.csv", "rates.csv"]

    project.run("sh", "-c", f"echo uncommitted >> fees.csv && rm -rf .git && echo .otr > .gitignore && {COMMIT}")
    opened, unknown = (divergence["reason"] for divergence in replay(status=3).report["divergences"])
    assert opened.startswith("rates.csv") and "git fetch origin" in unknown


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
def test_a_command_uses_the_documents_that_it_was_seen_to_open(project, replay):
    project.write("../bin/quote", "#!/bin/sh\ncat docs/terms.md; wc -c < logo.png")
    (project.folder.parent / "bin/quote").chmod(0o755)
    project.env["PATH"] += f":{project.folder.parent}/bin"
    project.agent("""
        import subprocess
        for command in ("git diff", "quote", "find . -name '*.rst' | xargs cat"):
            print(subprocess.check_output(command, shell=True))
        ask("Hi")
    """)
    opened = ["docs/terms.md", "help/faq.rst", "logo.png"]
    for name in (*opened, "README.md", "docs/setup.md"):
        project.write(name, "3")
    project.run("sh", "-c", f"{COMMIT} && touch -d 2020-01-01 README.md")  # So that git has to read it.
    project.record()
    project.write("README.md", "4")
    project.write("docs/setup.md", "4")
    assert replay().report["verdict"] == "identical"

    for name in opened:
        project.write(name, "4")
    assert sorted(found["reason"].split()[0] for found in replay(status=3).report["divergences"]) == opened
