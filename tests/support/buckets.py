"""A real S3 server, SeaweedFS, on free loopback ports."""

import json
import secrets
import signal
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support.programs import need

_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
_QUIET = [
    *("-ip=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0", "-volume.preStopSeconds=0"),
    *("-volume.max=100", "-master.volumeSizeLimitMB=1024", "-volume.minFreeSpace=0"),
]


class S3:
    def __init__(self, process, port, folder):
        self.process, self.port = process, port
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": "not-a-real-key",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(folder / "none"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "none"),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def files(self):
        from s3fs import S3FileSystem

        endpoint, key, secret, *_ = self.env.values()
        options = {"use_listings_cache": False, "client_kwargs": {"region_name": "us-east-1"}}
        return S3FileSystem(endpoint_url=endpoint, key=key, secret=secret, **options)

    def new_store(self):
        return f"s3://runs/team {secrets.token_hex(4)}/otr"

    @contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    @contextmanager
    def metered(self):
        """Gives another URL of the server, and a list of the sizes of all that is downloaded through it."""
        sizes, port = [], self.port

        def relay(source, target, noted):
            with suppress(OSError):
                while chunk := source.recv(2**16):
                    noted.append(len(chunk))
                    target.sendall(chunk)
                target.shutdown(socket.SHUT_WR)

        class Relay(socketserver.BaseRequestHandler):
            def handle(self):
                with socket.create_connection(("127.0.0.1", port)) as server:
                    threading.Thread(target=relay, args=(self.request, server, []), daemon=True).start()
                    relay(server, self.request, sizes)

        with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
            proxy.daemon_threads = True
            threading.Thread(target=proxy.serve_forever, daemon=True).start()
            yield f"http://127.0.0.1:{proxy.server_address[1]}", sizes
            proxy.shutdown()


@contextmanager
def seaweedfs(folder):
    program = need(
        "weed", "buckets; `make test-scale` installs it", str(Path(__file__).parents[2] / ".tools/seaweedfs/bin")
    )
    with ExitStack() as taken:
        ports = {name: taken.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in _PORTS}
    credentials = [{"accessKey": "tester", "secretKey": "not-a-real-key"}]
    identity = {"name": "tester", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [program, "server", "-s3", "-s3.config=s3.json", "-dir=.", *_QUIET]
    command += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [*command, *(f"-{name}={port}" for name, port in ports.items())],
            cwd=folder,
            env={},
            stdout=log,
            stderr=log,
        )
    try:
        server, deadline = S3(process, ports["s3.port"], folder), time.monotonic() + 90
        while not _listens(server.port):
            assert process.poll() is None, (folder / "log").read_text()
            assert time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.2)
        server.files().call_s3("create_bucket", Bucket="runs")
        for _ in range(2):  # A young server holds up the second write for 15 seconds, while it adds volumes.
            server.files().pipe_file("runs/ready", b"x")
        yield server
    finally:
        process.kill()
        process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
