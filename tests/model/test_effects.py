"""Which database calls are reads, whose answers may stand in for a later call."""

import pytest

from otel_agent_replay.model.effects import is_cacheable


@pytest.mark.parametrize(
    ("sql", "is_read"),
    [
        ("SELECT `into`, `delete` FROM item WHERE note = 'update it''s set'", True),
        ("select * from item for update", True),
        ("select * from item for no key update offset 1", True),
        ("desc item", True),
        ("set names utf8mb4", True),
        ("replace into item values (1)", False),
        ("call restock(1)", False),
        ("with old as (select 1) update item as i join old set price = 1", False),
        ("with old as (select 1) delete i from item i join old", False),
        ("select * from item into outfile 'items'", False),
        ("select next value for numbers", False),
        ("select get_lock('a', 1)", False),
        ("/*!40101 drop table item */", False),
        ("set global max_connections = 1", False),
        ("set password = 'a'", False),
        ("set statement max_statement_time = 1 for truncate item", False),
        ("reset master", False),
        ('FETCH FORWARD 3 FROM "pages"', False),
    ],
)
def test_sql(sql, is_read):
    assert is_cacheable("db", sql.split()[0].upper(), {"sql": sql}, b"") is is_read


@pytest.mark.parametrize(
    ("command", "is_read"),
    [
        ({"find": "item"}, True),
        ({"getMore": 1}, True),
        ({"aggregate": "item", "pipeline": [{"$match": {}}]}, True),
        ({"aggregate": "item", "pipeline": [{"$match": {}}, {"$out": "copy"}]}, False),
        ({"aggregate": "item", "pipeline": [{"$merge": {"into": "copy"}}]}, False),
        *(({name: "item"}, False) for name in "findAndModify reIndex mapReduce bulkWrite commitTransaction".split()),
    ],
)
def test_mongodb(command, is_read):
    assert is_cacheable("db", f"{next(iter(command))} item", {"command": command, "driver": "pymongo"}, b"") is is_read
