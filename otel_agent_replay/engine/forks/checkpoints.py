"""Gives a checkpoint that a fork loads the texts that the fork has saved in it."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from otel_agent_replay.diff import search
from otel_agent_replay.engine.forks.echoes import leaves
from otel_agent_replay.model.run import Function, Step


class ChangedCheckpoints:
    def __init__(self) -> None:
        # By thread, the steps that have saved other values, each with today's by channel.
        self._saves: defaultdict[str, list[tuple[Step, dict[str, Any]]]] = defaultdict(list)

    def add(self, save: Step, channels: dict[str, Any]) -> None:
        if _is_of_checkpoint(save, "SAVE", "WRITE"):
            self._saves[_thread(save)].append((save, channels))

    def before(self, load: Step) -> Step | None:
        """Return the first changed save of the thread that this step loads."""
        saves = self._saves[_thread(load)] if _is_of_checkpoint(load, "LOAD", "LIST") else []
        return next((save for save, _ in saves if save.index < load.index), None)

    def refreshed(self, load: Step) -> Function | None:
        """Return the result with today's texts, or None unless only texts have changed and each has a clear place."""
        texts: dict[str, str] = {}
        places: set[tuple[str, Any]] = set()
        for save, channels in self._saves[_thread(load)]:
            old, new = dict(leaves(save.details)), dict(leaves(channels))
            if old.keys() != new.keys():
                return None
            for path in (path for path in old if old[path] != new[path]):
                is_text = isinstance(old[path], str) and isinstance(new[path], str) and search.is_distinctive(old[path])
                if not is_text or texts.setdefault(old[path], new[path]) != new[path]:
                    return None
                places.add((old[path], path[0]))
        result, channel_counts = load.function, Counter(text for text, _ in places)
        counts = Counter(value for _, value in leaves(result.output) if value in texts)
        if result.items or not all(0 < counts[text] <= channel_counts[text] for text in texts):
            return None
        return replace(result, output=_with_texts(result.output, texts))


def _is_of_checkpoint(step: Step, *operations: str) -> bool:
    operation, _, subject = step.name.partition(" ")
    return step.kind == "db" and subject == "checkpoint" and operation in operations and "thread_id" in _input(step)


def _input(step: Step) -> dict[str, Any]:
    return step.function.input or {}


def _thread(step: Step) -> str:
    return str(_input(step)["thread_id"])


def _with_texts(value: Any, texts: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_texts(item, texts) for key, item in value.items()}
    return [_with_texts(item, texts) for item in value] if isinstance(value, list) else texts.get(value, value)
