"""Tracks which version of the project's code each run used: tools' fingerprints and the digests of source files."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from otel_agent_replay._agent import handover
from otel_agent_replay._agent.hooks import native
from otel_agent_replay._agent.hooks.reads import file_kinds
from otel_agent_replay._agent.recorder.keyed_digests import KeyedDigests
from otel_agent_replay._agent.recorder.record_writer import RecordWriter
from otel_agent_replay.fingerprints import commands, constants, file_roles, languages, libraries, literals, sources
from otel_agent_replay.fingerprints.tools import ToolFingerprints
from otel_agent_replay.model import entropy
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.records import NoteSource
from otel_agent_replay.model.run import CHANGED_BY_RUN, Run
from otel_agent_replay.model.scope import Scope
from otel_agent_replay.project import versions
from otel_agent_replay.project.distributions import Distributions

if TYPE_CHECKING:
    from otel_agent_replay._agent.recorder.opened_files import OpenedFiles

# A later run may use a tracked file through a cache, so all of a process's runs share the first ones read.
_MAX_SHARED_FILES = 256
# Of a command's files. A replay compares the others with the recorded commit.
_MAX_COMMAND_FILES = 2000
_MAX_OPENED_FILES = 100

_SETTINGS_SUFFIXES = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".txt", ".csv", ".sql")
_MAX_SETTINGS_FILE_BYTES = 2**18


class CodeTracker:
    """Writes the notes about source files. The caller mutes the hooks. A `key` is a file's path in the project."""

    def __init__(
        self, root: Path, writer: RecordWriter, started_ns: int, tracked_files: Callable[[], frozenset[str]]
    ) -> None:
        self._root = root
        self._writer = writer
        self._started_ns = started_ns
        self._tracked_files = tracked_files
        self._literals = literals.Literals(root)
        self._listing = languages.SourcesByLanguage(root, tracked_files)
        self._keyed = KeyedDigests(root, started_ns)
        self._shared_digests: dict[str, str] = {}
        self._stale_digests: dict[str, str] = {}
        self._changed_by_parent: sources.Digests = {}
        self._digest_cache: dict[str, tuple[object, str]] = {}
        # By run id, the latest digest that was noted of each file.
        self._noted_by_run: dict[str, dict[str, str]] = {}
        # By run id, the commit before its first command that may use any file.
        self._base_commits: dict[str, str] = {}
        self._opened: OpenedFiles | None = None
        # By step id, the scopes of the running commands whose files are watched.
        self._watched: dict[str, Scope] = {}
        # Each with the number of files or modules that it was found for.
        self._constants: tuple[int, list[str]] = 0, []
        self._native: tuple[int, set[str]] = 0, set()
        self._libraries: tuple[int, dict[str, str]] = 0, {}
        self._inherited_libraries: list[dict[str, Any]] = []
        self._runs_with_tools: set[str] = set()

    @cached_property
    def _modules(self) -> sources.LoadedModules:
        return sources.LoadedModules(self._root, self._started_ns)

    def fingerprint(self, call: Call) -> str:
        return ToolFingerprints(self._root, self._modules).fingerprint(call.code or (), call.input).digest

    def note_fingerprint(self, scope: Scope, step: str, fingerprint: str) -> None:
        self.note_project(scope)
        self._runs_with_tools.add(scope.run.id)
        self._writer.note(scope.for_step(step), NoteSource.FINGERPRINT, "", self._keyed.of_fingerprint(fingerprint))

    def inherit_libraries(self, parent: Run) -> None:
        """Give a fork its parent's versions, with which the tools that it skips were run."""
        self._inherited_libraries = self._inherited_libraries or libraries.noted_in(parent)

    def inherit(self, parent: sources.Digests, stale: list[str]) -> None:
        """Make a fork depend on the files that its parent's skipped tools used. `stale` ones keep their old digest."""
        self._stale_digests = {key: parent[key][0] for key in stale}
        self._changed_by_parent = {key: digests for key, digests in parent.items() if CHANGED_BY_RUN in digests}
        self._keyed.files_with_passwords.update(key for key in parent if any(map(sources.is_keyed, parent[key])))
        for key in parent:
            if key not in self._changed_by_parent:
                self._shared_digests[key] = self._digest(key)

    def assume_settings_read(self) -> None:
        """Depend on the tracked settings files, which the program may have read before `instrument()`."""
        files = (key for key in self._tracked_files() if key.endswith(_SETTINGS_SUFFIXES))
        for key in sorted(files, key=lambda key: (key.count("/"), key))[: _MAX_SHARED_FILES // 2]:
            with suppress(OSError):
                if os.path.getsize(self._root / key) <= _MAX_SETTINGS_FILE_BYTES:
                    self._shared_digests[key] = self._digest(key)

    def note_project(self, scope: Scope) -> None:
        """Note the digests of all loaded project modules, and of the files that all runs share."""
        modules = {module.key: module.digest for module in self._modules.by_path().values()}
        self._note(scope, self._shared_digests | modules)

    def tracked_file_read(self, scope: Scope, key: str) -> None:
        if self._opened:
            self._opened.exclude(key)
        self._note_used(scope, key)

    def _note_used(self, scope: Scope, key: str) -> None:
        digest = self._digest(key)
        if key in self._shared_digests or len(self._shared_digests) < _MAX_SHARED_FILES:
            self._shared_digests = self._shared_digests | {key: digest}  # A new dict, since threads may be reading.
        self._note(scope, {key: digest})
        if scope.tool:
            self._writer.note(scope, NoteSource.TRACKED_FILE, key, None)

    def code_loaded(self, scope: Scope, key: str) -> None:
        if key.endswith(".ipynb") or self._is_source(key):  # Few notebooks are tracked when they are first run.
            self.tracked_file_read(scope, key)

    def command_started(self, scope: Scope, step_input: dict[str, Any], details: Any) -> None:
        self.note_project(scope)
        arguments = commands.arguments_of(step_input, details)
        files = commands.named_files(
            arguments, self._root, self._is_source, self._listing, is_untracked_script=self._is_untracked_script
        )
        if self._listing.has_unknown_inputs and scope.run.id not in self._base_commits:
            self._base_commits[scope.run.id] = versions.resolve("HEAD", self._root)
        for key in self._needing_digests(files, _MAX_COMMAND_FILES):
            self._note_used(scope, key)

    def _needing_digests(self, files: list[str], limit: int) -> list[str]:
        uncommitted = set(versions.files_edited_since("HEAD", self._root, [])) if len(files) > limit else ()
        return files[:limit] + [key for key in files[limit:] if key in uncommitted]

    def watch_for_late_commands(self) -> None:
        if self._opened is None and (opened := self._start_watching()):
            opened.keep_history()

    def _start_watching(self) -> "OpenedFiles | None":
        if self._tracked_files() and (self._opened is None or self._opened.pid != os.getpid()):
            from otel_agent_replay._agent.recorder.opened_files import OpenedFiles

            self._opened, self._watched = OpenedFiles(self._root, self._tracked_files()), {}
        return self._opened

    def watch_command(self, scope: Scope, step_input: dict[str, Any], started_ns: int = 0) -> None:
        """Watch which tracked files a command opens. `scope` is that of its step, and `started_ns` as in `Call`."""
        # Git opens any file that was touched.
        if not commands.only_runs_git(step_input) and (opened := self._start_watching()):
            opened.start(scope.step, started_ns)
            self._watched[scope.step] = scope

    def note_opened_files(self, step: str, *, has_ended: bool, run_scope: Scope | None = None) -> None:
        """Note a command's files so far, in its own run or in a later one that it has lived to see."""
        own_scope = self._watched.pop(step, None) if has_ended else self._watched.get(step)
        if own_scope is None or self._opened is None or self._opened.pid != os.getpid():
            return
        if (opened := self._opened.take(step, has_ended=has_ended)) is None:
            unseen = self._tracked_files() if self._listing.has_unknown_inputs else ()
            opened = set(filter(file_roles.is_document, unseen))
        # Our hooks in a Python command read the settings, and the agent may import a module at any time.
        opened -= {"otr.toml", *(module.key for module in self._modules.by_path().values())}
        files = sorted(filter(self._is_old, opened))
        scope = (run_scope or own_scope).for_step(step)
        for key in files:
            self._writer.note(scope, NoteSource.TRACKED_FILE, key, None)
        if files:
            self._note(scope, {key: self._digest(key) for key in self._needing_digests(files, _MAX_OPENED_FILES)})

    def command_used(self, scope: Scope, step_input: dict[str, Any], use: dict[str, Any]) -> None:
        for line in commands.sent_to_shell(step_input, [use]):
            self.command_started(scope, line, None)

    def note_literals(self, scope: Scope, values: list[str]) -> None:
        """Note the code that has handled these redacted values, and where any of them is written in it."""
        self.note_project(scope)
        positions = self._literals.locate(values, list(self._noted_by_run[scope.run.id]))
        for key, in_file in (positions or {"": []}).items():
            self._writer.note(scope, NoteSource.LITERAL, key, list(map(list, in_file)))
        self._writer.replace_in_notes(self._keyed.replacements())

    def note_native_writes(self, scope: Scope, is_changed_by_run: Callable[[str, str], bool]) -> None:
        """Note the files that have changed since the process started, if unknown native code may have done that."""
        from otel_agent_replay._agent.recorder import native_writes

        if self._native_libraries() or native_writes.loaded_unknown():
            for key in native_writes.changed_since(self._root, self._started_ns):
                if not (is_changed_by_run(key, str(self._root / key)) or self._is_code(key)):
                    self._writer.note(scope, NoteSource.UNSEEN_CHANGE, key, None)

    def run_ended(self, scope: Scope, is_changed_by_run: Callable[[str, str], bool]) -> None:
        """Note the loaded modules, and the files that the run itself changed, so that neither version is an edit."""
        self.note_project(scope)
        for step, command in list(self._watched.items()):
            if command.run is scope.run or command.run.is_process or command.run.ended:
                self.note_opened_files(step, has_ended=False, run_scope=scope)
        if commit := self._base_commits.pop(scope.run.id, ""):
            self._note_program_inputs(scope, commit)
        if not self._writer.is_deferred(scope.run.id):
            self._note_evidence_for_edits(scope)
        if scope.run.id in self._runs_with_tools:
            self._runs_with_tools.remove(scope.run.id)
            for value in self._inherited_libraries or [self._loaded_libraries()]:
                self._writer.note(scope, NoteSource.LIBRARIES, "", value)
        files = [key for key in self._noted_by_run.get(scope.run.id, ()) if key in self._digest_cache]
        if files:
            self._note(scope, {key: self._digest(key) for key in files})
            changed = (key for key in files if is_changed_by_run(key, str(self._root / key)))
            self._note(scope, dict.fromkeys(changed, CHANGED_BY_RUN))
        for key, digests in self._changed_by_parent.items():
            for digest in digests:
                self._note(scope, {key: digest})
        if self._listing.has_listed and (untracked := self._untracked_code):
            self._writer.note(scope, NoteSource.UNTRACKED_CODE, "", untracked)
        self._noted_by_run.pop(scope.run.id, None)

    def forget(self, scope: Scope) -> None:
        """End a request that is no run, and so needs no notes."""
        self._modules.by_path()  # A module that it imported must be read before its file is edited.
        self._base_commits.pop(scope.run.id, None)
        self._noted_by_run.pop(scope.run.id, None)

    def _note_program_inputs(self, scope: Scope, commit: str) -> None:
        """Note the files that any program may use, if the commit does not show how they were."""
        files = versions.files_changed_since(commit, self._root)
        self._writer.note(scope, NoteSource.PROGRAM_INPUTS, "", commands.digest_of_inputs(commit, self._root))
        self._note(scope, {key: self._digest(key) for key in files if file_roles.may_be_used_by_program(key)})

    def _note_evidence_for_edits(self, scope: Scope) -> None:
        """Note what a replay needs to judge an edit, and cannot find out later."""
        from otel_agent_replay._agent.recorder import native_writes

        for key in sorted(file_kinds.read_by_imports - self._noted_by_run[scope.run.id].keys())[:_MAX_SHARED_FILES]:
            self._writer.note(scope, NoteSource.READ_BY_IMPORT, key, None)
        if unknown := native_writes.unknown(self._native_libraries()):
            self._writer.note(scope, NoteSource.NATIVE_LIBRARIES, "", unknown)
        if entropy.is_used and (hashes := self._uncommitted_constants(list(self._noted_by_run[scope.run.id]))):
            self._writer.note(scope, NoteSource.CONSTANTS, "", hashes)

    def _native_libraries(self) -> set[str]:
        from otel_agent_replay._agent.recorder import native_writes

        if self._native[0] != (count := len(sys.modules) + len(native.ctypes_users) + len(native.indirect_writers)):
            modules = self._modules.by_path().values()
            imports = self._imports()
            packages = native_writes.native_libraries(imports)
            packages |= native_writes.depending_on(native_writes.loaded_unknown(), imports)
            with_sqlite = (Path(item.path) for item in modules if item.parsed and "sqlite3" in item.parsed.imports)
            if any(b"sqlite3.Connection(" in literals.content_of(path) for path in with_sqlite):
                packages.add("sqlite3")  # Only `connect` is hooked.
            self._native = count, packages
        return self._native[1]

    def _loaded_libraries(self) -> dict[str, str]:
        if self._libraries[0] != (count := len(sys.modules)):
            self._libraries = count, libraries.describe(self._installed, self._imports())
        return self._libraries[1]

    @cached_property
    def _installed(self) -> Distributions:
        return Distributions()

    def _imports(self) -> set[str]:
        return {name for module in self._modules.by_path().values() if module.parsed for name in module.parsed.imports}

    def _uncommitted_constants(self, keys: list[str]) -> list[str]:
        if self._constants[0] != len(keys):
            committed = self._tracked_files() - versions.files_changed_since("HEAD", self._root)
            known = committed if versions.can_run_git else ()
            paths = [sources.path_of(key, self._root) for key in keys if key not in known]
            self._constants = len(keys), constants.hashes_in(paths) if paths else []
        return self._constants[1]

    @cached_property
    def _untracked_code(self) -> list[str]:
        """These are not new code if they are committed later."""
        files = {*versions.untracked_files(self._root), *versions.tracked_files(self._root)} - self._tracked_files()
        used = (key for key in files if self._is_code(key) or file_roles.may_be_used_by_program(key))
        return sorted(used, key=lambda key: (not self._is_code(key), key))[:_MAX_COMMAND_FILES]

    def _is_code(self, key: str) -> bool:
        return commands.is_code(self._root / key)

    def _note(self, scope: Scope, digests: dict[str, str]) -> None:
        noted = self._noted_by_run.setdefault(scope.run.id, {})
        changed = {key: digest for key, digest in (digests | self._stale_digests).items() if noted.get(key) != digest}
        if handover.received.is_command:
            changed = {key: digest for key, digest in changed.items() if not self._is_generated(key)}
            for key in changed:  # If a replay skips the command, its output is stale once one of these changes.
                self._writer.note(scope.for_step(handover.received.step), NoteSource.TRACKED_FILE, key, None)
        if changed:
            noted.update(changed)
            self._writer.note(scope, NoteSource.SOURCES, "", self._keyed.of_files(changed))

    def _is_generated(self, key: str) -> bool:
        """Whether a command's file is the run's own output, and so no source."""
        try:
            is_new = os.stat(sources.path_of(key, self._root)).st_ctime_ns > handover.received.started_ns
        except OSError:
            is_new = True
        return is_new and key not in self._tracked_files()

    def _digest(self, key: str) -> str:
        path, version = sources.path_of(key, self._root), None
        with suppress(OSError):
            status = os.stat(path)
            version = status.st_mtime_ns, status.st_size
        if key not in self._digest_cache or self._digest_cache[key][0] != version:
            self._digest_cache[key] = version, sources.digest_file(path)
        return self._digest_cache[key][1]

    def _is_source(self, key: str) -> bool:
        """Whether a file is tracked or, outside a git checkout, code that this process did not write."""
        if tracked := self._tracked_files():
            return key in tracked
        return self._is_old_code(key)

    def _is_untracked_script(self, key: str) -> bool:
        """Whether a file is code that has not been added to git yet. One with no suffix may be an installed program."""
        return bool(Path(key).suffix) and self._is_old_code(key) and key in self._untracked_files

    @cached_property
    def _untracked_files(self) -> frozenset[str]:
        return frozenset(versions.untracked_files(self._root))

    def _is_old_code(self, key: str) -> bool:
        return self._is_old(key) and (self._is_code(key) or file_roles.is_named_as_prompt_or_settings(key))

    def _is_old(self, key: str) -> bool:
        try:
            return not os.path.isabs(key) and os.stat(self._root / key).st_ctime_ns <= self._started_ns
        except (OSError, ValueError):
            return False
