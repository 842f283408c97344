"""Random values: `random`, NumPy's seeds, temporary names, UUIDs and ObjectIds. `os.urandom` is never recorded."""

import os
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from otel_agent_replay._agent.hooks.calls import call_muted
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay._agent.hooks.reads import is_application_code, read_at, read_value
from otel_agent_replay.model import callers, entropy
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.run import ENTROPY

# Larger draws from a seeded generator are not recorded, since the seed reproduces them.
_MAX_SEEDED_BITS = 4096


def install(random: ModuleType) -> None:
    """Hook the three methods of `random.Random` on which all its others are built."""

    @patch(random.Random, "seed")
    def seed(original: Any, self: Any, a: Any = None, *args: Any, **kwargs: Any) -> None:
        original(self, a, *args, **kwargs)
        # Part of each draw's name, so that a changed seed is not answered with the old one's draws.
        self._otr_seed = f" seeded {a!r:.40}" if isinstance(a, float | str) or _is_small_int(a) else ""

    def draw(name: str, original: Any, self: Any, *size: int) -> Any:
        seeded = getattr(self, "_otr_seed", "")
        if scopes.current() is None or (seeded and name == "bits" and size[0] > _MAX_SEEDED_BITS):
            return original(self, *size)
        # Drawn in a replay too, so that the generator's state advances as it did.
        with scopes.muted():
            live = original(self, *size)
        bound = f" {size[0]}" if size and _is_small_int(size[0]) else ""
        # A skipped tool may have drawn from the shared generator. A library's seeded one repeats itself.
        is_repeatable = bool(seeded) and self is not random._inst
        return read_value(f"random.{name}{bound}{seeded}", lambda: live, from_libraries=not is_repeatable)

    for method, name in (("random", "random"), ("getrandbits", "bits"), ("_randbelow", "below")):
        patch(random.Random, method)(partial(draw, name))
    for name in ("random", "getrandbits", "seed"):
        patch(random, name)(lambda _, *args, name=name, **kwargs: getattr(random._inst, name)(*args, **kwargs))

    @patch(os, "urandom")
    @patch(random, "_urandom")
    def urandom(original: Any, size: int) -> Any:
        draw = original(size)
        if scopes.current() is None:
            return draw
        draw = _repeatable_bytes(size) or draw
        if callers.caller()[0] is callers.Code.OWN:
            draw = entropy.take_issued(size) or draw
            entropy.note(draw)
        return draw

    # It draws until a number is in range, so its calls of `urandom` would vary in number.
    @patch(random.SystemRandom, "_randbelow")
    def system_below(original: Any, self: Any, bound: int) -> Any:
        draw = _repeatable_bytes(bound.bit_length() // 8 + 16)
        return int.from_bytes(draw) % bound if draw else call_muted(original, self, bound)


def _repeatable_bytes(size: int) -> bytes:
    """Record that system entropy is drawn. A lenient replay answers with a seed, to tell such values from others."""
    entropy.is_used = True
    seed: str | None = read_value(ENTROPY, lambda: None, from_libraries=True)
    return seeded_bytes(seed, size)


def seeded_bytes(seed: str | None, size: int) -> bytes:
    """Return the bytes that a lenient replay's seed stands for, or b"" if there is no seed."""
    if not seed:
        return b""
    import hashlib

    return hashlib.shake_128(seed.encode(errors="replace")).digest(size)


def _is_small_int(value: Any) -> bool:
    return isinstance(value, int) and value.bit_length() <= 63


def install_numpy(bit_generator: ModuleType) -> None:
    """Record the entropy that seeds each unseeded generator, since NumPy makes its draws in C."""

    @patch(bit_generator, "randbits")
    def seed_bits(original: Any, bits: int) -> Any:
        site = callers.site_of(callers.frame_outside("numpy"))
        return read_at(site, "numpy entropy", lambda: original(bits), incidental=True)


def install_tempfile(tempfile: ModuleType) -> None:
    @patch(tempfile._RandomNameSequence, "__next__")
    def next_name(original: Any, self: Any) -> Any:
        return read_value("temporary name", lambda: original(self), from_libraries=True)

    # It probes for a writable directory once per process, and not in every run.
    patch(tempfile, "_get_default_tempdir")(call_muted)


def install_object_ids(objectid: ModuleType) -> None:
    """Record each id that BSON generates. They are not capped as a library's reads are, since each document has one."""
    initialize = objectid.ObjectId.__init__

    def generate() -> str:
        call_muted(initialize, fresh := object.__new__(objectid.ObjectId))
        return str(fresh)

    # Not `patch`, since this runs for every id that is decoded.
    def __init__(self: Any, oid: Any = None) -> None:
        if oid is None and scopes.current() is not None:
            code, frame = callers.caller()
            if code is callers.Code.OWN:
                oid = read_value("ObjectId", generate)
            else:
                oid = read_at(callers.site_of(frame), "ObjectId", generate, incidental=True)
        initialize(self, oid)

    objectid.ObjectId.__init__ = __init__


def _forward(*args: Any, _otr: Any, **kwargs: Any) -> Any:
    """Call the hook. `install_uuid` gives this code to the `uuid` functions, with the hook as `_otr`'s default."""
    return _otr(*args, **kwargs)


def install_uuid(uuid: ModuleType) -> None:
    """Change each function in place, since `default=uuid.uuid4` may have captured it before `instrument()` ran."""

    def generate(original: Any, *args: Any, **kwargs: Any) -> Any:
        if scopes.current() is None or not is_application_code(callers.caller()[1]):  # As for an SDK's every request.
            return call_muted(original, *args, **kwargs)
        return uuid.UUID(read_value("uuid", lambda: str(call_muted(original, *args, **kwargs)), from_libraries=True))

    for name in ("uuid1", "uuid4", "uuid6", "uuid7"):
        if function := getattr(uuid, name, None):
            code = function.__code__
            original = FunctionType(code, function.__globals__, name, function.__defaults__)
            function.__code__ = _forward.__code__.replace(co_filename=code.co_filename, co_name=name)
            function.__defaults__, function.__kwdefaults__ = None, {"_otr": partial(generate, original)}
            function.__wrapped__ = original
