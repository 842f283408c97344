"""The pages in Chromium."""

import csv
import json
import re
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from otel_agent_replay.governance.tokens import TokenRegistry
from otel_agent_replay.store.index import updater
from otel_agent_replay.web.server import serving
from tests.conftest import running_provider
from tests.store.samples import NOON, entry, put, step
from tests.support.contexts import context_for
from tests.support.judge import PROGRAMS
from tests.support.programs import need
from tests.support.project import Project
from tests.web.recordings import MARKUP

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)

_ANSWER = f"""# Your order

It is **late**. See [the terms](https://shop.example/terms), not [this](javascript:window.ran=1).

| Item | Price |
|---|--:|
| Lamp | 12 |

![a lamp](https://shop.example/lamp.png) {MARKUP}"""


@pytest.fixture(scope="module")
def browser():
    program = need("chromium", "the web pages")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, client):
    """It may raise no error, break no policy and ask no other server."""
    faults = []
    with browser.new_context(
        base_url=str(client.base_url), permissions=["clipboard-read", "clipboard-write"]
    ) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield page
    assert faults == []


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A served store: a LangGraph run with a fork that stopped, and a failed run with an answer in Markdown."""
    with running_provider() as provider:
        project = Project(tmp_path_factory.mktemp("desk"), provider)
        shutil.copy(PROGRAMS / "agents" / "langgraph_agent.py", project.folder)
        graph = project.record(command=("python", "langgraph_agent.py")).stderr.split()[-1]
        [policy] = project.sql("select index from tool_calls where name = 'get_policy'")
        fork = project.fork("--set", f'{policy["index"]}.output=""').report["fork_trace_id"]
        choice = {"message": {"role": "assistant", "content": _ANSWER}}
        provider.give("markdown", {"choices": [choice], "usage": {"prompt_tokens": 20_000_000, "completion_tokens": 0}})
        project.agent(r"""
            messages = [{"role": "user", "content": f"Rule {number}.\n" * 50} for number in range(5)]
            fetch("/given/markdown/v1/chat/completions", {"model": "gpt-4o-mini", "messages": messages})
            raise ValueError("No such lamp")
        """)
        markdown = project.record(status=1).stderr.split()[-1]
        with serving(context_for(project.store), port=0) as url:
            updater.catch_up(project.store)
            yield SimpleNamespace(project=project, url=url, graph=graph, fork=fork, markdown=markdown)


@contextmanager
def served_by(python, desk):
    """Yield the URL of the store's pages on this Python, or on another one, for which uv makes an environment."""
    if python is None:
        yield desk.url
        return
    uv = [sys.executable, "-m", "uv", "run", "--quiet", "--no-project", "--python", need(python, "the newest Python")]
    with desk.project.start(*uv, "--with-editable", Path(__file__).parents[2], "otr", "ui", "--port", 0) as process:
        try:
            yield next(match[1] for line in process.stderr if (match := re.search(r"Showing .* at (\S+)/", line)))
        finally:
            process.terminate()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def expect_step(page, number, name):
    expect(page.locator("[aria-selected=true]")).to_have_attribute("data-step", str(number))
    expect(page.locator("#pane h2")).to_have_text(name)


def test_find_a_run_step_through_it_compare_it_with_its_fork_and_query_it(page, ids):
    page.goto("/")
    press(page, "/")
    page.keyboard.type("order a-1001 arrived\n")
    page.wait_for_url("**/?q=order+a-1001+arrived")
    page.select_option("#service", "support")
    page.wait_for_url("**service=support")
    page.select_option("#status", "ok")
    expect(page.locator("[data-part=question]")).to_have_text(["Order A-1001 arrived broken."])
    page.locator("[data-part=question]").click()

    page.wait_for_url(f"**/runs/{ids['refund']}?step=1")
    press(page, "ArrowDown")
    expect_step(page, 2, "lookup_order")
    press(page, "ArrowLeft", "ArrowDown")
    expect_step(page, 4, "get_policy")
    press(page, "ArrowUp", "ArrowRight", "ArrowRight")
    expect_step(page, 3, "GET /orders/A-1001")
    press(page, "n")
    expect_step(page, 7, "issue_refund")
    page.reload()
    expect_step(page, 7, "issue_refund")

    page.get_by_role("link", name="Compare with its fork").click()
    expect(page.locator("#first")).to_be_focused()
    expect(page.locator("#first .after mark")).to_have_text("lost")
    press(page, "ArrowDown")
    expect(page.locator("[data-differs]").nth(1)).to_be_focused()

    page.get_by_role("link", name="SQL").click()
    page.wait_for_load_state()
    page.get_by_label("Query").fill(f"select trace_id from runs where forked_from = '{ids['refund']}'")
    with page.expect_navigation():
        press(page, "Control+Enter")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert list(csv.reader(download.value.path().read_text().splitlines())) == [["trace_id"], [ids["fork"]]]
    page.get_by_role("link", name=ids["fork"]).click()
    expect(page.locator("#pane")).to_contain_text(f"A fork of {ids['refund'][:8]}")


