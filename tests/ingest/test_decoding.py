"""Seeded properties of the decoders: what is sound comes back the same, and nothing else makes them fail."""

import gzip
import io
import json
import random
from contextlib import suppress

import pytest
from google.protobuf.message import DecodeError
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from otel_agent_replay.ingest.decoding import from_protobuf, json_stream, wire
from otel_agent_replay.ingest.decoding.signals import LOGS, TRACES, count_records
from otel_agent_replay.ingest.files import formats
from otel_agent_replay.ingest.files.results import Request
from otel_agent_replay.ingest.otlp import protocol
from otel_agent_replay.ingest.otlp.protocol import Malformed
from otel_agent_replay.store import rows
from tests.ingest.files import CONSOLE, JAEGER, framed, with_odd_bytes, with_odd_values
from tests.ingest.senders import as_json, zstd
from tests.store.samples import any_value, pairs, request, span

TEXT = st.text(max_size=8)
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | TEXT | st.binary()
VALUES = st.recursive(SCALARS, lambda v: st.lists(v, max_size=3) | st.dictionaries(TEXT, v, max_size=3), max_leaves=5)
PAIRS = st.dictionaries(TEXT, VALUES, max_size=3).map(pairs)
TIMES = st.integers(0, 2**64 - 1)
SPANS = st.fixed_dictionaries(
    {
        "trace_id": st.binary(min_size=16, max_size=16).filter(any),
        "span_id": st.binary(min_size=8, max_size=8).filter(any),
        "name": TEXT,
        "kind": st.integers(0, 9),
        "start_time_unix_nano": TIMES,
        "attributes": PAIRS,
        "status": st.fixed_dictionaries({"code": st.integers(0, 2), "message": TEXT}),
        "events": st.lists(st.fixed_dictionaries({"time_unix_nano": TIMES, "attributes": PAIRS}), max_size=1),
        "links": st.lists(st.fixed_dictionaries({"span_id": st.binary(min_size=8, max_size=8)}), max_size=1),
    }
)
SCOPES = st.fixed_dictionaries(
    {
        "scope": st.fixed_dictionaries({"name": TEXT}),
        "schema_url": TEXT,
        "spans": st.lists(SPANS, min_size=1, max_size=2),
    }
)
RESOURCES = st.fixed_dictionaries(
    {
        "resource": st.fixed_dictionaries({"attributes": PAIRS}),
        "schema_url": TEXT,
        "scope_spans": st.lists(SCOPES, min_size=1, max_size=2),
    }
)
REQUESTS = st.lists(RESOURCES, min_size=1, max_size=2).map(lambda groups: TRACES.request(resource_spans=groups))


def records(*requests):
    return [
        (by_resource.resource, by_resource.schema_url, by_scope.scope, by_scope.schema_url, record)
        for each in requests
        for by_resource in each.resource_spans
        for by_scope in by_resource.scope_spans
        for record in by_scope.spans
    ]


def decoded(body, encoding=protocol.PROTOBUF, signal=TRACES):
    """The requests for the store, and the reasons for what was left out."""
    rejections, requests = [], []
    for piece in from_protobuf.split_request(signal, encoding.to_protobuf(signal, body, rejections.append)):
        sound, faults = piece.parse()
        requests.append(sound)
        rejections += faults
    return requests, [rejected.reason for rejected in rejections]


def from_file(content):
    found = [finding for finding in formats.read(io.BytesIO(content)) if isinstance(finding, Request)]
    return [part for finding in found for part in decoded(finding.body, signal=finding.signal)[0]]


