"""Content that is too large to hold or to redact at once is recorded as small content is."""

import base64
import gzip
import json
import random
import resource
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import httpx
import pytest

from otel_agent_replay._agent.hooks.services import requests
from otel_agent_replay._agent.recorder import large_records
from otel_agent_replay._agent.recorder.items import ItemBuffer
from otel_agent_replay.model import values
from otel_agent_replay.model.blob import Blob, chunks_of
from otel_agent_replay.model.buffer import Buffer
from otel_agent_replay.model.records import Note
from otel_agent_replay.redact import steps, windows
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor

KEY = "sk-proj-Ab3dEf6hIj9lMn2pQr5tUv8xYz1bCd4fGh7jKl0n"
PEM = "\n".join(
    ["-----BEGIN PRIVATE KEY-----", *["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" * 2] * 8, "-----END PRIVATE KEY-----"]
)
PROSE = "A plain line, with a café in it.\n"
NUMBERS = " ".join(str(number * 7919 % 10007) for number in range(5000))


@pytest.fixture(autouse=True)
def small_windows(monkeypatch, tmp_path):
    """So that a few kilobytes cross many windows."""
    monkeypatch.setattr(windows, "_SEGMENT_BYTES", 1024)
    monkeypatch.setattr(windows, "_WINDOW_BYTES", 2048)
    monkeypatch.setattr(large_records, "_WHOLE_BYTES", 4096)
    monkeypatch.setattr(large_records, "_WHOLE_BINARY_BYTES", 4096)
    monkeypatch.setattr(Buffer, "spill_directory", str(tmp_path))


def redactor(**rules):
    return Redactor(Policy(**rules))


def response(body, **headers):
    head = {"status": 200, "headers": [["content-length", str(len(body))], *map(list, headers.items())]}
    return {"type": "end", "output": head, "cuts": [1000, len(body) - 1000]}


def serialized(record, body=b"", **rules):
    text, content = large_records.serialize(redactor(**rules), record, body)
    return json.loads(bytes(text)), bytes(content)


def test_a_buffer_returns_any_range_and_its_file_is_encrypted(tmp_path):
    rng, buffer = random.Random(1), Buffer()
    data = b"".join(KEY.encode() + rng.randbytes(1000) for _ in range(700))
    for start, end in pairwise([0, *sorted(rng.sample(range(len(data)), 9)), len(data)]):
        buffer.append(data[start:end])

    assert bytes(buffer) == data
    for _ in range(20):
        start, end = sorted(rng.sample(range(len(data)), 2))
        assert b"".join(buffer.chunks(start, end)) == data[start:end]
    with open(buffer._descriptor, "rb", closefd=False) as file:
        spilled = file.read()
    assert len(spilled) > len(data) / 2 and KEY.encode() not in spilled
    assert list(tmp_path.iterdir()) == []


def test_a_lossless_buffer_survives_its_disk(monkeypatch, tmp_path):
    monkeypatch.setattr(Buffer, "spill_directory", str(tmp_path / "gone"))
    lossless, lossy, data = Buffer(lossless=True), Buffer(), random.Random(2).randbytes(500_000)
    lossless.append(data)
    lossy.append(data)

    assert bytes(lossless) == data
    with pytest.raises(FileNotFoundError):
        bytes(lossy)


def events(text):
    deltas = ({"choices": [{"delta": {"content": text[at : at + 9]}}]} for at in range(0, len(text), 9))
    return "".join(f"data: {json.dumps(delta)}\n\n" for delta in deltas).encode()


