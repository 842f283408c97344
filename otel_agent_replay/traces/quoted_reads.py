"""Chooses the earlier reads that may leave the store with a run, so that no other customer's row does."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from otel_agent_replay.model import history
from otel_agent_replay.model.run import Http, Run, Step
from otel_agent_replay.providers import wire

# Unlike a name or an address, such a value says nothing of whose row it is in: `active`, `USD`, `in_stock` or `42`.
_COMMON_VALUE = re.compile(r"[a-z_-]*|[A-Z_]*|[\d.:+ TZ-]*|.{0,2}")
_MAX_VALUES = 200


def select(run: Run, reads: list[tuple[Step, str]]) -> list[Step]:
    """Return the reads, given with their relations, apart from each possible read that the run does not quote.

    It quotes a read if it has sent or returned a value which that read alone can have given it.
    """
    if all(relation == "read" for _, relation in reads):
        return [step for step, _ in reads]
    values = [_distinctive_values(step) for step, _ in reads]
    counts = Counter(value for each in values for value in each)
    sent = _as_text([run.result, [printed.text for printed in run.stdout], *map(_input_of, run.steps)])
    # A model's answer may repeat its prompt.
    answers = [_answer_of(step) for step in run.steps if step.kind not in ("model", "agent")]
    received = _as_text([run.entry and run.entry.input, answers])

    def is_quoted(value: str) -> bool:
        is_new = counts[value] == 1 and value in sent and value not in received
        return is_new and bool(re.search(rf"(?<!\w){re.escape(value)}(?!\w)", sent))

    return [
        step
        for (step, relation), own_values in zip(reads, values, strict=True)
        if relation == "read" or any(map(is_quoted, own_values))
    ]


def _distinctive_values(step: Step) -> list[str]:
    texts = dict.fromkeys(_texts_in(_answer_of(step)))
    return [text for text in texts if not _COMMON_VALUE.fullmatch(text)][:_MAX_VALUES]


def _input_of(step: Step) -> Any:
    if isinstance(http := step.payload, Http):
        return [http.request["url"], http.body.decode(errors="replace")]
    return step.function.input


def _answer_of(step: Step) -> Any:
    if not isinstance(http := step.payload, Http):
        return [step.function.output, step.function.items]
    try:
        return wire.decompress(b"".join(http.chunks), http.response_header("content-encoding")).decode(errors="replace")
    except ValueError:
        return ""


def _as_text(value: Any) -> str:
    return "\n".join(_texts_in(value))


def _texts_in(value: Any) -> Iterator[str]:
    """Yield the values in JSON as text. A string that holds JSON, such as a body, is opened."""
    for name, text in history.fields_of("function", value):
        if text.startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                yield from _texts_in(json.loads(text))
                continue
        if name != "columns":
            yield text
