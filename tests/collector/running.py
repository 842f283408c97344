"""The real Collector that `make test-collector` builds, on free loopback ports."""

import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from tests.store.samples import any_value, pairs, query
from tests.support.programs import need

ROOT = Path(__file__).parents[2]
PIPELINES = ROOT / "collector-config"

_PARTS = {
    "complete_runs": "runs where complete",
    "large_spans": "spans where length(attributes) > 1e7",
    "prologues": "spans where name = 'prologue'",
}


def program():
    return need("otelcol-otr", "these tests; `make test-collector` builds it", str(ROOT / ".tools" / "collector"))


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def wait_for(condition, explain):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.1)


def log_records(*traces, attributes=None):
    common = {"event_name": "gen_ai.choice", "body": any_value({"index": 0}), "attributes": pairs(attributes or {})}
    records = [{"trace_id": bytes.fromhex(trace), **common} for trace in traces]
    return ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": records}]}])


class Collector:
    def __init__(self, folder):
        self.folder, self.log, self.process = folder, folder / "collector.log", None

    def start(self, config, *flags, **variables):
        command = [program(), "--config", config, "--set", "service::telemetry::metrics::level=none", *flags]
        http, grpc = (f"127.0.0.1:{port}" for port in free_ports(2))
        self.http, self.grpc = f"http://{http}", f"grpc://{grpc}"
        variables |= {"OTR_LISTEN_HTTP": http, "OTR_LISTEN_GRPC": grpc}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, env=variables, stdout=log, stderr=log)
        self.wait_to_say("Everything is ready")

    def wait_to_say(self, words):
        wait_for(lambda: words in self.log.read_text() or self.process.poll() is not None, self.log.read_text)
        assert self.process.poll() is None, self.log.read_text()

    def send(self, request):
        signal = "logs" if isinstance(request, ExportLogsServiceRequest) else "traces"
        options = {"headers": {"content-type": "application/x-protobuf"}, "trust_env": False, "timeout": 60}
        httpx.post(f"{self.http}/v1/{signal}", content=request.SerializeToString(), **options).raise_for_status()

    def wait_to_deliver(self, *stores, **counts):
        """Until the stores together have so many rows in each view, or each of `_PARTS`."""
        sql = "select " + ", ".join(f"(select count(*) from {_PARTS.get(name, name)})" for name in counts)

        def found():
            return [sum(column) for column in zip(*(query(store, sql)[0] for store in stores), strict=True)]

        wait_for(lambda: found() == list(counts.values()), lambda: f"{found()} of {counts}\n{self.log.read_text()}")

    def stop(self):
        self.process.terminate()
        assert self.process.wait(timeout=60) == 0, self.log.read_text()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
