"""The pages in Chromium."""

import csv

import pytest
from playwright.sync_api import expect, sync_playwright

from otel_agent_replay.governance.tokens import TokenRegistry
from otel_agent_replay.web.server import serving
from tests.store.samples import entry, put
from tests.support.contexts import context_for
from tests.support.programs import need
from tests.web.recordings import MARKUP

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)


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
    press(page, "Control+Enter")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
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


def test_an_edit_gives_a_fork_command_to_copy(page, ids):
    page.goto(f"/runs/{ids['refund']}?step=4")
    press(page, "2")
    page.get_by_label("What if it had answered otherwise?").fill("No refunds.")
    page.get_by_role("button", name="Copy the fork command").click()

    expect(page.locator("#announcer")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").endswith("""--set '4.output="No refunds."'""")


def test_the_tree_is_filtered_and_its_address_keeps_that(page, ids):
    page.goto(f"/runs/{ids['refund']}")
    press(page, "/")
    page.keyboard.type("EFFECT")
    page.reload()

    expect(page.locator("[role=treeitem]:visible .index")).to_have_text(["", "7", "10"])


def test_a_prompt_full_of_markup_shows_as_text_and_its_image_is_not_fetched(page, shop, ids):
    hits = shop.provider.hits.total()

    def assert_inert():
        assert page.evaluate("[window.ran, document.querySelector('#injected')]") == [None, None]

    page.goto("/")
    expect(page.locator(f"[data-run^='{ids['awkward']}'] [data-part=question]")).to_have_text(MARKUP)
    assert_inert()
    page.goto(f"/runs/{ids['awkward']}")
    for step in range(1, 6):
        press(page, "ArrowDown")
        expect(page.locator(".pane-head")).to_contain_text(f"step {step}")
        expect(page.locator("#pane")).to_contain_text(MARKUP)
        assert_inert()
    page.goto(f"/runs/{ids['awkward']}?step=1")
    expect(page.locator("#pane img")).to_have_js_property("naturalWidth", 1)
    assert shop.provider.hits.total() == hits


@pytest.mark.parametrize("width", [380, 800, 1280])
def test_no_page_is_wider_than_its_window(page, ids, width):
    page.set_viewport_size({"width": width, "height": 800})
    runs = (f"/runs/{ids['awkward']}?{view}" for view in ("", "step=1", "step=3&tab=replay", "step=1&tab=raw"))
    for path in ("/", *runs, f"/compare?run={ids['awkward']}&run={ids['refund']}", "/sql?q=from runs"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path


def test_after_signing_in_new_runs_appear_by_themselves(page, tmp_path):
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
