"""Redacts a divergence. It quotes what the agent did today, which has passed through no recorder."""

import re
from typing import Any

from otel_agent_replay.model.run import ForkStop
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.redact.steps import redact_arguments


def redact_stop(redactor: Redactor, stop: ForkStop) -> ForkStop:
    expected, actual = (redact_fields(redactor, fields) for fields in (stop["expected"], stop["actual"]))
    return ForkStop(step=stop["step"], reason=redactor.text(stop["reason"]), expected=expected, actual=actual)


def redact_fields(redactor: Redactor, fields: Any) -> Any:
    """Redact values that are keyed by their paths. A field's name may be the only sign that its value is a secret."""
    if not isinstance(fields, dict):
        return redactor.value(fields)
    redacted = {}
    for path, value in fields.items():
        keys = tuple(re.sub(r"\[\d+\]", "", path).split("."))
        redacted[redactor.key(path)] = redact_arguments(redactor, value, keys)
    return redacted
