"""Brings a recorded acknowledgement up to date: where it repeats a value that was sent, it gets today's."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

from otel_agent_replay.diff import search
from otel_agent_replay.model.values import TAG

# The last word of a field that a server fills in by itself, whatever was sent.
_GENERATED = re.compile(
    r"u?u?id|sid|pk|ref|reference|at|on|date|time|timestamp|ts|created|updated|version|etag|status|code|ok|success"
)


def words(name: str) -> list[str]:
    """Split a name such as `sendMessage` or `refund_id`."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def is_generated(name: str) -> bool:
    return any(map(_GENERATED.fullmatch, words(name)[-1:]))


def leaves(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """Yield the scalars of plain JSON, each with its path."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def name_of(path: tuple[str | int, ...]) -> str:
    return next((key for key in reversed(path) if isinstance(key, str)), "")


def canonical(value: Any) -> Decimal | str:
    """Return a form in which `100`, `100.0` and `"100.00"` are equal."""
    with suppress(InvalidOperation):
        if (number := Decimal(str(value))).is_finite():
            return number
    return str(value)


def is_amount(value: Any) -> bool:
    """Return whether a value is a number that a server may have computed. 0 and 1 are usual defaults."""
    return isinstance(number := canonical(value), Decimal) and number not in (0, 1)


class Echoes:
    """The values of a recorded call and of today's, each given as plain JSON. `name` is the call's."""

    def __init__(self, recorded: Any, actual: Any, name: str = "") -> None:
        self._name = name
        today = dict(leaves(actual))
        # By recorded value, and then by field name, what is sent in its place.
        self._sent: defaultdict[Decimal | str, defaultdict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        # The recorded values that are no longer sent.
        self.replaced: list[Any] = []
        for path, old in leaves(recorded):
            self._sent[canonical(old)][name_of(path)].append(new := today.get(path, old))
            if new != old:
                self.replaced.append(old)
        self._in_text = {str(old): str(self._replacement("", old)) for old in self.replaced if len(str(old)) > 1}
        texts = "|".join(map(re.escape, sorted(self._in_text, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?<![\w.-])({texts})(?![\w-]|\.\d)") if texts else None

    @cached_property
    def tokens(self) -> set[str]:
        """The words and numbers of the recorded call, also in the singular."""
        names = " ".join([self._name, *(name for by_name in self._sent.values() for name in by_name)])
        tokens = {*words(names), *search.normalize(" ".join(map(str, self._sent))).split()}
        return tokens | {token.removesuffix("s") for token in tokens}

    def is_echo(self, name: str, value: Any) -> bool:
        """Return whether a field of the answer repeats a value that was sent, and today's is beyond doubt."""
        return len(self._candidates(name, value)) == 1

    def was_sent(self, value: Any) -> bool:
        return canonical(value) in self._sent

    def update(self, answer: Any, name: str = "") -> Any:
        """Return typed JSON with today's values."""
        if isinstance(answer, list):
            return [self.update(item, name) for item in answer]
        if isinstance(answer, dict) and TAG in answer:
            return answer | {key: self.update(answer[key], name) for key in ("value", "base") if key in answer}
        if isinstance(answer, dict):
            return {key: self.update(item, key) for key, item in answer.items()}
        if (new := self._replacement(name, answer)) != answer:
            return _like(answer, new)
        if is_generated(name) or not isinstance(answer, str) or isinstance(canonical(answer), Decimal):
            return answer
        return self._pattern.sub(lambda match: self._in_text[match[0]], answer) if self._pattern else answer

    def _sent_for(self, name: str, old: Any) -> list[Any]:
        by_name: dict[str, list[Any]] = self._sent.get(canonical(old)) or {}
        if name in by_name:
            return by_name[name]
        # Under another name, such a value may be equal by chance.
        is_common = is_generated(name) or canonical(old) in (0, 1, "", "None", "True", "False")
        return [] if is_common else [new for sent in by_name.values() for new in sent]

    def _candidates(self, name: str, old: Any) -> set[Decimal | str]:
        return set(map(canonical, self._sent_for(name, old)))

    def _replacement(self, name: str, old: Any) -> Any:
        candidates = self._candidates(name, old)
        return self._sent_for(name, old)[0] if len(candidates) == 1 and canonical(old) not in candidates else old


def _like(old: Any, new: Any) -> Any:
    """Return the new value as text or as a number, whichever the server made of the old one."""
    if isinstance(old, str) and new is not None:
        return str(new)
    if isinstance(old, int | float) and isinstance(number := canonical(new), Decimal):
        return int(number) if isinstance(old, int) and number == int(number) else float(number)
    return new
