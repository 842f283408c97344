"""A background reader leaves an open run's records in the spool, within limits."""

import os

import pytest

from otel_agent_replay._agent.recorder.record_writer import RecordWriter
from otel_agent_replay._agent.recorder.recording import Recording
from otel_agent_replay.ingest.spools.local import ingest_spools
from otel_agent_replay.model.run import RECEIVE
from otel_agent_replay.project.settings import Settings
from otel_agent_replay.spool import holds
from otel_agent_replay.spool.reader import SpoolReader


@pytest.fixture
def recording(tmp_path):
    recording = Recording(tmp_path / "store", ["agent.py"], Settings(), None, None, location=(tmp_path, tmp_path))
    yield recording
    recording.spool.close()


@pytest.fixture
def writer(recording):
    return RecordWriter(recording.spool)


def begin(writer, run, step=None, name="step"):
    record = {"type": "begin", "id": step or run, "entry": None if step else "function", "kind": "tool", "name": name}
    writer.write(record, run_id=run)


def end(writer, run, **fields):
    writer.write({"type": "end", "id": run, **fields}, run_id=run)


def is_held(owner, waits=True):
    with SpoolReader(owner.spool.directory).batch(waits=waits) as batch:
        if has_work := batch.has_work:
            batch.finish([])
    return not has_work and (owner.spool.directory / "current").exists()


def test_a_command_is_held_until_it_exits(recording):
    assert is_held(recording)
    recording.end(0)
    assert not is_held(recording)


def test_a_service_is_held_only_while_a_run_is_open(writer):
    begin(writer, "first")
    begin(writer, "second")
    end(writer, "first")
    assert is_held(writer)
    end(writer, "second")
    assert not is_held(writer)
    begin(writer, "second", "a task that outlived its run")
    assert not is_held(writer)


def test_a_connection_is_not_held_while_it_waits(writer):
    begin(writer, "connection")
    begin(writer, "connection", "1", RECEIVE)
    assert not is_held(writer)
    begin(writer, "connection", "2")
    assert is_held(writer)
    end(writer, "connection", provisional=True)
    assert not is_held(writer)


def test_the_hold_of_a_dead_process_is_ignored(writer):
    begin(writer, "run")
    end(writer, "run")
    holds.add(writer.spool.directory, os.getpid() + 1)

    assert not is_held(writer)


@pytest.mark.parametrize("limit", ["MAX_SECONDS", "MAX_BYTES"])
def test_a_hold_has_limits(recording, monkeypatch, limit):
    assert is_held(recording)
    monkeypatch.setattr(holds, limit, 0)
    assert not is_held(recording)


def test_a_command_that_reads_the_store_does_not_wait(recording):
    assert not is_held(recording, waits=False)


def test_nothing_is_held_once_the_stores_spools_are_large(recording, tmp_path):
    current = recording.spool.directory / "current"
    ingest_spools(tmp_path / "store", waits=True)
    assert current.exists()

    with (recording.spool.directory.parent / "backlog").open("wb") as file:
        file.truncate(int(Settings().spool_limit_mb * 2**20 / 4))
    ingest_spools(tmp_path / "store", waits=True)
    assert not current.exists()
