"""Public agent software, run as its users run it, replays with no setting, and no flag but a UI's `--entry`."""

import shutil

import pytest

from tests.real.machine import CASES, Case, Machine
from tests.real.standin import StandIn
from tests.support.units import recording

pytestmark = pytest.mark.real

HOSTS = "select distinct attributes->>'server.address' as host from spans where host is not null"


@pytest.fixture(params=sorted(file.parent.name for file in CASES.glob("*/case.py")))
def case(request):
    return Case(CASES / request.param)


@pytest.fixture
def standin(case):
    with StandIn(case.reply) as server:
        yield server


def assert_replays(machine, case):
    report = machine.replay().report
    assert report["mode"] == "code"
    assert report["steps_matched"] >= machine.provider.hits.total() / case.runs


def assert_edit_diverges(machine, case):
    old, new = case.edit
    sources = {file: file.read_text() for pattern in ("*.py", "*.ipynb") for file in machine.folder.glob(pattern)}
    for file, source in sources.items():
        file.write_text(source.replace(old, new))
    command = [word.replace(old, new) for word in case.command]
    machine.replay(*([] if command == case.command else ["--", *command]), status=1)
    for file, source in sources.items():
        file.write_text(source)


def test_it_replays(case, environment, standin, tmp_path):
    ann = Machine(tmp_path / "ann", case, environment, standin)
    ann.check_in(case)
    case.prepare(ann)

    if case.drive:
        with case.around(ann), recording(ann, *case.command, flags=case.options):
            case.drive(ann)
    else:
        ann.record(*case.options, command=case.command, stdin=case.stdin)
    assert standin.asked >= 2
    assert "buy milk" in (ann.folder / "notes.txt").read_text()
    assert ann.sql(HOSTS) == [{"host": "127.0.0.1"}]

    assert_replays(ann, case)
    assert_edit_diverges(ann, case)

    # A colleague has a clone and the store, an empty HOME, and the environment under another name.
    (tmp_path / "venv").symlink_to(environment)
    bob = Machine(tmp_path / "colleague" / "bob", case, tmp_path / "venv", standin)
    ann.run("git", "clone", "--quiet", ".", bob.folder)
    shutil.copytree(ann.store, bob.store)
    ann.top.rename(tmp_path / "away")
    if case.settings_file:
        assert case.settings_file in bob.replay(status=3).stderr
        case.prepare(bob)
    assert_replays(bob, case)
