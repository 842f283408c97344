"""Routine steps: connections, checkpoints and libraries' bookkeeping. They can far outnumber the agent's own."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from otel_agent_replay.model.run import Step
from otel_agent_replay.model.tree import FUNCTION_KINDS

# Transaction control, settings and look-ups of the schema, by a step's name.
_HOUSEKEEPING = re.compile(
    r"(?i)(BEGIN|START|COMMIT|SAVEPOINT|RELEASE|PRAGMA)\b"
    r"|SELECT (\w+\.)?(sqlite_(temp_)?(master|schema)\b|information_schema\.|pg_catalog\.)"
)


def is_routine(step: Step) -> bool:
    """Return whether a step is routine whoever made it."""
    if step.outcome != "ok":
        return False
    is_housekeeping = step.kind == "db" and (is_checkpoint(step) or _HOUSEKEEPING.match(step.name))
    return step.setup or bool(is_housekeeping) or _is_read_of_output(step)


def is_checkpoint(step: Step) -> bool:
    return step.kind == "db" and step.name.endswith(" checkpoint") and not _sql_of(step)


def _is_read_of_output(step: Step) -> bool:
    """Return whether a step is one more read from a long-lived command, such as a shell. Each line may be one."""
    call = step.function.input if step.kind == "process" else None
    return isinstance(call, dict) and str(call.get("use")).startswith("read ")


def routine_steps(steps: Collection[Step], derived_calls: Iterable[dict[str, Any]] = ()) -> set[int]:
    """Return the numbers of the steps to hide. A library's `db` steps are among them, unless a tool made them.

    No hook has seen the tools of `derived_calls`, so their statements are known by the model's having written them.
    """
    arguments = (value for call in derived_calls if isinstance(call["input"], dict) for value in call["input"].values())
    written = {_statement(value) for value in arguments} - {""}
    tools = {step.index for step in steps if step.kind in FUNCTION_KINDS}

    def is_bookkeeping(step: Step) -> bool:
        return bool(step.library) and step.kind == "db" and step.outcome == "ok" and step.parent not in tools

    hidden = {step.index for step in steps if is_routine(step) or is_bookkeeping(step)}
    asked_for = {step.index for step in steps if step.kind == "db" and _statement(_sql_of(step)) in written}
    return hidden - asked_for - {step.parent for step in steps}


def _sql_of(step: Step) -> Any:
    return step.function.input.get("sql") if isinstance(step.function.input, dict) else None


def _statement(value: Any) -> str:
    return " ".join(value.split()).rstrip(";") if isinstance(value, str) else ""
