import os
import signal
import socket
import threading

import click
import redis
import structlog

from ticket_worker.handling import Handler, Job
from ticket_worker.settings import Settings

log = structlog.get_logger()


@click.command()
@click.option("--queue", envvar="WORKER_QUEUE", required=True)
@click.option("--burst", is_flag=True, help="Stop when the queue is empty.")
def main(queue, burst):
    settings, stopping = Settings(), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    broker, handler = redis.Redis.from_url(str(settings.redis_url)), Handler(settings)
    broker.sadd("workers", f"{socket.gethostname()}:{os.getpid()}")
    while not stopping.is_set():
        if (item := broker.blpop([queue], timeout=0.1)) is None:
            if burst:
                break
            continue
        job = Job.model_validate_json(item[1])
        with structlog.contextvars.bound_contextvars(job=job.id):
            broker.setex(f"answer:{job.id}", 3600, handler.handle(job))
            log.info("done")
    click.echo("stopped")


main()
