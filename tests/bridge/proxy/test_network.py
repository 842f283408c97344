"""TLS, the user's own proxy, clients that ignore ours, strangers, and protocols that it does not speak."""

import base64
import os
import select
import signal
import socket
import threading

import psutil
import pytest

from otel_agent_replay.bridge.proxy import environment
from otel_agent_replay.bridge.proxy.addresses import Address
from otel_agent_replay.bridge.proxy.server import Request
from otel_agent_replay.bridge.proxy.upstream import Upstream
from tests.support.forward_proxy import forward_proxy


@pytest.mark.parametrize("sandbox", ["landlock", "bubblewrap"])
def test_the_users_proxy_and_bundle_work_and_a_replay_catches_a_client_that_ignores_ours(
    shell, secure_provider, sandbox, request
):
    request.getfixturevalue(sandbox)
    shell.script_agent("""
        [ -e bypass ] && flags=(--noproxy '*') || flags=()
        MODEL_URL=https://model.test ask Hi "${flags[@]}"
        curl -fsS "${flags[@]}" http://shop.test/orders/A-1001 "$PROVIDER_URL/random" "$SECURE_URL/random"
        [ ! -e more ] || curl -s --noproxy '*' "$(cat more)" || true
    """)
    ports = {"model.test:443": secure_provider.server_port, "shop.test": shell.provider.server_port}
    with forward_proxy(ports) as proxy:
        https_proxy = f"socks5h://{proxy.address}" if sandbox == "bubblewrap" else proxy.address
        shell.env |= {"HTTPS_PROXY": https_proxy, "http_proxy": f"http://ann:p%40ss-7Hq2x9@{proxy.address}"}
        shell.env |= {"NO_PROXY": "localhost, 127.0.0.0/8", "SECURE_URL": secure_provider.url}
        shell.env["PROVIDER_URL"] = shell.provider.url.replace("127.0.0.1", "localhost")
        shell.env["CURL_CA_BUNDLE"] = secure_provider.authority
        recorded = shell.record()

    assert [head.split()[1] for head in proxy.log] == ["model.test:443", "http://shop.test/orders/A-1001"]
    assert base64.b64encode(b"ann:p@ss-7Hq2x9").decode() in proxy.log[1]
    assert not any(b"7Hq2x9" in file.read_bytes() for file in shell.store.rglob("*") if file.is_file())
    shell.write("bypass", "")
    replayed = shell.replay()
    assert (replayed.stdout, replayed.report["verdict"]) == (recorded.stdout, "identical")
    assert (replayed.report["steps_matched"], secure_provider.hits.total()) == (4, 2)

    with socket.create_server(("127.0.0.1", 0)) as unrecorded:
        shell.write("more", f"http://127.0.0.1:{unrecorded.getsockname()[1]}/")
        assert shell.replay(status=1).report["blocked"][0]["kind"] == "network"


def test_a_server_that_cannot_be_verified_gets_no_request(shell, secure_provider):
    shell.env["SECURE_URL"] = secure_provider.url
    shell.script_agent(f"""
        ask Hi >/dev/null
        curl -s "$SECURE_URL/refunds" -d '{{}}' || echo "refused: $?"
        curl -fs --cacert {secure_provider.authority} "$SECURE_URL/random" >/dev/null && echo "its own trust holds"
    """)
    recorded = shell.record()

    assert (recorded.stdout, secure_provider.hits.total()) == ("refused: 60\nits own trust holds\n", 1)
    assert "cannot record TLS that otr cannot verify" in recorded.stderr
    assert "which the proxy cannot record" in shell.replay(status=3).stderr


@pytest.mark.parametrize(
    ("flags", "reply", "named"),
    [
        ("--http2-prior-knowledge --noproxy '*'", b"", "HTTP/2"),
        (
            "-H 'Connection: Upgrade' -H 'Upgrade: websocket'",
            b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\n\r\n",
            "a WebSocket",
        ),
    ],
)
def test_another_protocol_is_passed_on_and_named_and_never_replayed(shell, flags, reply, named):
    received = []

    def serve():
        with server.accept()[0] as connection:
            received.append(connection.recv(1000))
            connection.sendall(reply)

    shell.script_agent(f'ask Hi; curl -s {flags} "$OTHER_URL" || true')
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        shell.env["OTHER_URL"] = f"http://127.0.0.1:{server.getsockname()[1]}"
        assert f"the proxy cannot record {named}" in shell.record().stderr

    assert received[0].startswith((b"PRI * HTTP/2", b"GET / HTTP/1.1"))
    assert f"the run used {named}" in shell.replay(status=3).stderr


def test_a_stranger_is_refused_and_the_agent_survives_the_bridge(shell):
    shell.script_agent('echo "$HTTPS_PROXY $PROVIDER_URL"; read -r _; ask Hi')
    with shell.start("otr", "run", "--", "bash", "agent.sh") as otr:
        for url in otr.stdout.readline().split():
            address = Address.parse(url.removeprefix("http://"))
            assert address.host == "127.0.0.1"
            with socket.create_connection(address) as stranger:
                stranger.sendall(f"GET {shell.provider.url}/random HTTP/1.1\r\nHost: a\r\n\r\n".encode())
                assert stranger.recv(1000).startswith(b"HTTP/1.1 403")
        assert not shell.provider.hits
        [bridge] = [
            child for child in psutil.Process(otr.pid).children() if "otel_agent_replay.bridge" in child.cmdline()
        ]
        os.kill(bridge.pid, signal.SIGKILL)
        stdout, stderr = otr.communicate("\n", timeout=60)

    assert (otr.returncode, "choices" in stdout, "the bridge ended early" in stderr) == (0, True, True)
    shell.replay(status=3)


