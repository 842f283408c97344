"""Which changed calls a fork acknowledges, and with what. All else needs a stub."""

import json
import shlex
from contextlib import nullcontext
from dataclasses import replace

import pytest

from otel_agent_replay.engine.decisions import Answer, RunBody, Stop
from otel_agent_replay.engine.forks import uses
from otel_agent_replay.engine.verdict import Facts, Mode, judge
from otel_agent_replay.model import journal as events
from otel_agent_replay.model.plan import ForkPlan, ProbePlan
from otel_agent_replay.model.report import Behaviour, HiddenEffects, ReportedStep
from otel_agent_replay.model.run import Function
from otel_agent_replay.providers import exchange, responses
from otel_agent_replay.runner.forks.options import ForkOptions
from tests.engine.recordings import chat, decide, post, recorded, tool, traced_chat, wire_engine

SHOP = "https://shop.test"


def request(line, body=None):
    method, path = line.split()
    call = post(body, SHOP + path)
    return replace(call, name=f"{method} {path.partition('?')[0]}", input=call.input | {"method": method})


def answered(call, answer, status=200):
    step, content = recorded(call), json.dumps(answer).encode()
    step.http.response = {"status": status, "reason": "", "headers": [["Content-Length", str(len(content))]]}
    step.http.chunks = [content]
    return step


def query(sql, *parameters):
    fields = {"sql": sql, "parameters": list(parameters), "driver": "psycopg"}
    return tool(f"{sql.split()[0].upper()} refunds".removesuffix(" refunds" * (" " not in sql)), fields, kind="db")


def redis(*commands):
    return tool("PIPELINE", {"commands": [command.split() for command in commands]}, kind="db")


def command(line):
    return tool(line, {"command": line}, kind="process")


def gave(call, output=None, items=(), **fields):
    return replace(recorded(call, **fields), payload=Function(call.input, output, list(items)))


def fork(*steps, stubs=(), code="", live_from=None, edited=(), **fields):
    plan = ForkPlan(live_from=live_from, stubs=dict(stubs), changed_answers=list(edited))
    return wire_engine(*steps, fork=replace(plan, fields_read=sorted(uses.fields_read_in(code))), **fields)


def report_of(engine, *calls):
    journal = [events.Started()]
    for decision in map(engine.decide, calls):
        journal += [*decision.events, *([decision.reason] if isinstance(decision, Stop) else [])]
    return judge(engine.matcher.run, journal, Mode.CODE_FORK, Facts(fork=engine.on_miss._fork))


@pytest.mark.parametrize(
    ("line", "status", "answer", "expected"),
    [
        ("POST /refunds", 200, {"id": "re_100", "amount": 100}, {"id": "re_100", "amount": 55}),
        ("POST /refunds", 200, {"id": 100, "total": "100.00"}, {"id": 100, "total": "55"}),
        ("POST /refunds", 201, "Refunded 100.", "Refunded 55."),
        ("POST /refunds", 201, "Refunded 100 of 1000.", None),
        ("POST /hooks/T0", 200, "ok", "ok"),
        ("POST /ledger", 200, {"ok": True}, {"ok": True}),
        ("POST /mail/send", 200, {"credits": [3]}, None),
        ("PUT /orders/7", 200, {"order": {"amount": 100, "note": None}}, {"order": {"amount": 55, "note": None}}),
        ("PUT /orders/7", 200, {"amount": 100, "tax": 19}, None),
        ("POST /search", 200, {"id": "q1", "count": 0}, None),
        ("POST /offers", 200, {"id": "q1", "offers": [{"rate": 3}]}, None),
        ("POST /offers", 200, [], None),
        ("POST /tax", 200, {"request_id": "r1", "amount": 100, "tax": 19}, None),
        ("POST /limits", 200, {"allowed": True}, None),
        ("POST /coupons", 200, {"valid": False, "paid": 3}, None),
        ("POST /quotes", 201, {"id": "q1", "fee": 3}, None),
        ("POST /refunds", 422, {"id": "e1"}, None),
        ("POST /refunds", 200, {"id": "e1", "ok": False}, None),
        ("GET /refunds", 200, {"id": "re_1"}, None),
        ("POST /refund-status", 200, {"state": "paid"}, None),
        ("POST /refund_eligibility", 200, {"limit": 3}, None),
        ("POST /transferQuote", 201, {"id": "q1", "fee": 3}, None),
        ("POST /update-status", 200, {"state": "updated"}, {"state": "updated"}),
        ("POST /validate", 200, {"ok": True}, None),
        ("REPORT /calendars/7", 207, "<free/>", None),
    ],
)
def test_a_request_with_another_amount(line, status, answer, expected):
    step, changed = answered(request(line, {"amount": 100}), answer, status), request(line, {"amount": 55})

    decision = fork(step).decide(changed)

    assert decide(wire_engine(step), changed) == ["Stop"]
    if expected is None:
        assert isinstance(decision, Stop)
    else:
        [body] = decision.content.http.chunks
        assert (json.loads(body), decision.content.http.response_header("content-length")) == (expected, str(len(body)))


