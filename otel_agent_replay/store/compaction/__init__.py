"""Replaces a ledger's small files by large ones with the same rows, beside its writer or after it has ended."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.store import durable, layout, snapshot
from otel_agent_replay.store.compaction import merging, planning
from otel_agent_replay.store.ledger import Ledger
from otel_agent_replay.store.listing import File, describe

# Told how much of a round is done, and how much there is. If it raises, the merge under way is dropped.
Progress = Callable[[int, int], None]


def merge_due(home: Path, progress: Progress = lambda done, total: None) -> bool:
    """One round of the merges that pay for themselves, where no other process is at it. Says if there was any."""
    with snapshot.Snapshot(home) as now:
        due = [each.folder for each in now.of_writers if planning.merges(each.files.values(), thorough=False)]
    merged = False
    with _reporting_damage(home) as damaged:
        for folder in due:
            with suppress(BlockingIOError), _alone(folder, wait=False):
                merged |= _Compaction(folder, progress, damaged).round(thorough=False)
    return merged


def merge_all(home: Path, progress: Progress) -> None:
    """Leave as few files as can be, of those that are there by now."""
    with _reporting_damage(home) as damaged:
        for folder in layout.writers(home):
            with _alone(folder, wait=True):
                compaction = _Compaction(folder, progress, damaged)
                while compaction.round(thorough=False) or compaction.round(thorough=True):
                    pass


def _alone(folder: Path, *, wait: bool) -> AbstractContextManager[None]:
    return durable.locked(durable.lock_file(folder / "merge.lock"), wait=wait)


@contextmanager
def _reporting_damage(home: Path) -> Iterator[set[str]]:
    """At the end, so that one bad file holds up no others."""
    damaged: set[str] = set()
    yield damaged
    if damaged:
        raise OtrError(
            f"{home / min(damaged)} is missing, or is not the file that its ledger lists "
            f"({len(damaged)} such in all). Restore it from a backup. The other files were merged."
        )


class _Compaction:
    def __init__(self, folder: Path, progress: Progress, damaged: set[str]) -> None:
        self._home, self._progress, self._damaged = folder.parent.parent, progress, damaged
        self._ledger = Ledger(folder, guest=True)
        self._horizon = self._ledger.length  # Else a busy writer could keep a compaction from ever ending.
        self._draft_name = f"merging-{folder.name}"
        for signal in layout.SIGNALS:
            durable.remove_drafts(self._home / signal, f"{self._draft_name}.")

    def round(self, *, thorough: bool) -> bool:
        files = [
            file
            for file in self._ledger.files
            if file["last_entry"] <= self._horizon and file["path"] not in self._damaged
        ]
        merges = planning.merges(files, thorough=thorough)
        done, total = 0, sum(file["weight"] for inputs in merges for file in inputs)

        def advance(weight: int) -> None:
            nonlocal done
            done += weight
            self._progress(done, total)

        for inputs in merges:
            self._damaged.update(file["path"] for file in inputs if not self._is_intact(file))
            if len(intact := [file for file in inputs if file["path"] not in self._damaged]) > 1:
                self._merge(intact, advance)
        return bool(merges)

    def _is_intact(self, file: File) -> bool:
        """A merge must not give an altered file's rows a fresh hash."""
        try:
            return bool(_sha256(self._home / file["path"]) == file["sha256"])
        except FileNotFoundError:
            return False

    def _merge(self, inputs: list[File], advance: Callable[[int], None]) -> None:
        signal = layout.signal_of(inputs[0]["path"])
        with durable.draft(self._home / signal / self._draft_name) as draft:
            groups = merging.merge(signal, [self._home / file["path"] for file in inputs], draft, advance)
            durable.sync(draft)
            merged = describe(
                size=draft.stat().st_size,
                sha256=_sha256(draft),
                rows=sum(file["rows"] for file in inputs),
                groups=groups,
                last_entry=max(file["last_entry"] for file in inputs),
                summary_version=inputs[0]["summary_version"],
            )
            with self._ledger.turn():
                path = layout.data_file(signal, self._ledger.next_batch)
                durable.rename(draft, self._home / path)
                removed = [file["path"] for file in inputs]
                self._ledger.append({"kind": "compact", "add": [{"path": path, **merged}], "remove": removed})
        snapshot.sweep(self._home)  # At once, so that a compaction needs little free space.


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
