"""The plan, which tells a replayed agent what to replay and how, and its form as versioned JSON.

The docstrings and comments of the classes are their entries in docs/protocol.md.
"""

import json
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, is_dataclass
from itertools import pairwise
from typing import Any

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.run import Entry, FileChange, Function, Http, Payload, Printed, Reads, Run, Step

# Of the plan and the journal together. Raise it when a reader of the present version would misread them.
VERSION = 1

# A value that JSON cannot hold is written as {"$": tag, "value": ...}.
_TAG = "$"
# A JSON parser that reads numbers as doubles would round any larger integer.
_MAX_SAFE_INTEGER = 2**53 - 1
# A JSON parser would join these two code points into one.
_SURROGATE_PAIR = lazy_regex.pattern("[\ud800-\udbff][\udc00-\udfff]")


@dataclass(slots=True)
class ForkPlan:
    """How a fork differs from a replay. Changed answers are already in the run's steps."""

    # The directory of the spool to which the fork is recorded.
    spool: str = ""
    # The step from which model calls go to the provider.
    live_from: int | None = None
    # Whether a changed model request that is not live gets the recorded answer.
    keeps_answers: bool = False
    # By tool name, the result of any call that the recording cannot answer.
    stubs: dict[str, Any] = field(default_factory=dict)
    # The steps whose answers the fork has set.
    changed_answers: list[int] = field(default_factory=list)
    # By step, the fields of a changed prompt as they were and as they are.
    changed_prompts: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    # The names of the fields that the project's code may read, in lower case and without `_` or `-`.
    fields_read: list[str] = field(default_factory=list)


@dataclass(slots=True)
class ProbePlan:
    """How a probe differs from a replay. A probe is a lenient replay, which shows which values are volatile."""

    # The seed of the bytes that recorded calls of `os.urandom` get.
    seed: str
    # Whether libraries, too, get the recorded readings of the monotonic clocks. If not, all readings are live.
    has_recorded_durations: bool = True
    # Present once probes have found the volatile values: by step, their recorded tokens. Nothing else may then differ.
    volatile: dict[int, list[str]] | None = None


@dataclass(slots=True)
class ReplayPlan:
    """What the runner tells the player."""

    # The run to replay. It always has an entry.
    run: Run
    # The project's root directory.
    root: str
    # Earlier runs of its process, oldest first. They are replayed before it, and are not judged.
    earlier_runs: list[Run] = field(default_factory=list)
    # The tools whose bodies the user wants run.
    run_tools: list[str] = field(default_factory=list)
    # The directories whose writes the kernel discards.
    overlays: list[str] = field(default_factory=list)
    # The run was rebuilt from another instrumentation's trace, so its entry holds only what the user gave.
    is_rebuilt: bool = False
    # Whether decoding a recorded value may import a module. False for a received run without consent.
    may_import: bool = True
    # Whether the kernel confines native code. If not, the guard refuses the native writers that it knows.
    has_kernel_isolation: bool = False
    # If there are any, the only loopback ports that the sandbox leaves open.
    ports: list[int] = field(default_factory=list)
    # The recorded source files in the project that differ today.
    changed_files: list[str] = field(default_factory=list)
    # The command's arguments or a tracked data file differ from the recorded ones, and a tool may depend on them.
    has_other_inputs: bool = False
    # Those of the changed files that a recorded command names.
    stale_files: list[str] = field(default_factory=list)
    # The variables that recorded commands could inherit, and that this machine lacks.
    absent_variables: list[str] = field(default_factory=list)
    # The step at which to start the debugger.
    break_at: int | None = None
    # Whether to report the libraries that the agent loaded.
    lists_imports: bool = False
    # Present if this is a fork.
    fork: ForkPlan | None = None
    # Present if this is a probe. A call then also matches a step that differs only in tokens of the same form.
    probe: ProbePlan | None = None
    # The HMAC key of this machine's placeholders.
    key: bytes = b""
    # If `root` is a temporary copy: the user's checkout, whose modules are then imported from the copy.
    checkout: str = ""


def encode(plan: ReplayPlan) -> bytes:
    """Return the plan as one line of JSON, followed by the bytes that it refers to by offset.

    With the bodies in base64, a large plan would take about twenty times as long to load.
    """
    encoder = _Encoder()
    fields = {"version": VERSION, **encoder.convert(plan)}
    return b"".join([json.dumps(fields, separators=(",", ":")).encode(), b"\n", encoder.binary])


