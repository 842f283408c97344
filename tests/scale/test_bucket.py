import json
import random
import threading

import httpx
import pytest

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.project import store_location
from otel_agent_replay.store import backends, maintenance
from otel_agent_replay.store.reader import StoreReader
from otel_agent_replay.store.snapshot import Snapshot
from otel_agent_replay.store.writer import StoreWriter
from tests.governance.histories import faults, otr, random_history, run, secret, trace
from tests.governance.test_erasure import all_content
from tests.store.samples import put, query, request
from tests.store.test_stale_columns import assert_read_alike, other_version, stale_files
from tests.support import workload
from tests.support.server import otr_serve

pytestmark = pytest.mark.scale


def test_every_command_works_on_a_bucket(project, bucket, tmp_path):
    project.agent("print(ask('Refund order 7.'))")
    recorded = project.record()
    assert len(recorded.stderr.splitlines()) == 1, recorded.stderr
    project.env["XDG_STATE_HOME"] = str(tmp_path / "another machine")
    (found,) = project.runs()
    assert project.replay().stdout == recorded.stdout
    assert project.show()["fidelity"] == "exact"
    project.otr("script", "--last", "-o", tmp_path / "replay.py")
    project.otr("diff", found["trace_id"], found["trace_id"])
    project.otr("export", "--last", "--evidence", "-o", tmp_path / "run.json")
    project.otr("verify", "--evidence", tmp_path / "run.json")
    project.otr("import", tmp_path / "run.json")
    project.otr("token", "create", "ci", "--role", "write")
    assert "ci" in project.otr("token", "list").stdout
    for words in (["compact"], ["check"], ["checkpoint", "-o", tmp_path / "checkpoint.json"]):
        project.otr(*words)
    assert project.sql("select count(*) as n from model_calls") == [{"n": 1}]
    project.otr("erase", "--last", "--yes")
    assert {"replay", "show", "export", "erase"} <= {row["action"] for row in project.sql("from audit")}
    assert project.otr("verify", "--checkpoint", tmp_path / "checkpoint.json").stdout.startswith("intact: 0 records")
    assert not project.store.exists()


def test_the_spans_of_another_version_are_updated(bucket):
    store_path = store_location.locate(bucket)
    with other_version():
        put(store_path, *run(2))
    assert_read_alike(store_path, count=1)
    assert stale_files(store_path) == [] and faults(bucket) == []


def test_honest_use_verifies_and_an_erased_run_is_in_no_object(s3, bucket, tmp_path):
    store_path = store_location.locate(bucket)
    for _ in random_history(store_path, 2, moves=8):
        assert faults(bucket) == []
    put(store_path, *run(100), *run(101))
    maintenance.compact(store_path)
    otr(bucket, "erase", "--trace-id", trace(100), "--yes")
    s3.files().get(bucket, str(copy := tmp_path / "copy"), recursive=True)
    assert secret(101) in all_content(copy)
    assert secret(100) not in all_content(copy)
    assert faults(copy) == []  # An auditor may take the objects home.

    with Snapshot(store_path) as now:
        s3.files().pipe_file(f"{bucket}/{now.files[-1]}", b"other")
    assert now.files[-1] in faults(bucket)[0]


def test_of_two_who_hold_one_ledger_neither_loses_an_entry(bucket):
    """As when a lease has run out during a pause."""
    store_path = store_location.locate(bucket)

    def write(first):
        with StoreWriter(store_path) as writer:
            backend.delete(f"ledgers/{name}/writer.lock")
            both.wait()
            for number in range(first, first + 10):
                writer.append(request(*run(number)), "received")

    put(store_path, *run(1))
    backend, both = backends.for_store(store_path), threading.Barrier(2)
    (name,) = backend.list_names("ledgers")
    threads = [threading.Thread(target=write, args=(first,)) for first in (100, 200)]
    threads[0].start()
    while not both.n_waiting:
        threads[0].join(0.01)
    threads[1].start()
    for thread in threads:
        thread.join()
    assert backend.list_names("ledgers") == [name]
    assert query(store_path, "select count(*) from stored.spans") == [(63,)]
    assert faults(bucket) == []


def test_a_listing_is_read_past_its_first_page(s3, bucket):
    put(store_location.locate(bucket), *run(1))
    s3.files().pipe({f"{bucket}/spans/z{number:04d}.parquet": b"" for number in range(1100)})
    assert json.loads(otr(bucket, "verify", "--json", status=1).stdout)["fault_count"] == 1100


def test_an_outage_gets_a_status_that_senders_retry(s3, bucket):
    def send(number):
        options = {"headers": {"content-type": "application/x-protobuf"}, "trust_env": False, "timeout": 60}
        return httpx.post(f"{server.http}/v1/traces", content=request(*run(number)).SerializeToString(), **options)

    with otr_serve(bucket) as server:
        assert send(1).status_code == 200
        with s3.paused():
            assert send(2).status_code == 503
        assert send(2).status_code == 200
    assert query(store_location.locate(bucket), "select count(*) from spans") == [(6,)]
    assert faults(bucket) == []


def test_showing_a_run_fetches_little_of_the_bucket(s3, bucket, project):
    store_path = store_location.locate(bucket)
    with StoreWriter(store_path) as writer:
        for batch in workload.batches(workload.spans(1000)):
            writer.append(batch, "received")
    maintenance.compact(store_path)
    trace_id, _ = random.Random(0).choice(StoreReader(store_path).find_runs("true"))
    with s3.metered() as (project.env["AWS_ENDPOINT_URL"], sizes):
        assert len(project.show("--trace-id", trace_id)["steps"]) == 19
    assert 0 < sum(sizes) < maintenance.store_size(store_path).size / 4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"OTR_STORE": "s3://missing/otr"}, "bucket does not exist"),
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "your credentials"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "your credentials"),
    ],
)
def test_a_bucket_that_cannot_be_used_is_named_and_the_recording_waits(project, bucket, change, cause):
    working = dict(project.env)
    project.env |= change
    project.agent("print(1)")
    assert "waits on this machine" in project.record().stderr
    message = project.otr("ls", status=2).stderr
    assert cause in message
    assert len(message.splitlines()) == 1
    project.env = working
    assert len(project.runs()) == ("OTR_STORE" not in change)


@pytest.mark.parametrize("is_new", [True, False], ids=["new store", "existing store"])
def test_nothing_is_stored_through_a_client_that_drops_the_condition(s3, bucket, is_new):
    store_path = store_location.locate(bucket)
    if not is_new:
        put(store_path, *run(1))
    before = [path for path in s3.files().find(bucket) if "probe" not in path]
    backends._bucket.cache_clear()
    # What s3fs does with a botocore that does not know the parameter.
    client = backends.for_store(store_path)._s3.s3
    client.meta.events.register(
        "before-sign.s3.PutObject", lambda request, **_: request.headers.__delitem__("If-None-Match")
    )

    with pytest.raises(OtrError, match="ignore If-None-Match"):
        put(store_path, *run(2))

    assert [path for path in s3.files().find(bucket) if "probe" not in path] == before
