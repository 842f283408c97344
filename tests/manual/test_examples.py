"""Each page's `sh` blocks, run in order in one shell, on a real recording."""

import re
import shlex
import shutil
import threading

import pytest

from tests.manual import coupon_shop
from tests.manual.pages import PAGES, ROOT, blocks
from tests.manual.scenes import SCENES
from tests.manual.shell import assert_stays_on_this_machine, shell_blocks
from tests.support.project import Project
from tests.support.provider import Provider

pytestmark = pytest.mark.slow

# A command that runs until Ctrl-C takes free ports, and is stopped once it has said that it is ready.
PRELUDE = """
otr() {
    case "$*" in
        serve*) until_ready "$@" --grpc-port 0 --http-port 0 ;;
        ui*) until_ready "$@" --port 0 ;;
        tail* | demo*--ui*) until_ready "$@" ;;
        *) command otr "$@" ;;
    esac
}
until_ready() {
    : > ../said
    (exec otr "$@" 2> ../said) &
    until grep -Eq '^otr: (Receiving|Showing|Waiting)' ../said; do
        kill -0 $! || { cat ../said >&2; return 1; }
        sleep 0.05
    done
    kill $!
    wait $! || true
}
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A run that failed, and then a refund. Each page gets a copy."""
    with Provider() as provider:
        threading.Thread(target=provider.serve_forever, args=(0.02,), daemon=True).start()
        project = Project(tmp_path_factory.mktemp("recorded"), provider)
        project.env |= {"OTEL_SERVICE_NAME": "refunds", "TICKET": "ticket-42", "EFFECTS_FILE": "effects"}
        project.env |= {"MODEL_URL": provider.url + "/v1", "ALERTS_URL": provider.url + "/upload"}
        project.env |= {"OTR_API_KEY": "not-a-real-key", "BROWSER": "true"}
        shutil.copy(ROOT / "tests/programs/refund_loop.py", project.folder / "agent.py")
        project.record(env=project.env | {"PROVIDER_URL": "nowhere", "TICKET": "ticket-41"}, status=1)
        project.record()
        project.trace_id = project.runs()[0]["trace_id"]
        yield project
        provider.shutdown()


@pytest.fixture
def project(recorded, tmp_path):
    copy = Project(shutil.copytree(recorded.folder, tmp_path / "project"), recorded.provider)
    copy.env, copy.trace_id = recorded.env, recorded.trace_id
    copy.provider.hits.clear()
    return copy


def follow(name, project):
    """Does as the page says. A Python block whose first line is a file's name is saved as that file."""
    trace_id = (name in SCENES and SCENES[name](project)) or project.trace_id
    script = PRELUDE
    for fence, code in blocks(PAGES[name]):
        if fence == "python" and (file := re.match(r"# (\w+\.py)\n", code)):
            script += f"printf %s {shlex.quote(code)} > {file[1]}\n"
        elif fence == "sh":
            code = re.sub(r"\b(ID|4bf92f35)\b", trace_id, code).replace("http://localhost:8000/v1", "$MODEL_URL")
            assert_stays_on_this_machine(code)
            script += code
    return project.run("bash", "-euo", "pipefail", "-c", script, stdin="continue\n", timeout=600)


STORIES = ("getting-started.md", "incident.md")
OTHERS = [name for name, page in PAGES.items() if name not in STORIES and "sh" in dict(shell_blocks(page))]


@pytest.mark.parametrize("name", OTHERS)
def test_every_command_succeeds(name, project):
    follow(name, project)


def test_getting_started(project):
    result = follow("getting-started.md", project)

    page = PAGES["getting-started.md"].read_text(encoding="utf-8")
    for said in ("otr: identical: 1 of 1 steps matched", '- expected "A-1001"', '+ actual   "A-1002"'):
        assert said in page
        assert said in result.stderr
    assert len((project.folder / "refunds.txt").read_text().splitlines()) == 1


def test_from_the_complaint_to_the_committed_test(project):
    with coupon_shop.running() as shop:
        project.env = project.env | {"SHOP_URL": shop.url, "MODEL_URL": f"{shop.url}/v1"}
        result = follow("incident.md", project)

    for fence, shown in blocks(PAGES["incident.md"]):
        assert fence != "text" or shown in result.stdout
    assert result.stdout.index("The bug is reproduced.") < result.stdout.index("1 passed")
    assert shop.refunds == [49.99]

    project.run("git", "clone", "--quiet", ".", "../clone")
    clone = Project(project.folder.parent / "clone", project.provider)
    clone.run("pytest", "test_refunds.py")
    clone.edit("agent.py", 'min(amount, order["paid"])', "amount")
    assert "1 failed" in clone.run("pytest", "test_refunds.py", status=1).stdout
