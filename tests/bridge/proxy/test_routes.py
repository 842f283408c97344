"""Who the agent is: the command, or the Python or Node that it starts."""

import os
import pty
import subprocess
import termios

import pytest

from tests.support.node import NodeProject

SEEN = ("HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "http_proxy", "COPY", "PROVIDER_URL")
WRAPPER = """
    curl -fsS "$PROVIDER_URL/random" >/dev/null
    echo starting
    export COPY=$PROVIDER_URL/v1 NO_PROXY=$NO_PROXY,added.test
    {} "$PROVIDER_URL"
"""


def check_wrapper(shell):
    shell.env |= {"NO_PROXY": "127.0.0.1", "SSL_CERT_FILE": "/no/such/bundle"}
    recorded, url = shell.record(), shell.provider.url
    seen = f"- 127.0.0.1,added.test /no/such/bundle - {url}/v1 {url} {url}"
    assert recorded.stdout.splitlines()[:2] == ["starting", seen]
    assert "warning" not in recorded.stderr
    assert shell.step_names() == ["chat gpt-4o-mini"]


def test_a_wrapper_leads_to_python(shell):
    shell.agent(f"print(*(os.environ.get(name, '-') for name in {SEEN}), sys.argv[1]); print(ask('Hi'))")
    shell.script_agent(WRAPPER.format("python agent.py"))
    check_wrapper(shell)

    assert shell.replay("--isolation", "guard").report["verdict"] == "identical"


def test_a_wrapper_leads_to_node(shell):
    NodeProject(shell.folder, shell.provider).agent(f"""
        console.log(...{list(SEEN)}.map((name) => process.env[name] ?? "-"), process.argv[2]);
        console.log(await ask("Hi"));
    """)
    # With this, Node reads the proxy's address before the preload has restored the variables.
    shell.script_agent(WRAPPER.format("NODE_USE_ENV_PROXY=1 exec node --no-warnings agent.mjs"))
    check_wrapper(shell)


def test_an_agent_that_starts_python_and_node_is_still_the_agent(shell):
    shell.agent("import sqlite3; sqlite3.connect(':memory:').execute('select 1'); print(fetch('/random'))")
    NodeProject(shell.folder, shell.provider).agent("console.log(await get('/orders/A-1001'));")
    shell.script_agent("""
        python agent.py | cat
        curl -fsS "$PROVIDER_URL/login"
        ask Hi
        python agent.py
        node agent.mjs
    """)
    shell.round_trip()

    names = ["GET /random", "GET /login", "chat gpt-4o-mini", "GET /random", "GET /orders/A-1001"]
    assert shell.step_names() == names


def test_a_gateway_that_asks_for_python_is_not_the_agent(shell):
    shell.write(
        "gateway.py",
        """
        import http.server, os, urllib.request
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                url, headers = os.environ["PROVIDER_URL"] + self.path, {"Content-Type": "application/json"}
                reply = urllib.request.urlopen(urllib.request.Request(url, body, headers)).read()
                self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\n" + reply)
        server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        print(server.server_port, flush=True)
        server.handle_request()
        """,
    )
    shell.agent("URL = 'http://127.0.0.1:' + input(); print(ask('Hi'))")
    shell.script_agent("python -I gateway.py | python agent.py")
    shell.record()

    assert shell.step_names()[-1:] == ["chat gpt-4o-mini"]
    assert shell.replay("--isolation", "guard").report["verdict"] == "identical"


@pytest.mark.parametrize("program", ["ask Hi >/dev/null; [ -t 1 ] && stty size <&1", "python agent.py"])
def test_a_terminal_stays_a_terminal(shell, program):
    shell.agent("ask('Hi'); print(*reversed(os.get_terminal_size()), flush=True); assert os.path.sameopenfile(1, 2)")
    shell.script_agent(program)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (31, 97))
    subprocess.run(
        ["otr", "run", "--", "bash", "agent.sh"], cwd=shell.folder, env=shell.env, stdout=terminal, stderr=terminal
    ).check_returncode()

    assert os.read(screen, 1000).startswith(b"31 97\r\notr: recorded")
    if "stty" in program:
        assert shell.replay().stdout == "31 97\n"


def test_a_process_that_outlives_the_command_keeps_its_network_and_stdout(shell):
    os.mkfifo(shell.folder / "go")
    shell.script_agent('(read -r _ <go; curl -fsS "$PROVIDER_URL/orders/A-1001") 2>/dev/null &')
    with shell.start("otr", "run", "--", "bash", "agent.sh") as otr:
        assert otr.wait(60) == 0
        (shell.folder / "go").write_text("\n")
        assert "A-1001" in otr.communicate(timeout=60)[0]
