"""MLflow's server, the peer for ingest and queries. It is installed at first use, in an environment of its own."""

import http.client
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

MLFLOW = "mlflow==3.18.*"
ENVIRONMENT = Path(__file__).parents[2] / ".venv-stacks" / "mlflow-server"
OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_MODEL_CATALOG_URI": ""}


def await_that(condition, what):
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting until {what}")
        time.sleep(0.05)


@contextmanager
def server(folder):
    """With its default store, SQLite, and without the job runners that would share the cores."""
    if not (ENVIRONMENT / "bin" / "mlflow").exists():
        uv = Path(sys.executable).with_name("uv")
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, ENVIRONMENT], check=True)
        subprocess.run(
            [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", ENVIRONMENT, MLFLOW], check=True
        )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder.mkdir()
    command = [ENVIRONMENT / "bin" / "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--workers", "1", "--backend-store-uri", f"sqlite:///{folder}/mlflow.db"]
    environment = {**os.environ, **OFFLINE, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    log = folder.with_suffix(".log")
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output, start_new_session=True
        )

    def is_ready():
        if process.poll() is not None:
            raise RuntimeError(f"MLflow did not start:\n{log.read_text()}")
        with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200

    try:
        await_that(is_ready, "MLflow is ready")
        yield f"http://127.0.0.1:{port}", process.pid
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def count_in(folder):
    with closing(sqlite3.connect(folder / "mlflow.db", timeout=60)) as database:
        return database.execute("select count(*) from spans").fetchone()[0]


def command(url, *arguments):
    environment = {**os.environ, **OFFLINE, "MLFLOW_TRACKING_URI": url}
    words = [ENVIRONMENT / "bin" / "mlflow", *arguments]
    return subprocess.run(words, env=environment, check=True, capture_output=True, text=True).stdout


def ask(url, path, body=None):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=600)) as connection:
        method, headers = "POST" if body else "GET", {"Content-Type": "application/json"}
        connection.request(method, f"/api/3.0/mlflow/{path}", body and json.dumps(body), headers)
        response = connection.getresponse()
        answer = json.load(response)
    assert response.status == 200, answer
    return answer
