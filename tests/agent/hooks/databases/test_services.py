"""One request of many replays alone, though an earlier one opened the connections."""

import urllib.request

import pytest

from tests.support.databases import remove_sqlite_files
from tests.support.preloading import preload

ORM = """
    import asyncio, datetime, uuid
    import otel_agent_replay as otr
    from sqlalchemy import JSON, String, create_engine, event, select
    from sqlalchemy.exc import IntegrityError
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
    from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

    class Base(DeclarativeBase):
        pass

    class Note(Base):
        __tablename__ = "note"
        id: Mapped[int] = mapped_column(primary_key=True)
        words: Mapped[str] = mapped_column(String(200), unique=True)
        extra = mapped_column(JSON, default={"a": 1})
        key: Mapped[uuid.UUID] = mapped_column(default=uuid.uuid4)
        saved: Mapped[datetime.datetime] = mapped_column(default=datetime.datetime.now)

    def url(driver):
        rest = "///notes.db" if "sqlite" in driver else os.environ["DATABASE_URL"].partition(":")[2]
        return f"{driver}:{rest}"

    engine = create_engine(url(sys.argv[1]), pool_pre_ping=True)
    async_engine = create_async_engine(url(sys.argv[2]), pool_pre_ping=True)

    @event.listens_for(engine, "connect")
    def greet(connection, _):
        connection.cursor().execute("select 'hello'")

    def work(session, words):
        session.add_all([Note(words=words), Note(words=words + "!")])
        try:
            with session.begin_nested():
                session.add(Note(words=words))
        except IntegrityError as error:
            print(type(error.orig))
        notes = session.scalars(select(Note).order_by(Note.id).execution_options(yield_per=3))
        found = [(note.id, note.words, note.key, note.saved, note.extra) for note in notes]
        session.commit()
        return found

    @otr.agent
    async def handle(number):
        if number == 0:
            Base.metadata.drop_all(engine)
            Base.metadata.create_all(engine)
        with Session(engine) as session:
            found = work(session, ask(f"note {number}"))
        async with AsyncSession(async_engine) as session:
            return found, await session.run_sync(work, f"async {number}")

    async def main():
        for number in range(3):
            await handle(number)
        await async_engine.dispose()

    asyncio.run(main())
"""

DJANGO = """
    import decimal, urllib.parse, uuid, wsgiref.simple_server
    driver, url = sys.argv[1], urllib.parse.urlsplit(os.environ["DATABASE_URL"])
    if driver == "pymysql":
        import pymysql
        pymysql.install_as_MySQLdb()
    elif driver == "psycopg2":
        sys.modules["psycopg"] = None

    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.db import IntegrityError, connection, models, transaction
    from django.http import JsonResponse
    from django.urls import path

    database = {
        "ENGINE": f"django.db.backends.{url.scheme}", "NAME": url.path[1:], "HOST": url.hostname, "PORT": url.port,
        "USER": url.username, "PASSWORD": url.password, "CONN_MAX_AGE": int(sys.argv[2]), "CONN_HEALTH_CHECKS": True,
    }
    settings.configure(DATABASES={"default": database}, ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], DEBUG=True)
    application = get_wsgi_application()

    class Note(models.Model):
        words = models.CharField(max_length=200, unique=True)
        extra = models.JSONField(default=dict)
        key = models.UUIDField(default=uuid.uuid4)
        price = models.DecimalField(max_digits=6, decimal_places=2, default=decimal.Decimal("1.5"))
        saved = models.DateTimeField(auto_now=True)

        class Meta:
            app_label = driver

    def note(request, number):
        if number == 0:
            with connection.schema_editor() as editor:
                editor.create_model(Note)
        words = ask(f"note {number}")
        with transaction.atomic():
            Note.objects.bulk_create([Note(words=words, extra={"n": number}), Note(words=words + "!")])
            try:
                with transaction.atomic():
                    Note.objects.create(words=words)
            except IntegrityError as error:
                cause = repr(error.__cause__)
            Note.objects.select_for_update().get(extra__n=number).save()
        return JsonResponse({"notes": [*Note.objects.order_by("id").values().iterator(chunk_size=3)], "cause": cause})

    urlpatterns = [path("<int:number>", note)]
    with wsgiref.simple_server.make_server("127.0.0.1", 0, application) as server:
        print(server.server_port, flush=True)
        for _ in range(2):
            server.handle_request()
"""


def replay_last_request(project, requests):
    remove_sqlite_files(project)
    runs = project.sql("select trace_id from runs where name like '%handle%' order by started_at")
    assert len(runs) == requests
    return project.replay("--trace-id", runs[-1]["trace_id"]).report


def test_sqlalchemy_on_sqlite(project):
    project.agent(ORM)
    preload(project, "sqlalchemy.orm, sqlalchemy.ext.asyncio")
    assert "warning" not in project.record(command=("python", "agent.py", "sqlite", "sqlite+aiosqlite")).stderr
    assert replay_last_request(project, 3)["verdict"] == "identical"


@pytest.mark.parametrize(
    ("database", "drivers"),
    [
        ("postgres", ("postgresql+psycopg", "postgresql+asyncpg")),
        pytest.param("postgres", ("postgresql+psycopg2", "postgresql+psycopg"), marks=pytest.mark.slow),
        pytest.param("mariadb", ("mysql+pymysql", "mysql+aiomysql"), marks=pytest.mark.slow),
    ],
)
def test_sqlalchemy_on_a_server(project, request, database, drivers):
    project.agent(ORM)
    preload(project, "sqlalchemy.orm, sqlalchemy.ext.asyncio")
    with request.getfixturevalue(database).running():
        recorded = project.record(command=("python", "agent.py", *drivers))
    assert "warning" not in recorded.stderr
    assert replay_last_request(project, 3)["verdict"] == "identical"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("database", "driver", "seconds_kept"),
    [("postgres", "psycopg2", 60), ("postgres", "psycopg", 0), ("mariadb", "pymysql", 60)],
)
def test_a_django_request_whose_connection_was_kept_or_is_its_own(project, request, database, driver, seconds_kept):
    project.agent(DJANGO)
    with request.getfixturevalue(database).running():
        command = "otr", "run", "--", "python", "agent.py", driver, str(seconds_kept)
        with project.start(*command) as service:
            port = service.stdout.readline().strip()
            assert port, service.stderr.read()
            for number in range(2):
                urllib.request.urlopen(f"http://127.0.0.1:{port}/{number}").close()
            assert "warning" not in service.communicate()[1]
    assert project.replay("--isolation", "guard").report["verdict"] == "identical"


def test_connections_that_the_program_opens_lazily_and_a_cursor_that_it_keeps(project, postgres):
    project.agent("""
        import functools, psycopg, sqlite3
        import otel_agent_replay as otr

        @functools.cache
        def cursors():
            local, shared = sqlite3.connect("notes.db"), psycopg.connect(os.environ["DATABASE_URL"])
            local.execute("pragma journal_mode = wal")
            for db in (local, shared):
                db.execute("create table if not exists seen(number int)")
                db.commit()
            return local.cursor(), shared.cursor()

        @otr.agent
        def handle(number):
            for cursor in cursors():
                cursor.execute(f"insert into seen values ({number})")
                cursor.connection.commit()
            return [cursor.execute("select sum(number) from seen").fetchone() for cursor in cursors()]

        for number in range(3):
            handle(number)
    """)
    with postgres.running():
        project.record()
    assert project.sql("select distinct outcome from steps") == [{"outcome": "ok"}]
    assert replay_last_request(project, 3)["verdict"] == "identical"
