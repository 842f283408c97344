"""A queue's job is a run, which replays with no worker and no broker."""

import pytest

from tests.support import databases
from tests.support.units import check_script_and_fork, edited, load_runs, recording, replay_run


def variants(usual, *others):
    """The usual one runs with the slow tests, and the others with the public software."""
    return [pytest.param(usual, marks=pytest.mark.slow), *(pytest.param(one, marks=pytest.mark.real) for one in others)]


SENDER = """
    import otel_agent_replay as otr
    from agent import *
    with otr.correlate(**%r):
        print(send("lamp"))
"""
CELERY = """
    from celery import Celery, shared_task
    app = Celery("shop", broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])
    drafts = []

    @app.task(bind=True)
    def draft(self, subject):
        self.update_state(state="DRAFTING", meta={"try": self.request.retries})
        drafts.append(answer := ask(f"Draft a reply on {subject}, in {self.request.id}, unlike {drafts}"))
        print("drafted")
        if not self.request.retries:
            raise self.retry(countdown=0, exc=TimeoutError("busy"))
        return answer

    @shared_task
    def review(text):
        raise ValueError(ask(f"Review {text}"))

    @app.task
    def tidy():
        pass

    def send(subject):
        tidy.delay().get(timeout=60)
        result = (draft.s(subject) | review.s()).apply_async(priority=3)
        return result.parent.get(timeout=60), result.get(timeout=60, propagate=False), result.state, result.id
"""
OTHERS = {
    "rq": (
        "rq.cli worker --url {url}",
        """
        import redis, rq
        queue = rq.Queue(connection=redis.Redis.from_url(os.environ["REDIS_URL"]))

        def draft(subject):
            job = rq.get_current_job()
            job.meta["stage"] = "drafting"
            job.save_meta()
            return ask(f"Draft a reply on {subject}, in {job.id}")

        def send(subject):
            job = queue.enqueue(draft, subject, job_timeout=90)
            return job.id, job.latest_result(timeout=60).return_value
        """,
    ),
    "dramatiq": (
        "dramatiq agent --processes 1 --threads 1 --worker-shutdown-timeout 100",
        """
        import dramatiq
        from dramatiq.brokers.redis import RedisBroker
        from dramatiq.results import Results, backends
        dramatiq.set_broker(broker := RedisBroker(url=os.environ["REDIS_URL"]))
        broker.add_middleware(Results(backend=backends.RedisBackend(url=os.environ["REDIS_URL"])))

        @dramatiq.actor(store_results=True)
        def draft(subject):
            return ask(f"Draft a reply on {subject}")

        def send(subject):
            message = draft.send(subject)
            return message.message_id, message.get_result(block=True, timeout=60_000)
        """,
    ),
    "huey": (
        "huey.bin.huey_consumer agent.huey",
        """
        from huey import RedisHuey
        huey = RedisHuey(url=os.environ["REDIS_URL"])

        @huey.task()
        def draft(subject):
            return ask(f"Draft a reply on {subject}")

        def send(subject):
            result = draft(subject)
            return result.id, result(blocking=True, timeout=60)
        """,
    ),
}


def record_jobs(project, tmp_path, code, worker, **correlation):
    """Returns the sender's run and those of the jobs. The broker has stopped."""
    project.agent(code)
    project.write("send.py", SENDER % (correlation,))
    broker = databases.redis(tmp_path)
    project.env |= {"REDIS_URL": broker.url, "C_FORCE_ROOT": "1"}
    with broker.running(), recording(project, "python", "-m", *worker.format(url=broker.url).split()) as read_log:
        assert "warning" not in project.record(command=("python", "send.py")).stderr
    assert "otr: warning" not in read_log()
    assert not databases.holds_password(project.store)
    sender, *jobs = load_runs(project)
    # The worker's polling is not recorded. RQ's command checks once whether it is suspended.
    assert {step.name for job in jobs for step in job.steps if step.kind == "db" and not step.in_run} <= {
        "MULTI EXISTS"
    }
    return sender, jobs


@pytest.mark.parametrize("pool", variants("prefork", "threads", "solo"))
def test_celery(project, tmp_path, pool):
    worker = f"celery -A agent worker -c 1 -P {pool} --without-mingle --without-gossip"
    sender, jobs = record_jobs(project, tmp_path, CELERY, worker, conversation_id="talk-7")

    endings = [(job.name, job.outcome) for job in jobs]
    assert endings == [("agent.draft", "error"), ("agent.draft", "ok"), ("agent.review", "error")]
    assert {(job.trace_id, job.conversation_id) for job in jobs} == {(sender.trace_id, "talk-7")}
    replay_run(project, jobs[0])
    if pool != "prefork":
        return
    for run in (sender, jobs[1]):
        assert replay_run(project, run).verdict == "identical"
    for run, old, new in (
        (jobs[1], "Draft a", "Write a"),
        (jobs[0], "countdown=0", "countdown=9"),
        (sender, "\n\n@app.task(bind", "\napp.conf.task_routes = {'agent.*': {'queue': 'slow'}}\n@app.task(bind"),
    ):
        with edited(project, "agent.py", old, new):
            replay_run(project, run, status=1)
    assert "agent.review" in project.otr("show", "--trace-id", sender.trace_id, "--span-id", sender.span_id).stdout
    check_script_and_fork(project, jobs[2])


@pytest.mark.parametrize("queue", variants(*OTHERS))
def test_other_queues(project, tmp_path, queue):
    worker, code = OTHERS[queue]
    sender, [job] = record_jobs(project, tmp_path, code, worker)

    assert [step.effects for step in sender.steps if step.name.startswith("enqueue")] == [True]
    assert (job.trace_id == sender.trace_id) == (queue in ("rq", "dramatiq"))
    assert replay_run(project, sender).verdict == replay_run(project, job).verdict == "identical"
    with edited(project, "agent.py", "Draft a", "Write a"):
        replay_run(project, job, status=1)