FORMS = {
    "lines": lambda before: (PROSE * before + f"{KEY}\n{PEM}\n" + PROSE * 150).encode(),
    "events": lambda before: events("word " * before + f"{KEY} and more " + "word " * 100),
    "json": lambda before: json.dumps({"rows": [PROSE] * before + [f"use {KEY}", PEM] + [PROSE] * 150}).encode(),
    "base64": lambda before: (
        b"data:;base64," + base64.b64encode(f"{'words ' * 6 * before}{KEY}{' and' * 900}".encode())
    ),
    "binary": lambda before: b"\0\xff" * 17 * before + f" {KEY} ".encode() + b"\0\xff" * 2500,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_secret_is_redacted_wherever_a_window_ends(form):
    for before in range(30, 130, 3):
        body = FORMS[form](before)
        record, clean = serialized(response(body), body)

        if form == "base64":
            assert KEY[8:30].encode() not in base64.b64decode(clean.partition(b",")[2])
        else:
            assert clean == redactor().data(body) != body
        assert record["redacted"]
        assert sum(record["cuts"]) == len(clean) == int(record["output"]["headers"][0][1])


@pytest.mark.parametrize("headers", [{"content-encoding": "gzip"}, {}], ids=["encoding", "file"])
def test_compressed_content_is_redacted_inside_or_kept_byte_for_byte(headers):
    text = "".join(f"{number * 7919 % 10007} {PROSE}" for number in range(2000)).encode()
    clean, with_secret = gzip.compress(text), gzip.compress(text) + gzip.compress(KEY.encode())

    assert large_records.is_large(response(clean, **headers), clean)
    assert serialized(response(clean, **headers), clean) == (response(clean, **headers), clean)
    _, content = serialized(response(with_secret, **headers), with_secret)
    assert gzip.decompress(content) == text + redactor().data(KEY.encode())


def test_a_zlib_file_is_redacted_inside():
    def content(key):
        return zlib.compress(f"{NUMBERS} {key}".encode())

    assert serialized(response(content(KEY)), content(KEY))[1] == content(redactor().text(KEY))


@pytest.mark.parametrize(
    "encode",
    [base64.b64encode, base64.b32encode, lambda data: json.dumps(base64.encodebytes(data).decode()).encode()],
    ids=["base64", "base32", "wrapped in JSON"],
)
def test_encoded_compressed_text_across_many_windows_is_kept_only_if_it_has_no_secret(encode):
    clean, with_secret = (b"log: " + encode(gzip.compress(f"{NUMBERS} {end}".encode())) for end in ("", KEY))

    assert serialized(response(clean), clean) == (response(clean), clean)
    with pytest.raises(ValueError, match="a secret lies in compressed text"):
        serialized(response(with_secret), with_secret)


@pytest.mark.parametrize("encoding", ["aws-chunked", "gzip"])
def test_an_encoding_that_leaves_the_content_readable_is_searched_as_it_is(encoding):
    body = FORMS["lines"](100)

    record, clean = serialized(response(body, **{"content-encoding": encoding}), body)

    assert clean == redactor().data(body)
    assert ["content-encoding", encoding] in record["output"]["headers"]


@pytest.mark.parametrize("end", [b"", b"\0\xff"], ids=["text", "binary"])
def test_a_large_file_is_noted_as_a_small_one_is(end):
    content = f"{PROSE * 200}password: plain words here\nnote: {KEY}\n{PROSE * 200}".encode() + end
    blob = Blob(content, is_text=not end)
    note = Note("run", "step", "task", "file", "settings.bin" if end else "settings.yaml", blob)

    record = json.loads(bytes(large_records.serialize_note(redactor(), note, 7)))

    [expected] = steps.redact_notes(redactor(), [note._replace(value=values.encode(blob))])
    assert record == {"type": "notes", "pid": 7, "redacted": ["run"], "notes": [list(expected)]}


def test_a_users_rules_see_the_structure_of_large_json():
    body = json.dumps({"notes": [PROSE] * 500, "customer": {"name": "Ann Lee"}}).encode()

    _, clean = serialized(response(body), body, fields=("customer.name",))

    assert json.loads(clean)["customer"]["name"].startswith("otr-redacted")


def test_items_and_blobs_are_written_as_plain_values_are():
    text = f"{PROSE * 3000}{KEY}\n".encode() + b"\xff" + PROSE.encode() * 3000
    originals = [{"use": "read stdout", "data": chunk.decode(errors="surrogateescape")} for chunk in chunks_of(text)]
    originals += [{"use": "write", "stdin": Blob(text, True)}, {"data": KEY[:20]}, {"data": KEY[20:]}]
    originals += [{"stdout": Blob(text, False), "stderr": Blob(PROSE, True), "status": 0}]
    items = ItemBuffer()
    for item in originals:
        items.append(item)

    record, _ = serialized({"type": "end", "items": items})

    assert record == steps.redact_record(redactor(), {"type": "end", "items": values.encode(originals)}, b"")[0]
    assert KEY[:20] not in json.dumps(record)


@pytest.mark.parametrize("first", [str, lambda text: Blob(text, True)], ids=["small", "large"])
def test_a_secret_that_two_large_reads_cut_in_half_is_not_kept(first):
    items = ItemBuffer()
    items.append({"use": "read stdout", "data": first(PROSE * 300 + KEY[:20])})
    items.append({"use": "read stdout", "data": Blob(f"{KEY[20:]}\n{PROSE * 300}", True)})

    with pytest.raises(ValueError, match="a secret lies across"):
        serialized({"type": "end", "items": items})


def test_a_response_is_compared_past_the_limit_of_what_is_kept(monkeypatch):
    monkeypatch.setattr(requests, "BODY_LIMIT", 4)

    def result(*chunks):
        response = requests.Response()
        for chunk in chunks:
            response.add(chunk)
        return response.result()

    assert result(b"abc", b"def") == result(b"abcde", b"f") != result(b"abcdeF")


@pytest.fixture
def echo(project):
    """A server that answers with the request's body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            while "transfer-encoding" in self.headers and (
                chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]
            ):
                body += chunk
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        project.env["ECHO"] = f"http://127.0.0.1:{server.server_port}"
        yield
        server.shutdown()


STREAMS = """
    import hashlib, subprocess, tempfile
    def show(data):
        print(type(data).__name__, len(data), hashlib.sha256(repr(data).encode()).hexdigest())
    blocks = [b"line %d\\n" % number * 9000 for number in range(17)]
    text = b"".join(blocks)
    show(urllib.request.urlopen(os.environ["ECHO"], iter(blocks)).read())
    show(subprocess.run(["cat"], input=text, capture_output=True).stdout)
    show(subprocess.run(["cat"], input=text[:300_000].decode(), capture_output=True, text=True).stdout)
    with subprocess.Popen(["head", "-c", "400000", "/dev/zero"], stdout=subprocess.PIPE) as child:
        show(b"".join(iter(lambda: child.stdout.read(5000), b"")))
    with tempfile.TemporaryFile() as file:
        subprocess.run(["seq", "70000"], stdout=file)
        file.seek(0)
        show(file.read())
    subprocess.run(["seq", "70000"])
    show(open("data.bin", "rb").read())
"""


def test_large_streams_reach_the_agent_whole_and_replay(project, replay, echo):
    project.agent(STREAMS)
    (project.folder / "data.bin").write_bytes(random.Random(3).randbytes(300_000))
    alone = project.run("python", "agent.py").stdout

    assert project.round_trip(replay=replay).stdout == alone

    (project.folder / "data.bin").unlink()
    assert replay().stdout == alone
    project.edit("agent.py", "input=text,", "input=text + b'!',")
    replay(status=1)


@pytest.mark.parametrize("server", ["wsgi", "asgi"])
def test_a_service_receives_and_sends_a_large_body_whole_and_replays(project, replay, server):
    project.agent("""
        import socket
        from wsgiref.simple_server import make_server

        def wsgi(environ, start_response):
            ask("Hello")
            start_response("200 OK", [])
            return [environ["wsgi.input"].readline(), environ["wsgi.input"].read().upper()]

        async def asgi(scope, receive, send):
            ask("Hello")
            body, message = b"", {"more_body": True}
            while message.get("more_body"):
                body += (message := await receive())["body"]
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": body[:2] + body[2:].upper()})

        if sys.argv[1] == "wsgi":
            server = make_server("127.0.0.1", 0, wsgi)
            print(server.server_port, file=sys.stderr)
            server.handle_request()
        else:
            import uvicorn
            listener = socket.create_server(("127.0.0.1", 0))
            print(listener.getsockname()[1], file=sys.stderr)
            config = uvicorn.Config(asgi, lifespan="off", ws="none", limit_max_requests=1)
            uvicorn.Server(config).run([listener])
    """)
    body = b"".join(b"%d\n a line" % number for number in range(40_000))
    with project.start("otr", "run", "--", "python", "agent.py", server) as service:
        url = f"http://127.0.0.1:{int(service.stderr.readline())}"
        assert httpx.post(url, content=body, trust_env=False, timeout=60).content == body.upper()
        service.communicate()

    assert replay().report["verdict"] == "identical"
    project.edit("agent.py", ".upper()", ".upper()[:-1]")
    replay(status=1)


def test_a_disk_that_cannot_take_a_stream_costs_only_its_recording(project, echo):
    project.agent(STREAMS.partition("    with tempfile")[0])
    alone = project.run("python", "agent.py").stdout

    recorded = project.record(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5)))

    assert recorded.stdout == alone
    assert "not recorded: cannot write" in recorded.stderr
    project.replay(status=3)
