"""An arq worker on Redis handles one job. The broker is gone when the job is replayed."""

from contextlib import contextmanager

from tests.support import databases

COMMAND = "arq tasks.Settings"
ENV = {"GREETING": "Hello."}
EDIT = ("Save a note.", "Keep a note.")


@contextmanager
def around(machine):
    broker = databases.redis(machine.top)
    machine.env["REDIS_URL"] = broker.url
    with broker.running():
        yield


def drive(machine):
    machine.run("python", "-c", "import asyncio, tasks; asyncio.run(tasks.send('Remind me to buy milk.'))")
