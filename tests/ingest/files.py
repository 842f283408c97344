"""Small files in other tools' formats, and random damage."""

from tests.store.samples import NOON, TRACE

JAEGER = {
    "data": [
        {
            "traceID": "abc",
            "spans": [
                {
                    "traceID": "abc",
                    "spanID": "2",
                    "operationName": "chat",
                    "references": [
                        {"refType": "FOLLOWS_FROM", "traceID": "def", "spanID": "9"},
                        {"refType": "CHILD_OF", "traceID": "abc", "spanID": "1"},
                    ],
                    "startTime": NOON // 1000,
                    "duration": 1500,
                    "tags": [
                        {"key": "span.kind", "type": "string", "value": "client"},
                        {"key": "otel.scope.name", "type": "string", "value": "genai"},
                        {"key": "error", "type": "bool", "value": True},
                        {"key": "otel.status_description", "type": "string", "value": "refused"},
                        {"key": "tokens", "type": "int64", "value": 7},
                        {"key": "temperature", "type": "float64", "value": 1},
                    ],
                    "logs": [{"timestamp": NOON // 1000, "fields": [{"key": "event", "value": "exception"}]}],
                    "processID": "p1",
                }
            ],
            "processes": {"p1": {"serviceName": "shop", "tags": [{"key": "host", "type": "string", "value": "a"}]}},
            "warnings": None,
        }
    ],
    "errors": None,
}

CONSOLE = {
    "name": "chat",
    "context": {"trace_id": f"0x{TRACE}", "span_id": "0x0000000000000002", "trace_state": "[]"},
    "kind": "SpanKind.CLIENT",
    "parent_id": None,
    "start_time": "2026-03-01T12:00:00.000000Z",
    "end_time": "2026-03-01T12:00:01.000000Z",
    "status": {"status_code": "OK"},
    "attributes": {"tokens": [7]},
    "events": [{"name": "e", "timestamp": "2026-03-01T12:00:00.000000Z", "attributes": {}}],
    "links": [],
    "resource": {"attributes": {"service.name": "shop"}, "schema_url": ""},
}


def framed(*messages):
    """As the Collector's file exporter writes protobuf, and anything compressed."""
    return b"".join(len(message).to_bytes(4) + message for message in messages)


ODD_VALUES = [None, True, -1, 2**70, 1e999, 0.5, "", "\ud83d", "zz", "9" * 5000, [], [[]], [None], {}, {"key": 1}]


def with_odd_values(value, chance):
    if chance.random() < 0.03:
        return chance.choice(ODD_VALUES)
    if isinstance(value, dict):
        return {key: with_odd_values(item, chance) for key, item in value.items() if chance.random() > 0.01}
    return [with_odd_values(item, chance) for item in value] if isinstance(value, list) else value


def with_odd_bytes(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        at, other = chance.randrange(len(content) + 1), chance.randrange(len(content) + 1)
        new = chance.choice([b"", chance.randbytes(1), chance.randbytes(1), content[other : other + 20]])
        content[at : at + chance.choice([0, 1, 1, 1, 9, 9999])] = new
    return bytes(content)
