"""Finds the session ids that each earlier run may have drawn from `secrets`, whose values are never recorded.

Later requests present those ids, or their stand-ins. A session is found only if its id has been drawn again.
"""

from collections.abc import Iterator
from itertools import islice

from otel_agent_replay.model import history
from otel_agent_replay.model.run import Run
from otel_agent_replay.redact import payloads

_MAX_CANDIDATES = 32


def candidates(runs: list[Run]) -> Iterator[list[str]]:
    """Yield for each run the ids that are first presented after it, those in its own result first.

    An id that the caller removes from the list has been drawn, and is not offered again.
    """
    presented = [list(_presented_ids(run)) for run in runs]
    unseen = dict.fromkeys(value for ids in presented for value in ids)
    for run, ids in zip(runs, presented, strict=True):
        for value in ids:
            unseen.pop(value, None)
        result = repr(run.result)
        offered = sorted(islice(unseen, _MAX_CANDIDATES), key=lambda value: value not in result)
        yield (remaining := offered.copy())
        for value in set(offered).difference(remaining):
            del unseen[value]


def _presented_ids(run: Run) -> Iterator[str]:
    assert run.entry is not None
    kind, entry_input = run.entry.kind, run.entry.input
    for value in sorted(history.session_ids(kind, entry_input, list(history.fields_of(kind, entry_input)))):
        yield value
        for payload in payloads.find(value):  # A signed session cookie may hold the id.
            yield from (inner for _, inner in history.fields_of_body(payload.text))
