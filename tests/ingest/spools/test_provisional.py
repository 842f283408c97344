"""A reader that takes an open run's steps delivers no late secret, and in the end every other value."""

import base64
import gzip
import json
from urllib.parse import quote

import pytest

from otel_agent_replay._agent.recorder.record_writer import RecordWriter
from otel_agent_replay._agent.recorder.recording import Recording
from otel_agent_replay.ingest import provisional_spans
from otel_agent_replay.ingest.spools import provisional
from otel_agent_replay.ingest.spools.delivery import deliver, encode
from otel_agent_replay.model import attributes as names
from otel_agent_replay.model import values
from otel_agent_replay.project.settings import Settings
from otel_agent_replay.redact import late, placeholders, secrets
from otel_agent_replay.spool.reader import SpoolReader
from tests.redact.conftest import no_known_secrets  # noqa: F401
from tests.redact.searching import texts

SECRET, ORDER = "q7Zk2/Vw9+Lm4Xc8Rt1Yb6Nd3Hs5", "ord_8Hx2Lq91"


class Agent:
    """Writes steps to a real spool, and collects the spans that a reader makes of it."""

    def __init__(self, folder):
        self.recording = Recording(folder / "store", ["agent.py"], Settings(), None, None, location=(folder, folder))
        self.writer, self.spans, self.steps = RecordWriter(self.recording.spool), [], 0

    def step(self, kind="tool", input=None, **end):
        self.steps += 1
        run, step = self.recording.spool.about["run"], f"{self.steps:016x}"
        begin = {"type": "begin", "id": step, "run": run["id"], "parent": run["id"], "trace": run["trace"], "task": ""}
        begin |= {"entry": None, "kind": kind, "name": "step", "input": input or {}, "setup": False, "reruns": False}
        self.writer.write(begin | {"attributes": {}, "correlation": {}, "time": 1}, run_id=run["id"])
        body = end.pop("body", b"")
        end |= {"type": "end", "id": step, "outcome": "ok", "unfinished": None, "time": 2}
        self.writer.write(end, body, run_id=run["id"])

    def returns(self, value):
        self.step(output=values.encode(value))

    def fetches(self, body, path="/", headers=()):
        request = {"method": "GET", "url": f"http://shop.example:8000{path}", "headers": {"x-trace": "a1b2c3d4e5"}}
        head = {"status": 200, "headers": [["x-request-id", "req_9a8b7c6d5e"], *headers]}
        self.step("http", request, output=head, cuts=[len(body)], body=body)

    def sends(self, secret):
        secrets.learn_sent("authorization", secret)
        self.returns("Done")

    def read(self):
        secrets.sent.known = {}  # A reader is another process.
        deliver(SpoolReader(self.recording.spool.directory), self.spans.extend)

    def finish(self):
        self.recording.end(0)
        self.read()

    def copies(self):
        return [span.attributes for span in self.spans if span.span_id == f"{1:016x}"]


@pytest.fixture
def agent(tmp_path):
    agent = Agent(tmp_path)
    yield agent
    agent.recording.spool.close()


def events(text):
    return "".join(f"data: {json.dumps({'delta': text[at : at + 5]})}\n\n" for at in range(0, len(text), 5)).encode()


HOLDERS = {
    "text": lambda agent, text: agent.returns(text),
    "binary": lambda agent, text: agent.returns(f"\0{text}".encode()),
    "base64": lambda agent, text: agent.returns(base64.b64encode(text.encode()).decode()),
    "reversed": lambda agent, text: agent.returns(text[::-1]),
    "address": lambda agent, text: agent.fetches(b"ok", f"/{quote(text, safe='')}"),
    "stream": lambda agent, text: agent.fetches(events(text)),
    "gzip": lambda agent, text: agent.fetches(gzip.compress(text.encode()), headers=[["content-encoding", "gzip"]]),
}


def content(attributes):
    text = "\n".join(texts(attributes))
    return text + text[::-1]


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_a_copy_goes_at_once_and_its_original_follows_without_the_secret(agent, hold):
    hold(agent, f"For {ORDER} use {SECRET} now")
    agent.read()
    [copy] = agent.copies()
    agent.sends(SECRET)
    agent.read()
    assert SECRET.encode() not in (agent.recording.spool.directory / "carried").read_bytes()
    agent.finish()

    [_, final] = agent.copies()
    assert copy[names.PROVISIONAL] and names.PROVISIONAL not in final
    assert "Lm4Xc8Rt1" not in content(copy) + content(final)
    assert f"For {ORDER} use {placeholders.make('secret', SECRET)} now" in content(final)


def test_another_backend_cannot_take_a_copy_for_its_original(agent):
    agent.returns(ORDER)
    agent.read()
    agent.finish()
    provisional_spans.wrap(request := encode(agent.spans))

    sent = request.resource_spans[0].scope_spans[0].spans
    assert len({span.span_id for span in sent}) == len(sent) == 3
    assert [attribute.key for span in sent for attribute in span.attributes].count("gen_ai.tool.name") == 1
    provisional_spans.unwrap(request)
    assert request == encode(agent.spans)


def test_a_step_with_no_opaque_word_is_sent_once(agent):
    agent.fetches(
        b'{"id": "chatcmpl-9a8b7c6d5e", "model": "m-20250101v2", "text": "Order A-1001, 2027-01-01T05:00:00Z"}'
    )
    agent.read()
    agent.finish()

    assert [copy.get(names.PROVISIONAL) for copy in agent.copies()] == [None]


def test_a_run_that_is_read_after_its_end_has_no_copies(agent):
    agent.returns(ORDER)
    agent.finish()

    assert [copy[names.OUTPUT] for copy in agent.copies()] == [json.dumps(ORDER)]


def test_the_oldest_original_goes_when_there_is_no_room(agent, monkeypatch):
    monkeypatch.setattr(provisional, "MAX_BYTES", 2000)
    for _ in range(2):
        agent.returns(ORDER + " " * 1000)
        agent.read()

    assert [ORDER in copy[names.OUTPUT] for copy in agent.copies()] == [False, True]


def test_a_reader_with_another_key_withholds_what_could_be_the_secret(agent, monkeypatch):
    agent.returns(f"For {ORDER} use {SECRET} now")
    agent.read()
    agent.sends(SECRET)
    agent.recording.end(0)
    monkeypatch.setattr(placeholders, "_key", b"another key")
    agent.read()

    assert f"For {ORDER} use otr-redacted-withheld-" in agent.copies()[-1][names.OUTPUT]


@pytest.mark.parametrize("word", ["hunter22", "Xk29fjw0", 'k7Q"x,(2!Vb9', "0b7c1e52-9a41-4f6e", "lQbXkRHsXSyDeWp"])
def test_what_is_withheld(word):
    assert word not in late.withholding_redactor().text(f"Log in with {word} now")
