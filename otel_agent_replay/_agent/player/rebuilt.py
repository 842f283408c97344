"""Makes up for what a stub or another instrumentation's trace lacks: Python's types, the environment and requests."""

import dataclasses
import inspect
import json
import re
import sys
import threading
import time
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from otel_agent_replay._agent.hooks import functions
from otel_agent_replay._agent.player.active_calls import Immediate
from otel_agent_replay._agent.player.playback import Playback
from otel_agent_replay._agent.player.schedule import IdleTimer
from otel_agent_replay._agent.replay_files import Journal
from otel_agent_replay.diff import messages
from otel_agent_replay.engine.decisions import Answer, Stub
from otel_agent_replay.engine.matchers.tool_steps import ToolResult, parse_literal
from otel_agent_replay.model import callers
from otel_agent_replay.model import journal as events
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.scope import Scope
from otel_agent_replay.redact import credentials, names

_SERVER_TIMEOUT_SECONDS = 5.0
# A library that finds one of these variables starts to send telemetry.
_TELEMETRY = re.compile(r"(OTEL|LANGSMITH|LANGCHAIN|LANGFUSE|TRACELOOP|LOGFIRE|PHOENIX|ARIZE|DD|WANDB|SENTRY)_.*")


def answer(playback: Playback, decision: Answer | Stub, call: Call, scope: Scope) -> Immediate:
    """Return the decided answer in the form that the call's hook expects."""
    if isinstance(decision, Stub):
        return _answer_tool(ToolResult(decision.value), call, scope)
    match decision.content:
        case ToolResult() as result:
            try:
                return _answer_tool(result, call, scope)
            except Exception as error:
                reason = f"the trace does not hold what {call.name} returns: {error!r}"
                playback.stop(events.Incomplete(decision.step.index if decision.step else None, reason))
        case OSError() as connection_error:
            return Immediate(call, scope, call.adapt(connection_error) if call.adapt else connection_error)
        case response:
            return Immediate(call, scope, *response)


def _answer_tool(result: ToolResult, call: Call, scope: Scope) -> Immediate:
    if result.error:
        return Immediate(call, scope, _make_exception(*result.error))
    value = result.value if result.is_verbatim else _convert(result.value, _return_annotation(call.function))
    if call.adapt:
        value = call.adapt(value)
    if inspect.isgeneratorfunction(call.function) or inspect.isasyncgenfunction(call.function):
        return Immediate(call, scope, None, [value])
    return Immediate(call, scope, value)


def _return_annotation(function: Callable[..., Any] | None) -> Any:
    """Return None if it is not known."""
    if function is None:
        return None
    with suppress(Exception):
        return inspect.signature(function, eval_str=True).return_annotation
    with suppress(TypeError, ValueError):  # Some annotation names what was never imported.
        annotation = functions.signature_of(function).return_annotation
        if isinstance(annotation, type):
            return annotation
        if annotation == "str":
            return str
    return None


def _convert(result: Any, annotation: Any) -> Any:
    """Convert a plain result to the annotated type, as far as possible."""
    if annotation is str or set(typing.get_args(annotation)) == {str, type(None)}:
        text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
        unquoted = parse_literal(text) if text.startswith('"') else text
        return unquoted if isinstance(unquoted, str) else text
    is_known = annotation not in (None, Any, inspect.Signature.empty)
    if isinstance(result, str) and (is_known or messages.normalize_result(result) is not result):
        result = parse_literal(result)
    if is_known and annotation not in (dict, list):
        with suppress(Exception):
            if "pydantic" in sys.modules:
                converted = sys.modules["pydantic"].TypeAdapter(annotation).validate_python(result)
                return result if converted == result else converted
            if dataclasses.is_dataclass(annotation):
                return annotation(**result)  # type: ignore[operator]
    return result


def _make_exception(qualified_name: str, message: str) -> BaseException:
    """Use a class of that name if the agent has loaded one. A trace is never a reason to import anything."""
    name = qualified_name.rpartition(".")[2]
    classes = [Exception]
    for cls in classes:
        if cls.__name__ == name:
            with suppress(TypeError):
                return cls.__new__(cls, message)
        classes += type.__subclasses__(cls)
    error: BaseException = type(name or "Exception", (Exception,), {})(message)
    return error


def read_env(journal: Journal, name: str, value: str | None) -> str | None:
    """Return a variable's live value, with dummies for credentials."""
    if value is not None:  # Such as a key that has come from `.env`.
        return credentials.dummy(name, value)
    if name.startswith("region of the AWS profile"):
        return "us-east-1"
    return read_unset(journal, name, is_own_code=callers.caller()[0] is callers.Code.OWN)


def read_unset(journal: Journal, name: str, *, is_own_code: bool) -> str | None:
    """Return a dummy for a variable that is not set, if the reader needs one."""
    if _needs_dummy(name, is_own_code):
        return f"{credentials.PLACEHOLDER}-{name}"
    if is_own_code:
        journal.write_once(events.VariableUnset(name))
    return None


def _needs_dummy(name: str, is_own_code: bool) -> bool:
    if not names.is_likely(name) or _TELEMETRY.fullmatch(name) or callers.is_telemetry():
        return False
    if is_own_code or callers.is_called_from(("pydantic_settings.",)):
        return True
    # An SDK looks for several kinds of credential, and may refuse to be given more than one.
    is_googles_second_key = name == "GEMINI_API_KEY" and callers.is_called_from(("google.genai.",))
    return name.endswith("_API_KEY") and not is_googles_second_key


def stop_if_only_serving(playback: Playback, listener: Any) -> None:
    """Watch a server that would wait forever, and stop the replay if it goes idle before any step has matched."""

    def watch() -> None:
        idle_timer = IdleTimer()
        while not playback.engine.matcher.used and listener.fileno() >= 0:
            time.sleep(0.1)
            if idle_timer.exceeds(_SERVER_TIMEOUT_SECONDS):
                reason = "the program waits for a request, and the trace holds none"
                playback.stop(events.Incomplete(None, f"{reason}. Start a script that calls the agent itself"))

    with scopes.muted():
        threading.Thread(target=watch, daemon=True).start()


def locate_functions(tool_names: list[str]) -> dict[str, str]:
    """Return the MODULE:FUNCTION that `--tool` takes, for each name that the agent defines but not as a tool."""
    locations: dict[str, str] = {}
    for module_name, module in list(sys.modules.items()):
        namespace = getattr(module, "__dict__", {})
        # A script that has ended no longer knows its file.
        file = namespace.get("__file__", sys.argv[0] if module_name == "__main__" else None)
        if not isinstance(file, str) or callers.classify(module_name, file) is not callers.Code.OWN:
            continue
        spec = namespace.get("__spec__")
        import_name = spec.name.removesuffix(".__main__") if spec else Path(file).stem
        for qualified_name, function in _defined_functions(namespace):
            name = qualified_name.rpartition(".")[2]
            if name in tool_names and not functions.is_wrapped(function):
                locations.setdefault(name, f"{import_name}:{qualified_name}")
    return locations


def _defined_functions(namespace: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in list(namespace.items()):
        if inspect.isfunction(value) and value.__module__ == namespace["__name__"]:
            yield name, value
        elif isinstance(value, type) and value.__module__ == namespace["__name__"]:
            yield from ((f"{name}.{key}", member) for key, member in vars(value).items() if inspect.isroutine(member))