REFUND = {
    "id": "re_1Nispe2eZvKYlo2C",
    "object": "refund",
    "amount": 100,
    "balance_transaction": "txn_1Nispe2eZvKYlo2C",
    "charge": "ch_1NirD82eZvKYlo2C",
    "created": 1692942318,
    "currency": "usd",
    "metadata": {},
    "reason": None,
    "status": "succeeded",
}
TICKET = {"id": 7, "subject": "About 100", "amount": 100, "status": "open", "priority": "normal", "tags": []}
QUOTE = {"id": "q1", "amount": 100, "status": "created", "fee": 3}
RISK = {"id": "r1", "level": "low"}


@pytest.mark.parametrize("line", ["POST /submit", "PUT /things/7"])
@pytest.mark.parametrize(
    ("answer", "use", "is_acknowledged"),
    [
        (REFUND, {"prompt": True, "live_from": 2, "code": "r.status, r['reason'], {'type': 'object'}"}, True),
        (TICKET, {"prompt": True, "code": "ticket['id']"}, True),
        (TICKET, {"prompt": True, "live_from": 2}, False),
        (TICKET, {"code": "if ticket.get('priority') == level:"}, False),
        (TICKET, {"code": "const { id, tags } = await open()"}, False),
        ({"id": "<1.a@mg.test>", "message": "Queued. Thank you."}, {"prompt": True, "code": "reply.message"}, True),
        ({"MessageID": "b7bc", "SubmittedAt": "2026-01-02T10:00:00Z", "ErrorCode": 0}, {"prompt": True}, True),
        ("<Result><MessageId>0001</MessageId></Result>", {"prompt": True}, True),
        ("Created ticket #7", {"prompt": True}, False),
        ("Created #7 at 2026-01-02T10:00:00Z", {"prompt": True}, True),
        (QUOTE, {}, True),
        (QUOTE, {"prompt": True}, False),
        (QUOTE, {"code": "total = amount + quote.fee"}, False),
        (RISK, {}, True),
        (RISK, {"prompt": True}, False),
        (RISK, {"code": 'case {"level": "low"}:'}, False),
        ({"id": "s1", "delivery_date": "2026-01-05"}, {"prompt": True}, False),
        ({"id": "s1", "status": "shipped"}, {"prompt": True}, False),
    ],
)
def test_data_that_the_agent_may_use_is_not_invented(line, answer, use, is_acknowledged):
    options = {name: value for name, value in use.items() if name != "prompt"}
    prompt = chat(f"The result: {json.dumps(answer)}" if "prompt" in use else "Go on.")
    step = answered(request(line, {"amount": 100, "subject": "About 100"}), answer, 201)

    report = report_of(fork(step, prompt, **options), request(line, {"amount": 55, "subject": "About 55"}))

    assert report.verdict == ("forked" if is_acknowledged else "stopped")
    assert report.next_flag.startswith(f"--stub '{line}=") != is_acknowledged


