"""Finds the project's new and deleted files that a replay cannot see, since it gets the recorded listings.

A tracked file is code. An untracked one may be code that is not yet added, or state such as an inbox or an output.
"""

import os
from collections.abc import Iterator, Set
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from otel_agent_replay.fingerprints import file_roles
from otel_agent_replay.model.run import Run
from otel_agent_replay.project import versions

_PATH_LOOKUPS = ("file", "status", "listing", "entries", "access 0")
_MODULES = (".py", *file_roles.NODE_MODULE_SUFFIXES)
# Every script that `otr script` writes has this line.
_SCRIPT_IMPORT = b"from otel_agent_replay.script import"

# A listed directory, the depth of a file beneath it, and the file's suffix.
_Kind = tuple[str, int, str]


class RecordedLookups:
    def __init__(self, run: Run, root: Path, written: Set[str]) -> None:
        """`written` are the files that the run itself changes."""
        self._run, self._root, self._written = run, root, written
        self._commit = str(run.provenance.get("commit") or "")
        # The names in each directory that the agent listed, and the paths that it did and did not find.
        self._listings: dict[str, set[str]] = {}
        self._found: set[str] = set()
        self._absent: set[str] = set()
        for reads in run.reads:
            for value in reads.values if reads.source in _PATH_LOOKUPS else ():
                if isinstance(value, dict) and value.get("class") == "builtins:FileNotFoundError":
                    self._absent.update(() if reads.incidental else [reads.site])
                elif isinstance(value, list) and reads.source != "status" and not reads.incidental:
                    self._listings.setdefault(reads.site, set()).update(str(name).rstrip("/") for name in value)
                else:
                    self._found.add(reads.site)

    def new_files(self) -> list[str]:
        """Return the new code that a recorded listing lacks, or that a recorded lookup did not find."""
        if not self._commit:
            return self._differences_outside_git()[0]
        if not (self._listings or self._absent):
            return []
        added = filter(self._is_hidden, versions.files_added_since(self._commit, self._root))
        untracked = filter(self._is_hidden, versions.untracked_files(self._root))
        return sorted({*added, *filter(self._is_code, untracked)})

    def deleted_files(self) -> list[str]:
        """Return the deleted files of the recorded commit that a recorded listing still shows."""
        if not self._commit:
            return self._differences_outside_git()[1]
        if not self._listings:
            return []
        deleted = map(PurePosixPath, versions.files_deleted_since(self._commit, self._root))
        listed = (path for path in deleted if path.name in self._listings.get(str(path.parent), ()))
        return [str(path) for path in listed if not self._is_output(str(path))]

    def _differences_outside_git(self) -> tuple[list[str], list[str]]:
        """Return the new and the deleted prompts, settings and plug-ins. Only their paths tell them from state."""
        new = [file for file in self._absent - self._found if os.path.isfile(self._root / file)]
        deleted: list[str] = []
        for folder, names in self._listings.items():
            with suppress(OSError):
                today = set(os.listdir(self._root / folder))
                new += (str(PurePosixPath(folder, name)) for name in today - names)
                deleted += (str(PurePosixPath(folder, name)) for name in names - today)
        plug_ins = {os.path.dirname(file) for file in self._run.sources if file.endswith(_MODULES)} - {""}

        def is_code(file: str) -> bool:
            if os.path.isabs(file) or self._is_output(file) or self._is_replay_script(PurePosixPath(file)):
                return False
            is_plug_in = file.endswith(_MODULES) and os.path.dirname(file) in plug_ins
            is_authored = is_plug_in or file_roles.is_named_as_prompt_or_settings(file)
            return is_authored and not versions.is_ignored(self._root, file)

        return sorted(set(filter(is_code, new))), sorted(filter(is_code, deleted))

    def _is_hidden(self, file: str) -> bool:
        return file not in self._written and (self._was_absent(file) or any(self._kinds_if_unlisted(file)))

    def _was_absent(self, file: str) -> bool:
        parts = map(str, _lineage(file))
        return any(part in self._absent and part not in self._found and part not in self._written for part in parts)

    def _kinds_if_unlisted(self, file: str) -> Iterator[_Kind]:
        for depth, part in enumerate(_lineage(file)):
            if (names := self._listings.get(str(part.parent))) is not None and part.name not in names:
                yield str(part.parent), depth, PurePosixPath(file).suffix

    def _is_code(self, file: str) -> bool:
        """Return whether an untracked file is like the tracked ones around it, and unlike the state there."""
        path = PurePosixPath(file)
        if not path.suffix or self._is_output(file) or self._is_replay_script(path):
            return False
        kinds = set(self._kinds_if_unlisted(file))
        if kinds - self._state_kinds and (path.suffix in _MODULES or kinds & self._tracked_kinds):
            return True
        # It was looked for by name, or its directory was.
        is_in_source_directory = any(
            str(part) in self._absent and str(part.parent) in self._source_directories for part in _lineage(file)
        )
        is_authored = path.suffix in file_roles.AUTHORED_SUFFIXES and (file in self._absent or path.suffix == ".py")
        return is_authored and is_in_source_directory and self._was_absent(file)

    def _is_output(self, file: str) -> bool:
        """Return whether the run changed a file, itself or perhaps through a command."""
        return file in self._written or PurePosixPath(file).name in self._commands_text

    def _is_replay_script(self, path: PurePosixPath) -> bool:
        """Return whether a file is a replay script, or is in the directory beside one."""
        if path.parent.suffix == ".files":
            path = path.parent.with_suffix(".py")
        if path.suffix != ".py" or not (self._root / path).is_file():
            return False
        with (self._root / path).open("rb") as file:
            return _SCRIPT_IMPORT in file.read(2000)

    @cached_property
    def _commands_text(self) -> str:
        return repr([step.payload for step in self._run.steps if step.kind == "process"])

    @cached_property
    def _tracked(self) -> frozenset[str]:
        return versions.tracked_files(self._root)

    @cached_property
    def _source_directories(self) -> set[str]:
        paths = map(PurePosixPath, self._tracked)
        return {str(path.parent) for path in paths if not path.name.startswith(".")}

    @cached_property
    def _tracked_kinds(self) -> set[_Kind]:
        return {kind for file in self._tracked for kind in _kinds(file)}

    @cached_property
    def _state_kinds(self) -> set[_Kind]:
        """Return the kinds of file that the run wrote, or met untracked."""
        listed = (str(PurePosixPath(folder, name)) for folder, names in self._listings.items() for name in names)
        untracked = {*listed, *self._found} - self._tracked - self._run.sources.keys()
        return {kind for file in untracked | set(self._written) for kind in _kinds(file)}


def _lineage(file: str) -> list[PurePosixPath]:
    """Return a path and the directories above it, up to the project's root."""
    path = PurePosixPath(file)
    return [path, *path.parents[:-1]]


def _kinds(file: str) -> Iterator[_Kind]:
    suffix = PurePosixPath(file).suffix
    return ((str(part.parent), depth, suffix) for depth, part in enumerate(_lineage(file)))
