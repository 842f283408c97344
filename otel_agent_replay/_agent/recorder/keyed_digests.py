"""Keeps the digests of the project's code from confirming a guess of a password that is written in it."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from otel_agent_replay.fingerprints import literals, sources
from otel_agent_replay.model import lazy_regex
from otel_agent_replay.redact import placeholders, words

# What looks like a password is protected from the start, since a note may leave the spool before the value is used.
_PASSWORD = lazy_regex.pattern(
    rb"""p(?:assw(?:or)?d|assphrase|wd?)["']?+ *+(?:: *+str *+)?[:=] *+b?["']([^"'\s{$]++)["']"""
    rb"|://[^/:@\s]*+:([^/@\s{$]++)@"
)
_MAX_FINGERPRINTS = 4096


class KeyedDigests:
    def __init__(self, root: Path, started_ns: int) -> None:
        self._root, self._started_ns = root, started_ns
        self.files_with_passwords: set[str] = set()
        # The digests that were given out plain, each with its file, or "" for a fingerprint.
        self._plain: dict[str, str] = {}
        self._searched: set[str] = set()

    def of_files(self, digests: dict[str, str]) -> dict[str, str]:
        """Return the digests to note of these files."""
        keys = {key for key, digest in digests.items() if self._plain.get(digest) != key}
        if keys - self.files_with_passwords:
            self._search(keys, _passwords())
        return {key: self._protected(key, digest) for key, digest in digests.items()}

    def of_fingerprint(self, fingerprint: str) -> str:
        return self._protected("", fingerprint)

    def replacements(self) -> dict[str, str]:
        """Return the keyed form of each digest that was given out before a password was found in its file."""
        searched, self._searched = self._searched, _passwords()
        if new_passwords := self._searched - searched:
            self._search(set(self._plain.values()) - {""}, new_passwords)
        if not self.files_with_passwords:
            return {}
        plain, self._plain = self._plain, {}
        return {digest: new for digest, key in plain.items() if (new := self._protected(key, digest)) != digest}

    def _search(self, keys: Iterable[str], passwords: set[str]) -> None:
        values = [password.encode(errors="replace") for password in passwords]
        for key in set(keys) - self.files_with_passwords:
            content = literals.content_of(sources.path_of(key, self._root))
            written = ((match[1] or match[2]).decode("latin-1") for match in _PASSWORD.finditer(content.lower()))
            patterns = (rb"(?<![\w-])%s(?![\w-])" % re.escape(value) for value in values if value in content)
            if any(map(words.is_worth_guessing, written)) or any(re.search(pattern, content) for pattern in patterns):
                self.files_with_passwords.add(key)

    def _protected(self, key: str, digest: str) -> str:
        if not key and self.files_with_passwords:  # A fingerprint may cover any file.
            return sources.keyed(digest)
        if key in self.files_with_passwords:
            with suppress(OSError):
                if (status := os.stat(sources.path_of(key, self._root))).st_ctime_ns <= self._started_ns:
                    return sources.keyed(digest, status.st_mtime_ns)
            return sources.keyed(digest)
        if key or len(self._plain) < _MAX_FINGERPRINTS:
            self._plain[digest] = key
        return digest


def _passwords() -> set[str]:
    return set(filter(words.is_worth_guessing, placeholders.recent_passwords()))
