"""Compaction: merges a ledger's small files into large ones with the same rows, even while its writer is running.

Files of similar weight are merged together (size tiers), so that a row is rewritten only a few times.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.store import backends, layout, parquet
from otel_agent_replay.store.backends import StorageBackend
from otel_agent_replay.store.gc import sweep
from otel_agent_replay.store.ledger.reader import FileInfo
from otel_agent_replay.store.ledger.writer import Draft, LedgerConflict, LedgerWriter, sha256_of
from otel_agent_replay.store.snapshot import Snapshot

# Called with the work done and the total. If it raises, the merge in progress is abandoned.
Progress = Callable[[int, int], None]


_FINAL_WEIGHT = 192 * 2**20  # A file of this weight is never merged again.
_MERGE_MEMORY = 32 * 2**20  # For one row group of each input.
_FAN_IN, _MAX_INPUTS = 8, 64
_TIERS = 4


def merge_due(store_path: Path, progress: Progress = lambda done, total: None) -> bool:
    """Run one round of the merges that are due, skipping locked ledgers. Return whether there were any."""
    with Snapshot(store_path) as snapshot:
        due = [
            listing.name for listing in snapshot.writer_listings if plan_merges(listing.files.values(), thorough=False)
        ]
    merged = False
    with _report_damaged_files(store_path) as damaged:
        for name in due:
            with suppress(BlockingIOError, LedgerConflict), lock_ledger(store_path, name, wait=False) as ledger:
                merged |= _Compaction(store_path, ledger, progress, damaged).run_round(thorough=False)
    return merged


def merge_all(store_path: Path, progress: Progress) -> None:
    """Merge the files that exist now into as few as possible."""
    with _report_damaged_files(store_path) as damaged:
        for name in layout.list_writer_ledgers(backends.for_store(store_path)):
            with suppress(LedgerConflict), lock_ledger(store_path, name, wait=True) as ledger:
                compaction = _Compaction(store_path, ledger, progress, damaged)
                while compaction.run_round(thorough=False) or compaction.run_round(thorough=True):
                    pass


@contextmanager
def lock_ledger(store_path: Path, name: str, *, wait: bool) -> Iterator[LedgerWriter]:
    """Open a writer's ledger with the exclusive right to replace its files. The writer can still append."""
    backend = backends.for_store(store_path)
    with backend.lock(f"{layout.LEDGERS}/{name}/merge.lock", wait=wait):
        for directory in layout.DATA_DIRECTORIES:
            backend.discard_drafts(directory, f"merging-{name}.")
        yield LedgerWriter(store_path, name, shared=True)


def open_draft(ledger: LedgerWriter, directory: str) -> AbstractContextManager[IO[bytes]]:
    return ledger.backend.create_draft(f"{directory}/merging-{ledger.name}")


def open_verified(backend: StorageBackend, file: FileInfo, stack: ExitStack) -> IO[bytes] | None:
    """Open a file, or return None if it is missing or its hash is not the ledger's.

    Rewriting a tampered file would give its rows a fresh signature.
    """
    try:
        content = stack.enter_context(backend.open(file["path"]))
    except FileNotFoundError:
        return None
    return content if sha256_of(content) == file["sha256"] else None


@contextmanager
def _report_damaged_files(store_path: Path) -> Iterator[set[str]]:
    """Collect the paths of damaged files and raise at the end, so that they block no other merge."""
    damaged: set[str] = set()
    yield damaged
    if damaged:
        raise OtrError(
            f"{backends.for_store(store_path).url(min(damaged))} is missing, or is not the file that its ledger lists "
            f"({len(damaged)} such in all). Restore it from a backup. The other files were merged."
        )


class _Compaction:
    def __init__(self, store_path: Path, ledger: LedgerWriter, progress: Progress, damaged: set[str]) -> None:
        self._store_path, self._ledger, self._progress, self._damaged = store_path, ledger, progress, damaged
        self._last_entry = ledger.length  # Or a busy writer could prolong a compaction forever.

    def run_round(self, *, thorough: bool) -> bool:
        files = [
            file
            for file in self._ledger.files
            if file.get("last_entry", 0) <= self._last_entry and file["path"] not in self._damaged
        ]
        merges = plan_merges(files, thorough=thorough)
        done, total = 0, sum(file["weight"] for inputs in merges for file in inputs)

        def advance(weight: int) -> None:
            nonlocal done
            done += weight
            self._progress(done, total)

        for inputs in merges:
            with ExitStack() as stack:
                contents = {file["path"]: open_verified(self._ledger.backend, file, stack) for file in inputs}
                self._damaged.update(path for path, content in contents.items() if content is None)
                intact = [file for file in inputs if contents[file["path"]]]
                if len(intact) > 1:
                    self._merge(intact, list(filter(None, contents.values())), advance)
            sweep(self._store_path)  # After each merge, so that compaction needs little free space.
        return bool(merges)

    def _merge(self, inputs: list[FileInfo], contents: list[IO[bytes]], advance: Callable[[int], None]) -> None:
        from otel_agent_replay.store import parquet_merge  # Slow to load, and most writers merge nothing.

        signal = layout.signal_of(inputs[0]["path"]) or "spans"
        with open_draft(self._ledger, signal) as merged:
            groups = parquet_merge.merge(signal, contents, merged, advance)
            metadata = parquet.file_metadata(sum(file["rows"] for file in inputs), groups, inputs)
            self._ledger.replace(
                {"kind": "compact"}, [Draft(signal, merged, metadata)], [file["path"] for file in inputs]
            )


def plan_merges(files: Iterable[FileInfo], *, thorough: bool) -> list[list[FileInfo]]:
    """Return the input files of each merge that is due. A thorough plan ignores tiers, and merges even two files."""
    by_tier: dict[object, list[FileInfo]] = defaultdict(list)
    record_files = (file for file in files if layout.signal_of(file["path"]))
    # In order of arrival, since files that arrived together share traces.
    for file in sorted(record_files, key=lambda file: file["last_entry"]):
        if file["weight"] < _FINAL_WEIGHT and file["widest_group"] <= _MERGE_MEMORY // 2:
            tier = None if thorough else min(int(math.log(_FINAL_WEIGHT / file["weight"], _FAN_IN)), _TIERS - 1)
            signal = layout.signal_of(file["path"])
            by_tier[signal, file["summary_version"] if signal == "spans" else None, tier].append(file)
    due = []
    for candidates in by_tier.values():
        inputs: list[FileInfo] = []
        for file in candidates:
            if not _fits_one_merge([*inputs, file]):
                due.append(inputs)
                inputs = []
            inputs.append(file)
        if len(inputs) >= (2 if thorough else _FAN_IN):
            due.append(inputs)
    return due


def _fits_one_merge(inputs: list[FileInfo]) -> bool:
    """Return whether these files can be merged at once. Any two candidates can, so compaction makes progress."""
    return (
        len(inputs) <= _MAX_INPUTS
        and sum(file["widest_group"] for file in inputs) <= _MERGE_MEMORY
        and sum(file["weight"] for file in inputs) <= 2 * _FINAL_WEIGHT
    )
