"""sqlite3 and aiosqlite."""

from tests.support.databases import faithful


def test_the_driver_behaves_as_it_does_unrecorded(project, isolation):
    project.agent("""
        import asyncio, datetime, sqlite3, aiosqlite

        class Logged(sqlite3.Connection):
            def commit(self):
                print("committing", self.in_transaction)
                super().commit()

        sqlite3.register_converter("day", lambda text: datetime.date.fromisoformat(text.decode()))
        db = sqlite3.connect("shop.db", factory=Logged, detect_types=sqlite3.PARSE_DECLTYPES)
        db.executescript("create table item(id integer primary key, name unique, photo, added day)")
        rows = ((f"item {n}", b"\\xff", "2025-01-02") for n in range(4500))
        print(db.executemany("insert into item(name, photo, added) values (?, ?, ?)", rows).rowcount)
        db.commit()
        cursor = db.execute("select * from item order by id")
        print(isinstance(db, Logged), isinstance(cursor, sqlite3.Cursor), cursor.description)
        print(cursor.fetchone(), cursor.fetchmany(2), next(cursor), sum(row[0] for row in cursor), cursor.fetchall())
        try:
            with db:
                print(db.execute("insert into item(name) values (:name)", {"name": "new"}).lastrowid)
                db.execute("insert into item(name) values ('new')")
        except sqlite3.IntegrityError as error:
            print(repr(error), vars(error), db.in_transaction)
        db.row_factory = sqlite3.Row
        row = db.execute('select name, 1.5 as "odd ""name" from item').fetchone()
        print(type(row), dict(row), row["NAME"])
        db.row_factory = lambda cursor, row: dict(zip([column[0] for column in cursor.description], row))
        cursor = db.execute("delete from item where id < 3 returning id")
        print(cursor.fetchall(), cursor.rowcount, db.total_changes, db.in_transaction)
        db.isolation_level = None
        print(db.in_transaction, len(db.execute("select id from item").fetchmany(-1)))
        cursor.close()
        for late in (cursor.fetchone, db.close, lambda: db.execute("select 1")):
            try:
                late()
            except sqlite3.ProgrammingError as error:
                print(error)

        async def main():
            async with aiosqlite.connect("shop.db") as db:
                db.row_factory = aiosqlite.Row

                async def name(number):
                    async with db.execute("select name from item where id = ?", [number]) as cursor:
                        return [row["name"] async for row in cursor]

                print(await asyncio.gather(*map(name, (5, 6, 7))))
                await db.execute("delete from item")
                await db.commit()

        asyncio.run(main())
    """)
    faithful(project, replay=isolation)


def test_rows_are_fetched_one_at_a_time_and_replayed_as_far_as_they_were_read(project, replay):
    project.agent("""
        import sqlite3, time

        seen = []

        def watch(number):
            seen.append(time.time() and number)
            return [number, float("inf"), b"\\xff", None, 1 / (4321 - number)][number % 5]

        db = sqlite3.connect(":memory:")
        db.create_function("watch", 1, watch)
        numbers = "with recursive n(i) as (select 1 union all select i + 1 from n) select i, watch(i) from n"
        rows = []
        try:
            for row in db.execute(numbers):
                assert len(seen) <= row[0] + 1
                rows.append(row)
        except sqlite3.OperationalError as error:
            print(error, len(rows), rows[:6], rows[-6:])
        db.row_factory = sqlite3.Row
        unread = db.execute(numbers)
        print([next(unread)["i"] for _ in range(50)], bool(fetch("/orders/A-1001")), unread.fetchone()["i"])
        print(len(unread.fetchmany(3)), [next(unread)["i"] for _ in range(7)])
    """)
    faithful(project)

    project.edit("agent.py", "range(7)", "range(8)")

    assert "read more of step" in str(replay(status=1))


def test_steps_are_named_and_a_changed_parameter_diverges(project, replay):
    project.agent("""
        import sqlite3
        db = sqlite3.connect("shop.db")
        db.execute("create table account(name)")
        db.execute("insert into account values (?)", ["Zoë"])
        db.commit()
    """)
    project.record()
    names = [step["name"] for step in project.show()["steps"]]
    assert names == ["CONNECT shop.db (set-up)", "CREATE account", "INSERT account", "COMMIT"]
    attributes = str(project.sql("select attributes from spans where name like '%INSERT%'"))
    assert all(word in attributes for word in ("db.system.name", "db.query.text", "db.operation.name"))

    project.edit("agent.py", "Zoë", "Max")
    assert "Max" in str(replay(status=1).report["divergences"])
    project.edit("agent.py", "Max", "Zoë")
    project.edit("agent.py", "db.commit()", "")
    assert replay(status=1).report["verdict"] == "diverged"


def test_what_is_not_recorded_is_named_and_never_identical(project):
    project.agent("""
        import sqlite3
        db = sqlite3.connect("shop.db")
        db.execute("create table note(text)")
        try:
            db.serialize()
        except OSError:
            pass
    """)
    assert "sqlite3's serialize()" in project.record().stderr
    assert project.replay(status=3).report["verdict"] == "incomplete"


def test_a_librarys_kind_of_string_is_a_parameter_like_any_other(project):
    project.agent("""
        import sqlite3
        from sqlalchemy.sql.elements import quoted_name

        name = quoted_name("Sessions", None)
        name.lower()  # This stores a function in a slot.
        db = sqlite3.connect("shop.db")
        db.execute("create table account(name, password)")
        db.execute("insert into account(name, password) values (?, ?)", (name, quoted_name("hunter" + "2222", None)))
        print(db.execute("select name from account").fetchall())
    """)
    assert project.round_trip().report["verdict"] == "identical"
    assert "hunter2222" not in project.script()

    project.edit("agent.py", "Sessions", "Users")
    assert project.replay(status=1).report["verdict"] == "diverged"