@settings(max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(REQUESTS, st.booleans(), st.sampled_from([7, 100, 2**18]))
def test_a_request_comes_back_the_same_by_every_way(sent, ascii_only, window):
    binary, text = sent.SerializeToString(), as_json(sent, ensure_ascii=ascii_only, sort_keys=ascii_only)
    with pytest.MonkeyPatch.context() as patch:  # Small windows and pieces put an edge at every place.
        patch.setattr(json_stream, "_CHUNK", window)
        patch.setattr(from_protobuf, "PIECE_WEIGHT", window)
        assert records(*decoded(binary)[0]) == records(sent)
        assert records(*decoded(text, protocol.JSON)[0]) == records(sent)
        for content in (binary, text, gzip.compress(text), framed(zstd(binary))):
            assert records(*from_file(content)) == records(sent)


def test_the_pieces_of_a_request_count_the_resource_that_every_row_repeats():
    sent = request(*(span(number) for number in range(1, 101)))
    sent.resource_spans[0].resource.attributes.extend(pairs({"long": "a" * 2**20}))
    assert max(count_records(TRACES, piece) for piece in decoded(sent.SerializeToString())[0]) <= 6


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ('{"arrayValue":{"values":[' * 60 + "]}}" * 60, "nested past the limit"),
        ("[" * 5000 + "]" * 5000, "nested past the limit"),
        ('{"arrayValue":{"values":[' + "{}," * 300_000 + "{}]}}", "500,000 values"),
        ('{"intValue":1.5}', "intValue cannot be 1.5"),
        ('"bare"', "where an object should"),
    ],
    ids=["deep", "deeper", "dense", "fraction", "bare"],
)
def test_a_bad_span_in_json_costs_only_itself(value, reason):
    body = as_json(request(span(1), span(2, {"a": "X"}), span(3))).replace(b'{"stringValue": "X"}', value.encode())
    requests, (given_reason,) = decoded(body, protocol.JSON)
    assert ([record[-1].name for record in records(*requests)], reason in given_reason) == (["span 1", "span 3"], True)


@pytest.mark.parametrize(
    ("tail", "reason"), [(b"\x5a\x00" * 500_001, "500,000 values"), (b"\x4a\x7f", "cut short")], ids=["dense", "cut"]
)
def test_a_bad_span_in_protobuf_costs_only_itself(tail, reason):
    spans = (span(1).SerializeToString(), span(2).SerializeToString() + tail, span(3).SerializeToString())
    body = wire.field(wire.RESOURCES, wire.field(wire.MEMBERS, *(wire.field(wire.MEMBERS, each) for each in spans)))
    requests, (given_reason,) = decoded(body)
    assert ([record[-1].name for record in records(*requests)], reason in given_reason) == (["span 1", "span 3"], True)


@pytest.mark.parametrize("rounds", [300, pytest.param(4000, marks=pytest.mark.slow)])
def test_damage_is_refused_or_read_and_never_a_crash(rounds):
    chance = random.Random(rounds)
    attributes = {"text": "é", "list": [1, 0.5, True], "map": {"raw": b"\xff"}}
    spans = request(span(1, attributes, events=[{"name": "e"}], links=[{"span_id": b"12345678"}]), span(2, parent=1))
    logs = LOGS.request(resource_logs=[{"scope_logs": [{"log_records": [{"body": any_value(attributes)}]}]}])
    binary, text = spans.SerializeToString(), as_json(spans)
    documents = [json.loads(text), json.loads(as_json(logs)), JAEGER, CONSOLE]
    samples = [binary, logs.SerializeToString(), text, framed(binary, zstd(text)), gzip.compress(text), zstd(binary)]
    readable = 0
    for _ in range(rounds):
        odd = json.dumps(with_odd_values(chance.choice(documents), chance), indent=4).encode()
        for content in (odd, with_odd_bytes(odd, chance), with_odd_bytes(chance.choice(samples), chance)):
            requests = []
            for encoding in (protocol.PROTOBUF, protocol.JSON):
                with suppress(Malformed, DecodeError):
                    requests += decoded(content, encoding)[0]
            for finding in formats.read(io.BytesIO(content)):
                with suppress(DecodeError):
                    requests += decoded(finding.body, signal=finding.signal)[0] if isinstance(finding, Request) else []
            for each in requests:
                found = list(rows.from_spans(each) if isinstance(each, TRACES.request) else rows.from_logs(each))
                assert None not in found
                readable += len(found)
    assert readable > rounds / 2
