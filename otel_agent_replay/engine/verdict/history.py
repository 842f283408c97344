"""What the history of a run's process means for its verdict."""

from otel_agent_replay.engine.verdict.evidence import Evidence
from otel_agent_replay.model import effects
from otel_agent_replay.model.journal import EarlierReadUsed, Missed
from otel_agent_replay.model.report import Divergence
from otel_agent_replay.model.text import counted

_CAUSES = "It was erased, never arrived, or was not kept because of sampling or the setting `history`"


def used(evidence: Evidence) -> list[dict[str, str]]:
    """Return the earlier runs and reads, for `Report.history`."""
    runs = [{"kind": "run", "name": run.name, "trace_id": run.trace_id} for run in evidence.facts.earlier_runs]
    steps = (evidence.tree[index] for index in dict.fromkeys(read.step for read in evidence.of_type(EarlierReadUsed)))
    return runs + [{"kind": "read", "name": step.name, "trace_id": step.trace_id} for step in steps]


def check_proof(evidence: Evidence) -> None:
    """After an edit, nothing shows that an earlier read stands for a cache hit, rather than for a new call."""
    if evidence.of_type(EarlierReadUsed) and not evidence.facts.is_unchanged:
        evidence.is_proved = False


def explain_failure(evidence: Evidence) -> None:
    """Replace the divergences with a gap if they may follow from history that the store lacks."""
    history = evidence.facts.history
    if not evidence.divergences:
        return
    miss, causes = next(filter(is_read, evidence.of_type(Missed)), None), _CAUSES
    if miss and (history.lacks_read or (history.lacks_possible_read and evidence.facts.is_unchanged)):
        reason = f"the run may have had {miss.name} from a cache, and the earlier read that filled it is not here"
        if not history.lacks_read:
            causes += ". An export has it only with --history all"
    elif history.lacks_turn:
        reason = "the run continues a conversation in its process's memory, and an earlier turn is not here"
    elif history.lacks_runs and evidence.facts.is_unchanged:
        reason = "the run may depend on what earlier runs left in its process's memory, and some of that is not here"
    else:
        return
    first = evidence.divergences[0]
    evidence.gaps.append(Divergence(first.step, f"{reason}. {causes}", first.expected, first.actual))
    evidence.divergences = []


def is_read(miss: Missed) -> bool:
    if "url" in miss.call:
        return effects.is_cacheable(miss.kind, miss.name, miss.call, repr(miss.call.get("body")).encode())
    return effects.is_cacheable(miss.kind, miss.name, miss.call["arguments"], b"")


def left_out(evidence: Evidence) -> str:
    """Return a hint if some earlier runs were not replayed, or ""."""
    history = evidence.facts.history
    count = history.count_beyond(evidence.facts.earlier_runs)
    if count <= 0 or history.lacks_runs or (history.is_independent and not evidence.facts.is_unchanged):
        return ""
    remedy = "Try --history all" if history.load_more else "Write the script again with --history all"
    return f"the run may depend on what {counted(count, 'earlier run')} left in its process's memory. {remedy}."
