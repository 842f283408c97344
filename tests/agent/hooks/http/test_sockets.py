"""HTTP that a client speaks over a socket by itself."""

import socket
import threading

import pytest

CLIENT = r"""
import asyncio, select, socket, ssl
PORT = int(URL.rpartition(":")[2])
TLS = ssl.create_default_context(cafile=os.environ["CERTIFICATE"]) if URL.startswith("https") else None

def request(path, body=b"", *headers):
    lines = [f"{'POST' if body else 'GET'} {path} HTTP/1.1", f"Host: localhost:{PORT}", *headers]
    return "\r\n".join([*lines, f"Content-Length: {len(body)}", "", ""]).encode() + body

def chat(prompt, *headers, prefix="", **options):
    body = json.dumps({"model": "gpt-4o-mini", "messages": [{"role": "user", "content": prompt}], **options})
    return request(prefix + "/v1/chat/completions", body.encode(), "Content-Type: application/json", *headers)

def connect(timeout=30):
    plain = socket.create_connection(("localhost", PORT), timeout)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return TLS.wrap_socket(plain, server_hostname="127.0.0.1") if TLS else plain
"""

BLOCKING = r"""
with connect() as kept:
    print(kept.getpeername(), kept.getsockname(), TLS and kept.version())
    for byte in chat("Hello", "Authorization: Bearer " + "sk-" + "proj-0123456789abcdefghijklmn"):
        kept.send(bytes([byte]))
    received = b""
    while not received.endswith(b"}}"):
        print(piece := kept.recv(2**16))
        received += piece
    print(select.select([kept], [], [], 0)[0])
    kept.sendall(chat("Stream", stream=True) + request("/random", b"", "Connection: close"))
    print(list(kept.makefile("rb")))

for path in ("/cut/random", "/cut/v1/chat/completions"):
    with connect() as cut:
        cut.sendall(chat("Cut", prefix="/cut", stream=True) if "chat" in path else request(path))
        print(cut.makefile("rb").read())

with connect() as patient:
    patient.sendall(request("/slow/0.3/random", b"", "Connection: close"))
    patient.settimeout(0.05)
    while True:
        try:
            print(patient.recv(12))
            break
        except TimeoutError:
            pass

with connect() as slow:
    slow.sendall(request("/slow/600/random"))
    slow.settimeout(0.1)
    try:
        slow.recv(1)
    except TimeoutError as error:
        print(repr(error))

with connect() as polled:
    polled.sendall(request("/events"))
    polled.setblocking(False)
    received = b""
    while b"data:" not in received or select.select([polled], [], [], 0.1)[0]:
        select.select([polled], [], [])
        try:
            received += polled.recv(2**16)
        except ssl.SSLWantReadError:
            pass
    print(received)

try:
    socket.create_connection(("localhost", int(os.environ["REFUSING_PORT"])))
except OSError as error:
    print(repr(error))
"""

ASYNCIO = r"""
def open_connection(port=PORT):
    return asyncio.open_connection("localhost", port, ssl=TLS, server_hostname=TLS and "127.0.0.1")

async def converse(number):
    reader, writer = await open_connection()
    writer.write(chat(f"Stream {number}", prefix="/jitter", stream=True))
    print(await reader.readuntil(b"\r\n0\r\n\r\n"))
    writer.writelines([request("/jitter/upload", b"x" * 3_000_000, "Connection: close")])
    await writer.drain()
    print(await reader.read())
    writer.close()
    await writer.wait_closed()

class Printer(asyncio.Protocol):
    def connection_made(self, transport):
        self.received, self.ended = b"", asyncio.Event()
        transport.write(request("/cut/random"))

    def data_received(self, data):
        self.received += data

    def connection_lost(self, error):
        print(self.received, error)
        self.ended.set()

async def main():
    await asyncio.gather(*map(converse, range(4)))
    _, printer = await asyncio.get_running_loop().create_connection(Printer, "127.0.0.1", PORT, ssl=TLS)
    await printer.ended.wait()
    reader, writer = await open_connection()
    writer.write(request("/slow/600/random"))
    try:
        await asyncio.wait_for(reader.read(1), 0.2)
    except TimeoutError:
        print("timed out")
        writer.transport.abort()
    try:
        await open_connection(int(os.environ["REFUSING_PORT"]))
    except OSError as error:
        print(repr(error))

asyncio.run(main())
"""


@pytest.fixture(params=["project", "secure_project"])
def either_project(request, refusing_url):
    project = request.getfixturevalue(request.param)
    project.env["REFUSING_PORT"] = refusing_url.rpartition(":")[2]
    return project


