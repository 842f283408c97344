"""In a fork, each real driver takes a stub for a new query, and the acknowledgement of a changed write."""

from contextlib import nullcontext

import pytest

from otel_agent_replay.runner.forks.options import ForkOptions
from tests.support.in_process import last_run, replay  # noqa: F401

MYSQL = """
import urllib.parse
url = urllib.parse.urlsplit(os.environ["DATABASE_URL"])
login = {"host": url.hostname, "port": url.port, "user": url.username, "password": url.password}
"""
DBAPI = """
def run(sql, *values):
    cursor = db.cursor()
    cursor.execute(sql.replace("?", MARK), values)
    rows = [tuple(row) for row in cursor.fetchall()] if cursor.description else cursor.rowcount
    db.commit()
    return rows
"""
ASYNC = "import asyncio\nloop = asyncio.new_event_loop()\nwait = loop.run_until_complete\n"
DRIVERS = {
    "sqlite3": (None, f"import sqlite3\ndb, MARK = sqlite3.connect('shop.db'), '?'{DBAPI}"),
    "psycopg": ("postgres", f"import psycopg\ndb, MARK = psycopg.connect(os.environ['DATABASE_URL']), '%s'{DBAPI}"),
    "psycopg2": ("postgres", f"import psycopg2\ndb, MARK = psycopg2.connect(os.environ['DATABASE_URL']), '%s'{DBAPI}"),
    "pymysql": (
        "mariadb",
        f"import pymysql{MYSQL}db, MARK = pymysql.connect(**login, database=url.path[1:]), '%s'{DBAPI}",
    ),
    "asyncpg": (
        "postgres",
        f"""{ASYNC}import asyncpg
db = wait(asyncpg.connect(os.environ["DATABASE_URL"]))
def run(sql, *values):
    if sql.startswith(("select", "insert")):
        return [tuple(row) for row in wait(db.fetch(sql.replace("?", "$1"), *values))]
    count = wait(db.execute(sql.replace("?", "$1"), *values)).split()[-1]
    return int(count) if count.isdigit() else -1
""",
    ),
    "sqlalchemy-asyncpg": (
        "postgres",
        f"""{ASYNC}from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine
engine = create_async_engine("postgresql+asyncpg:" + os.environ["DATABASE_URL"].partition(":")[2])
async def execute(sql, *values):
    async with engine.begin() as db:
        result = await db.execute(text(sql.replace("?", ":v")), dict(zip("v", values)))
        return [tuple(row) for row in result] if result.returns_rows else result.rowcount
def run(*statement):
    return wait(execute(*statement))
""",
    ),
    "aiomysql": (
        "mariadb",
        f"""{ASYNC}import aiomysql{MYSQL}
db = wait(aiomysql.connect(**login, db=url.path[1:], loop=loop)._coro)
async def execute(sql, *values):
    async with db.cursor() as cursor:
        await cursor.execute(sql.replace("?", "%s"), values)
        return list(await cursor.fetchall()) if cursor.description else cursor.rowcount
def run(*statement):
    return wait(execute(*statement))
""",
    ),
}


@pytest.mark.parametrize(
    "driver", ["sqlite3", *(pytest.param(name, marks=pytest.mark.slow) for name in DRIVERS if name != "sqlite3")]
)
def test_sql(project, replay, request, driver):  # noqa: F811
    server, prelude = DRIVERS[driver]
    running = request.getfixturevalue(server).running() if server else nullcontext()
    project.agent(f"""{prelude}
run("create temporary table paid (amount integer)")
print(run("insert into paid values (?) returning amount", 100))
print(run("select amount from paid"))
""")
    with running:
        project.record()
    project.edit("agent.py", ", 100))", ", 55))\nprint(run('delete from paid where amount = ?', 1))")
    project.edit("agent.py", "select amount", "select amount, fee, note")

    stubs = {
        "DELETE paid": 2,
        "SELECT paid": [{"note": "it's", "amount": 7, "fee": 1.5}, {"note": None, "amount": 8, "fee": 2.5}],
    }
    forked = replay(ForkOptions.parse(stubs=stubs, is_stored=False))

    assert (forked.report["verdict"], forked.report["inconclusive"]) == ("forked", "")
    assert forked.stdout == '[(55,)]\n2\n[(7, 1.5, "it\'s"), (8, 2.5, None)]\n'
    assert [effect["name"] for effect in forked.report["effects"]][-2:] == ["INSERT paid", "DELETE paid"]


@pytest.mark.parametrize(
    "driver", ["sqlite3", *(pytest.param(n, marks=pytest.mark.slow) for n in ("asyncpg", "pymysql"))]
)
def test_an_added_column(project, replay, request, driver):  # noqa: F811
    server, prelude = DRIVERS[driver]
    project.agent(f"""{prelude}
run("create temporary table paid (amount decimal(5, 2), day date, rush boolean)")
run("insert into paid values (1.50, '2026-12-25', true), (2.25, null, false)")
for least in (0, 2, 3):
    print([row[-3:] + row[:-3] for row in run("select amount, day, rush from paid where amount > ?", least)])
""")
    with request.getfixturevalue(server).running() if server else nullcontext():
        recorded = project.record().stdout
    project.edit("agent.py", "select amount", "select note, amount")

    forked = replay(ForkOptions.parse(stubs={"SELECT paid": {"note": "new"}}, is_stored=False))

    assert forked.stdout.count(", 'new')") == 3 and forked.stdout.replace(", 'new')", ")") == recorded


@pytest.mark.slow
def test_redis(project, replay, redis):  # noqa: F811
    project.agent("""
        import redis
        db = redis.from_url(os.environ["DATABASE_URL"])
        print(db.rpush("jobs", "100"), db.get("a"))
    """)
    with redis.running():
        project.record()
    project.edit("agent.py", '"100"), db.get("a")', '"55"), db.get("b")')

    forked = replay(ForkOptions.parse(stubs={"GET b": "x"}, is_stored=False))

    assert forked.stdout == "1 b'x'\n"
    assert forked.report["effects"][0]["input"]["command"] == ["RPUSH", "jobs", "55"]


@pytest.mark.slow
def test_mongodb(project, replay, mongodb):  # noqa: F811
    project.agent("""
        import pymongo
        paid = pymongo.MongoClient(os.environ["DATABASE_URL"]).shop.forked
        print(paid.insert_one({"amount": 100}).acknowledged, list(paid.find({"a": 1})))
    """)
    project.record()
    project.edit("agent.py", '100}).acknowledged, list(paid.find({"a": 1', '55}).acknowledged, list(paid.find({"a": 2')

    forked = replay(ForkOptions.parse(stubs={"find forked": [{"a": 2}]}, is_stored=False))

    assert forked.stdout == "True [{'a': 2}]\n"
    assert forked.report["effects"][0]["input"]["command"]["documents"][0]["amount"] == 55