def test_by_keyboard_alone_two_runs_are_picked_and_compared(page, ids):
    page.goto("/?conversation=ticket-7&status=ok")
    press(page, "ArrowDown", "x", "ArrowDown", "x", "c")

    page.wait_for_url(f"**/compare?run={ids['earlier']}&run={ids['refund']}")
    expect(page.locator("#first")).to_contain_text("Order B-7 arrived broken.")


def test_a_value_leads_to_the_step_that_first_held_it(page, ids):
    page.goto(f"/runs/{ids['refund']}?step=7")
    page.locator("#origins li", has_text="A-1001").get_by_role("link", name="step 1").click()

    expect_step(page, 1, "chat gpt-4o-mini")


def test_an_edit_outlasts_other_tabs_and_steps_and_has_its_fork_command_in_view(page, ids):
    page.goto(f"/runs/{ids['refund']}?step=4")
    press(page, "2")
    page.get_by_label("What if it had answered otherwise?").fill("No refunds.")
    page.get_by_role("link", name="Raw").click()
    expect(page.locator("#pane")).to_contain_text("The step as JSON")
    press(page, "k", "2")
    expect(page.locator("#edit")).to_have_attribute("data-action", re.compile("step=3$"))
    expect(page.locator("#edit")).not_to_have_value("No refunds.")
    press(page, "j")

    expect(page.locator("#edit")).to_have_value("No refunds.")
    for part in ("#edit", "#edit ~ #fork .command"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    page.get_by_role("button", name="Copy the fork command").click()

    expect(page.locator("#announcer")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").endswith("""--set '4.output="No refunds."'""")


def test_the_tree_is_filtered_and_its_address_keeps_that(page, ids):
    page.goto(f"/runs/{ids['refund']}")
    press(page, "/")
    page.keyboard.type("EFFECT")
    page.reload()

    expect(page.locator("[role=treeitem]:visible .index")).to_have_text(["", "7", "10"])


def test_the_filter_finds_content_that_no_preview_shows_at_the_step_that_brought_it(page, ids):
    page.goto(f"/runs/{ids['awkward']}?find=word+THE+end")
    expect(page.locator("[role=treeitem]:visible .index")).to_have_text(["", "3"])

    page.goto(f"/runs/{ids['refund']}")
    page.get_by_label("Filter the steps").press_sequentially("arrived broken")
    expect(page.locator("#tree")).not_to_have_attribute("aria-busy", "true")
    expect(page.locator("[role=treeitem]:visible .index")).to_have_text(["", "1"])


def test_a_prompt_full_of_markup_shows_as_text_and_its_image_is_not_fetched(page, shop, ids):
    hits = shop.provider.hits.total()

    def assert_inert():
        assert page.evaluate("[window.ran, document.querySelector('#injected')]") == [None, None]

    page.goto("/")
    expect(page.locator(f"[data-run^='{ids['awkward']}'] [data-part=question]")).to_have_text(MARKUP)
    assert_inert()
    page.goto(f"/runs/{ids['awkward']}")
    for number in range(1, 6):
        press(page, "ArrowDown")
        expect(page.locator(".pane-head")).to_contain_text(f"step {number}")
        expect(page.locator("#pane")).to_contain_text(MARKUP)
        assert_inert()
    page.goto(f"/runs/{ids['awkward']}?step=1")
    expect(page.locator("#pane img")).to_have_js_property("naturalWidth", 1)
    assert shop.provider.hits.total() == hits


@pytest.mark.parametrize("width", [380, 800, 1280])
def test_no_page_is_wider_than_its_window(page, ids, width):
    page.set_viewport_size({"width": width, "height": 800})
    runs = (f"/runs/{ids['awkward']}?{view}" for view in ("", "step=1", "step=3&tab=replay", "step=1&tab=raw"))
    for path in (
        "/",
        *runs,
        f"/compare?run={ids['awkward']}&run={ids['refund']}",
        "/sql?q=from runs",
        "/conversation?id=ticket-7",
    ):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path


def test_new_runs_appear_by_themselves_from_signing_in_until_the_token_is_revoked(page, tmp_path):
    secret = TokenRegistry(tmp_path).create("ann", "read")
    with serving(context_for(tmp_path), port=0) as url:
        page.goto(url)
        expect(page.get_by_label("Token")).to_be_focused()  # Autofocus may come after the load event.
        page.keyboard.type(f"{secret}\n")
        expect(page.locator("h1")).to_have_text("No runs yet")
        put(tmp_path, entry(called="first"))
        page.get_by_role("checkbox").check()
        put(tmp_path, entry(2, called="second", trace="c" * 32))

        expect(page.locator(".name")).to_have_text(["second", "first"])
        expect(page.get_by_role("checkbox").last).to_be_checked()

        TokenRegistry(tmp_path).revoke("ann")
        expect(page.locator("h1")).to_have_text("Sign in")


def test_after_a_filter_the_arrows_select_rows_and_back_resets_its_box(page):
    page.goto("/")
    rows = page.locator("tr[data-run]")
    count = rows.count()
    page.locator("#status").focus()
    with page.expect_navigation():
        page.select_option("#status", "ok")
    press(page, "ArrowDown")
    expect(rows.first.locator(".name")).to_be_focused()
    expect(page.locator("#status")).to_have_value("ok")

    page.go_back()
    expect(rows).to_have_count(count)
    expect(page.locator("#status")).to_have_value("")


def test_a_run_ages_out_of_a_quiet_list_and_a_new_one_has_no_verdict_until_it_is_checked(page, tmp_path):
    put(tmp_path, entry(called="old"))
    with serving(context_for(tmp_path), port=0) as url:
        page.goto(url)
        expect(page.locator(".findings")).to_contain_text("None among these runs")
        page.goto("about:blank")  # While no page asks, nothing is checked.
        put(
            tmp_path,
            entry(2, called="new", trace="c" * 32, outcome="error"),
            step(1, run=2, trace="c" * 32, outcome="uncertain"),
        )
        assert "None among these runs" not in page.goto(url).text()
        expect(page.locator(".findings")).to_contain_text("uncertain step")

        age = time.time() - NOON / 1e9 - 2
        page.goto(f"{url}?since={age + 4:.0f}s")
        expect(page.get_by_text("No run matches")).to_be_visible()


def test_the_list_is_sorted_and_hides_forks_until_asked(page, ids):
    page.goto("/?service=support")
    runs = page.locator("tr[data-run] .mono")
    expect(runs).to_have_text([ids[name][:8] for name in ("refund", "earlier")])
    page.get_by_role("link", name="Show 1 fork").click()
    page.get_by_role("link", name="Steps").click()
    expect(runs).to_have_text([ids[name][:8] for name in ("refund", "earlier", "fork")])
    page.get_by_role("link", name="Steps").click()
    expect(page.locator("[aria-sort=ascending]")).to_have_text("Steps")
    expect(runs.first).to_have_text(ids["fork"][:8])


def test_the_chart_leaves_out_old_runs_and_follows_the_picked_period(page, tmp_path):
    seconds = [-400 * 86_400, 0, 10, 20, 600]
    put(tmp_path, *(entry(trace=f"{number + 1:032x}", second=second) for number, second in enumerate(seconds)))
    with serving(context_for(tmp_path), port=0) as url:
        page.goto(url)
        expect(page.locator("figcaption")).to_contain_text("Runs per minute, without 1 earlier run")
        expect(page.locator(".scale span")).to_have_text(["4", "2", "0"])
        assert [bar.get_attribute("height") for bar in page.locator("rect.all").all()] == ["75.0%", "25.0%"]

        page.get_by_text("From and to").click()
        page.get_by_label("From, UTC").fill("2026-03-01T12:00:05")
        page.get_by_label("To, UTC").fill("2026-03-01T12:05")
        page.get_by_role("button", name="Apply").click()
        expect(page.locator("#total")).to_have_text("2")
        expect(page.locator(".times span")).to_have_text([re.compile("12:00:05"), re.compile("12:05:00")])


def test_a_conversation_reads_as_one_thread(page, ids):
    page.goto(f"/runs/{ids['refund']}")
    page.get_by_role("link", name="ticket-7").click()

    expect(page.locator(".message .value")).to_contain_text(["Order B-7", "Refund", "Order A-1001", "Refund"])
    expect(page.locator(".turn")).to_have_count(2)


def test_the_csv_file_has_the_rows_of_the_query_as_edited(page):
    page.goto("/sql?q=select 'old' as word")
    page.get_by_label("Query").fill("select 'new' as word")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()

    assert download.value.path().read_text().split() == ["word", "new"]
    expect(page.get_by_role("button", name="Run")).to_be_enabled()


@pytest.mark.parametrize("fault", ["nme from runs", "1 from ) runs"])
def test_an_error_in_a_query_points_at_its_place(page, fault):
    page.goto("/sql?" + urlencode({"q": f"select\n  name, {fault}"}))

    line, carets = page.locator("#position").text_content().splitlines()
    assert line == f"Line 2:   name, {fault}"
    assert line[carets.index("^") :] in ("nme from runs", ") runs")


def test_the_list_and_a_run_show_costs_and_a_failed_row_shows_its_error(page, desk):
    page.goto(f"{desk.url}/?sort=-cost")
    expect(page.locator("td.cost")).to_have_text(["$3.00", re.compile(r"^\$0\.000\d\d$")])
    expect(page.locator(".figures")).to_contain_text("$3.00")
    expect(page.locator("tr .error")).to_have_text(["ValueError: No such lamp"])

    page.goto(f"{desk.url}/runs/{desk.markdown}?step=1")
    expect(page.locator(".meta")).to_contain_text("$3.00")
    expect(page.locator(".facts")).to_contain_text("Cost$3.00")


@pytest.mark.parametrize("python", [None, "python3.15"], ids=["this", "newest"])
def test_what_each_python_renders(page, desk, python):
    with served_by(python, desk) as url:
        page.goto(f"{url}/runs/{'e' * 32}")
        expect(page.get_by_role("alert").locator("code").first).to_have_text("otr ls")
        expect(page.get_by_role("alert")).not_to_contain_text("<code>")

        check_comparison_with_a_stopped_fork(page, url, desk)
        check_markdown_answer(page, url, desk)

        page.goto(f"{url}/runs/{desk.markdown}?step=1&tab=raw")
        request = page.locator("#pane .json").first.text_content()
        assert request == json.dumps(json.loads(request), indent=2) and "Rule 4." in request


def check_comparison_with_a_stopped_fork(page, url, desk):
    page.goto(f"{url}/compare?run={desk.graph}&run={desk.fork}")
    expect(page.locator("h1")).to_have_text("A fork that stopped has no conclusion")
    expect(page.locator("#first")).to_be_focused()
    expect(page.locator("#first b")).to_have_text(["get_policy"] * 2)
    expect(page.locator("#first .after .value")).to_have_text('""')
    expect(page.locator("main")).not_to_contain_text("checkpoint")
    expect(page.locator("[data-differs=dropped]")).to_have_count(0)

    page.goto(f"{url}/compare?run={desk.graph}&run={desk.markdown}")
    expect(page.locator(".sides")).to_contain_text("<id 1>")
    expect(page.locator("#legend")).to_contain_text("<id 1> stands for an id")


def check_markdown_answer(page, url, desk):
    for view in ("", "?step=1"):
        page.goto(f"{url}/runs/{desk.markdown}{view}")
        answer = page.locator(".answer")
        expect(answer.locator("strong")).to_be_in_viewport()
        expect(answer.locator("h4, strong, td")).to_have_text(["Your order", "late", "Lamp", "12"])
        expect(answer).to_contain_text(MARKUP)
        expect(answer.locator("img, script, #injected")).to_have_count(0)
        links = [link.get_attribute("href") for link in answer.locator("a").all()]
        assert links == ["https://shop.example/terms", "https://shop.example/lamp.png"]
