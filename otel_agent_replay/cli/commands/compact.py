"""`otr compact`"""

from pathlib import Path

import click
from rich.filesize import decimal

from otel_agent_replay.cli.options import store_option
from otel_agent_replay.cli.terminal import counted, progress_bar, say
from otel_agent_replay.core import home
from otel_agent_replay.receiver.spools import take_in
from otel_agent_replay.store import upkeep


@click.command("compact")
@store_option
def command(store: Path) -> None:
    """Merge the store's files now, so that it is smaller and quicker to query.

    It is safe beside running receivers and readers, and may be interrupted at any time.
    """
    take_in(store)
    before = upkeep.extent(store)
    if not before.files:
        say(f"The store at {home.name(store)} holds nothing to compact.")
        return
    with progress_bar("Merging files") as progress:
        kept = upkeep.compact(store, progress)
    say(f"Compacted {_spoken(before)} into {_spoken(upkeep.extent(store))}.")
    if kept:
        say(f"Replaced files that an open reader still needs: {kept}. The next compaction deletes them.")


def _spoken(extent: upkeep.Extent) -> str:
    return f"{counted(extent.files, 'file')} ({decimal(extent.size)})"
