"""Finds out whether the data in a recorded answer could change what the agent does."""

import math
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from otel_agent_replay.diff import calls, search
from otel_agent_replay.engine.forks.contents import Contents, Field
from otel_agent_replay.engine.forks.echoes import is_amount
from otel_agent_replay.model import values
from otel_agent_replay.model.plan import ForkPlan
from otel_agent_replay.model.run import Run, Step

# An attribute, a quoted name that is no key of a literal, and the keys of a pattern or of a destructuring.
_FIELD_READ = re.compile(r"""\.(\w+)|["']([\w-]+)["'](?!\s*:)|\bcase\b(.*)|\{([\w\s,:]+)\}\s*(?:=(?!=)|\)\s*=>)""")
_OUTPUT_READ = re.compile(r"\b(check_output|get(status)?output|communicate|popen|exec(File)?Sync)\b")


def fields_read_in(source: str) -> set[str]:
    """Return the names of the fields that code may read, in any language."""
    names = re.findall(r"[\w-]+", " ".join(map(" ".join, _FIELD_READ.findall(source))))
    return {search.field_name((name,)) for name in names} | ({"stdout"} if _OUTPUT_READ.search(source) else set())


class Uses:
    """A run shows where a value went. A branch or a sum leaves no such trace, so the code's field names count too."""

    def __init__(self, run: Run, fork: ForkPlan) -> None:
        self._run, self._fields_read, self._is_live = run, set(fork.fields_read), fork.live_from is not None

    def is_read(self, name: str) -> bool:
        return search.field_name((name,)) in self._fields_read

    def depends_on(self, step: Step, contents: Contents) -> bool:
        """Return whether the agent may use the data. An answer that holds nothing else was asked for its data."""
        if contents.data and not contents.has_receipt:
            return True
        return any(self._is_used(step, field, is_in_record=contents.is_record) for field in contents.data)

    def _is_used(self, step: Step, field: Field, *, is_in_record: bool) -> bool:
        if not field.name or self.is_read(field.name) or (field.is_listed and not is_in_record):
            return True
        # A record is often passed on whole. Its other words then matter only to a model that reads them.
        if is_in_record and not is_amount(field.value) and not self._is_live:
            return False
        name = search.field_name((field.name,))
        forms = field.value, f"{field.name} {field.value}"
        positions = (self._last_holders.find(form, name, is_linked=True) for form in forms)
        return any(position is not None and position > step.index for position in positions)

    @cached_property
    def _last_holders(self) -> search.Index[float]:
        held = sorted(self._passed_on(), key=lambda pair: -pair[0])
        return search.Index((position, *scalar) for position, value in held for scalar in search.scalars(value))

    def _passed_on(self) -> Iterator[tuple[float, Any]]:
        """Yield what the agent sent, returned, printed or saved, each with the number of its step."""
        run = self._run
        parents = {step.parent for step in run.steps}
        for step in run.steps:
            if step.exchange is None:
                yield step.index, values.plain(calls.normalize_step(step))
            if step.index in parents and step.kind not in ("http", "model"):
                yield math.inf, values.plain([step.function.output, step.function.items])
        commands = {step.index for step in run.steps if step.kind == "process"}
        yield math.inf, "".join(part.text for part in run.stdout if part.step not in commands)
        yield math.inf, values.plain([dict(run.result), [change.detail for change in run.file_changes]])