@pytest.mark.parametrize(
    ("line", "stdout", "code", "is_acknowledged"),
    [
        ("python send_refund.py {}", "Refund of 100 sent: re_8h2\n", "done.stdout", True),
        ("git commit -m {}", "[main 1a2b3c4] 100\n 1 file changed\n", "", True),
        ("git commit -m {}", "[main 1a2b3c4] 100\n 1 file changed\n", "check_output(command)", False),
        ("python apply_tax.py {}", "119\n", "", False),
        ("curl shop/{} | tee order", '{"paid": 3}', "", False),
    ],
)
def test_the_output_of_a_command_is_not_invented(line, stdout, code, is_acknowledged):
    step = gave(command(line.format(100)), {"pid": 1}, [{"use": "communicate", "stdout": stdout, "status": 0}])

    report = report_of(fork(step, code=code), command(line.format(55)))

    assert report.verdict == ("forked" if is_acknowledged else "stopped")
    assert report.next_flag.startswith("--set '1.output=") != is_acknowledged
    assert report_of(fork(step, code=code, edited=[1]), command(line.format(55))).verdict == "forked"
    last_event = fork(step, code=code).verify(1, "stdin", "a", "b")[-1]
    assert isinstance(last_event, events.Acknowledged) == is_acknowledged


@pytest.mark.parametrize(("result", "expected"), [("Mail sent.", "Answer 1"), ({"left": 20}, "Stop"), (20, "Stop")])
def test_the_result_of_a_tool_that_cannot_run_is_not_invented(result, expected):
    engine = fork(gave(tool("send_mail", {"amount": 100}), result, effects=True))
    assert decide(engine, tool("send_mail", {"amount": 55})) == [expected]


@pytest.mark.parametrize(
    ("old", "new", "is_acknowledged"),
    [
        (request("DELETE /orders/7"), request("DELETE /orders/8"), True),
        (request("POST /v1/refunds", {"n": 1}), request("POST /v2/refunds", {"n": 1}), False),
        (request("POST /refunds", {"n": 1}), request("POST /charges", {"n": 1}), False),
        (request("POST /refunds", {"n": 1}), request("POST /refunds", {"count": 1}), False),
        (request("POST /rpc", {"method": "refund"}), request("POST /rpc", {"method": "charge"}), False),
        (
            request("POST /rpc", {"method": "getOrder", "n": 1}),
            request("POST /rpc", {"method": "getOrder", "n": 2}),
            False,
        ),
        (
            request("POST /gql", {"query": "mutation { a(n: 1) }"}),
            request("POST /gql", {"query": "mutation { a(n: 2) }"}),
            True,
        ),
        (
            request("POST /gql", {"query": "mutation { a(n: 1) }"}),
            request("POST /gql", {"query": "mutation { b(n: 1) }"}),
            False,
        ),
        (request("POST /gql", {"query": "{ a(n: 1) }"}), request("POST /gql", {"query": "{ a(n: 2) }"}), False),
        (query("insert into refunds values (%s)", 1), query("insert into refunds values (%s)", 2), True),
        (
            query("insert into refunds values (1, 'a')"),
            query("insert into refunds values (-2, 'it''s'), (3, null)"),
            True,
        ),
        (query("update refunds set a = 1"), query("update refunds set b = 1"), False),
        (query("update refunds set a = a + 1"), query("update refunds set a = a - 1"), False),
        (query("select refund(%s)", 1), query("select refund(%s)", 2), False),
        (query("select a from refunds where b = %s", 1), query("select a from refunds where b = %s", 2), False),
        (redis("RPUSH jobs a", "INCR count"), redis("RPUSH jobs b", "INCR count"), True),
        (redis("RPUSH jobs a", "GET a"), redis("RPUSH jobs a", "GET b"), False),
        (redis("RPUSH jobs a", "RPUSH jobs b", "GET a"), redis("RPUSH jobs c", "GET a"), False),
        (redis("INCRBY count 1"), redis("INCRBY count 2"), False),
        (redis("SET lock:1 a NX"), redis("SET lock:2 a NX"), False),
        (command("git commit -m one"), command("git commit -m 'and two'"), True),
        (command("git commit -m one"), command("git commit --amend one"), False),
        (command("echo 100 | mail -s Refund ann"), command("echo 55 | mail -s Refund ann"), True),
        (command("python send_refund.py 100"), command("python send_refund.py 55"), True),
        (command("grep -q commit a"), command("grep -q commit b"), False),
        (command("aws s3 cp - s3://orders/1"), command("aws s3 cp - s3://orders/2"), True),
        (command("python refund_lookup.py 1"), command("python refund_lookup.py 2"), False),
        (command("git log commit a"), command("git log commit b"), False),
        (command("touch a && cat a"), command("touch b && cat b"), False),
        (command("python -c 'save(1)'"), command("python -c 'save(2)'"), False),
    ],
)
def test_only_a_write_of_the_same_form_is_acknowledged(old, new, is_acknowledged):
    step = answered(old, {"id": "a1"}) if old.kind == "http" else gave(old, {"pid": 1})
    assert decide(fork(step), new) == ["Answer 1" if is_acknowledged else "Stop"]


