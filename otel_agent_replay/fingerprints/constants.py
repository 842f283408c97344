"""Whether a value was written in the recorded code, even if an edit has removed it and git does not have that code.

The recording has a short keyed hash of each constant that could pass for a random id.
"""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from otel_agent_replay.fingerprints import literals, sources
from otel_agent_replay.model import lazy_regex
from otel_agent_replay.model.records import NoteSource
from otel_agent_replay.model.run import Run
from otel_agent_replay.redact import placeholders

_PART = lazy_regex.pattern(r"[A-Za-z0-9]+")
_ESCAPE = lazy_regex.pattern(r"\\[nrt]")
# A random id is seldom a word, so a word always counts as a possible constant, and needs no hash.
_WORD = lazy_regex.pattern(r"([A-Z]?[a-z]+|[A-Z]+)")
_MIN_LENGTH = 4
_MAX_CONSTANTS = 2000
_HASH_LENGTH = 7


def _parts(text: str) -> set[str]:
    return {part for part in _PART.findall(_ESCAPE.sub(" ", text)) if len(part) >= _MIN_LENGTH}


def _hash(part: str) -> str:
    return placeholders.mark_of(part.lower())[-_HASH_LENGTH:]


def _is_word(part: str) -> bool:
    return bool(_WORD.fullmatch(part))


def hashes_in(paths: Iterable[Path]) -> list[str]:
    """Return the id of the redaction key, followed by the hashes. Empty if there are too many."""
    parts = {part for path in paths for part in _parts(literals.content_of(path).decode(errors="replace"))}
    ids = [part for part in parts if not _is_word(part)]
    return [placeholders.mark_of(""), *sorted(set(map(_hash, ids)))] if len(ids) <= _MAX_CONSTANTS else []


class RecordedConstants:
    def __init__(self, run: Run, root: Path) -> None:
        self._run, self._root = run, root

    def has(self, token: str) -> bool | None:
        """Return whether the recorded code had a token, or None if that cannot be known."""
        parts = _parts(token)
        written, is_whole = self._written
        missing = {part for part in parts if part.lower() not in written}
        if not missing or is_whole:
            return bool(parts) and not missing
        if not self._hashes:
            return None
        return all(_is_word(part) or _hash(part) in self._hashes for part in missing)

    @cached_property
    def _written(self) -> tuple[set[str], bool]:
        """The parts of tokens in the recorded files, and whether all the edited ones could be found."""
        versions = {key: literals.recorded_version(self._run, self._root, key) for key in self._run.sources}
        today = (literals.content_of(sources.path_of(key, self._root)) for key, old in versions.items() if old is None)
        text = b"\n".join([*filter(None, versions.values()), *today]).decode(errors="replace")
        return set(map(str.lower, _parts(text))), None not in versions.values()

    @cached_property
    def _hashes(self) -> set[str]:
        noted = [listed for reads in self._run.reads if reads.source == NoteSource.CONSTANTS for listed in reads.values]
        is_readable = placeholders.key_for_replay() and all(
            listed[:1] == [placeholders.mark_of("")] for listed in noted
        )
        return {str(item) for listed in noted for item in listed} if is_readable else set()
