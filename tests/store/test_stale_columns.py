"""Spans that another version stored are read as this version would have stored them."""

import ast
import shutil
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_agent_replay.governance import erasure
from otel_agent_replay.service.context import Caller, Context
from otel_agent_replay.service.external_engine import EngineSnapshot
from otel_agent_replay.store import (
    code_version,
    compaction,
    layout,
    maintenance,
    parquet,
    rows,
    schema,
    signing,
    stale_columns,
)
from otel_agent_replay.store.index import updater
from otel_agent_replay.store.ledger.control_log import TombstoneSet
from otel_agent_replay.store.reader import StoreReader
from otel_agent_replay.store.snapshot import Snapshot
from otel_agent_replay.store.writer import StoreWriter
from tests.governance.histories import faults, run, trace
from tests.store.samples import put, query, written_rows

CAPTURES = sorted((Path(__file__).parent.parent / "captures").glob("*/*/traces-1.pb"))
RUNS = "select trace_id, status, steps from runs order by all"


@contextmanager
def other_version(release=(0, 0, 1)):
    """Stand in for a version that finds no steps, and lacks a column."""
    derived_row, columns = rows.derived_row, parquet.SCHEMAS["spans"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(code_version, "COLUMNS", "other")
        patch.setattr(code_version, "INDEX", "other")
        patch.setattr(code_version, "release", lambda: list(release))
        patch.setattr(rows, "derived_row", lambda span: derived_row(span) | {"step_kind": None})
        patch.setitem(parquet.SCHEMAS, "spans", pa.schema(field for field in columns if field.name != "output_text"))
        yield


@pytest.fixture
def store(tmp_path):
    """Two runs that the other version stored and indexed, and one of this version."""
    with other_version():
        put(tmp_path, *run(1))
        put(tmp_path, *run(2))
        updater.catch_up(tmp_path)
    put(tmp_path, *run(3))
    return tmp_path


def stale_files(store):
    with Snapshot(store) as snapshot:
        return snapshot.stale_files


def assert_read_alike(store, count=3, **options):
    reader = StoreReader(store, **options)
    runs = reader.sql(RUNS).fetchall()
    assert len(runs) == count and len({row[1:] for row in runs}) == 1 and runs[0][2] > 0
    assert reader.sql("select count(*) from spans").fetchall() == [(count * len(run(1)),)]
    assert len(StoreReader(store).spans(trace(2))) == len(run(2))


def test_the_first_query_updates_the_files_and_they_still_verify(store):
    assert_read_alike(store)
    assert stale_files(store) == []
    assert faults(store) == []


def test_the_columns_are_those_of_a_new_import(tmp_path):
    request = ExportTraceServiceRequest.FromString(b"".join(path.read_bytes() for path in CAPTURES))
    with other_version(), StoreWriter(tmp_path) as writer:
        writer.append(request, "received")
    stale_columns.rewrite_files(tmp_path, lambda done, total: None)
    updated = sorted(written_rows(tmp_path, "spans"), key=lambda row: row["position"])
    for row, new in zip(updated, rows.from_spans(request), strict=True):
        assert [row[name] for name in schema.DERIVED["spans"]] == [new[name] for name in schema.DERIVED["spans"]]


@pytest.mark.parametrize("confined", [False, True])
def test_a_reader_without_the_stores_key_derives_them_in_memory(store, tmp_path_factory, monkeypatch, confined):
    monkeypatch.setenv(signing.KEY_VARIABLE, "")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("keys")))
    assert_read_alike(store, confined=confined)
    assert len(stale_files(store)) == 2


def test_another_engine_gets_the_rows_of_stale_files_with_current_columns(store):
    (name,) = layout.list_writer_ledgers(Snapshot(store).backend)
    with compaction.lock_ledger(store, name, wait=True):
        stale_rows, (current_file,) = EngineSnapshot(Context(Caller("spark"), store, store)).tables["stored.spans"]
    current_rows = pq.read_table(store / current_file)
    assert Counter(stale_rows["step_kind"].to_pylist()) == Counter(current_rows["step_kind"].to_pylist() * 2)


def test_a_reader_does_not_wait_for_a_compaction(store):
    (name,) = layout.list_writer_ledgers(Snapshot(store).backend)
    with compaction.lock_ledger(store, name, wait=True):
        assert_read_alike(store)
    maintenance.run_due_tasks(store)
    assert stale_files(store) == []


def test_an_interrupted_update_is_continued(store):
    def stop_in_second_file(done, total):
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stale_columns.rewrite_files(store, stop_in_second_file)
    assert len(stale_files(store)) == 1
    assert_read_alike(store)
    assert faults(store) == []


def test_an_altered_file_gets_no_new_signature(store):
    altered, other = stale_files(store)
    shutil.copy(store / other, store / altered)
    updater.catch_up(store)
    assert stale_files(store) == [altered]


def test_what_was_erased_stays_erased(store):
    with erasure.lock_control_log(store) as control_log:
        erasure.add_tombstones(store, control_log, TombstoneSet({trace(1)}))
        erasure.apply_tombstones(store, control_log)
    assert stale_files(store)
    assert_read_alike(store, count=2)
    assert written_rows(store, "spans", trace(1)) == [] and faults(store) == []


def test_an_older_release_leaves_a_newer_ones_files_alone(tmp_path):
    with other_version(release=(999, 0, 0)):
        put(tmp_path, *run(2))
        updater.catch_up(tmp_path)
    files = Snapshot(tmp_path).files
    updater.catch_up(tmp_path)
    assert query(tmp_path, RUNS)[0][2] > 0
    assert Snapshot(tmp_path).files == files


def test_an_edit_to_a_dialect_changes_the_version(tmp_path):
    shutil.copytree(code_version.PACKAGE / "traces", tmp_path / "traces")
    before = code_version.digest(tmp_path, code_version.COLUMN_SOURCES)
    dialect = tmp_path / "traces/dialects/genai.py"
    dialect.write_text(dialect.read_text().replace("gen_ai.", "gen_ia."))
    assert code_version.digest(tmp_path, code_version.COLUMN_SOURCES) != before


def test_the_version_covers_every_module_that_the_dialects_import():
    package = code_version.PACKAGE
    covered = {
        path for pattern in code_version.COLUMN_SOURCES + code_version.INDEX_SOURCES for path in package.glob(pattern)
    }
    imported = {
        package.parent / f"{name.replace('.', '/')}.py"
        for path in package.glob("traces/**/*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom)
        for name in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
    }
    assert {path for path in imported if path.exists()} - covered == set()
