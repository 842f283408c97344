"""What it means for a verdict that an unchanged tool reaches a library with another version."""

from otel_agent_replay.engine.verdict.evidence import Evidence
from otel_agent_replay.model.journal import LibrariesDiffer, NativeAccess
from otel_agent_replay.model.run import BY_LIBRARY

_MAX_NAMED = 3


def check_proof(evidence: Evidence) -> bool:
    """Return whether each such tool has been checked by running its body. Warn of those that have not."""
    unchecked: dict[str, str] = {}
    for event in evidence.of_type(LibrariesDiffer):
        if event.step not in evidence.ran:
            problem = f"its body could not run: {event.obstacle}"
        elif evidence.of_type(NativeAccess):
            problem = "what native code does cannot be compared"
        elif any(change.action.startswith(BY_LIBRARY) for change in evidence.run.file_changes):
            problem = "the files that libraries write may not have been compared"
        else:
            continue
        unchecked.setdefault(evidence.tree[event.step].name, f"{_describe(evidence, event)}, and {problem}")
    evidence.warnings += [f"{text}. Install the recorded versions, or record again." for text in unchecked.values()]
    return not unchecked


def changed_versions(evidence: Evidence) -> dict[str, dict[str, str | None]]:
    """Return those libraries, for `Report.changed`."""
    versions = (item for event in evidence.of_type(LibrariesDiffer) for item in event.versions.items())
    return {name: {"recorded": recorded, "today": today} for name, (recorded, today) in versions}


def likely_cause(evidence: Evidence) -> str:
    """Return a hint if the replay diverged in such a tool, or ""."""
    diverged = (found.step for found in evidence.divergences if found.step)
    suspects = {step.index for index in diverged for step in evidence.tree.lineage(index)}
    reruns = [event for event in evidence.of_type(LibrariesDiffer) if event.step in evidence.ran]
    # A miss may name no step, and is then most likely the latest body's.
    event = next((event for event in reruns if event.step in suspects), reruns[-1] if reruns and not suspects else None)
    return f"{_describe(evidence, event)}, so its body ran. Try the recorded versions." if event else ""


def _describe(evidence: Evidence, event: LibrariesDiffer) -> str:
    names = [
        f"{name} {today} (was {recorded or 'absent'})" if today else f"{name} (not installed)"
        for name, (recorded, today) in event.versions.items()
    ]
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return f"{evidence.tree[event.step].name} reaches {', '.join(names[:_MAX_NAMED])}{more}"
