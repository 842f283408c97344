"""Reads a file from `otr export --evidence` as an import would, and holds what it finds against the file's proof."""

import json
from pathlib import Path

from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.receiver.decoding.signals import LOGS, MAX_MESSAGE_BYTES, TRACES, Rejected
from otel_agent_replay.receiver.encodings import JSON
from otel_agent_replay.receiver.refusals import Malformed
from otel_agent_replay.store import rows
from otel_agent_replay.store.proof import evidence
from otel_agent_replay.store.proof.findings import Findings
from otel_agent_replay.store.signing import Key


def verify(path: Path, root: Key | None) -> Findings:
    if path.stat().st_size > MAX_MESSAGE_BYTES:
        raise OtrError(f"{path} is over the limit of {MAX_MESSAGE_BYTES // 2**20} MiB for one run's evidence.")
    rejected: list[Rejected] = []
    try:
        text = path.read_text(encoding="utf-8-sig")
        proof = json.loads(text)[evidence.MEMBER]
        spans, logs = (
            signal.request.FromString(JSON.as_protobuf(signal, text.encode(), rejected.append))
            for signal in (TRACES, LOGS)
        )
    except (ValueError, LookupError, TypeError, RecursionError, Malformed):
        raise OtrError(f"{path} is not evidence in UTF-8 JSON. `otr export --evidence` writes that.") from None
    found = list(rows.of_spans(spans))
    records: evidence.Records = {"spans": list(filter(None, found)), "logs": list(rows.of_logs(logs))}
    findings = evidence.check(proof, records, [root] if root else [])
    if rejected or None in found:
        findings.fault("The file has records that no store would have taken.")
    return findings
