"""What a replay by the proxy can vouch for. It sees the agent only from outside."""

from otel_agent_replay.engine.verdict.evidence import Evidence
from otel_agent_replay.model.journal import CodeChanged, DateMapped, NativeAccess
from otel_agent_replay.model.run import PROXY

_UNSEEN = (
    "the proxy compares HTTP calls, stdout, the exit status and the project's files. It cannot see tools, child "
    "commands, other files, the clock or randomness: those ran again in the sandbox."
)
_CHANGED = "the program has changed, and an edit that only drops what the proxy cannot see would pass."
_UNRECORDED_SOURCE = (
    "the agent depends on something that the proxy did not record: the clock, typed input, a file, or a call that went "
    "past it. A client must obey HTTPS_PROXY, or take a loopback URL from a variable."
)


def _is_proxied(evidence: Evidence) -> bool:
    return evidence.run.provenance.get("runtime") == PROXY


def likely_cause(evidence: Evidence) -> str:
    """Return why unchanged code may have diverged, or "" for a run that was recorded from inside."""
    return _UNRECORDED_SOURCE if _is_proxied(evidence) else ""


def check(evidence: Evidence) -> None:
    if not _is_proxied(evidence):
        return
    evidence.warnings.append(_UNSEEN)
    for access in evidence.of_type(NativeAccess):
        if access.kind == "network":
            evidence.unverifiable.setdefault(f"the agent sought {access.target}, which the proxy cannot record", None)
    if evidence.of_type(DateMapped):
        evidence.is_proved = False
    if evidence.of_type(CodeChanged):
        evidence.is_proved = False
        if not (evidence.divergences or evidence.gaps or evidence.unverifiable or evidence.mode.is_fork):
            evidence.warnings.append(_CHANGED)
