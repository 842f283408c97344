"""A Celery worker on Redis handles one job. The broker is gone when the job is replayed."""

from contextlib import contextmanager

from tests.support import databases

COMMAND = "celery -A tasks worker --loglevel=INFO -c 1"
ENV = {"C_FORCE_ROOT": "1"}
EDIT = ("Save a note.", "Keep a note.")


@contextmanager
def around(machine):
    broker = databases.redis(machine.top)
    machine.env["REDIS_URL"] = broker.url
    with broker.running():
        yield


def drive(machine):
    machine.run("python", "-c", "import tasks; tasks.handle.delay('Remind me to buy milk.').get(timeout=60)")
