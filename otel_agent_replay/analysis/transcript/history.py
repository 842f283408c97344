"""What happened to the previous prompt's messages: unchanged, trimmed in a usual way, or changed unexpectedly."""

from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher

from otel_agent_replay.analysis.provenance.links import MessagePart, Turn
from otel_agent_replay.analysis.transcript import results

_ESSENTIAL_TYPES = ("text", "tool_call", "tool_call_response")


def segments(
    old: list[MessagePart], new: list[MessagePart]
) -> Iterator[tuple[bool, int, list[MessagePart], list[MessagePart]]]:
    """Yield each segment of a diff: whether it is unchanged, where it starts in `old`, and its old and new parts."""
    keys = [part.key for part in old], [part.key for part in new]
    if keys[0] == keys[1]:
        yield True, 0, old, new
    elif _shapes(old) == _shapes(new) and sum(map(str.__ne__, *keys)) == 1:  # Exactly one part changed.
        for index, (old_part, new_part) in enumerate(zip(old, new, strict=True)):
            yield old_part.key == new_part.key, index, [old_part], [new_part]
    else:
        for tag, start, stop, begin, end in SequenceMatcher(None, *keys, autojunk=False).get_opcodes():
            yield tag == "equal", start, old[start:stop], new[begin:end]


def _shapes(parts: list[MessagePart]) -> list[tuple[str, str]]:
    return [(part.item["role"], part.item["type"]) for part in parts]


def is_another_agent(turn: Turn, previous: Turn) -> bool:
    """Return whether another agent has taken over. It may be given any view of the history."""
    if turn.system == previous.system:
        return False
    names = [str(call.item["name"]).lower() for call in previous.calls]
    hands_off = any("transfer" in name or "handoff" in name for name in names)
    return hands_off or not previous.calls or turn.tools_hash != previous.tools_hash


def is_unexpected_system_change(turn: Turn, previous: Turn) -> bool:
    """Return whether the system prompt vanished or changed for one call alone. Other changes are normal."""
    if turn.system == previous.system or is_another_agent(turn, previous):
        return False
    is_restored = bool(turn.calls) and any(later_turn.system == previous.system for later_turn in turn.successors)
    return is_restored or not turn.system


def explain(turn: Turn, previous: Turn, start: int, old: list[MessagePart], new: list[MessagePart]) -> str | None:
    """Describe how a segment of the history changed, or return None if agents do not usually do that."""
    if all(part.item["type"] not in _ESSENTIAL_TYPES for part in old) and old and _shapes(old) != _shapes(new):
        return "drops earlier reasoning or files"
    if not old or _reappears(turn, old):
        return None
    if _shapes(old) == _shapes(new):
        pairs = list(zip(old, new, strict=True))
        if all(_is_shortened(*pair) for pair in pairs):
            return "shortens earlier messages"
        if all(_always_changes(turn, previous, *pair) for pair in pairs):
            return "rewrites a message at every call"
        return None
    if turn.count_unpaired() > previous.count_unpaired() and turn.step.outcome == "ok":
        return None
    if len(old) == 1 and not new:
        is_one_off_note = old[0] is previous.history[-1] and start > 0 and old[0].item["role"] == "user"
        has_another_request = any(part.is_a("text", "user") for part in turn.history)
        is_window = start == 0 and (bool(turn.successors) or has_another_request)
        if not (is_one_off_note or is_window):
            return None
    if Counter(part.key for part in old) == Counter(part.key for part in new):
        return None
    return "replaces earlier messages, as by a summary" if new else "leaves out earlier messages"


def _reappears(turn: Turn, old: list[MessagePart]) -> bool:
    """Return whether removed parts are back in the next prompt's history, so that the agent did not trim them.

    Occurrences are counted, because a closing reminder moves along and is in every prompt.
    """
    current = Counter(turn.keys)
    later = [Counter(later_turn.keys[: later_turn.reply_start]) for later_turn in turn.successors]
    return any(counts[part.key] > current[part.key] for counts in later for part in old)


def _is_shortened(old: MessagePart, new: MessagePart) -> bool:
    if old.is_a("tool_call_response"):
        return results.is_shortened(old.item["response"], new.item["response"])
    if not old.is_a("text"):
        return False
    old_text, new_text = str(old.item["content"]), str(new.item["content"])
    # Retrieved context is often sent with a question once, and not kept with it.
    drops_context = old.item["role"] == "user" and new_text in old_text and "\n" in old_text.replace(new_text, "")
    return drops_context or results.is_shortened(old_text, new_text)


def _always_changes(turn: Turn, previous: Turn, old: MessagePart, new: MessagePart) -> bool:
    """Return whether a user message is rewritten at every call, such as one that holds the time or the state."""
    earlier = previous.previous
    changed_before = earlier is not None and old.key not in earlier.keys and old not in previous.new_parts
    changes_again = bool(turn.successors) and all(new.key not in later_turn.keys for later_turn in turn.successors)
    return old.is_a("text", "user") and (changed_before or changes_again)
