"""Checks that an edit has not dropped a native write. The sandbox sees those that are made, wherever they go."""

import os
from collections.abc import Callable

from otel_agent_replay.engine.verdict import Attempt, recorded
from otel_agent_replay.model.journal import NativeAccess, Unverifiable


def find_fault(passed: Attempt, start_recorded_code: Callable[[], Attempt | None]) -> Unverifiable | None:
    """Object if the recorded code makes a native write, since code that passed after an edit has made none."""
    if not (libraries := recorded.native_libraries(passed.run)):
        return None
    control = start_recorded_code() if passed.facts.sees_native_writes else None
    for event in control.journal if control else ():
        if isinstance(event, NativeAccess) and event.kind == "write":
            reason = f"the code has changed, and no longer writes {os.path.basename(event.target)} through native code"
            return Unverifiable(None, f"{reason}. Check the edit, commit it, and record again")
    if control and not control.report.exit_status:
        return None
    file = passed.facts.edit_that_may_drop_call(libraries, True)
    if not passed.facts.edited_lines():  # The change is to data, or to a module outside the project.
        file = file or "the code"
    return Unverifiable(None, recorded.may_drop_native_write(file, libraries)) if file else None