@pytest.mark.parametrize(
    ("sql", "row", "expected"),
    [
        ("insert into refunds values (%s) returning id, amount", {"id": 100, "amount": "100.00"}, [100, "55"]),
        ("insert into refunds values (%s) returning *", {"state": "new", "amount": 100}, ["new", 55]),
        ("insert into refunds values (%s) returning id, tax", {"id": 3, "tax": 19}, None),
        ("update refunds set amount = %s returning id, amount", {"id": 3, "amount": 100}, [3, 55]),
        ("update refunds set balance = balance - %s returning balance", {"balance": 20}, None),
        ("insert into refunds values (%s) on conflict (a) do update set n = n + 1 returning n", {"n": 4}, None),
    ],
)
def test_returned_rows_are_given_only_if_they_hold_no_other_data(sql, row, expected):
    step = gave(query(sql, 100), {"columns": list(row), "rows": [list(row.values())]})

    decision = fork(step).decide(query(sql, 55))

    assert (decision.content.function.output["rows"][0] if isinstance(decision, Answer) else None) == expected
    assert step.function.output["rows"] == [list(row.values())]


@pytest.mark.parametrize(
    ("mark", "other_mark", "pack"),
    [("?", "?", list), ("%s", "%s", list), ("$1", "$2", list), ("%(a)s", ":b", lambda row: {"a": row[0], "b": row[1]})],
)
def test_the_rows_that_another_condition_finds_are_not_invented(mark, other_mark, pack):
    def update(*row):
        call = query(f"update refunds set note = 'where', amount = {mark} where email = {other_mark} returning id")
        return replace(call, input=call.input | {"parameters": pack(row)})

    engine = fork(gave(update(100, "ann"), {"columns": ["id"], "rows": [[7]]}))

    assert decide(engine, update(100, "bob"), update(55, "ann")) == ["Stop", "Answer 1"]


@pytest.mark.parametrize(
    ("changed", "unchanged"), [({"rowcount": 1}, {"rowcount": 0}), ({"status": "UPDATE 10"}, {"status": "UPDATE 0"})]
)
def test_the_count_of_another_condition_is_doubted_and_never_zero(changed, unchanged):
    def debit(amount, least):
        return query("update refunds set balance = balance - %s where balance >= %s", amount, least)

    assert decide(fork(gave(debit(100, 100), unchanged)), debit(55, 55)) == ["Stop"]
    assert not report_of(fork(gave(debit(100, 100), changed)), debit(55, 100)).warnings
    [warning] = report_of(fork(gave(debit(100, 100), changed)), debit(500, 500)).warnings
    assert "recorded rowcount" in warning
    assert decide(fork(gave(debit(100, 100), changed), code="if cursor.rowcount:"), debit(500, 500)) == ["Stop"]


