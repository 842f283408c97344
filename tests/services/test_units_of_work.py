"""Every unit of work of an ordinary service replays on a colleague's laptop, with no secret and no setting.

To replay by hand afterwards, give pytest `--basetemp DIR`. DIR/SERVICE0 then holds the logs, runs.json with each
unit's ids, and laptop/env.sh, which sets the laptop's variables and enters its checkout.
"""

import base64
import difflib
import gzip
import json
import re
import sys
import time
import zlib
from contextlib import suppress

import pytest

from tests.conftest import running_provider
from tests.real.machine import build_environment
from tests.services.deployment import Laptop, Server, load_case
from tests.support import databases, warm

pytestmark = pytest.mark.services


def find_runs(laptop, case):
    """Return, by unit, the first run that gave a model its marker and no later unit's. Later turns repeat markers."""
    calls = laptop.sql("""
        select run_id, runs.trace_id, runs.span_id, input_messages::varchar as prompt
        from model_calls join runs using (run_id) order by runs.started_at, run_id
    """)
    runs = {}
    for call in calls:
        if units := [unit for unit, marker in case.markers.items() if marker in (call["prompt"] or "")]:
            runs.setdefault(units[-1], {key: call[key] for key in ("run_id", "trace_id", "span_id")})
    return runs


def replay_suite(laptop, runs):
    """Return each unit's report. A suite lists them in the order in which the runs started, as `runs` does."""
    trace_ids = {run["run_id"]: run["trace_id"] for run in runs.values()}
    result = laptop.replay("--where", f"run_id in {list(trace_ids)}", "--yes", status=None, timeout=900)
    assert result.report, result.stderr
    assert [report["trace_id"] for report in result.report] == list(trace_ids.values())
    assert (result.status == 0) == all(map(is_green, result.report)), result.stderr
    assert (result.status == 1) == any(report["verdict"] == "diverged" for report in result.report), result.stderr
    reports = dict(zip(trace_ids, result.report, strict=True))
    return {unit: reports[run["run_id"]] for unit, run in runs.items()}


def is_green(report):
    return report["verdict"] in ("identical", "consistent")


def summary(report):
    reasons = [f"step {each['step']}: {each['reason']}" for each in report["divergences"][:3]]
    return "; ".join([f"{report['verdict']}, {report['steps_matched']} of {report['steps_recorded']} steps", *reasons])


def require(condition, reason):
    """Fail with the reason alone, which pytest would bury under whole reports."""
    if not condition:
        pytest.fail(reason, pytrace=False)


def leaked(dump, secrets):
    """Return the names of the secrets that a JSON dump holds: in clear, in a blob, or in base64 at any offset."""
    texts = [dump.encode(), *map(base64.b64decode, re.findall(r'"\$bytes\\*": ?\\*"([\w+/=]*)', dump))]
    for blob in [text for text in texts if text.startswith(b"\x1f\x8b")]:
        with suppress(OSError, EOFError, zlib.error):
            texts.append(gzip.decompress(blob))

    def forms(secret):
        return [secret, *(base64.b64encode(secret[offset:])[:-4] for offset in range(3))]

    return [name for name in secrets if any(form in text for form in forms(secrets[name].encode()) for text in texts)]


def pytest_generate_tests(metafunc):
    if "unit" in metafunc.fixturenames:
        metafunc.parametrize("unit", metafunc.cls.case.UNITS)


@pytest.fixture(scope="class")
def case(request):
    return request.cls.case


@pytest.fixture(scope="class")
def environment(case):
    return build_environment(case, sys.executable)


@pytest.fixture(scope="class")
def laptop(case, environment, tmp_path_factory):
    """It has the server's recordings, whose tokens have all expired."""
    top = tmp_path_factory.mktemp(case.name)
    with running_provider() as provider:
        server = Server(top / "server", environment, provider)
        server.deploy(case)
        server.serve(case, *warm.OTR, "run", "--")
        expiry = time.monotonic() + case.TOKEN_SECONDS + 2
        laptop = Laptop(top / "laptop", environment, provider)
        laptop.take_over(server)
        laptop.unit_runs = find_runs(laptop, case)
        (top / "runs.json").write_text(json.dumps(laptop.unit_runs, indent=2))
        time.sleep(max(0, expiry - time.monotonic()))
        yield laptop


