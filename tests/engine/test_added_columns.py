"""A stub of new columns gets the recorded rows only of a query that chose the same ones."""

import pytest

from otel_agent_replay.engine.forks.stubs import rows_of
from tests.engine.test_fork_answers import fork, gave, query, report_of

STUB = {"SELECT refunds": {"fee": 2}}


def totals(statement, *parameters, rows):
    return gave(query(statement, *parameters), {"columns": ["total"], "rows": rows})


def test_each_query_gets_its_own_rows_in_turn():
    old, new = "select total from refunds where id = %s", "SELECT fee, total FROM refunds WHERE id = %s"
    engine = fork(totals(old, 1, rows=[[5]]), totals(old, 2, rows=[]), totals(old, 1, rows=[[6], [7]]), stubs=STUB)

    answers = [rows_of(engine.decide(query(new, key)).content.function) for key in (2, 1, 1)]

    assert answers == [[], [[2, 5]], [[2, 6], [2, 7]]]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("select total from refunds where id = 1", "select total, fee from refunds where id = 2", "list of rows"),
        ("select total from refunds where n = 'a'", "select total, fee from refunds where n = 'A'", "list of rows"),
        ("select distinct total from refunds", "select distinct total, fee from refunds", "list of rows"),
        ("select total from refunds order by 1", "select fee, total from refunds order by 1", "list of rows"),
        ("select * from refunds", "select *, fee from refunds", "list of rows"),
        ("select total from refunds", "select total * 2 as total, fee from refunds", "no value for total"),
    ],
)
def test_no_recorded_value_is_given_for_another(old, new, reason):
    report = report_of(fork(totals(old, rows=[[5]]), stubs=STUB), query(new))

    assert report.verdict == "incomplete" and reason in report.divergences[0].reason
