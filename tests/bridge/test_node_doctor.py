"""What `otr doctor` says of Node."""

import os

from otel_agent_replay.runner import node_doctor


def test_node_and_the_clients_that_it_cannot_record(node):
    node.write("node_modules/pg/package.json", '{"version": "8.0.0"}')

    runtime, client = node_doctor.examine(node.folder)

    assert (runtime.topic, runtime.name.split()[0]) == ("captured", "Node")
    assert (client.topic, client.name) == ("not captured", "pg (npm)")


def test_a_missing_node_matters_only_to_a_node_project(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    assert node_doctor.examine(tmp_path) == []

    (tmp_path / "package.json").write_text("{}")
    assert [finding.detail for finding in node_doctor.examine(tmp_path)] == ["node is not on PATH"]
