"""Finds out how the project on disk differs from the one that was recorded."""

import math
import os
import re
from collections.abc import Iterator, Set
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from otel_agent_replay.engine.verdict import Facts
from otel_agent_replay.fingerprints import commands, edits, file_roles, languages, literals, sources
from otel_agent_replay.fingerprints.constants import RecordedConstants
from otel_agent_replay.fingerprints.edits import Edit
from otel_agent_replay.model.journal import Blocked, CodeChanged, Event, SourcesLoaded, Started, WentIdle
from otel_agent_replay.model.plan import ForkPlan
from otel_agent_replay.model.records import NoteSource
from otel_agent_replay.model.run import CHANGED_BY_RUN, INHERITED, NATIVE_WRITE, Http, Run, Step
from otel_agent_replay.model.tree import WRAPPED_VARIABLE, Tree
from otel_agent_replay.project import paths, settings, versions
from otel_agent_replay.redact.credentials import PLACEHOLDER
from otel_agent_replay.runner.lookups import RecordedLookups
from otel_agent_replay.runner.untracked_files import UntrackedFiles

# Git pathspecs.
_DATA_SUFFIXES = """
    arrow avro bin csv dat duckdb faiss feather gguf h5 json jsonl ndjson npy npz onnx orc parquet pb pt pth safetensors
    so sql tsv txt wasm xls xlsx xml
""".split()
# A replay script's bookkeeping is no data of the agent's.
_DATA_FILES = [*(f"*.{suffix}" for suffix in _DATA_SUFFIXES), ":!*requirements*", ":!*.files/*.json"]
_REQUIREMENTS_FILES = ["*requirements*", "*pyproject.toml", "*setup.py", "*setup.cfg", "*Pipfile", "*.lock"]
_DOTENV_FILES = ["*.env", "*.env.*", *(f":!*.{suffix}" for suffix in ("example", "sample", "template"))]
_DOTENV_ASSIGNMENT = re.compile(r"^\s*(?:export\s+)?(\w+)\s*=[ \t]*(.*?)(?:[ \t]+#.*|[ \t]*)$", re.MULTILINE)
_SIGNING = re.compile(rb"\b(hmac|hashlib|jwt|jose|jwcrypto|authlib|itsdangerous|cryptography|Crypto|nacl|rsa|ecdsa)\b")


