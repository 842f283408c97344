"""Tells edited prompts and settings from inputs that have changed, where git does not track them.

A replay reads both from the recording. That is right for an input, and hides an edit.
"""

import json
import os
import re
from collections.abc import Iterator, Set
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from otel_agent_replay.fingerprints import file_roles, literals
from otel_agent_replay.fingerprints.edits import Edit
from otel_agent_replay.model.messages import SYSTEM_ROLES, Prompt
from otel_agent_replay.model.records import NoteSource
from otel_agent_replay.model.run import PROJECT_DIRECTORY, Run
from otel_agent_replay.project import versions
from otel_agent_replay.providers import exchange
from otel_agent_replay.redact.credentials import PLACEHOLDER
from otel_agent_replay.redact.placeholder_matcher import PlaceholderMatcher

_MAX_BYTES = 2**25
_PLACEHOLDER = re.compile(r"\{\{?\s*[A-Za-z_][\w. |]*\}\}?|\{\}|\{%.*?%\}|\$\{?[A-Za-z_]\w*\}?|%(?:\(\w+\))?s\b")
# Where a file's text may be cut on its way to a prompt: at a placeholder, a line's end, or the syntax of JSON or YAML.
_BOUNDARY = re.compile(rf'{_PLACEHOLDER.pattern}|\\u\w{{4}}|\\.|[\n"]|[:=] ')
_WORD = re.compile(r"[\u2e80-\ud7ff]|[^\W_]+")
# A phrase of this many words is not in a prompt by chance.
_DISTINCT_WORDS = 4
_MAX_PHRASES = 2000


class UntrackedFiles:
    def __init__(self, run: Run, root: Path, written: Set[str]) -> None:
        """`written` are the files that the run itself changes."""
        self._run, self._root, self._written = run, root, written

    def edited(self) -> dict[str, str]:
        """Return the files that differ from their recorded content and are no input, each with the evidence."""
        contents: dict[str, list[str]] = {}
        for reads in self._run.reads:
            is_library_state = reads.incidental and re.search(r"^[/~]|^site-packages/|(^|/)\.", reads.site)
            if reads.source == NoteSource.FILE and not is_library_state and reads.site not in self._written:
                contents.setdefault(reads.site, []).extend(text for text in reads.values if isinstance(text, str))
        changed = (file for file, texts in contents.items() if texts and self._differs(file, texts))
        return {file: evidence for file in changed if (evidence := self._evidence(file, contents[file][0]))}

    def _differs(self, file: str, recorded: list[str]) -> bool:
        if not os.path.isfile(self._root / file):  # Another machine may just lack it, and a replay needs no secrets.
            return self._is_recorded_directory and not os.path.isabs(file) and PLACEHOLDER not in recorded[0]
        content = literals.content_of(self._root / file, _MAX_BYTES)
        today = content.decode(errors="replace").replace("\r\n", "\n")
        if any(PlaceholderMatcher().fit(text.replace("\r\n", "\n"), today) for text in recorded):
            return False
        # The layout of settings matters if they were sent as text.
        is_cosmetic = Edit(file, recorded[0].encode(errors="replace"), content).is_cosmetic()
        return not is_cosmetic or any(recorded[0].strip() in text for text in _strings(self._messages))

    def _evidence(self, file: str, text: str) -> str:
        """Return why a file is code, or "" if nothing shows that it is."""
        path = PurePosixPath(file)
        if file in self._tracked:
            return "git tracks it now"
        if path.name in self._commands_text and not file_roles.is_named_as_prompt_or_settings(file):
            return ""  # It may be a command's output.
        if self._is_ignored(file) and not file_roles.is_named_as_prompt(file):
            return ""
        if _is_part_of(text, self._instructions):
            return "it is part of a system prompt or a tool's description"
        if _PLACEHOLDER.search(text) and _is_part_of(text, self._prompt_text):
            return "it is the template of a prompt"
        if self._is_ignored(file):
            return ""
        if file_roles.is_named_as_prompt_or_settings(file):
            return "its path is that of a prompt or of settings"
        if path.suffix in file_roles.PROMPT_AND_SETTINGS_SUFFIXES and str(path.parent) in self._source_directories:
            return "it lies beside the code"
        if file in self._read_by_imports:
            return "a module read it while it was imported"
        if path.suffix not in file_roles.AUTHORED_SUFFIXES:
            return ""
        if any(f"{parent}/__init__.py" in self._run.sources for parent in path.parents):
            return "it lies in a package"
        models = {prompt.model for prompt in self._prompts if prompt.model}
        is_settings = path.suffix != ".txt" or len(text.split()) == 1
        return "it names the model" if is_settings and not models.isdisjoint(re.findall(r"[\w./:-]+", text)) else ""

    def _is_ignored(self, file: str) -> bool:
        return bool(self._tracked) and not os.path.isabs(file) and versions.is_ignored(self._root, file)

    @cached_property
    def _is_recorded_directory(self) -> bool:
        directories = (reads.values[0] for reads in self._run.reads if reads.source == PROJECT_DIRECTORY)
        return self._run.trusted and str(self._root) in directories

    @cached_property
    def _tracked(self) -> frozenset[str]:
        return versions.tracked_files(self._root)

    @cached_property
    def _source_directories(self) -> set[str]:
        paths = map(PurePosixPath, {*self._tracked, *self._run.sources})
        return {str(path.parent) for path in paths if not path.name.startswith(".")}

    @cached_property
    def _read_by_imports(self) -> set[str]:
        return {reads.site for reads in self._run.reads if reads.source == NoteSource.READ_BY_IMPORT}

    @cached_property
    def _commands_text(self) -> str:
        return repr([step.function.input for step in self._run.steps if step.kind == "process"])

    @cached_property
    def _prompts(self) -> list[Prompt]:
        return [parsed.prompt for step in self._run.steps if step.is_chat and (parsed := exchange.read(step))]

    @cached_property
    def _messages(self) -> list[Any]:
        return [[prompt.system_instructions, prompt.messages] for prompt in self._prompts]

    @cached_property
    def _prompt_text(self) -> str:
        return _words("\n".join(set(_strings(self._messages))))

    @cached_property
    def _instructions(self) -> str:
        system = [item for prompt in self._prompts for item in prompt.messages if item["role"] in SYSTEM_ROLES]
        parts = [message["parts"] for message in system] + [prompt.system_instructions for prompt in self._prompts]
        texts = {str(part.get("content", "")) for listed in parts for part in listed}
        return _words("\n".join(texts | set(_strings([prompt.tools for prompt in self._prompts]))))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _words(text: str) -> str:
    """Return the words of a text with a space around each, so that quoting and wrapping do not matter."""
    return f" {' '.join(_WORD.findall(text))} "


def _is_part_of(text: str, prompt: str) -> bool:
    """Return whether a prompt's words include a distinct phrase of a file, or most of the file."""
    with suppress(ValueError, RecursionError):
        text = "\n".join(_strings(json.loads(text)))
    phrases = [phrase for phrase in map(_words, _BOUNDARY.split(text, _MAX_PHRASES)) if phrase.strip()]
    found = [len(phrase.split()) for phrase in phrases if phrase in prompt]
    return bool(found) and (max(found) >= _DISTINCT_WORDS or 2 * sum(found) > sum(len(p.split()) for p in phrases))