@pytest.fixture(scope="class")
def reports(laptop):
    """`replay` also checks that the checkout is unchanged, and that the provider was asked nothing."""
    return replay_suite(laptop, laptop.unit_runs)


@pytest.fixture(scope="class")
def reports_after_edit(case, laptop):
    name, old, new = case.EDIT
    laptop.edit(name, old, new)
    try:
        return replay_suite(laptop, laptop.unit_runs)
    finally:
        laptop.edit(name, new, old)


class ServiceTests:
    def test_it_works_without_otr(self, case, environment, provider, tmp_path):
        server = Server(tmp_path / "server", environment, provider)
        server.deploy(case)
        server.serve(case)

        prompts = json.dumps([hit["request"] for hit in provider.log])
        assert [unit for unit, marker in case.markers.items() if marker not in prompts] == []

    def test_the_store_holds_no_secret(self, case, laptop):
        dump = laptop.otr("sql", "from spans", "--format", "json").stdout
        markers = {unit: case.markers[unit] for unit in laptop.unit_runs}

        assert leaked(dump, markers) == list(markers) != []  # The search finds what is there.
        assert leaked(dump, case.SECRETS | case.CREDENTIALS | {"the databases' password": databases.PASSWORD}) == []

    def test_it_replays_until_the_prompt_is_edited(self, unit, reports, reports_after_edit):
        require(unit in reports, "no run holds its model call")
        report, edited = reports[unit], reports_after_edit[unit]

        require(is_green(report) and report["mode"] == "code" and report["steps_matched"], summary(report))
        require(edited["verdict"] == "diverged", f"with an edited prompt: {summary(edited)}")


class TestSupportApi(ServiceTests):
    """FastAPI on uvicorn, with RQ, psycopg 3 under SQLAlchemy, and LangChain."""

    case = load_case("support_api")

    def test_a_suite_survives_each_edit_with_one_command(self, laptop):
        """An update starts the service three times for a script, so it is tried on a job and a conversation's end."""
        colleague = laptop.clone("colleague")
        suite = colleague.folder / "cases"
        laptop.otr("script", "--where", "true", "-o", suite)
        scripts = {}
        for unit, run in laptop.unit_runs.items():
            [scripts[unit]] = suite.glob(f"*_{run['trace_id'][:8]}_{run['span_id'][:4]}.py")
        for path in set(suite.glob("*.py")) - {scripts["job"], scripts["turn 3"]}:
            path.unlink()

        def lines():
            return [line for path in sorted(suite.glob("*.py")) for line in path.read_text("utf-8").splitlines()]

        def update(*stubs):
            """Return the lines that the scripts gain."""
            before, flags = lines(), ["--otr-update", "--otr-keep-answers", *(f"--otr-stub={stub}" for stub in stubs)]
            colleague.run(sys.executable, "-m", "pytest", "-p", "no:langsmith_plugin", suite, *flags, timeout=600)
            return [line for line in difflib.ndiff(before, lines()) if line.startswith("+ ")]

        hits = laptop.provider.hits.total()
        colleague.edit(*self.case.EDIT)
        assert ["apologise first" in line for line in update()] == [True] * 2

        colleague.edit("support/db.py", "name, tier from", "name, tier, country from")
        colleague.edit("support/agent.py", "({tier})", "({tier}, {country})")
        colleague.edit("support/agent.py", "total_cents from", "total_cents, currency from")
        added = "\n".join(update('SELECT customers={"country": "DE"}', 'SELECT orders={"currency": "EUR"}'))
        assert '[["A-1002", "returned", 11002, "EUR"]]' in added and "Zoë Müller (gold, DE)" in added

        fix = "round(amount * 100)", "min(round(amount * 100), 7)"
        colleague.edit("support/agent.py", *fix)
        assert ['"cents": 7' in line for line in update()] == [True] * 4

        colleague.edit("support/agent.py", *reversed(fix))
        assert "body.cents" in colleague.run(sys.executable, scripts["turn 3"], status=1).stderr
        assert laptop.provider.hits.total() == hits


class TestReturnsPortal(ServiceTests):
    """Django on gunicorn, with Celery, psycopg2 and the Anthropic SDK."""

    case = load_case("returns_portal")
