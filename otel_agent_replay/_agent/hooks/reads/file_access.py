"""Records and restores the state of one path. In a replay, restoring changes the guard's scratch copies."""

import os
import stat
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.boundary import Read
from otel_agent_replay._agent.hooks.reads import machine
from otel_agent_replay._agent.hooks.reads.file_kinds import Kind
from otel_agent_replay.model import blob, lazy_regex
from otel_agent_replay.model.buffer import BLOCK_BYTES, Buffer
from otel_agent_replay.model.scope import Scope
from otel_agent_replay.redact import credentials, encoded, names, secret_files

T = TypeVar("T")
Content = str | bytes | blob.Blob | None

MAX_FILE_BYTES = 16 * 2**20
# A name and its value may lie across two blocks.
_OVERLAP_BYTES = 256
_GIT_OBJECT = lazy_regex.pattern(r"/\.git/(.*/)?objects/\w\w/\w+$")
_MAX_KEY_BYTES = 16 * 2**10


@dataclass(slots=True, eq=False, repr=False)
class Access:
    """An access by the agent to a path whose state is external input."""

    scope: Scope
    path: str
    kind: Kind
    name: str
    incidental: bool

    def read(self, source: str, perform: Callable[[], Any], restore: Callable[[Any], bool] | None = None) -> Any:
        if_changed = self.kind is not Kind.INPUT
        read = Read(source, self.name, self.incidental or if_changed, restore, path=self.path, if_changed=if_changed)
        read.is_code = self.kind is Kind.SOURCE
        return boundary.active().read(read, self.scope, perform)

    @property
    def key(self) -> tuple[str, str]:
        return self.scope.step, self.name

    @property
    def was_written_by_agent(self) -> bool:
        return self.key in self.scope.run.files_written

    def note_moved_to(self, target: "Access") -> None:
        written = self.scope.run.files_written
        if self.was_written_by_agent:
            written.add(target.key)
        else:
            written.discard(target.key)
        written.discard(self.key)

    def snapshot(self) -> Content:
        """Return the content on disk, or None if it is already recorded or cannot be."""
        status = os.stat(self.path)
        if not stat.S_ISREG(status.st_mode):
            return None
        return self.content_to_record(status.st_mtime_ns, status.st_size, blocks_of(self.path))

    def content_to_record(self, modified_ns: int, size: int, blocks: Iterable[bytes]) -> Content:
        """Like `snapshot`, for a given version of a regular file."""
        if self.scope.files_read.get(self.name) == (modified_ns, size):
            return None
        self.scope.files_read[self.name] = modified_ns, size
        if size > MAX_FILE_BYTES and self.kind is Kind.INPUT:
            limit = MAX_FILE_BYTES // 2**20
            boundary.active().warn(f"{self.name} is over {limit} MiB, so a replay reads it as it is then.")
        if size > MAX_FILE_BYTES or self.kind is Kind.INSTALLED:
            return None
        if self.kind is Kind.STATE and _GIT_OBJECT.search(self.path):
            return _git_object(b"".join(blocks))
        content, overlap = Buffer(), b""
        for block in blocks:
            if self.kind is Kind.STATE and secret_files.has_serialized_secret(overlap + block):
                return None
            content.append(block)
            overlap = block[-_OVERLAP_BYTES:]
        return blob.text_or_bytes(content)

    def restore_content(self, content: str | bytes | None) -> bool:
        """Put the recorded content in place, and return whether the file differed."""
        if content is None:
            return False
        is_users = self.kind is Kind.STATE and self.name.startswith("~/")
        if is_users and isinstance(content, str) and secret_files.is_plain_settings(self.name, len(content)):
            content = machine.with_todays_home(content)
        data = content.encode() if isinstance(content, str) else content
        file = Path(self.path)
        if (current := file.read_bytes() if file.is_file() else None) == data:
            return False
        is_same = current is not None and _is_redacted_copy(data, current)
        if self.kind is Kind.STATE and _GIT_OBJECT.search(self.path):  # It is named by its content.
            data, is_same = zlib.compress(data), current is not None
        # A placeholder would break a library's checksum or binary format.
        if not (is_same and self.kind is not Kind.INPUT):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
        return not is_same

    def public_key(self) -> str | None:
        """Return the content of a file that is named like a credentials file if it is only a public key."""
        with suppress(OSError, ValueError):
            if os.path.isfile(self.path) and os.path.getsize(self.path) <= _MAX_KEY_BYTES:
                text = Path(self.path).read_bytes().decode()
                return text if names.is_public_key(text) else None
        return None

    def restore_public_key(self, recorded: str | None) -> bool:
        with suppress(OSError):
            return self.restore_content(recorded)
        return False

    def change(self, action: str, perform: Callable[[], T], prepare: Callable[[], Any] | None = None) -> T | None:
        """Record or replay a change, which succeeds or fails as it did. In a replay, `prepare` removes obstacles."""
        results = []

        def restore(_: None) -> bool:
            with suppress(OSError):
                os.makedirs(os.path.dirname(self.path), exist_ok=True)
                if prepare:
                    prepare()
            with suppress(OSError):
                results.append(perform())
            return False

        self.read(action, lambda: results.append(perform()), restore)
        return results[0] if results else None


def may_hold_public_key(path: str) -> bool:
    return path.endswith((".pem", ".key")) or path.startswith("/run/secrets/")


def blocks_of(path: str) -> Iterable[bytes]:
    with open(path, "rb") as file:
        while block := file.read(BLOCK_BYTES):
            yield block


def _git_object(compressed: bytes) -> Content:
    """Return a commit or a tree, decompressed so that it can be redacted. A file's content may be a credential."""
    with suppress(zlib.error):
        data = zlib.decompressobj().decompress(compressed, MAX_FILE_BYTES)
        return None if data.startswith(b"blob ") else blob.text_or_bytes(data)
    return None


def _is_redacted_copy(recorded: bytes, current: bytes) -> bool:
    if credentials.PLACEHOLDER.encode() not in recorded:
        return False
    from otel_agent_replay.redact.placeholder_matcher import PlaceholderMatcher

    return PlaceholderMatcher().fit(encoded.as_text(recorded), encoded.as_text(current))
