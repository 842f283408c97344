"""PyMySQL and aiomysql, against a real MariaDB that no replay may reach."""

import pytest

from otel_agent_replay._agent.hooks.databases.mysql_packets import standard_sql
from tests.redact.searching import assert_absent, everything
from tests.support.databases import assert_each_edit_diverges, faithful

LOGIN = """
        import pymysql, urllib.parse
        url = urllib.parse.urlsplit(os.environ["DATABASE_URL"])
        LOGIN = {"host": url.hostname, "port": url.port, "user": url.username, "password": url.password}
"""


@pytest.mark.parametrize(
    ("statement", "standard"),
    [
        (r"select 'it\'s', 'a\\', 'b\nc', '\"'", "select 'it''s', 'a\\', 'b\nc', '\"'"),
        (r'select "a\"b", `c\`', 'select "a""b", `c\\`'),
        ("select '#' # it's\n", "select '#' -- it's\n"),
        (r"like 'a\%'", r"like 'a\%'"),
    ],
)
def test_a_statement_is_recorded_as_standard_sql(statement, standard):
    assert standard_sql(statement) == standard


@pytest.mark.slow
def test_the_drivers_behave_as_they_do_unrecorded(project, mariadb):
    project.agent(
        LOGIN
        + """
        import aiomysql, asyncio, datetime, decimal
        from pymysql import cursors

        for change in ({"database": "absent"}, {"user": "nobody"}):
            try:
                pymysql.connect(**LOGIN | change)
            except pymysql.OperationalError as error:
                print(repr(error))
        db = pymysql.connect(**LOGIN, database="shop", init_command="set time_zone = '+02:00'")
        with db.cursor() as cursor:
            cursor.execute('''
                create or replace table item(id serial, name varchar(20) unique, price decimal(6, 2), extra json,
                    added datetime(6), took time, photo blob, code int(4) zerofill default 7, weight double default 0.1)
            ''')
            cursor.execute("create or replace procedure two(n int) begin select n; select n + 1; end")
            added, took = datetime.datetime(2025, 1, 2, 3, 4, 5, 6), datetime.timedelta(hours=30)
            rows = [(f"é'\\\\{n}", decimal.Decimal(n), json.dumps({"n": n}), added, took, b"\\xff") for n in range(9)]
            insert = "insert into item(name, price, extra, added, took, photo) values (%s, %s, %s, %s, %s, %s)"
            print(cursor.executemany(insert, rows), cursor.lastrowid, db.get_server_info(), db.get_autocommit())
            db.commit()
            print(cursor.callproc("two", [1]), cursor.fetchall(), cursor.nextset(), cursor.fetchall())
            cursor.execute("savepoint here")
            for statement in ("insert into item(id) values (1)", "selec"):
                try:
                    cursor.execute(statement)
                except pymysql.Error as error:
                    print(repr(error), db.open)
            cursor.execute("rollback to here")
            print(cursor.execute("select 1 / 0"), cursor.warning_count, db.show_warnings(), db.ping())
        for cls in (cursors.Cursor, cursors.DictCursor, cursors.SSCursor, cursors.SSDictCursor):
            with db.cursor(cls) as cursor:
                cursor.execute("select * from item a join item b using (name) where a.id > %(id)s", {"id": 1})
                print(cursor.description, cursor.rowcount, cursor.fetchone(), cursor.fetchmany(2))
        for cls in (cursors.Cursor, cursors.SSCursor):
            with db.cursor(cls) as cursor:
                cursor.execute("select seq from seq_1_to_10001")
                print(sum(number for number, in cursor))
        print(db.autocommit(True), db.get_autocommit(), db.select_db("mysql"), db.begin(), db.rollback())
        for _ in range(3):
            try:
                db.cursor().execute("kill connection_id()")
            except pymysql.Error as error:
                print(type(error) is pymysql.InterfaceError, db.open)

        async def main():
            async with aiomysql.create_pool(**LOGIN, db="shop", autocommit=True) as pool:
                async def price(number):
                    async with pool.acquire() as db, db.cursor(aiomysql.DictCursor) as cursor:
                        await cursor.execute("select price, extra from item where id = %s", [number])
                        return await cursor.fetchall()

                print(await asyncio.gather(*map(price, (1, 2, 3))), await price(4))
                try:
                    async with asyncio.timeout(0.2), pool.acquire() as db:
                        await db.query("select sleep(5)")
                except TimeoutError:
                    print("too slow", db.closed)

        asyncio.run(main())
    """
    )
    faithful(project, server=mariadb, replay=("--isolation", "guard"))


@pytest.mark.slow
def test_secrets_are_redacted_and_changed_code_diverges_without_reaching_the_server(project, mariadb):
    project.write(
        "create.py",
        "\n        import os"
        + LOGIN
        + """
        cursor = pymysql.connect(**LOGIN, database="shop", autocommit=True).cursor()
        cursor.execute("create table login (name text, pw text) select 'eve' name, 'kiwi0' pw")
    """,
    )
    project.agent(
        LOGIN
        + """
        db = pymysql.connect(**LOGIN, database="shop")
        cursor = db.cursor()
        cursor.execute("insert into login values (%s, %s)", ("o'hara", "kiwi1"))
        cursor.executemany("insert into login(name, pw) values (%s, %s)", [("a\\\\", "kiwi'2"), ("b", "kiwi3")])
        print(cursor.execute("select * from login"))
        db.commit()
    """
    )
    project.run("python", "create.py")
    project.record()
    assert_absent(["kiwi"], everything(project.store))
    with mariadb.unreached():
        assert project.replay().report["verdict"] == "identical"
        edits = [("o'hara", "o'neil"), ("db.commit()", "db.rollback()"), ('"shop")', '"shop", autocommit=True)')]
        assert_each_edit_diverges(project, edits)
