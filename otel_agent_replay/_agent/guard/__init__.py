"""The in-process isolation of every replay. It guards against accidents; native code can bypass it."""

import errno
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from otel_agent_replay._agent.hooks import imports, native
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay._agent.replay_files import Journal
from otel_agent_replay.model import callers
from otel_agent_replay.model import journal as events
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.plan import ReplayPlan
from otel_agent_replay.project import paths

if TYPE_CHECKING:
    from otel_agent_replay._agent.guard.scratch import Scratch

# Log shipping, and what a library tries while it is imported.
_BACKGROUND_MODULES = ("logging.", "importlib._bootstrap", "_frozen_importlib")


class Guard:
    def __init__(self, directory: Path, plan: ReplayPlan, journal: Journal) -> None:
        self._directory, self._plan, self._root, self._journal = directory, plan, Path(plan.root), journal
        self._local = threading.local()

    def install(self, on_bound: Callable[[Any, Any], None]) -> None:
        from otel_agent_replay._agent.guard import audit, database_callbacks, generated_code, groups, network
        from otel_agent_replay._agent.guard.scratch import redirect_tmpdir

        sys.dont_write_bytecode = True
        if not self._plan.has_kernel_isolation:
            native.refuse_writers(self.refuse)
        redirect_tmpdir(self._directory)
        scratch = self.redirect_files()
        generated_code.redirect(scratch)
        imports.after("tempfile", self._unlist_probe)
        network.confine_listeners(self._directory, self._plan.ports, on_bound)
        groups.watch(self._directory)
        database_callbacks.watch(lambda name: self._journal.write_once(events.NativeAccess("callback", name)))
        network.silence_exporters(self._directory, self._note_export)
        is_confined = self._plan.has_kernel_isolation
        audit.install(scratch, self._directory, self.refuse, self._note_unseen_write, has_kernel_isolation=is_confined)

    def redirect_files(self) -> "Scratch":
        """Send this process's file operations to the scratch layer."""
        from otel_agent_replay._agent.guard import file_operations
        from otel_agent_replay._agent.guard.scratch import Scratch

        scratch = Scratch(str(self._directory), self._plan.overlays, self._note_write)
        file_operations.redirect(scratch)
        return scratch

    def _note_write(self, path: str) -> None:
        if not getattr(self._local, "unlisted", False):
            self._journal.write_once(events.Blocked(kind="write", target=paths.relative(path, self._root)))

    def _unlist_probe(self, tempfile: ModuleType) -> None:
        """Leave out of the report the file that `tempfile` writes and deletes to find a writable directory."""

        @patch(tempfile, "_get_default_tempdir")
        def probe(original: Any, *args: Any) -> Any:
            with self.unlisted(is_ours=True):
                return original(*args)

    def _note_unseen_write(self, path: str) -> None:
        if not paths.is_housekeeping(name := paths.relative(path, self._root)):
            self._journal.write_once(events.NativeAccess("write", name))

    def _note_export(self) -> None:
        self._journal.write_once(events.Blocked(kind="network", target="the agent's own OTLP export"))

    @contextmanager
    def unlisted(self, is_ours: bool) -> Iterator[None]:
        """If `is_ours`, leave writes out of the report. The player uses this to put recorded files in place."""
        self._local.unlisted = is_ours
        try:
            yield
        finally:
            self._local.unlisted = False

    def refuse(self, kind: str, target: str) -> NoReturn:
        """Report a blocked access and raise `PermissionError`. The replay diverges, unless it was only telemetry."""
        is_background = callers.is_telemetry() or callers.is_called_from(_BACKGROUND_MODULES)
        affects_verdict = scopes.current() is not None and not is_background
        self._journal.write_once(events.Blocked(kind=kind, target=target, refused=affects_verdict))
        raise PermissionError(
            errno.EACCES, f"otr: a replay has no side effects, so this {kind} access is blocked: {target}"
        )
