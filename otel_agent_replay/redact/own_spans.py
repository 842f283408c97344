"""The attributes of a span that we recorded, redacted so that it still replays."""

import json
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from otel_agent_replay.core import attributes as names
from otel_agent_replay.core.run import HTTP_KINDS
from otel_agent_replay.redact import steps
from otel_agent_replay.redact.redactor import Redactor

_VALUES = (names.INPUT, names.OUTPUT, names.ERROR, names.CORRELATION, names.REQUEST_SENT, names.FORK_CHANGES)


def redact(redactor: Redactor, given: dict[str, Any]) -> dict[str, Any]:
    found = dict(given)

    def change(name: str, clean: Callable[[Any], Any]) -> None:
        if name in found and (new := clean(old := json.loads(found[name]))) != old:
            found[name] = json.dumps(new, separators=(",", ":"))

    def request(old: Any) -> Any:
        new, body = steps.request(redactor, old, found.get(names.REQUEST_BODY, b""))
        found.update({names.REQUEST_BODY: body} if body else {})
        return new

    def response(old: Any) -> Any:
        body, cuts = found.get(names.RESPONSE_BODY, b""), json.loads(found.get(names.RESPONSE_CUTS, "[]"))
        pieces = [body[start:end] for start, end in pairwise(accumulate(cuts, initial=0))]
        new, pieces = steps.response(redactor, old, pieces) if old else (old, pieces)
        if body:
            found[names.RESPONSE_BODY] = b"".join(pieces)
            change(names.RESPONSE_CUTS, lambda _: list(map(len, pieces)))
        return new

    kind = found.get(names.STEP_KIND, "agent")
    special: dict[str, Callable[[Any], Any]] = {
        names.ITEMS: partial(steps.items, redactor),
        names.NOTES: partial(steps.notes, redactor),
        names.ENTRY: partial(steps.entry, redactor),
        names.ENVIRONMENT: partial(steps.environment, redactor),
        names.EARLIER_SETUP: lambda calls: [[*call[:2], *redactor.value(call[2:])] for call in calls],
    }
    special |= {names.INPUT: request, names.OUTPUT: response} if kind in HTTP_KINDS else {}
    for name, clean in (dict.fromkeys(_VALUES, redactor.value) | special).items():
        change(name, clean)
    if names.STEP_NAME in found:
        found[names.STEP_NAME] = steps.name(redactor, found[names.STEP_NAME])
    return found
