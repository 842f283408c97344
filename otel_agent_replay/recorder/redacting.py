"""A spool's record without what the policy hides. Its ids and its times stay."""

from itertools import accumulate, pairwise
from typing import Any

from otel_agent_replay.core.run import HTTP_KINDS
from otel_agent_replay.redact import steps
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.spool.frames import Record

_VALUES = ("attributes", "correlation", "error", "sent")


def clean(redactor: Redactor, record: Record, body: bytes) -> tuple[Record, bytes]:
    """One that has changed says `redacted`."""
    new: dict[str, Any] = {}
    content = body
    match record["type"]:
        case "command":
            new["entry"] = steps.entry(redactor, record["entry"])
        case "process" if "command" in record:
            new["command"] = steps.command(redactor, record["command"])
        case "begin" if record["kind"] in HTTP_KINDS:
            new["input"], content = steps.request(redactor, record["input"], body)
        case "begin":
            new["input"] = steps.arguments(redactor, record["input"])
        case "end" if "cuts" in record and record.get("output"):
            pieces = [body[start:end] for start, end in pairwise(accumulate(record["cuts"], initial=0))]
            new["output"], pieces = steps.response(redactor, record["output"], pieces)
            new["cuts"], content = list(map(len, pieces)), b"".join(pieces)
        case "end" if "items" in record:
            new = {"output": redactor.value(record["output"])} if "output" in record else {}
            new["items"] = steps.items(redactor, record["items"])
    if record["type"] == "begin":
        new["name"] = steps.name(redactor, record["name"])
    new |= {name: redactor.value(record[name]) for name in _VALUES if record.get(name)}
    if content == body and all(value == record[name] for name, value in new.items()):
        return record, body
    return record | new | {"redacted": True}, content
