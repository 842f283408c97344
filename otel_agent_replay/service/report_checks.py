"""`--check`: loads the user's function, and calls it with reports."""

import importlib
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import reduce
from inspect import isasyncgen, isawaitable, iscoroutine, isgenerator
from pathlib import Path

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.report import CheckResult, HiddenEffects, Report


class BrokenCheck(OtrError):
    """A check cannot be imported, or has failed with something other than an assertion."""


@dataclass(frozen=True, slots=True)
class Check:
    """A function that is given a report, and raises `AssertionError` if the agent did the wrong thing."""

    name: str
    function: Callable[[Report], object]

    def apply(self, report: Report) -> CheckResult:
        """Set and return the report's `check`. The function is not called with a report that is inconclusive."""
        try:
            failure = None if report.inconclusive else self._failure(report)
        except HiddenEffects:
            failure, report.inconclusive = None, report.hidden_effects
        if report.inconclusive:
            report.check = CheckResult(self.name, "undecided", report.inconclusive)
        elif failure is not None:
            report.check = CheckResult(self.name, "failed", failure)
        else:
            report.check = CheckResult(self.name, "passed")
        return report.check

    def _failure(self, report: Report) -> str | None:
        try:
            with redirect_stdout(sys.stderr):  # stdout is the agent's, or holds JSON.
                returned = self.function(report)
        except AssertionError as error:
            return f"{error} ({_last_line(error)})" if str(error) else _last_line(error)
        except (KeyboardInterrupt, HiddenEffects):
            raise
        except BaseException as error:  # Also `sys.exit(0)` and `pytest.skip()`, which must not pass for success.
            raise BrokenCheck(
                f"The check {self.name} raised {error!r} on run {report.trace_id}, at {_last_line(error)}. "
                "A check may fail only by an assertion."
            ) from error
        if iscoroutine(returned):
            returned.close()
        if isawaitable(returned) or isgenerator(returned) or isasyncgen(returned):
            raise BrokenCheck(f"The check {self.name} is async or a generator, so it did not run. Use a plain `def`.")
        if returned is not None and not returned:
            raise BrokenCheck(f"The check {self.name} returned {returned!r}. To fail, it must use `assert`.")
        return None


def load(name: str, directory: Path) -> Check:
    """Import `MOD:FUNC`, where MOD is looked for in `directory` first."""
    module_name, _, function_name = name.rpartition(":")
    if not module_name or not function_name:
        raise BrokenCheck(f"--check {name} names no function. Write it as in --check checks:refund_is_covered.")
    if sys.flags.optimize:
        raise BrokenCheck("Python's -O or PYTHONOPTIMIZE removes assertions, so no check could fail. Switch it off.")
    if str(directory) not in sys.path:  # It stays there, since the function may import more when it is called.
        sys.path.insert(0, str(directory))
    importlib.invalidate_caches()
    try:
        with redirect_stdout(sys.stderr):
            module = importlib.import_module(module_name.removesuffix(".py").replace(os.sep, "."))
        function: object = reduce(getattr, function_name.split("."), module)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise BrokenCheck(f"Cannot import the check {name} from {directory}: {error!r}.") from error
    if not callable(function):
        raise BrokenCheck(f"The check {name} is not a function.")
    return Check(name, function)


def _last_line(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{Path(frame.filename).name}:{frame.lineno}: {frame.line}"
