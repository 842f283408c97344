"""Lets Python import and run code that exists only in the scratch layer, which the interpreter itself bypasses."""

import inspect
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, NoReturn

from otel_agent_replay._agent import handover
from otel_agent_replay._agent.guard.scratch import Scratch
from otel_agent_replay._agent.hooks import imports
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import scope as scopes


def redirect(scratch: Scratch) -> None:
    def locate(path: Any) -> str:
        with scratch.passthrough(), scopes.muted():
            return scratch.to_read(os.fsdecode(path))

    @patch(SourceFileLoader, "get_data", "path_stats")
    def load(original: Any, self: Any, path: str) -> Any:
        return original(self, scratch.copy_of(path) or path)

    def read_source(original: Any, filename: Any) -> Any:
        """Tracebacks and the tags of call sites quote a file's lines through this."""
        return original(scratch.copy_of(os.fsdecode(filename)) or filename)

    def redirect_commands(subprocess: ModuleType) -> None:
        signature = inspect.signature(subprocess.Popen._execute_child)

        @patch(subprocess.Popen, "_execute_child")
        def execute(original: Any, /, *args: Any, **kwargs: Any) -> Any:
            arguments = signature.bind(*args, **kwargs).arguments
            words, directory = arguments["args"], arguments["cwd"]
            program = os.fsdecode(words if isinstance(words, str | bytes | os.PathLike) else words[0])
            if os.sep in program and not (arguments["shell"] or arguments["executable"]):
                arguments["executable"] = scratch.copy_of(os.path.join(os.fsdecode(directory or ""), program))
            return original(**arguments | {"cwd": directory and locate(directory)})

    def run_copy(event: str, args: tuple[Any, ...]) -> None:
        """The interpreter announces its script just before it opens it from C."""
        if event == "cpython.run_file" and scratch.copy_of(args[0]):
            sys.argv[0] = scratch.apparent(sys.argv[0])
            _run_as_main(scratch.apparent(args[0]))

    position = sys.meta_path.index(PathFinder) if PathFinder in sys.meta_path else len(sys.meta_path)
    sys.meta_path.insert(position, _Finder(scratch))
    imports.after("tokenize", lambda tokenize: patch(tokenize, "open")(read_source))
    imports.after("subprocess", redirect_commands)
    if handover.received.is_command:
        sys.addaudithook(run_copy)


class _Finder:
    """Searches each directory's scratch copy before the directory. Modules keep the paths that the agent knows."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        entries = [entry for entry in (sys.path if path is None else path) if isinstance(entry, str)]
        copies = [self._scratch.copy_of(entry) for entry in entries]
        if not any(copies):
            return None
        searched = [entry for pair in zip(copies, entries, strict=True) for entry in pair if entry is not None]
        spec = PathFinder.find_spec(name, searched, target)
        if spec is not None and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.origin = spec.loader.path = self._scratch.apparent(spec.origin)
        if spec is not None and spec.submodule_search_locations is not None:
            spec.submodule_search_locations = list(map(self._scratch.apparent, spec.submodule_search_locations))
        return spec


def _run_as_main(script: str) -> NoReturn:
    """Run a script as the interpreter would, and exit."""
    main = sys.modules["__main__"]
    main.__file__, main.__loader__ = script, (loader := SourceFileLoader("__main__", script))
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.abspath(script))
    try:
        exec(compile(loader.get_data(script), script, "exec", dont_inherit=True), vars(main))
    except Exception as error:
        import traceback  # The interpreter's own printer would quote the real file.

        assert error.__traceback__ is not None
        sys.last_value = error.with_traceback(error.__traceback__.tb_next)
        is_default = sys.excepthook is sys.__excepthook__
        (traceback.print_exception if is_default else sys.excepthook)(type(error), error, error.__traceback__)
        raise SystemExit(1) from None
    raise SystemExit(0)
