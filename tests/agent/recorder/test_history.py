"""Which earlier reads the recorder takes a run to have asked for, given the records of its process."""

import base64
import itertools
import json

import pytest

from otel_agent_replay._agent.recorder.history import ProcessHistory
from otel_agent_replay.spool import frames

CUSTOMER = "SELECT customers", "select * from customers where id = ? limit ?"
ORDER = "SELECT orders", "select * from orders where id = ?"
TICKET = "SELECT tickets", "select id, title, owner, priority from tickets where code = ?"
TEAM = "SELECT teams", "select * from teams where name = ?"
SETTINGS = "SELECT settings", "select * from settings limit ?"


class Process:
    def __init__(self):
        settings = {"sample_rate": 1, "slow_seconds": 60, "history": False}
        self._history, self._clock = ProcessHistory(settings, print, print), itertools.count(10**18)

    def _add(self, run, record):
        record["time"] = next(self._clock)
        self._history.add_record(record, frames.frame(frames.to_json(record).encode()), run)

    def _begin(self, run, span, kind, name, call_input):
        fields = {"type": "begin", "id": span, "trace": "a" * 32, "correlation": {}, "setup": False}
        entry = "request" if run == span else None
        self._add(run, fields | {"entry": entry, "kind": kind, "name": name, "input": call_input})

    def serve(self, url, *queries, body=None, headers=(), is_run=False, prompt=()):
        """Each query is a statement, its parameters and its row. Returns the relations of a run's reads, by row."""
        run, (path, _, query) = f"run{next(self._clock)}", url.partition("?")
        request = {"method": "GET", "path": path, "query": query, "headers": headers, "body": json.dumps(body)}
        self._begin(run, run, "agent", path, request)
        for (name, sql), parameters, row in queries:
            span = f"{row[1]}:{run}"
            self._begin(run, span, "db", name, {"sql": sql, "parameters": parameters})
            self._add(run, {"type": "end", "id": span, "outcome": "ok", "items": [[row]]})
        if is_run:
            self._begin(run, f"tool{run}", "tool", "answer", {"prompt": prompt})
        end = {"type": "end", "id": run, "outcome": "ok", "time": next(self._clock)}
        self._history.end_request(end)
        return is_run and {span.partition(":")[0]: relation for relation, _, span in end["history"]["links"]}

    def turns_before(self, body, *prompt):
        return list(self.serve("/chat", body=body, is_run=True, prompt=prompt).values()).count("turn")

    def asked_for(self, url, *queries, **request):
        links = self.serve(url, *queries, is_run=True, **request)
        return {row for row, relation in links.items() if relation == "read"}


def token(**claims):
    return [("authorization", f"Bearer {base64.urlsafe_b64encode(json.dumps(claims).encode()).decode()}")]


@pytest.mark.parametrize(
    ("url", "request_parts", "rows"),
    [
        ("/customers/7/chat?page=1", {}, {"Ada"}),
        ("/customers/1/orders/7", {}, {"Bo", "lamp"}),
        ("/chat", {"body": {"customerId": 7, "quantity": 1}}, {"Ada"}),
        ("/chat", {"body": {"order_ids": [1, 7]}}, {"rug", "lamp"}),
        ("/chat", {"body": {"text": "Order #7 is 1 week late"}}, {"lamp"}),
        ("/chat", {"headers": token(sub="7", level=1)}, {"Ada"}),
        ("/chat", {"headers": [("x-customer-id", "1"), ("x-retries", "7")]}, {"Bo"}),
        ("/chat", {"body": {"id": 7, "price": 1.7}}, set()),
    ],
)
def test_a_number_is_a_key_only_under_the_name_of_its_kind(url, request_parts, rows):
    process = Process()
    for number, customer, order in ((7, "Ada", "lamp"), (1, "Bo", "rug"), (2, "Cy", "vase")):
        process.serve(f"/customers/{number}?page=1", (CUSTOMER, [number, 20], [0, customer]))
        process.serve(f"/orders/{number}", (ORDER, [number], [0, order]))
    assert process.asked_for(url, **request_parts) == rows


def test_a_key_from_a_row_must_be_in_the_same_column_and_leads_to_further_reads():
    process = Process()
    for owner, name, team in ((7, "Ada", "north"), (8, "Bo", "south")):
        ticket = TICKET, [f"t{owner}"], [90 + owner, "Help", owner, 0]
        customer = CUSTOMER, [owner, 1], [0, name, team]
        process.serve(f"/tickets/t{owner}", ticket, customer, (TEAM, [team], [0, f"{name}'s team"]))
    links = process.serve("/chat", (TICKET, ["new"], [99, "Late, again", 7, 8]), is_run=True)
    assert links == {"Ada": "read", "Ada's team": "read", "Bo": "possible read", "Bo's team": "possible read"}


@pytest.mark.parametrize("key", [1, 7002, "ada@example.com", "5f0c2a1e-7002-4b7e-9c55-0e1d2c3b4a59"])
def test_the_only_row_that_a_process_has_read_is_not_every_runs(key):
    process = Process()
    process.serve(f"/customers/{key}", (CUSTOMER, [key, 1], [0, "Ada"]), (SETTINGS, [1], [0, "tone"]))
    assert process.asked_for("/chat?page=1") == {"tone"}
    assert process.asked_for("/chat", body={"customer": key}) == {"tone", "Ada"}


@pytest.mark.parametrize(
    ("body", "prompt", "turns"),
    [
        ({"order": "A-1", "text": "And when will it come?"}, ["Order A-1", "My lamp is broken", "And when"], 1),
        ({"order": "A-1", "text": "My lamp is broken"}, ["Order A-1", "My lamp is broken", "My lamp is broken"], 1),
        ({"order": "A-1", "text": "Where is A-1?"}, ["Order A-1", "Where is A-1?"], 0),
        ({"order": "A-1", "text": "Where is it?"}, ["Order A-1", "Where is it?", "Look up A-1 first"], 0),
    ],
)
def test_a_value_that_two_requests_share_does_not_make_them_one_conversation(body, prompt, turns):
    process = Process()
    process.turns_before({"order": "A-1", "text": "My lamp is broken"}, "Order A-1", "My lamp is broken")
    assert process.turns_before(body, *prompt) == turns
