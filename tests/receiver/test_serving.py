"""Starting, guarding and stopping the receiver."""

import socket
import subprocess
import sys

import grpc
import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.receiver.server import serving
from tests.store.samples import query, request, span
from tests.support.server import otr_serve


def by_http(server, number, **headers):
    headers["content-type"] = "application/x-protobuf"
    body = request(span(number)).SerializeToString()
    return httpx.post(
        f"{server.http}/v1/traces", content=body, headers=headers, trust_env=False, timeout=60
    ).status_code


def by_grpc(server, number, **headers):
    with grpc.insecure_channel(server.grpc.removeprefix("grpc://")) as channel:
        call = TraceServiceStub(channel).Export.future(request(span(number)), metadata=tuple(headers.items()))
        return call.code().name


def stored(home):
    return [name for (name,) in query(home, "select name from spans order by name")]


def test_acknowledged_spans_survive_a_kill_and_sigterm_is_a_clean_end(tmp_path):
    with otr_serve(tmp_path) as server:
        assert (by_http(server, 1), by_grpc(server, 2)) == (200, "OK")
        server.process.kill()
    with otr_serve(tmp_path) as server:
        assert by_http(server, 3) == 200
    assert server.process.returncode == 0
    assert stored(tmp_path) == ["span 1", "span 2", "span 3"]


def test_a_token_guards_both_protocols_but_not_the_health_check(tmp_path):
    with otr_serve(tmp_path, token="secret") as server:
        for wrong in ({}, {"authorization": "Bearer other"}, {"authorization": "Basic secret"}):
            assert (by_http(server, 1, **wrong), by_grpc(server, 1, **wrong)) == (401, "UNAUTHENTICATED")
        right = {"authorization": "Bearer secret"}
        assert (by_http(server, 2, **right), by_grpc(server, 3, **right)) == (200, "OK")
        assert httpx.get(f"{server.http}/healthz", trust_env=False).status_code == 200
    assert stored(tmp_path) == ["span 2", "span 3"]


def test_beyond_loopback_a_token_is_required(tmp_path):
    with pytest.raises(OtrError, match="OTR_TOKEN"), serving(tmp_path, "0.0.0.0", 0, 0):
        pass


def test_a_store_that_cannot_be_written_gives_a_status_that_senders_retry(tmp_path):
    with serving(tmp_path, grpc_port=0, http_port=0) as server:
        (tmp_path / "spans").rmdir()
        (tmp_path / "spans").touch()
        assert (by_http(server, 1), by_grpc(server, 1)) == (503, "UNAVAILABLE")
        (tmp_path / "spans").unlink()
        assert by_http(server, 2) == 200
    assert stored(tmp_path) == ["span 2"]


@pytest.mark.parametrize(("taken", "free"), [("--grpc-port", "--http-port"), ("--http-port", "--grpc-port")])
def test_a_port_in_use_is_one_line(tmp_path, taken, free):
    # A gRPC server with default options holds its port like this, and would let a second one in.
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as holder:
        port = str(holder.getsockname()[1])
        command = [sys.executable, "-m", "otel_agent_replay", "serve", "--store", tmp_path, taken, port, free, "0"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert f"port {port}: Address already in use. Choose another with {taken}." in line
