"""What the recording proxy adds, beside mitmproxy: `python -m tests.benchmarks.proxy`.

One client makes each call directly, through otr and through mitmproxy in turn. Both proxies verify the server and
write a recording. mitmproxy gets an environment of its own, and its newest release needs Python 3.12.
The benchmark `node` then runs against the same server.
"""

import argparse
import json
import resource
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.benchmarks import node
from tests.support import certificates
from tests.support.project import Project
from tests.support.provider import Provider

# With -I it loads no hooks, so it stands for a program in any language.
CLIENT = """
    import http.client, json, os, ssl, statistics, sys, time
    port, peer_port, peer_authority, calls = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], int(sys.argv[4])
    routes = {"direct": None, "otr": int(os.environ["HTTPS_PROXY"].rpartition(":")[2]), "mitmproxy": peer_port}
    tls = ssl.create_default_context()
    tls.load_verify_locations(peer_authority)
    body = json.dumps({"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Where is it? " * 315}]})

    def connect(route):
        connection = http.client.HTTPSConnection("127.0.0.1", routes[route] or port, context=tls, timeout=3)
        if routes[route]:
            connection.set_tunnel("127.0.0.1", port)
        return connection

    def call(connection):
        started = time.perf_counter()
        connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
        assert b"choices" in connection.getresponse().read()
        return 1000 * (time.perf_counter() - started)

    def first_chunk(connection):
        call(connection)
        started = time.perf_counter()
        connection.request("GET", "/events")
        try:
            assert connection.getresponse().read1()
            return 1000 * (time.perf_counter() - started)
        except TimeoutError:
            return float("inf")
        finally:
            connection.close()

    def medians(measure, count):
        rounds = [{route: measure(route) for route in routes} for _ in range(count)]
        return {route: statistics.median(each[route] for each in rounds) for route in routes}

    kept = {route: connect(route) for route in routes}
    print(json.dumps({
        "The first call": medians(lambda route: call(kept[route]), 1),
        "A call of 4 KB": medians(lambda route: call(kept[route]), calls),
        "The same on a new connection": medians(lambda route: call(connect(route)), calls // 4),
        "A stream's first chunk": medians(lambda route: first_chunk(connect(route)), 5),
    }))
"""


@contextmanager
def mitmproxy(folder, python, authority):
    """Yield its port, and the file of its authority's certificate."""
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([uv, "venv", "-q", "--no-python-downloads", "-p", python, folder], check=True)
    subprocess.run([uv, "pip", "install", "-q", "-p", folder, "mitmproxy"], check=True)
    print(subprocess.check_output([folder / "bin/mitmdump", "--version"], text=True).splitlines()[0])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["-q", "--listen-host", "127.0.0.1", "-p", str(port), "-w", folder / "flows"]
    flags += ["--set", f"confdir={folder}", "--set", f"ssl_verify_upstream_trusted_ca={authority}"]
    with subprocess.Popen([folder / "bin/mitmdump", *flags], env={}) as process:
        try:
            while process.poll() is None:
                with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield port, folder / "mitmproxy-ca-cert.pem"
        finally:
            process.terminate()


def measure_calls(project, port, peer, calls):
    project.write("client.py", CLIENT)
    project.write("client.sh", f'exec {sys.executable} -I client.py "$@"')
    command = ["sh", "client.sh", *map(str, (port, *peer, calls))]
    for name, times in json.loads(project.record(command=command, timeout=900).stdout).items():
        added = ", ".join(f"{route} {times[route] - times['direct']:+.2f} ms" for route in ("otr", "mitmproxy"))
        print(f"{name}: {times['direct']:.2f} ms directly; {added.replace('+inf ms', 'held it back')}")
    [row] = project.sql("select count(*) as calls from model_calls")
    assert row["calls"] == 1 + calls + calls // 4 + 5, "otr must have recorded every call"


def measure_wrapper(project):
    def cpu_ms(*wrapper):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        project.record(command=[*wrapper, "python", "agent.py"])
        return 1000 * (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2]))

    project.write("agent.py", "")
    plain, wrapped = map(statistics.median, zip(*((cpu_ms(), cpu_ms("env")) for _ in range(15)), strict=True))
    print(f"CPU to record an empty Python program: {plain:.0f} ms, and {wrapped:.0f} ms behind a wrapper")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--peer-python", default=">=3.11", help="the Python for mitmproxy's environment")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, tls = Path(name), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        issued = certificates.issue(folder / "tls")
        tls.load_cert_chain(issued.certificate, issued.key)
        with Provider(tls=tls) as provider, mitmproxy(folder / "peer", options.peer_python, issued.authority) as peer:
            provider.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=provider.serve_forever, daemon=True).start()
            project = Project(folder / "project", provider)
            project.env |= {"SSL_CERT_FILE": str(issued.authority), "NO_PROXY": "*", "no_proxy": "*"}
            measure_calls(project, provider.server_port, peer, options.calls)
            measure_wrapper(project)
            node_project = Project(folder / "node", provider)
            node_project.env["NODE_EXTRA_CA_CERTS"] = str(issued.authority)
            node.measure(node_project, f"https://127.0.0.1:{provider.server_port}", options.calls)


if __name__ == "__main__":
    main()
