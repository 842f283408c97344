"""Collects every replay script as a test, shows its step diff as the failure, and updates scripts when asked to."""

import codecs
from collections.abc import Generator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pytest

from otel_agent_replay.model.errors import OtrError, ReplayFailed
from otel_agent_replay.model.text import printable

_SCRIPT_IMPORT = b"\nfrom otel_agent_replay.script import "
_HEAD_BYTES = 2**16
_TEST_NAME = "test_replay"
# The property by which a test reports its update, also from a worker of pytest-xdist.
_PROPERTY = "otr_update"
_FORK = pytest.StashKey[Any]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("otr", "replay scripts").addoption
    add("--otr-update", action="store_true", help="Fork each script that diverges, and write that into its file.")
    add(
        "--otr-keep-answers",
        action="store_true",
        help="Fork offline: a changed model request gets the recorded answer. Only --otr-update writes the result.",
    )
    add("--otr-stub", action="append", default=[], metavar="NAME=JSON", help="The result of a new call, in a fork.")
    add("--otr-model", metavar="NAME", help="The model of a live update.")
    add("--otr-base-url", metavar="URL", help="The base URL of that model.")


def pytest_configure(config: pytest.Config) -> None:
    options = {name: config.getoption(f"otr_{name}") for name in "update keep_answers stub model base_url".split()}
    if not any(options.values()):
        return
    from otel_agent_replay import script

    try:
        config.stash[_FORK] = script._SuiteFork.active = script._SuiteFork(**options)
    except OtrError as error:
        raise pytest.UsageError(str(error)) from None
    config.add_cleanup(lambda: setattr(script._SuiteFork, "active", None))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Module | None:
    patterns = parent.config.getini("python_files")
    is_collected = parent.session.isinitpath(file_path) or any(fnmatch(file_path.name, pattern) for pattern in patterns)
    if file_path.suffix != ".py" or is_collected:
        return None
    with file_path.open("rb") as file:
        is_script = _SCRIPT_IMPORT in b"\n" + file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    return pytest.Module.from_parent(parent, path=file_path) if is_script else None


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("otr_update"):  # The user's own tests then see the updated runs.
        items.sort(key=lambda item: item.name != _TEST_NAME)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: "pytest.CallInfo[None]") -> Generator[None, Any, None]:
    if fork := item.config.stash.get(_FORK, None):
        item.user_properties += [(_PROPERTY, message) for message in fork.messages]
        fork.messages.clear()
    outcome = yield
    if call.excinfo and item.name == _TEST_NAME and call.excinfo.errisinstance((ReplayFailed, OtrError)):
        outcome.get_result().longrepr = printable(str(call.excinfo.value))


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = [report for outcome in ("passed", "failed") for report in terminalreporter.stats.get(outcome, ())]
    if messages := [value for report in reports for name, value in report.user_properties if name == _PROPERTY]:
        terminalreporter.section("otr")
        terminalreporter.line(printable("\n".join(messages)))