def test_a_blocking_client(either_project):
    project = either_project
    project.agent(CLIENT + BLOCKING)
    project.round_trip()

    steps = project.show()["steps"]
    assert [step["kind"] for step in steps] == ["model", "model", "http", "http", "model", "http", "http", "http"]
    assert "0123456789abcdefghijklmn" not in project.script()
    project.edit("agent.py", '"Stream"', '"Scream"')
    assert project.replay(status=1).report["divergences"][0]["step"] == 2


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_an_asyncio_client(either_project, loop):
    either_project.agent(f"import {loop}\n" + CLIENT + ASYNCIO.replace("asyncio.run(", f"{loop}.run("))
    assert either_project.round_trip().report["steps_matched"] == 10


ANYIO = r"""
import anyio

async def converse(message):
    stream = await anyio.connect_tcp("localhost", PORT, ssl_context=TLS, tls_hostname="127.0.0.1")
    await stream.send(message)
    received = b""
    try:
        while True:
            received += await stream.receive()
    except (anyio.EndOfStream, anyio.BrokenResourceError) as error:
        print(received, repr(error))
    try:
        await stream.aclose()
    except ssl.SSLError as error:
        print(error)

async def main():
    await converse(chat("Hello", "Connection: close", stream=True))
    await converse(request("/cut/random"))
    try:
        await anyio.connect_tcp("localhost", PORT, tls=True)
    except ssl.SSLError as error:
        print(type(error).__name__)
"""


@pytest.mark.parametrize("backend", ["", "backend_options={'use_uvloop': True}", "backend='trio'"])
def test_tls_in_memory(secure_project, backend):
    project = secure_project
    project.agent(f"{CLIENT}{ANYIO}\nanyio.run(main, {backend})")
    assert project.round_trip().stdout.endswith("SSLCertVerificationError\n")

    project.edit("agent.py", '"Hello"', '"Bye"')
    assert project.replay(status=1).report["divergences"][0]["step"] == 1


def test_another_protocol_under_uvloop_is_named(project, old_server):
    project.agent("""
        import asyncio, uvloop

        async def main():
            reader, writer = await asyncio.open_connection("127.0.0.1", int(os.environ["OLD_PORT"]))
            writer.write(b"GET key\\r\\n\\r\\n")
            assert repr(writer)
            print(await reader.read())

        uvloop.run(main())
    """)
    recorded = project.record()

    assert "All of it" in recorded.stdout
    assert "is not recorded" in recorded.stderr
    assert "does not hook" in project.replay(status=3).stderr


@pytest.fixture
def old_server(project):
    """It answers each connection's first bytes with an HTTP/1.0 body that ends when the connection does."""

    def serve():
        with listener.accept()[0] as connection:
            connection.recv(2**16)
            connection.sendall(b"HTTP/1.0 200 OK\r\nServer: old\r\n\r\nAll of it")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        project.env["OLD_PORT"] = str(listener.getsockname()[1])
        threading.Thread(target=serve, daemon=True).start()
        yield


OLD_CLIENT = r"""
import socket
with socket.create_connection(("127.0.0.1", int(os.environ["OLD_PORT"]))) as connection:
    connection.sendall(b"GET /old HTTP/1.0\r\n\r\n")
    print(connection.recv(2**16), connection.recv(2**16))
"""


def test_a_body_that_ends_with_its_connection_and_a_change_of_protocol(project, old_server):
    project.agent(OLD_CLIENT)
    assert project.round_trip().stdout.endswith("All of it' b''\n")

    project.edit("agent.py", "GET /old HTTP/1.0", "FLUSHALL")
    assert project.replay(status=1).report["blocked"][0]["target"].startswith("a raw socket")


def test_another_protocol_passes_unchanged_and_is_unrecorded(project, old_server):
    project.agent(OLD_CLIENT.replace("GET /old HTTP/1.0", "GET key"))
    recorded = project.record()

    assert "All of it" in recorded.stdout
    assert "warning: a raw socket" in recorded.stderr
    assert "does not hook" in project.replay(status=3).stderr


def test_a_connection_that_a_skipped_tool_opened(project):
    project.agent(
        CLIENT
        + """
import functools
import otel_agent_replay as otr
shared = functools.cache(connect)

def get():
    shared().sendall(request("/random"))
    received = b""
    while not received.endswith(b"}"):
        received += shared().recv(2**16)
    return received

print(otr.tool(get)(), get())
"""
    )
    project.round_trip()


def test_a_fork_goes_live_and_can_be_replayed(project):
    asking = 'with connect() as once:\n    once.sendall(chat("Hello", "Connection: close"))\n'
    project.agent(CLIENT + asking + '    print(once.makefile("rb").read())')
    project.record()
    project.edit("agent.py", '"Hello"', '"Bye"')

    project.env["OTR_API_KEY"] = "unused"
    forked = project.fork("--live-from", "1")

    assert "chatcmpl" in forked.stdout
    assert project.replay().stdout == forked.stdout