def decode(data: bytes) -> ReplayPlan:
    """Parse a plan. Raises `OtrError` if another version of otr wrote it."""
    try:
        fields = _parse(data)
        version = fields.pop("version")
    except (ValueError, KeyError):
        version = "unknown"
    if version != VERSION:
        raise OtrError(
            f"The replay's plan has version {version}, and the agent's otr reads version {VERSION}. "
            "Install the same version of otr in the agent's environment."
        )
    fields["run"] = _run(fields["run"])
    fields["earlier_runs"] = list(map(_run, fields.get("earlier_runs", ())))
    if "fork" in fields:
        fields["fork"] = ForkPlan(**fields["fork"])
    if "probe" in fields:
        fields["probe"] = ProbePlan(**fields["probe"])
    return ReplayPlan(**fields)


def _run(fields: dict[str, Any]) -> Run:
    for name, item_type in (("steps", Step), ("reads", Reads), ("stdout", Printed), ("file_changes", FileChange)):
        fields[name] = [item_type(**_interned(item)) for item in fields.get(name, ())]
    for step in fields["steps"]:
        step.payload = _payload(step.payload)
    fields["entry"] = Entry(**fields["entry"])
    return Run(**fields)


def _interned(fields: dict[str, Any]) -> dict[str, Any]:
    """Intern the keys. Python would otherwise compare each as text with a constructor's many parameter names."""
    return dict(zip(map(sys.intern, fields), fields.values(), strict=False))


def _payload(fields: dict[str, Any]) -> Payload:
    if "prompt" in fields:
        from otel_agent_replay.model.messages import Exchange, Prompt, Reply  # Only a rebuilt run needs them.

        return Exchange(fields["operation"], fields["provider"], Prompt(**fields["prompt"]), Reply(**fields["reply"]))
    return Http(**fields) if "request" in fields else Function(**fields)


class _Encoder:
    """Converts values to what JSON can hold, and collects their bytes."""

    def __init__(self) -> None:
        self.binary = bytearray()

    def convert(self, value: Any) -> Any:
        if value is None or _is_json_text(value):
            return value
        if isinstance(value, dict):
            if _TAG not in value and all(map(_is_json_text, value)):
                return {key: self.convert(item) for key, item in value.items()}
            return _tagged("map", [[self.convert(key), self.convert(item)] for key, item in value.items()])
        if isinstance(value, list):
            if value and all(isinstance(item, bytes) for item in value):
                return _tagged("chunks", self._append(value))
            return [self.convert(item) for item in value]
        if isinstance(value, int):
            return value if abs(value) <= _MAX_SAFE_INTEGER else _tagged("int", format(value, "x"))
        if isinstance(value, float):
            return value if math.isfinite(value) else _tagged("float", repr(value))
        if isinstance(value, bytes | bytearray):
            return _tagged("bytes", self._append([bytes(value)]))
        if isinstance(value, tuple | set):
            return _tagged("tuple" if isinstance(value, tuple) else "set", [self.convert(item) for item in value])
        if isinstance(value, str):
            return _tagged("text", list(map(ord, value)))
        if is_dataclass(value):
            return {name: self.convert(item) for name, item in _fields_not_at_default(value)}
        raise TypeError(f"a plan cannot hold a value of type {type(value).__name__}")

    def _append(self, chunks: list[bytes]) -> list[int]:
        """Add chunks to the binary part, and return the offset of the first, followed by the end of each."""
        offsets = [len(self.binary)]
        for chunk in chunks:
            self.binary += chunk
            offsets.append(len(self.binary))
        return offsets


def _fields_not_at_default(instance: Any) -> Iterator[tuple[str, Any]]:
    """Yield the fields, without those that have their default. Most of a step's do."""
    for name, definition in instance.__dataclass_fields__.items():
        value = getattr(instance, name)
        default = [] if definition.default_factory is list else definition.default
        if type(value) is not type(default) or value != default:
            yield name, value


def _is_json_text(value: Any) -> bool:
    return isinstance(value, str) and (value.isascii() or not _SURROGATE_PAIR.search(value))


def _tagged(tag: str, value: Any) -> dict[str, Any]:
    return {_TAG: tag, "value": value}


def _parse(data: bytes) -> Any:
    binary_start = data.index(b"\n") + 1

    def chunks(offsets: list[int]) -> list[bytes]:
        return [data[binary_start + start : binary_start + end] for start, end in pairwise(offsets)]

    decoders: dict[str, Callable[[Any], Any]] = {
        "bytes": lambda offsets: chunks(offsets)[0],
        "chunks": chunks,
        "tuple": tuple,
        "set": set,
        "map": dict,
        "float": float,
        "int": lambda digits: int(digits, 16),
        "text": lambda code_points: "".join(map(chr, code_points)),
    }

    def restore(fields: dict[str, Any]) -> Any:
        return decoders[fields[_TAG]](fields["value"]) if _TAG in fields else fields

    return json.loads(data[:binary_start], object_hook=restore)