class ProjectChanges:
    def __init__(self, run: Run, root: Path) -> None:
        self._run = run
        self.root = root
        self._changed_sources = {file for file, digests in run.sources.items() if CHANGED_BY_RUN in digests}
        # The recorded source files that differ today.
        changed = sources.changed_files(run.sources, root)
        self.changed_files = [file for file in changed if not self._is_restored(file) and not self._is_in_git(file)]
        # Those of them that the run itself changed, so that a replay reads them from the recording.
        recorded = self._changed_sources & {reads.site for reads in run.reads if reads.source == "file"}
        self.edited_again = [file for file in self.changed_files if file in recorded]
        # Those of them that a recorded command names, each with the first such step.
        self.stale_files = self._named_by_commands()
        inherited = (names or "" for name, names in run.environment.items() if name.startswith(INHERITED))
        self.absent_variables = set(",".join(inherited).split(",")) - {"", *os.environ}

    def has_unseen_data_changed(self) -> bool:
        """Return whether a tracked data or dotenv file that no hook saw read has been edited.

        The agent may read the former natively, and the latter's variables by iterating over `os.environ`. Any other
        file counts if a tool has only looked at its status, as to see whether it exists.
        """
        edited = set(self._edited_since_recording(_DATA_FILES + _DOTENV_FILES))
        if looked_at := {file for step in self._run.steps for file in step.tracked_files} - self._run.sources.keys():
            deleted = {file for file in looked_at - self._changed_by_run if not os.path.lexists(self.root / file)}
            edited |= deleted | looked_at.intersection(self._edited_since_recording([]))
        return not edited <= self._run.sources.keys()

    def has_only_cosmetic_edits(self) -> bool:
        """An edit to a module outside the project is not among the known ones, and may be anything."""
        return bool(self._edits) and all(edit.is_cosmetic() for edit in self._edits)

    def facts(self, journal: list[Event], exit_status: int, fork: ForkPlan | None) -> Facts:
        """Return what the verdict must know besides the journal."""
        loaded_files = {file for event in journal if isinstance(event, SourcesLoaded) for file in event.files}
        written = {event.target for event in journal if isinstance(event, Blocked) and event.kind == "write"}
        lookups = RecordedLookups(self._run, self.root, self._changed_by_run | written)
        return Facts(
            exit_status=exit_status,
            is_unchanged=self._is_unchanged(journal, loaded_files),
            moved_directories=self._moved_directories(journal),
            fork=fork or ForkPlan(),
            stale_files=self.stale_files,
            edited_files=UntrackedFiles(self._run, self.root, self._changed_by_run).edited(),
            edited_again=self.edited_again,
            missing_commit=self._missing_commit(),
            # A new module counts through the code that imports it.
            new_files=[file for file in lookups.new_files() if str(self.root / file) not in loaded_files],
            deleted_files=lookups.deleted_files(),
            edited_variables=list(self._edited_variables()),
            unseen_changes=self._unseen_changes(written),
            absent_variables=self.absent_variables,
            is_recorded_commit=lambda: self._is_recorded_commit(loaded_files),
            have_requirements_changed=cache(lambda: bool(self._edited_since_recording(_REQUIREMENTS_FILES))),
            ids_in_source=lambda ids: self._ids_in_source(ids, loaded_files),
            recorded_literals=lambda: literals.recorded_marks(self._run, self.root),
            edited_lines=lambda: "\n".join(line for edit in self._edits for line in edit.lines()),
            edit_that_may_sign=lambda: self._edit_that_may_sign(loaded_files),
            edit_that_may_drop_call=lambda libraries, with_values: edits.that_may_drop_a_call(
                *self._edits_and_modules(loaded_files), libraries, with_values=with_values
            ),
            edit_that_may_reconfigure=lambda tool, libraries, configured: edits.that_may_reconfigure(
                *self._edits_and_modules(loaded_files), tool, libraries, configured
            ),
            edit_that_may_change_broadcast=lambda was_sent: edits.that_may_change_a_broadcast(
                *self._edits_and_modules(loaded_files), was_sent=was_sent
            ),
            edit_that_may_share_state=lambda digest: edits.that_may_share_state(
                *self._edits_and_modules(loaded_files), digest
            ),
            newly_shared=lambda: edits.newly_shared(*self._edits_and_modules(loaded_files)),
            edit_that_may_change_key=lambda: edits.that_may_change_a_key(self._edits),
            edit_that_may_drop_guard=lambda variables: self._edit_that_may_drop_guard(variables, loaded_files),
            was_constant=RecordedConstants(self._run, self.root).has,
            variables_in_edits=lambda names: sorted(
                {name for edit in self._edits for name in edit.variables_named(names, self._run.environment)}
            ),
        )

    def _moved_directories(self, journal: list[Event]) -> dict[str, str]:
        today = next((event.directories or {} for event in journal if isinstance(event, Started)), {})
        pairs = ((today[reads.source], str(reads.values[0])) for reads in self._run.reads if reads.source in today)
        return {now: then for now, then in pairs if now != then and now.strip(os.sep) and then.strip(os.sep)}

    def changed_versions(self, packages: dict[str, str]) -> dict[str, dict[str, Any]]:
        """Return the commit, packages, workflow version and weights that differ, for `Report.changed`."""
        project_settings = settings.load(self.root)
        provenance = {
            **versions.checkout(self.root),
            "packages": packages,
            "workflow_version": project_settings.workflow_version,
            "weights": project_settings.weights,
        }
        today = _versions_by_name(provenance)
        return {
            name: {"recorded": version, "today": today.get(name)}
            for name, version in _versions_by_name(self._run.provenance).items()
            if today.get(name) != version
        }

    def _is_restored(self, file: str) -> bool:
        """Return whether a file is as it was before the run changed it, which may be a version that no hook saw."""
        commit, is_dirty = self._run.provenance.get("commit"), self._run.provenance.get("dirty")
        if file not in self._changed_sources or not commit or is_dirty:
            return False
        return versions.is_as_committed(str(commit), self.root, file)

    def _is_in_git(self, file: str) -> bool:
        """Return whether git shows a file to be unchanged, although its digest needs another redaction key."""
        if not sources.needs_other_key(self._run.sources[file]):
            return False
        content = literals.recorded_version(self._run, self.root, file)
        return content is not None and sources.has_content(sources.path_of(file, self.root), content)

    @cached_property
    def _edits(self) -> list[Edit]:
        return [
            Edit(file, literals.recorded_version(self._run, self.root, file), self._content(file))
            for file in self.changed_files
        ]

    def _content(self, file: str) -> bytes:
        return literals.content_of(sources.path_of(file, self.root))

    def _modules(self, loaded_files: Set[str]) -> dict[str, bytes]:
        """Return today's text of the modules that the recording or the replay loaded."""
        keys = {*self._run.sources, *(paths.relative(file, self.root) for file in loaded_files)}
        return {key: self._content(key) for key in keys if key.endswith(".py")}

    def _edits_and_modules(self, loaded_files: Set[str]) -> tuple[list[Edit], dict[str, bytes]]:
        """Also count each new module as an edit, since code may have been moved into it."""
        modules = self._modules(loaded_files)
        new = (file for file in sorted(modules.keys() - self._run.sources.keys()) if not os.path.isabs(file))
        return [*self._edits, *(Edit(file, b"", modules[file]) for file in new if self._edits)], modules

    def _edit_that_may_drop_guard(self, variables: set[str], loaded_files: Set[str]) -> str:
        request = repr(self._run.entry and self._run.entry.input)
        written = (key for mark, key in literals.recorded_values(self._run, self.root).items() if mark in request)
        keys = sorted({*variables, *written} - {""})
        return edits.that_may_drop_a_guard(self._edits, self._modules(loaded_files), keys) if keys else ""

    def _edit_that_may_sign(self, loaded_files: Set[str]) -> str:
        can_sign = any(_SIGNING.search(literals.content_of(Path(file))) for file in loaded_files)
        if not (can_sign or self._has_choice_of_keys()):
            return ""
        return next((edit.file for edit in self._edits if not edit.is_cosmetic()), "")

    def _has_choice_of_keys(self) -> bool:
        """Return whether an edit could give a library another key without reading anything new."""
        requests = (step.http.request for step in self._run.steps if isinstance(step.payload, Http))
        model_keys = {key["variable"] for request in requests for key in request.get("keys", ())}
        variables = {name for name, value in self._run.environment.items() if PLACEHOLDER in (value or "")}
        noted = (reads.values for reads in self._run.reads if reads.source == NoteSource.CREDENTIALS_FILES)
        has_file = any(".env" not in str(file) for lists in noted for listed in lists for file in listed)
        has_literal = any(reads.source == NoteSource.LITERAL and reads.site for reads in self._run.reads)
        return len(variables - model_keys) > 1 or has_file or has_literal

    def _is_unchanged(self, journal: list[Event], loaded_files: Set[str]) -> bool:
        """Return whether the recording shows that its code and packages are those that the replay used."""
        if self.changed_files or (loaded_files and not self._run.sources):
            return False
        if any(isinstance(event, CodeChanged) for event in journal):
            return False
        installed = next((event.packages or {} for event in journal if isinstance(event, Started)), {})
        has_ended = any(isinstance(event, SourcesLoaded | WentIdle) for event in journal)
        return has_ended and self._run.provenance.get("packages", {}).items() <= installed.items()

    def _named_by_commands(self) -> dict[str, Step]:
        if not (self._run.sources and any(step.kind == "process" for step in self._run.steps)):
            return {}
        if not (changed := {*self.changed_files, *self._unrecorded_changes(), *self._no_longer_executable()}):
            return {}
        kinds = {file: kind for file in changed if (kind := commands.unknown_input_kind(file, self.root))}
        cosmetic = {edit.file for edit in self._edits if edit.file in kinds and edit.is_cosmetic()} if kinds else ()
        inputs = {file: kind for file, kind in kinds.items() if file not in cosmetic}
        listing = languages.SourcesByLanguage(self.root, lambda: self._tracked_files, inputs)
        # No command imports the agent's own script.
        is_implied = (changed - set(self._run.entry.command if self._run.entry else ())).__contains__
        is_source = self._run.sources.__contains__
        first_steps: dict[str, Step] = {}
        tree = Tree(self._run.steps)
        reruns = [step for step in self._run.steps if step.kind == "process" and tree.runs_again(step)]
        current = {step.index for command in reruns for step in (command, *tree.uses_of(command))}
        for step in self._run.steps:
            if step.kind == "process" and step.index not in current and isinstance(step.function.input, dict):
                arguments = commands.arguments_of(step.function.input, step.details)
                used = list(step.tracked_files)
                for line in (arguments, *commands.sent_to_shell(arguments, [arguments, *step.function.items])):
                    used += commands.named_files(line, self.root, is_source, listing, is_implied=is_implied)
                first_steps = {file: step for file in used if file in changed} | first_steps
        return first_steps

    def _unrecorded_changes(self) -> set[str]:
        """Return the code and data with no recorded digest that differ from the recorded commit, as new files do."""
        if not (commit := str(self._run.provenance.get("commit") or "")):
            return set()
        files = versions.files_changed_since(versions.resolve(commit, self.root) or "HEAD", self.root)
        noted = (reads.values for reads in self._run.reads if reads.source == NoteSource.UNTRACKED_CODE)
        untracked = {str(file) for lists in noted for listed in lists for file in listed}
        files -= self._run.sources.keys() | self._changed_by_run | untracked
        opened = files.intersection(file for step in self._run.steps for file in step.tracked_files)
        code = {file for file in files if commands.is_code(self.root / file)}
        return opened | code | set(filter(file_roles.may_be_used_by_program, files))

    def _no_longer_executable(self) -> set[str]:
        """A digest does not show a file's mode, so only a clean commit can."""
        commit, is_dirty = self._run.provenance.get("commit"), self._run.provenance.get("dirty")
        files = versions.files_no_longer_executable(str(commit), self.root) if commit and not is_dirty else set()
        return files - self._changed_by_run

    def _missing_commit(self) -> str:
        """Return the recorded commit if the checkout lacks it, and differs in files that a command may have used."""
        commit = str(self._run.provenance.get("commit") or "")
        digests = [reads.values[0] for reads in self._run.reads if reads.source == NoteSource.PROGRAM_INPUTS]
        if not (commit and digests and self._tracked_files) or versions.resolve(commit, self.root):
            return ""
        return "" if commands.digest_of_inputs("HEAD", self.root) in digests else commit

    def _unseen_changes(self, written: Set[str]) -> list[str]:
        """Return the files that changed during the recording, and that neither a hook nor this replay accounts for."""
        files = [reads.site for reads in self._run.reads if reads.source == NoteSource.UNSEEN_CHANGE]
        # A known writer or a vector store accounts for any file.
        if not files or any(change.action == NATIVE_WRITE for change in self._run.file_changes):
            return []
        if any(
            step.kind in ("db", "retrieval") and "driver" not in str(step.function.input) for step in self._run.steps
        ):
            return []
        seen = {reads.site for reads in self._run.reads if reads.source in ("write", "rename", "link")}
        return [file for file in files if file not in seen | self._changed_by_run | written]

    @cached_property
    def _tracked_files(self) -> frozenset[str]:
        """Includes the recorded files, which may have been deleted since."""
        tracked = versions.tracked_files(self.root)
        return tracked and tracked | self._run.sources.keys()

    def _edited_variables(self) -> Iterator[tuple[str, str]]:
        """Yield (file, name) for each variable that the agent read and that an edit to a dotenv file has changed."""
        wrapped = {reads.site: reads.values[-1] for reads in self._run.reads if reads.source == WRAPPED_VARIABLE}
        variables = self._run.environment | wrapped
        recorded = {name: value for name, value in variables.items() if PLACEHOLDER not in str(value)}
        if not recorded:
            return
        for file in self._edited_since_recording(_DOTENV_FILES):
            path = self.root / file
            text = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
            for name, value in _DOTENV_ASSIGNMENT.findall(text):
                if name in recorded and value.strip("\"'") != recorded[name]:
                    yield file, name

    def _edited_since_recording(self, pathspecs: list[str]) -> list[str]:
        """Return the matching tracked files that were edited. After uncommitted changes, only their times can tell."""
        if not (commit := self._run.provenance.get("commit")):
            return []
        edited = versions.files_edited_since(str(commit), self.root, pathspecs)
        if self._run.provenance.get("dirty"):
            edited = [file for file in edited if _modified_at(self.root / file) > self._run.started_at]
        return [file for file in edited if file not in self._changed_by_run]

    @cached_property
    def _changed_by_run(self) -> set[str]:
        changes = self._run.file_changes
        targets = {change.detail for change in changes if change.action == "rename" and change.detail}
        return self._changed_sources | {change.path for change in changes} | targets

    def _is_recorded_commit(self, loaded_files: Set[str]) -> bool:
        recorded = {name: self._run.provenance.get(name) for name in ("commit", "dirty")}
        if not recorded["commit"] or recorded["dirty"] or versions.checkout(self.root) != recorded:
            return False
        return {paths.relative(file, self.root) for file in loaded_files} <= versions.tracked_files(self.root)

    def _ids_in_source(self, ids: set[str], loaded_files: Set[str]) -> set[str]:
        """Return those of the UUIDs that are written in today's code or tracked files, with or without dashes."""
        written: set[str] = set()
        for path in {*map(Path, loaded_files), *(sources.path_of(key, self.root) for key in self._run.sources)}:
            text = path.read_bytes().lower().replace(b"-", b"") if path.is_file() else b""
            written.update(id_ for id_ in ids if id_.replace("-", "").encode() in text)
        return written


def _modified_at(path: Path) -> float:
    return path.stat().st_mtime if path.exists() else math.inf


def _versions_by_name(provenance: dict[str, Any]) -> dict[str, Any]:
    by_name = dict(provenance.get("packages", {}))
    if commit := provenance.get("commit"):
        by_name["commit"] = f"{commit} with uncommitted changes" if provenance.get("dirty") else commit
    if version := provenance.get("workflow_version"):
        by_name["workflow_version"] = version
    return by_name | {f"weights of {model}": digest for model, digest in provenance.get("weights", {}).items()}
