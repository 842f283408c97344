"""Warnings of what a replay tolerated, and of the likely causes of a divergence, each with its remedy."""

import shlex
from collections.abc import Iterator

from otel_agent_replay.engine.verdict import history, libraries, proxied
from otel_agent_replay.engine.verdict.evidence import Evidence
from otel_agent_replay.model.report import OrderDifference
from otel_agent_replay.redact import placeholders

_UNCHANGED = "the code is unchanged since the recording"
_UNRECORDED_SOURCE = (
    "the agent depends on something that was not recorded, such as a file that native code reads. Make the function "
    "that gets it a tool, with `otr run --tool MODULE:FUNCTION`, and record again. If that function is in an installed "
    'package, set packages = ["NAME"] in otr.toml to record all that the package reads.'
)


def add(evidence: Evidence) -> None:
    if evidence.comparer.has_renamed_ids:
        evidence.warnings.append("results were compared after renaming ids that libraries generate.")
    if not evidence.divergences:
        _warn_of_late_step(evidence)
        if evidence.gaps and evidence.facts.is_unchanged:  # Each gap names its own cause and remedy.
            evidence.warnings.insert(0, f"{_UNCHANGED}.")
        return
    causes = list(_likely_causes(evidence))
    if evidence.facts.is_unchanged:
        likeliest, *causes = *causes, proxied.likely_cause(evidence) or _UNRECORDED_SOURCE
        evidence.warnings.insert(0, f"{_UNCHANGED}. The likely cause: {likeliest}")
    evidence.warnings += causes


def _likely_causes(evidence: Evidence) -> Iterator[str]:
    """Yield the causes that apply, the likeliest first."""
    redaction = (
        "the agent got placeholders for redacted values, so code that slices, counts or checks such a value "
        "behaves differently. If one is not a secret, name it in redact.allow and record again."
    )
    if upgrade := libraries.likely_cause(evidence):
        yield upgrade
    shows_placeholder = bool(placeholders.PATTERN.search(repr(evidence.divergences)))
    if shows_placeholder:
        yield redaction
    is_python = "runtime" not in evidence.run.provenance
    is_only_order = all(isinstance(found, OrderDifference) for found in evidence.divergences)
    if is_python and evidence.facts.is_unchanged and is_only_order:
        yield (
            "the calls are made in the order of a set of objects, which follows their addresses in memory. Sort it, or "
            "make the function that loops over it a tool, with `otr run --tool MODULE:FUNCTION`, and record again."
        )
    if skipped := skipped_bodies(evidence):
        yield skipped
    if left_out := history.left_out(evidence):
        yield left_out
    if evidence.run.fidelity == "redacted" and not shows_placeholder:
        yield redaction
    if evidence.facts.is_unchanged and (moved := evidence.facts.moved_directories):
        yield (
            f"the run was recorded with {' and '.join(moved.values())}. A path that the agent shortens, encodes or "
            "hashes cannot be mapped to the recorded one. Replay it with the project and HOME at their recorded paths."
        )
    if is_python and evidence.entry.hash_seed is None:
        yield (
            "this was recorded without a hash seed, so sets may be in another order. "
            "`otr run` records one, and so does setting PYTHONHASHSEED."
        )


def skipped_bodies(evidence: Evidence) -> str:
    if not (names := evidence.skipped_tools()):
        return ""
    flags = " ".join(f"--run-tool {shlex.quote(name)}" for name in names)
    return f"the bodies of {', '.join(names)} did not run. If one changes state in memory, try {flags}."


def _warn_of_late_step(evidence: Evidence) -> None:
    if evidence.run.order:
        return
    latest: dict[tuple[int, str], int] = {}
    for step in evidence.matched:
        if step.in_run and step.index < latest.get((step.parent, step.task), 0):
            evidence.warnings.append(f"step {step.index} ({step.name}) came later than it did in the recording.")
            return
        latest[step.parent, step.task] = step.index