@pytest.mark.parametrize(
    ("exceptions", "server", "is_direct"),
    [
        ("", "a.test:443", False),
        ("*", "a.test:443", True),
        ("b.test, a.test", "api.a.test:443", True),
        (".a.test", "a.test:443", True),
        ("a.test", "beta.test:443", False),
        ("a.test:8443", "a.test:443", False),
        ("a.test:8443", "a.test:8443", True),
        ("10.0.0.0/8", "10.1.2.3:80", True),
        ("::1", "[::1]:80", True),
        ("10.0.0.1", "110.0.0.1:80", False),
    ],
)
def test_no_proxy(exceptions, server, is_direct):
    upstream = Upstream({"ALL_PROXY": "proxy.test:3128", "NO_PROXY": exceptions}, os.devnull)
    assert (upstream.proxy_for("https", Address.parse(server)) is None) == is_direct


def test_which_variables_get_a_stand_in(provider):
    served = f"127.0.0.1:{provider.server_port}"
    with socket.create_server(("127.0.0.1", 0)) as closed:
        free = closed.getsockname()[1]
    variables = {
        "OPENAI_BASE_URL": f"http://user:pw@localhost:{free}/v1",
        "OLLAMA_HOST": served,
        "DB_HOST": served,
        "PUBLIC_URL": f"http://localhost:{free}",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{served}",
        "SHOP_URL": "https://shop.test",
        "BROKEN_URL": "http://localhost:99999",
    }
    assert list(environment.loopback_servers(variables)) == ["OPENAI_BASE_URL", "OLLAMA_HOST"]
    assert environment.with_address("A", variables["OPENAI_BASE_URL"], "b:1") == "http://user:pw@b:1/v1"


@pytest.mark.parametrize(
    ("family", "kind", "status"),
    [
        (socket.AF_INET, socket.SOCK_STREAM, 1),
        (socket.AF_INET, socket.SOCK_DGRAM, 1),
        (socket.AF_UNIX, socket.SOCK_STREAM, 3),
    ],
    ids=["TCP", "UDP", "Unix"],
)
def test_traffic_past_the_proxy_never_passes_and_never_arrives(shell, tmp_path_factory, family, kind, status):
    shell.write(
        "send.py",
        f"""
        import socket, sys
        with socket.socket({int(family)}, {int(kind)}) as client:
            client.connect(sys.argv[1] if client.family == socket.AF_UNIX else ("127.0.0.1", int(sys.argv[1])))
            client.send(b"paid")
        """,
    )
    with socket.socket(family, kind) as server:
        path = str(tmp_path_factory.mktemp("server") / "s")
        server.bind(path if family == socket.AF_UNIX else ("127.0.0.1", 0))
        if kind == socket.SOCK_STREAM:
            server.listen()
        address = path if family == socket.AF_UNIX else server.getsockname()[1]
        shell.script_agent(f"ask Hi; python -I send.py {address} 2>/dev/null || true")
        shell.record()
        server.setblocking(False)
        server.accept()[0].close() if kind == socket.SOCK_STREAM else server.recv(9)

        shell.replay(status=status)
        assert not select.select([server], [], [], 0)[0]


def test_a_request_past_the_proxy_whose_answer_is_not_awaited_never_passes(shell):
    shell.script_agent(f"""
        ask Hi
        curl -fsS {shell.provider.url}/random
        printf 'GET /random HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n' >/dev/tcp/127.0.0.1/{shell.provider.server_port}
    """)
    shell.record()
    assert shell.replay(status=None).status in (1, 3)  # It depends on whether the proxy finds the sender in time.


def test_clients_that_connect_for_each_call_share_a_connection_to_the_server(shell, secure_provider):
    shell.script_agent(
        "MODEL_URL=https://model.test; curl -fsS $MODEL_URL/random; ask Hi; ask Again; sleep 1.2; ask Late"
    )
    with forward_proxy({"model.test:443": secure_provider.server_port}) as proxy:
        shell.env |= {"HTTPS_PROXY": proxy.address, "SSL_CERT_FILE": secure_provider.authority}
        shell.record()

    assert secure_provider.hits.total() == 4
    assert 2 <= len(proxy.log) < 4


def test_a_request_for_the_proxy_itself_is_refused(shell):
    shell.script_agent("""curl -s -m 20 --noproxy '*' "$HTTP_PROXY" """)
    assert "serves only the agent" in shell.record().stdout


def test_what_git_fetches_before_the_first_model_call_is_left_out(shell, secure_provider):
    shell.env |= {"SSL_CERT_FILE": secure_provider.authority, "GIT_TERMINAL_PROMPT": "0"}
    shell.script_agent(f"git ls-remote {secure_provider.url}/shop.git || true; ask Hi")
    shell.record()

    assert shell.step_names() == ["chat gpt-4o-mini"]


@pytest.mark.parametrize(("body", "is_telemetry"), [(b'{"resourceLogs": []}', True), (b'{"refund": 5}', False)])
def test_only_otlp_counts_as_telemetry(body, is_telemetry):
    assert Request("POST", "http", Address("a.test", 80), "/v1/logs", [], body).is_telemetry == is_telemetry
