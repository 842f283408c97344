"""What a fork changes, and its parsing from the command line's strings."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.redact import credentials
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.runner.forks.budget import CallBudget

# One key of `a.0.b`, `a[0].b` or `a["dotted.key"]`.
_PATH_KEY = re.compile(r'\["([^"]+)"\]|([^.\[\]]+)')

# The values of `--set` or `--stub`: as they are typed, or from Python by their targets.
Assignments = Iterable[str] | Mapping[str, Any]


class Edit(NamedTuple):
    """A `--set`: a new value at a path, such as `["output", "status"]`, in a step."""

    step: int
    path: list[str]
    value: Any
    # The argument as it was typed, which is stored with the fork.
    text: str


class NamedStub(NamedTuple):
    """A `--stub`: the result of any call of this name that the recording cannot answer."""

    name: str
    result: Any
    text: str


@dataclass(slots=True)
class ForkOptions:
    edits: list[Edit] = field(default_factory=list)
    stubs: list[NamedStub] = field(default_factory=list)
    live_from: int | None = None
    model: str | None = None
    base_url: str | None = None
    keep_answers: bool = False
    # Whether the fork becomes a run in the store. Its report has the run in any case.
    is_stored: bool = True
    budget: CallBudget | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.live_from is None and (self.model or self.base_url):
            raise OtrError("--model and --base-url are for live calls. Say from which step, with --live-from N.")
        if self.base_url:
            validate_url(self.base_url)

    @classmethod
    def parse(
        cls,
        sets: Assignments = (),
        stubs: Assignments = (),
        live_from: int | None = None,
        model: str | None = None,
        base_url: str | None = None,
        *,
        keep_answers: bool = False,
        is_stored: bool = True,
    ) -> Self:
        edits, answers = list(map(_parse_edit, _as_texts(sets))), list(map(_parse_stub, _as_texts(stubs)))
        return cls(edits, answers, live_from, model, base_url, keep_answers, is_stored)

    def __bool__(self) -> bool:
        return bool(self.edits or self.stubs or self.keep_answers) or self.live_from is not None

    def as_flags(self) -> list[str]:
        """Return the options as command-line flags, which is how a fork stores them."""
        base_url = credentials.redact_url(self.base_url or "")
        single = {"live-from": self.live_from, "model": self.model, "base-url": base_url}
        return [
            *(f"--set {edit.text}" for edit in self.edits),
            *(f"--stub {stub.text}" for stub in self.stubs),
            *(f"--{name} {value}" for name, value in single.items() if value),
            *(["--keep-answers"] if self.keep_answers else []),
        ]


def _as_texts(assignments: Assignments) -> Iterable[str]:
    if isinstance(assignments, str):
        return [assignments]
    if not isinstance(assignments, Mapping):
        return assignments
    try:
        return [f"{target}={json.dumps(value)}" for target, value in assignments.items()]
    except (TypeError, ValueError) as error:
        raise OtrError(f"The values of set= and stub= must be JSON: {error}.") from None


def validate_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise OtrError(f"{credentials.redact_url(url)} is not a valid URL. Give one such as http://localhost:8000/v1.")


def _parse_edit(text: str) -> Edit:
    target, value = _parse_assignment("--set", text, '3.output.status="lost"')
    keys = [quoted or bare for quoted, bare in _PATH_KEY.findall(target)]
    if not keys or not keys[0].isdecimal():
        raise OtrError(f"--set {target} names no step. Begin with its number, as in 3.output.status.")
    return Edit(int(keys[0]), keys[1:], value, text)


def _parse_stub(text: str) -> NamedStub:
    return NamedStub(*_parse_assignment("--stub", text, 'lookup_order={"status": "lost"}'), text)


def redact_stub(text: str, redactor: Redactor) -> str:
    """Redact a valid `--stub` part by part, so that its value stays JSON."""
    name, value = _split_assignment(text)
    if not value.startswith("@") and (redacted := redactor.value(json.loads(value))) != json.loads(value):
        value = json.dumps(redacted)
    return f"{redactor.text(name)}={value}"


def _split_assignment(text: str) -> tuple[str, str]:
    # A step's name or a key may hold `=`, as `GET /orders(id=2)` does.
    starts = (equals.start() for equals in re.finditer("=", text))
    start = next((start for start in starts if _is_value(text[start + 1 :])), text.find("="))
    return text[:start], text[start + 1 :]


def _parse_assignment(flag: str, text: str, example: str) -> tuple[str, Any]:
    target, value = _split_assignment(text)
    if "=" not in text or not target.strip():
        raise OtrError(f"{flag} {text} gives no value. Write it as in {flag} '{example}'.")
    return target.strip(), parse_json_value(f"{flag} {target}", value)


def _is_value(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        json.loads(text)
        return True
    return text.startswith(("@", "{", "[", '"'))  # Its error is then that of the value as a whole.


def parse_json_value(label: str, text: str) -> Any:
    """Parse JSON, or for `@FILE` that file's JSON. `label` names the value in error messages."""
    try:
        return json.loads(Path(text[1:]).expanduser().read_bytes() if text.startswith("@") else text)
    except OSError as error:
        raise OtrError(f"{label}: cannot read {text[1:]}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise OtrError(
            f"{label}: the value is not JSON ({error}). Text needs double quotes that the shell leaves, "
            "as in '\"lost\"'. @FILE reads the JSON from a file."
        ) from None