@pytest.mark.parametrize(
    ("inner", "name", "kind", "hides_writes"),
    [
        ("POST /refunds", "act", "tool", True),
        ("POST /search", "act", "tool", False),
        ("GET /orders", "never_recorded", "tool", True),
        ("GET /orders", "never_recorded", "human", False),
    ],
)
def test_the_effects_of_a_stubbed_tool_are_unknown_unless_it_only_read(inner, name, kind, hides_writes):
    steps = gave(tool("act", {"amount": 100})), replace(answered(request(inner), {"id": 1}), parent=1)

    assert not report_of(fork(*steps, stubs={name: 1}), tool("act", {"amount": 100})).hidden_effects
    report = report_of(fork(*steps, stubs={name: 1}), tool(name, {"amount": 900}, kind=kind))

    with pytest.raises(HiddenEffects, match=name) if hides_writes else nullcontext():
        assert not report.effects


def test_one_more_write_is_acknowledged_and_committed_but_one_more_read_is_not():
    insert, select = query("insert into refunds values (%s)", 1), query("select a from refunds")
    engine = fork(gave(insert, {}), gave(query("COMMIT"), {}), gave(select, {}))

    answers = decide(engine, select, select, insert, query("COMMIT"), insert, query("COMMIT"))

    assert answers == ["Answer 3", "Stop", "Answer 1", "Answer 2", "Answer 1", "Answer"]


def test_the_report_names_what_may_follow_from_the_old_values():
    refund = answered(request("POST /refunds", {"amount": 100}), {"id": 1, "amount": 100, "balance": 20})

    report = report_of(fork(refund, stubs={"GET /typo": 1}), request("POST /refunds", {"amount": 55}))

    effect = ReportedStep(1, "http", "POST /refunds", {}, {"body": {"amount": 55, "balance": 20}})
    report.behaviour = lambda: Behaviour(effects=[effect])
    assert report.effects[0].output["body"] == {
        "amount": 55,
        "balance": "unknown, since it was recorded for other values",
    }
    for warning, words in zip(report.warnings, ("recorded balance", "GET /typo"), strict=True):
        assert words in warning


@pytest.mark.parametrize(
    ("line", "answer", "flag"),
    [
        ("GET /v1/refunds/total", {"sum": 130}, ["--set", '2.output.body={"sum": 130}']),
        ("GET /v1/orders/1", {"refunded": 100}, ["--set", '2.output.body={"refunded": 100}']),
        ("POST /v1/refunds/search", [], ["--set", "2.output.body=[]"]),
        ("GET /v1/policies", {"days": 30}, []),
        ("POST /v1/refunds/notes", {"id": 1}, []),
    ],
)
def test_a_later_read_of_what_a_fork_has_changed_or_not_written_stops_it(line, answer, flag):
    old, new = (request("POST /v1/refunds", {"amount": amount}) for amount in (100, 55))
    steps = answered(old, {"id": 1}), answered(request(line), answer)

    report = report_of(fork(*steps), new, request(line))

    assert (bool(report.inconclusive), shlex.split(report.next_flag)) == (bool(flag), flag)
    assert shlex.split(report_of(fork(*steps), request(line)).next_flag) == flag * ("refunds" in line)
    assert report_of(fork(*steps), old, request(line)).verdict == "forked"
    assert report_of(fork(*steps, edited=[2]), new, request(line)).verdict == "forked"


BY_KEY = 'SELECT refunds.id, refunds."note" AS refunds_note, amount FROM refunds WHERE id = %s::INTEGER LIMIT 21'
BY_ORDER = "select note from refunds where order_id = %s"


