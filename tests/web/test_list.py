"""The list of runs: its filters, its search, its pages and its findings."""

import html
import re
import time

import pytest

from otel_agent_replay.service import search
from tests.store.samples import entry, put, query, span
from tests.web.recordings import MARKUP, listed, visiting, words


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, "awkward fork refund earlier contentless imported"),
        ({"service": "support"}, "fork refund earlier"),
        ({"service": MARKUP}, "awkward"),
        ({"status": "cancelled"}, "fork"),
        ({"fidelity": "rebuilt"}, "imported"),
        ({"conversation": "ticket-7", "status": "ok"}, "refund earlier"),
        ({"model": "gpt-4o-mini-2024-07-18", "service": "support"}, "fork refund earlier"),
        ({"model": "another"}, ""),
        ({"q": "order b-7 ARRIVED"}, "earlier"),
        ({"q": "ZOË MÜLLER", "service": "support"}, "fork refund earlier"),
        ({"q": '"lost"'}, "fork"),
        ({"q": MARKUP}, "awkward"),
        ({"q": "refund_loop"}, "fork refund earlier"),
        ({"q": "Order.*broken"}, ""),
        ({"q": "' or 1=1 --\0"}, ""),
    ],
)
def test_filters_and_search(client, ids, filters, expected):
    assert set(listed(client.get("/", params=filters | {"forks": 1}))) == {ids[name] for name in expected.split()}


def test_a_search_leads_to_the_step_that_holds_the_text(client, ids):
    assert f'href="/runs/{ids["fork"]}?step=2"' in client.get("/", params={"q": '"lost"', "forks": 1}).text


def test_a_fork_is_hidden_unless_its_id_is_searched_for(client, ids):
    assert ids["fork"] not in listed(client.get("/"))
    assert "Show 1 fork No run matches" in words(client.get("/?status=cancelled"))
    assert listed(client.get("/", params={"q": ids["fork"][:8]})) == [ids["fork"]]


def test_a_trace_id_is_found_as_people_paste_it(client, ids):
    for pasted in (f" {ids['refund'][:8].upper()} ", f"00-{ids['refund']}-{'1' * 16}-01"):
        assert listed(client.get("/", params={"q": pasted})) == [ids["refund"]]


@pytest.mark.parametrize(
    ("filters", "cause"),
    [
        ({"since": "soon"}, "not a time"),
        ({"sort": "1; --"}, "sorted by"),
        ({"page": "-1"}, "whole number"),
        ({"q": "x" * 201}, "200 characters"),
    ],
)
def test_a_bad_filter_is_explained(client, filters, cause):
    assert cause in words(client.get("/", params=filters), 400)


def test_excerpts_are_the_question_and_the_last_answer(client, shop, ids):
    excerpts = client.get("/excerpts", params={"run": re.findall('data-run="(.+?)"', client.get("/").text)}).json()
    by_trace = {run_id[:32]: excerpt for run_id, excerpt in excerpts.items()}

    [(answer,)] = query(
        shop.store, f"select output_text from model_calls where trace_id = '{ids['refund']}' and index = 12"
    )
    assert by_trace[ids["refund"]] == {"question": "Order A-1001 arrived broken.", "answer": answer}
    assert by_trace[ids["awkward"]]["question"] == MARKUP
    assert by_trace[ids["imported"]]["question"].startswith("Order A-1001")


def test_findings_come_by_themselves_and_filter_the_list(client, ids):
    deadline = time.monotonic() + 120
    while "Checking the runs" in (text := words(client.get("/"))) and time.monotonic() < deadline:
        time.sleep(0.1)

    assert "uncertain step 1" in text
    assert listed(client.get("/?finding=uncertain_step")) == [ids["awkward"]]
    assert "nobody knows how it ended" in words(client.get(f"/runs/{ids['awkward']}"))


def test_pages_times_and_the_chart(tmp_path):
    traces = [f"{number:032x}" for number in range(1, 121)]
    put(
        tmp_path,
        *(entry(trace=trace, second=at, outcome="ok" if at % 10 else "error") for at, trace in enumerate(traces)),
    )
    with visiting(tmp_path) as client:
        assert [trace for page in (1, 2, 3) for trace in listed(client.get(f"/?page={page}"))] == traces[::-1]
        assert listed(client.get("/?page=99")) == traces[:20][::-1]
        assert listed(client.get("/?since=2026-03-01T12:00:10&until=2026-03-01T12:00:12")) == [traces[11], traces[10]]
        assert listed(client.get("/?sort=started")) == traces[:50]
        assert listed(client.get("/?sort=status"))[:12] == traces[::10][::-1]
        assert len(listed(client.get("/?since=0001-01-01&until=9999-12-31"))) == 50
        first = client.get("/?since=2026-03-01T12:00&until=2026-03-01T12:02")
        assert "Runs 120 Failed 12" in words(first)
        bars = re.findall(r'href="([^"]+)" tabindex="-1">\s*<title>.*: (\d+) runs?, (\d+) failed', first.text)
        assert [sum(int(bar[at]) for bar in bars) for at in (1, 2)] == [120, 12]
        assert len(listed(client.get(html.unescape(bars[3][0])))) == int(bars[3][1])


def test_a_search_that_runs_out_of_time_says_so_and_can_be_finished(shop, ids, monkeypatch):
    monkeypatch.setattr(search, "SEARCH_SECONDS", 0)
    monkeypatch.setattr(search, "RUNS_PER_PERIOD", 2)
    with visiting(shop.store) as client:
        hasty = client.get("/?q=broken&service=support&forks=1")
        thorough = client.get(html.unescape(re.search('id="thorough" href="(.+?)"', hasty.text)[1]))

    assert "only the newest 1 run" in words(hasty) and listed(hasty) == [ids["fork"]]
    assert "only the newest" not in words(thorough) and len(listed(thorough)) == 3


def test_an_empty_store_says_how_to_begin_and_then_shows_what_arrives(tmp_path):
    with visiting(store_path := tmp_path / "my store") as client:
        empty = client.get("/")
        assert f"otr run --store '{store_path}' -- python agent.py" in words(empty)
        assert not store_path.exists()
        put(store_path, span(trace="c" * 32))
        assert "Spans have arrived" in words(client.get("/"))
        put(store_path, entry())
        version = html.unescape(re.search(r'data-version="([^"]+)"', empty.text)[1])
        assert listed(client.get("/", headers={"if-none-match": version})) == ["ab" * 16]
