import json
import shutil
import socket
import subprocess
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.support import certificates

HERE = Path(__file__).parent


@pytest.fixture
def server_log(node, tmp_path):
    """Starts server.mjs for the project, and returns a function that lists the requests that it has had."""
    issued = certificates.issue(tmp_path)
    for program in HERE.glob("*.mjs"):
        shutil.copy(program, node.folder)
    command = ["node", HERE / "server.mjs", issued.certificate, issued.key]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        plain, secure = json.loads(server.stdout.readline())
        node.env |= {
            "PLAIN": f"http://127.0.0.1:{plain}",
            "SECURE": f"https://127.0.0.1:{secure}",
            "CLOSED": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "NODE_EXTRA_CA_CERTS": str(issued.authority),
        }

        def log():
            with urlopen(f"http://127.0.0.1:{plain}/log") as response:
                return json.load(response)

        yield log
        server.kill()