@pytest.mark.parametrize(
    ("sql", "value", "rows", "expected"),
    [
        (BY_KEY, 7, [[7, "Too late", "100.00"]], [[7, "On time", "55"]]),
        (BY_KEY, 8, [[8, "Too late", "100.00"]], [[8, "Too late", "100.00"]]),
        (BY_KEY, 7, [[7, "TOO LATE", "100.00"]], None),
        (BY_ORDER + " order by id", "A-1", [["Broken"], ["Too late"]], [["Broken"], ["On time"]]),
        (BY_ORDER, "A-2", [], []),
        (BY_ORDER, "a-1", [["Too late"]], None),
        (BY_ORDER, "A-1", [["Too late"], ["Too late"]], None),
        (BY_ORDER + " limit 1", "A-1", [["Too late"]], None),
        (BY_ORDER + " order by amount", "A-1", [["Broken"], ["Too late"]], None),
        ("select id from refunds where amount = %s", 55, [], None),
        ("select id from refunds where customer = %s", "Ann", [], None),
        ("select note, tax from refunds where id = %s", 7, [["Too late", 19]], None),
        ("select sum(amount) from refunds where id = %s", 7, [[100]], None),
    ],
)
def test_a_query_gets_todays_values_in_a_row_that_the_fork_has_written(sql, value, rows, expected):
    insert = "insert into refunds (order_id, note, amount) values ('A-1', %s, %s) returning id"
    step = gave(query(insert, "Too late", 100), {"columns": ["id"], "rows": [[7]]})
    engine = fork(step, gave(query(sql, value), {"columns": [], "rows": rows}))
    engine.decide(query(insert, "On time", 55))

    decision = engine.decide(query(sql, value))

    assert (None if isinstance(decision, Stop) else decision.content.function.output["rows"]) == expected


@pytest.mark.parametrize(
    ("recorded_notes", "notes", "expected"),
    [("a", "b", "b"), ("aa", "ba", "a"), ("aa", "bc", "c"), ("aa", "b", None), ("a", "bc", None)],
)
def test_a_row_that_was_read_before_it_was_updated_has_the_latest_value(recorded_notes, notes, expected):
    def update(note):
        return query("update refunds set note = %s where id = 7", note)

    select = query(BY_KEY, 7)
    first, last = (gave(select, {"rows": [[7, note, 100]]}) for note in ("", "a"))
    engine = fork(first, *(gave(update(note), {"rowcount": 1}) for note in recorded_notes), last)

    *_, decision = map(engine.decide, [select, *map(update, notes), select])

    assert (None if isinstance(decision, Stop) else decision.content.function.output["rows"][0][1]) == expected


@pytest.mark.parametrize(
    ("today", "loaded", "expected"),
    [
        ({"answer": "On time", "tries": 1}, ["Hello", "Too late"], ["Hello", "On time"]),
        ({"answer": "On time", "tries": 1}, ["Too late", "Too late"], None),
        ({"answer": "On time", "tries": 2}, ["Too late"], None),
        ({"answer": ["On time"], "tries": 1}, ["Too late"], None),
    ],
)
def test_a_checkpoint_is_loaded_with_todays_texts_or_stops_the_fork(today, loaded, expected):
    save, load = (tool(f"{name} checkpoint", {"thread_id": "t"}, kind="db") for name in ("SAVE", "LOAD"))
    engine = fork(replace(gave(save, {}), details={"answer": "Too late", "tries": 1}), gave(load, {"result": loaded}))
    engine.decide(replace(save, details=today))

    decision = engine.decide(load)

    assert (None if isinstance(decision, Stop) else decision.content.function.output["result"]) == expected


def test_a_tool_whose_skipped_body_joins_a_changed_table_stops_a_fork():
    insert, join = "insert into refunds values (%s)", query("select sum(a) from orders join refunds")
    inner = gave(replace(join, name="SELECT orders"), {"columns": ["sum"], "rows": [[130]]})
    engine = fork(gave(query(insert, 100), {}), gave(tool("total"), 130), replace(inner, parent=2))

    assert report_of(engine, query(insert, 55), tool("total")).next_flag == "--set 2.output=130"


