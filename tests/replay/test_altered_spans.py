"""Spans that were lost or altered on their way give a reason, and never `identical` or a traceback."""

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from otel_agent_replay.core import attributes as names
from otel_agent_replay.recorder.delivery import deliver
from otel_agent_replay.spool import reader
from otel_agent_replay.store.writer import Writer


def receive(project, alter):
    """Takes the recording in as a receiver would, after `alter` has changed its list of OTLP spans."""

    def send(spans):
        request = encode_spans(spans)
        alter(request.resource_spans[0].scope_spans[0].spans)
        with Writer(project.store) as writer:
            writer.append(request, "received")

    [spool] = reader.waiting(project.store)
    deliver(spool, send, 2**30)


def value(span, name):
    return next(attribute.value for attribute in span.attributes if attribute.key == name)


def test_lost_reads(project):
    project.write("notes.txt", "x" * 5 * 2**20)
    project.agent("open('notes.txt').read()\nprint(ask('Hello'))")
    project.record()

    receive(project, lambda spans: spans.remove(next(span for span in spans if span.name == "notes")))

    assert "read or printed has not reached the store" in project.replay("--yes", status=3).stderr


def test_one_step_in_place_of_another(project):
    project.agent("ask('Hello'); ask('Again')")
    project.record()

    receive(project, lambda spans: setattr(value(spans[1], names.STEP_INDEX), "int_value", 1))

    assert "once each" in project.replay("--yes", status=3).stderr


def test_json_of_the_wrong_shape(project):
    project.agent("ask('Hello')")
    project.record()

    receive(
        project, lambda spans: setattr(value(spans[-1], names.ENTRY), "string_value", '{"kind":"command","command":5}')
    )

    for words in (["show"], ["replay", "--yes"], ["script", "-o", "replay_test.py"]):
        assert "damaged" in project.otr(*words, "--last", status=2).stderr
