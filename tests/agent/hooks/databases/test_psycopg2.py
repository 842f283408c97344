"""psycopg2, against a real server that is stopped before the replay."""

import psycopg
import pytest

from tests.redact.searching import assert_absent, everything
from tests.support.databases import assert_each_edit_diverges, faithful

pytestmark = pytest.mark.slow


def test_psycopg2_behaves_as_it_does_unrecorded(project, postgres):
    project.agent("""
        import datetime, decimal, pickle, uuid, psycopg2, psycopg2.pool
        import otel_agent_replay as otr
        from psycopg2 import extras, sql
        URL = os.environ["DATABASE_URL"]
        extras.register_uuid()

        try:
            psycopg2.connect(URL, dbname="absent")
        except psycopg2.OperationalError as error:
            print(error, error.pgcode)
        db = psycopg2.connect(URL)
        with db, db.cursor() as cursor:
            cursor.execute('''
                drop table if exists item;
                create table item(id serial primary key, name text unique, price numeric(6, 2), tags text[],
                                  extra jsonb, added timestamptz, key uuid, photo bytea)
            ''')
            print(type(db), type(cursor), db.server_version, db.info.dbname, cursor.statusmessage, db.status)
            added = datetime.datetime(2025, 1, 2, tzinfo=datetime.UTC)
            cursor.executemany(
                "insert into item values (default, %s, %s, %s, %s, %s, %s, %s)",
                ((f"é'{n}", decimal.Decimal(n), ["a"], extras.Json({"n": n}), added, uuid.UUID(int=n), b"\\xff")
                 for n in range(9)),
            )
            print(cursor.rowcount, cursor.statusmessage)
            rows = [("x", 1), ("", None), ("z", 3)]
            insert = "insert into item(name, price) values %s returning id"
            print(extras.execute_values(cursor, insert, rows, fetch=True))
            extras.execute_batch(cursor, "update item set price = 7 where name = %s", [["x"], ["z"]])
            cursor.execute("select photo from item where id in %s", [(1, 2)])
            print(cursor.query, [bytes(photo) for photo, in cursor])
        for factory in (None, extras.RealDictCursor, extras.DictCursor, extras.NamedTupleCursor):
            with db.cursor(cursor_factory=factory) as cursor:
                query = sql.SQL("select id, name, price, tags, extra, added, key from {} where id > %(id)s order by id")
                cursor.execute(query.format(sql.Identifier("item")), {"id": 1})
                print(cursor.description, cursor.rowcount, cursor.fetchone(), cursor.fetchmany(2), [*cursor])
            with db.cursor("pages", cursor_factory=factory, scrollable=True) as pages:
                pages.itersize = 3
                pages.execute("select id, name from item order by id")
                print(pages.fetchone(), pages.scroll(1), pages.fetchmany(2), [*pages], pages.fetchall())

        @otr.tool
        def add(name):
            with pool.getconn() as other:
                other.cursor().execute("insert into item(name) values (%s)", [name])

        pool = psycopg2.pool.ThreadedConnectionPool(1, 3, URL, connection_factory=extras.RealDictConnection)
        cursor = db.cursor()
        cursor.execute("savepoint before")
        for attempt in (lambda: add("x"), lambda: cursor.execute("insert into item(name) values ('x')"),
                        lambda: cursor.execute("select 1"), lambda: cursor.execute("select %s", [object()])):
            try:
                attempt()
            except psycopg2.Error as error:
                print(repr(error), error.pgcode, error.pgerror, error.diag.constraint_name, db.info.transaction_status)
                print(pickle.loads(pickle.dumps(error)).pgcode)
        cursor.execute("rollback to before")
        cursor.callproc("upper", ["a"])
        print(cursor.fetchone(), db.info.transaction_status, db.reset(), db.info.transaction_status)
        db.set_session(readonly=True, autocommit=True)
        cursor.execute("select repeat('x', 3000000)")
        print(len(cursor.fetchone()[0]), db.status)
        other = pool.getconn()
        with other.cursor() as cursor_of_dicts:
            cursor_of_dicts.execute("select count(*) from item")
            print(cursor_of_dicts.fetchall(), pool.putconn(other), other.status)
        try:
            cursor.execute("select pg_terminate_backend(pg_backend_pid())")
        except psycopg2.OperationalError as error:
            print(type(error), db.closed)
    """)
    faithful(project, server=postgres)


def test_secrets_are_redacted_and_changed_code_diverges_without_reaching_the_server(project, postgres):
    project.agent("""
        import io, psycopg2
        from psycopg2 import extras
        URL = os.environ["DATABASE_URL"]
        db = psycopg2.connect(URL)
        cursor = db.cursor()
        cursor.execute("insert into login values (%s, %s, %s)", ("ada", ["a"], "kiwi0"))
        extras.execute_values(cursor, "insert into login(name, tags, pw) values %s", [("bob", ["a", "b"], "kiwi'1")])
        cursor.execute("update login set tags = null where name = %s::jsonb::text", [extras.Json({"n": 1})])
        cursor.execute("select * from login")
        print(cursor.rowcount)
        db.commit()
    """)
    with postgres.running(), psycopg.connect(postgres.url, autocommit=True) as database:
        database.execute("create table login (name text, tags text[], pw text); insert into login(pw) values ('kiwi2')")
        project.record()
        assert_absent(["kiwi"], everything(project.store))
        assert project.replay("--isolation", "guard").report["verdict"] == "identical"
        assert_each_edit_diverges(
            project,
            [
                ('"ada"', '"eve"'),
                ('{"n": 1}', '{"n": 2}'),
                ("db.cursor()", "db.set_session(readonly=True) or db.cursor()"),
                ("db.commit()", "db.rollback()"),
                ("print(cursor.rowcount)", "cursor.copy_from(io.StringIO('a\\t{}\\tb'), 'login')"),
                ("psycopg2.connect(URL)", f"psycopg2.extensions.connection('{postgres.url}x')"),
            ],
        )
        assert database.execute("select count(*) from login").fetchone() == (3,)


def test_what_is_not_recorded_still_works_and_is_never_identical(project, postgres):
    project.agent("""
        import psycopg2.extras
        URL = os.environ["DATABASE_URL"]
        psycopg2.connect(URL).cursor().copy_expert("copy (select 7) to stdout", sys.stdout)
        cursor = psycopg2.connect(URL, connection_factory=psycopg2.extras.LogicalReplicationConnection).cursor()
        cursor.execute("IDENTIFY_SYSTEM")
        print(cursor.fetchone()[-1])
        psycopg2.extras.wait_select(psycopg2.connect(URL, async_=True))
    """)
    with postgres.running():
        recorded = project.record()
    assert recorded.stdout == "7\npostgres\n"
    assert all(name in recorded.stderr for name in ("copy_expert()", "replication", "asynchronous"))
    assert project.replay("--isolation", "guard", status=3).report["verdict"] == "incomplete"