@pytest.mark.parametrize(
    ("fields", "inner", "options", "expected"),
    [
        ({}, request("POST /refunds"), {"has_kernel_isolation": True}, RunBody),
        ({}, request("POST /refunds"), {}, Stop),
        ({}, request("GET /orders"), {"has_kernel_isolation": True}, Stop),
        ({"effects": True}, request("POST /refunds"), {}, Stop),
        ({"effects": True, "unhooked": ["smtplib"]}, None, {"has_kernel_isolation": True}, Answer),
        ({"effects": True, "unhooked": ["smtplib"], "fingerprint": "old"}, None, {"has_changed": True}, Stop),
    ],
)
def test_a_tool_with_other_arguments_runs_if_it_wrote(fields, inner, options, expected):
    steps = [gave(tool("refund", {"amount": 100}), {"sent": 100}, **fields)]
    steps += [replace(answered(inner, {}), parent=1)] if inner else []

    decision = fork(*steps, **options).decide(tool("refund", {"amount": 55}, code="new"))

    assert type(decision) is expected
    assert expected is not Answer or decision.content.function.output == {"sent": 55}


@pytest.mark.parametrize(
    ("call", "flag"),
    [
        (tool("lookup", {"order": 2}), ["--stub", 'lookup={"note": "it\'s $HOME"}']),
        (request("GET /orders/2"), ["--stub", 'GET /orders/2={"total": 55}']),
        (query("select total, r.fee as f from refunds r"), ["--stub", 'SELECT refunds=[{"total": 55, "f": null}]']),
        (query("select total + 1 from refunds"), ["--stub", "SELECT refunds=[[null]]"]),
        (request("GET /orders(id=2)"), ["--stub", 'GET /orders(id=2)={"total": 55}']),
        (query("show tables"), ["--stub", "SHOW refunds=[]"]),
        (query("delete from refunds"), ["--stub", "DELETE refunds=1"]),
        (chat("Other."), ["--keep-answers"]),
        (command("ls"), []),
    ],
)
def test_a_stopped_fork_gives_the_flag_that_carries_it_on(call, flag):
    steps = (
        gave(tool("lookup", {"order": 1}), {"note": "it's $HOME"}),
        answered(request("GET /orders/1"), {"total": 55}),
        gave(query("select total from refunds"), {"columns": ["total"], "rows": [[55]]}),
        chat("First."),
    )
    report = report_of(fork(*steps), call)

    assert (report.verdict, shlex.split(report.next_flag)) == ("stopped", flag)
    if flag[:1] == ["--stub"]:
        [stub] = ForkOptions.parse(stubs=flag[1:]).stubs
        assert report_of(fork(*steps, stubs={stub.name: stub.result}), call).verdict == "forked"


def test_one_more_model_request_goes_live_without_the_recorded_ones():
    calls = chat("First."), chat("Second."), tool("save")
    assert report_of(fork(*calls), *calls, chat("First!")).next_flag == "--live-from 3"


@pytest.mark.parametrize("stub", ["text", 3, [1], [[1]], [{"a": 1}], [{"a": 1, "b": 2}, {"a": 1}]])
def test_a_stub_that_does_not_fit_its_query_is_refused(stub):
    report = report_of(fork(stubs={"SELECT refunds": stub}), query("select a, b from refunds"))
    assert (report.verdict, "does not fit" in report.divergences[0].reason) == ("incomplete", True)


def test_a_kept_answer_is_streamed_if_the_request_now_asks_for_that():
    step = recorded(old := chat("Hi."))
    reply = traced_chat("Hi.").exchange.reply
    step.http.response, step.http.chunks = responses.respond(old.input["url"], json.loads(old.body), reply)
    engine = wire_engine(step, fork=ForkPlan(keeps_answers=True))

    http = engine.decide(chat("Hello.", stream=True)).content.http

    assert http.response_header("content-type").startswith("text/event-stream")
    assert exchange.parse(http).reply.messages[0]["parts"] == reply.messages[0]["parts"]
    assert decide(engine, chat("Once more.")) == ["Stop"]


def test_only_tokens_that_probes_found_volatile_may_differ():
    def engine():
        return fork(answered(request("GET /a?q=order+5+ab12cd34"), {}), probe=ProbePlan("", volatile={1: ["ab12cd34"]}))

    assert decide(engine(), request("GET /a?q=order+5+ffe01234")) == ["Answer 1"]
    assert decide(engine(), request("GET /a?q=order+7+ffe01234")) == ["Stop"]
