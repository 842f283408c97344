"""What it means for a verdict that an unchanged tool reaches a library with another version or configuration."""

from otel_agent_replay.engine.verdict.evidence import Evidence
from otel_agent_replay.model.journal import LibrariesDiffer, LibrariesUnchecked, NativeAccess

_MAX_NAMED = 3


def check(evidence: Evidence) -> None:
    """Object to each such tool that running its body has not checked."""
    _check_configuration(evidence)
    for event in evidence.of_type(LibrariesDiffer):
        if event.step not in evidence.ran:
            problem = f"its body could not run: {event.obstacle}"
        elif evidence.of_type(NativeAccess):
            problem = "what native code does cannot be compared"
        else:
            continue
        finding = f"{_describe(evidence, event)}, and {problem}"
        pins = [f"{name}=={recorded}" for name, (recorded, today) in event.versions.items() if recorded and today]
        # A machine may just lack what a skipped tool needs.
        if any(today for _, today in event.versions.values()) or evidence.facts.have_requirements_changed():
            remedy = f"Install the recorded versions ({' '.join(pins)})" if pins else "Install the recorded libraries"
            evidence.unverifiable.setdefault(f"{finding}. {remedy}, or record again", event.step)
        else:
            evidence.is_proved = False
            if (warning := f"{finding}.") not in evidence.warnings:
                evidence.warnings.append(warning)


def _check_configuration(evidence: Evidence) -> None:
    facts = evidence.facts
    for name, event in {evidence.tree[each.step].name: each for each in evidence.of_type(LibrariesUnchecked)}.items():
        if event.has_other_inputs:
            cause = "a data file or an argument"
        else:
            cause = facts.edit_that_may_reconfigure(name, set(event.packages), set(event.configured))
            cause = cause if facts.edited_lines() else cause or "the code"  # A module outside the project.
        if cause:
            libraries = " or ".join([*event.packages, *event.configured][:_MAX_NAMED])
            reason = f"{cause} has changed, and may give {libraries} other values. {name} may depend on those"
            evidence.unverifiable.setdefault(f"{reason}, and its body could not run: {event.obstacle}", event.step)


def has_upgraded_body_run(evidence: Evidence) -> bool:
    return any(event.step in evidence.ran for event in evidence.of_type(LibrariesDiffer))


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
