"""Opens the debugger for `--break`: in the agent's own frame, or in one that holds a tool's arguments."""

import inspect
import os
import pdb
import pkgutil
import sys
import threading
from collections.abc import Iterator
from types import FrameType, FunctionType
from typing import Any

from otel_agent_replay._agent.threads import running_task
from otel_agent_replay.model import callers
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.run import Step


def stop_at(step: Step, call: Call) -> bool:
    """Run the debugger before a step is answered. Returns False if the user quits it."""
    hook_name = os.environ.get("PYTHONBREAKPOINT") or "pdb.set_trace"
    if hook_name == "0":
        return True
    frames = (*_stack(sys._getframe()), *_task_frames(), *_thread_frames())
    frame = next((frame for frame in frames if callers.code_of(frame) is callers.Code.OWN), sys._getframe(1))
    tool_frame = _tool_frame(call, frame) if call.kind in ("tool", "retrieval") and not _is_agents_call() else None
    sys.stdout.flush()
    print(f"otr: stopped before step {step.index:d} ({ascii(step.name)[1:-1]}) is answered.", file=sys.stderr)
    if hook_name == "pdb.set_trace":
        return _run_pdb(frame, tool_frame)
    try:
        hook = pkgutil.resolve_name(hook_name if "." in hook_name else f"builtins.{hook_name}")
    except (ImportError, AttributeError, ValueError) as error:
        print(f"otr: PYTHONBREAKPOINT cannot be used, so this is pdb: {error}", file=sys.stderr)
        return _run_pdb(frame, tool_frame)
    _call_from(tool_frame or frame, hook)
    return True


def _is_agents_call() -> bool:
    """Return whether the agent's own code made the current call, rather than a framework, a pool or an event loop."""
    package = __name__.partition(".")[0]
    outer = (frame for frame in _stack(sys._getframe()) if not str(frame.f_globals.get("__name__")).startswith(package))
    return (caller := next(outer, None)) is not None and callers.code_of(caller) is callers.Code.OWN


def _tool_frame(call: Call, agent_frame: FrameType) -> FrameType:
    """Return a frame at the tool's definition whose variables are its arguments. The real body may never run."""
    arguments = call.input if isinstance(call.input, dict) else {"input": call.input}
    roots = map(inspect.unwrap, filter(inspect.isroutine, (call.function, *(call.code or ()))))
    function = next((root for root in roots if hasattr(root, "__code__")), None)
    if function:
        file, line, namespace = function.__code__.co_filename, function.__code__.co_firstlineno, function.__globals__
    else:
        file, line, namespace = agent_frame.f_code.co_filename, agent_frame.f_lineno, agent_frame.f_globals
    code = (lambda: __import__("sys")._getframe()).__code__.replace(
        co_filename=file,
        co_firstlineno=line,
        co_name=call.name,
        co_varnames=tuple(map(str, arguments)),
        co_argcount=len(arguments),
        co_nlocals=len(arguments),
    )
    frame: FrameType = FunctionType(code, namespace)(*arguments.values())
    return frame


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _task_frames() -> Iterator[FrameType]:
    """Yield the frames of all asyncio tasks. A framework may call from its own task while the agent's code waits."""
    for task in sys.modules["asyncio"].all_tasks() if running_task() else ():
        awaited, frames = task.get_coro(), []
        while frame := getattr(awaited, "cr_frame", None):
            frames.append(frame)
            awaited = awaited.cr_await
        yield from reversed(frames)


def _thread_frames() -> Iterator[FrameType]:
    top_frames = sys._current_frames()
    for thread in threading.enumerate():
        yield from _stack(top_frames.get(thread.ident or 0))


class _Pdb(pdb.Pdb):
    """Shows a tool's frame below the agent's at the first stop. It never runs, so stepping goes by the agent's."""

    tool_frame: FrameType | None = None

    def get_stack(self, f: FrameType | None, t: Any) -> tuple[list[tuple[FrameType, int]], int]:
        stack, current = super().get_stack(f, t)
        if self.tool_frame is None:
            return stack, current
        return [*stack, (self.tool_frame, self.tool_frame.f_lineno)], len(stack)

    def _running(self, frame: FrameType) -> FrameType:
        return self.stack[-2][0] if frame is self.tool_frame else frame

    def set_next(self, frame: FrameType) -> None:
        super().set_next(self._running(frame))

    def set_until(self, frame: FrameType, lineno: int | None = None) -> None:
        super().set_until(self._running(frame), lineno)

    def set_return(self, frame: FrameType) -> None:
        if frame is self.tool_frame:
            self.set_next(frame)
        else:
            super().set_return(frame)


def _run_pdb(frame: FrameType, tool_frame: FrameType | None) -> bool:
    """Start pdb's prompt at once. `set_trace` would stop only at the frame's next line, when the step is over."""
    # On a terminal, line editing needs stdout. Otherwise stdout is left to the agent.
    debugger: Any = _Pdb(stdout=None if os.isatty(0) and os.isatty(1) else sys.stderr, nosigint=True)
    debugger.reset()
    for outer in _stack(frame):
        outer.f_trace, debugger.botframe = debugger.trace_dispatch, outer
    debugger.tool_frame = tool_frame
    debugger.interaction(frame, None)
    debugger.tool_frame = None
    if not debugger.quitting and (debugger.breaks or debugger.stoplineno != -1):
        sys.settrace(debugger.trace_dispatch)
    return not debugger.quitting


def _call_from(frame: FrameType, hook: Any) -> None:
    """Call a breakpoint hook as if from this frame."""
    if inspect.isfunction(hook) and "frame" in inspect.signature(hook).parameters:
        hook(frame=frame)
        return
    # This hook inspects its caller, so it is called from code with the frame's location and variables.
    code = compile("_otr_hook()", frame.f_code.co_filename, "eval")
    code = code.replace(co_name=frame.f_code.co_name, co_firstlineno=frame.f_lineno)
    eval(code, frame.f_globals, {**frame.f_locals, "_otr_hook": hook})
