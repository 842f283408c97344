"""Tells the key of a read from an equal number that means something else, by the name that the number comes under."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

# Something that a request has received: the name of the step or the request that it came from, and its text.
Source = tuple[str, bytes]

# A longer number does not turn up twice by chance.
_MAX_NUMBER_LENGTH = 7
_MIN_DISTINCTIVE_LENGTH = 3
_MAX_OCCURRENCES = 32
_CONTEXT_BYTES = 48
_SEPARATORS = b'\\" :=/#-'
_NAME_CHARACTERS = b"abcdefghijklmnopqrstuvwxyz_-"
_ID_SUFFIXES = (b"id", b"number", b"pk", b"_", b"-")
_CALLER = (b"user", b"customer", b"account")
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*"')


class Key(NamedTuple):
    """An id in a read that its request had received."""

    token: bytes
    # For a short number, the names under which it means the same.
    names: tuple[bytes, ...]
    # Whether it is a key even while all reads of the site have it. The 1 of `LIMIT 1` is not.
    is_distinctive: bool


def keys_of(step_name: str, call: bytes, received: Iterable[bytes], sources: Sequence[Source]) -> Iterator[Key]:
    """Yield the ids among the tokens that a call has in common with its request's `sources`."""
    for token in received:
        if token.isalpha():
            if token + b"@" in call.lower():
                yield Key(token, (), True)
        elif token.isdigit() and len(token) <= _MAX_NUMBER_LENGTH:
            own = names_of(token, [("", call)]) | {_noun(_name_before(step_name.encode(errors="replace")))}
            given = names_of(token, sources) - {b"rowcount"}
            is_named_alike = not own.isdisjoint(given)
            names = own if is_named_alike else own | given
            yield Key(token, tuple(names), is_named_alike or len(token) >= _MIN_DISTINCTIVE_LENGTH)
        elif len(token) > _MAX_NUMBER_LENGTH and token in call.lower():
            yield Key(token, (), True)


def names_of(number: bytes, sources: Iterable[Source]) -> set[bytes]:
    """Return what a number is called: `order` in `/orders/7`, `order_id=7` and "order 7", or its column in a row."""
    names: set[bytes] = set()
    for source, text in sources:
        for start in islice(_occurrences(number, text), _MAX_OCCURRENCES):
            names.update(_names_at(start, text, source.encode(errors="replace")))
    return names


def _occurrences(number: bytes, text: bytes) -> Iterator[int]:
    start = text.find(number)
    while start >= 0:
        end = start + len(number)
        if not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()):
            yield start
        start = text.find(number, end)


def _names_at(start: int, text: bytes, source: bytes) -> tuple[bytes, ...]:
    before = text[max(start - _CONTEXT_BYTES, 0) : start]
    if before.rstrip(_SEPARATORS).endswith((b",", b"[")):
        opening = max(text.rfind(b"[", 0, start), 0)
        if not _name_before(before := text[max(opening - _CONTEXT_BYTES, 0) : opening]):
            return (b"%s column %d" % (source, _STRING.sub(b"", text[opening:start]).count(b",")),)
    name = _name_before(before)
    if name in (b"sub", b"uid"):
        return _CALLER
    # Any kind of thing has an `id`. A number with no name is part of a longer value, such as a UUID.
    return (_noun(name) or b"%s %s" % (source, name),) if name else (before[-4:],)


def _name_before(text: bytes) -> bytes:
    text = text.rstrip(_SEPARATORS).lower()
    return text[len(text.rstrip(_NAME_CHARACTERS)) :]


def _noun(name: bytes) -> bytes:
    """Return `order` for `orders`, `orderid`, `shop_order_ids` and `x-order-number`."""
    name = name.removesuffix(b"s")
    for suffix in _ID_SUFFIXES:
        name = name.removesuffix(suffix)
    return name.replace(b"-", b"_").rpartition(b"_")[2]
