"""Two runs side by side."""

import json
import re
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from otel_agent_replay.service.comparisons import Change, Diff
from otel_agent_replay.service.explorer import RunNotFound
from otel_agent_replay.service.selection import RunId
from otel_agent_replay.web import content, shell_commands
from otel_agent_replay.web.rendering import explorer_of, render

StepPair = tuple[int | None, int | None]  # A step's index in each run that has it.

_RUN_END: StepPair = (None, None)
_MAX_FIELDS = 12
# Later pairings show only that they differ, which keeps the page small.
_MAX_DETAILED_PAIRINGS = 200
_PLACEHOLDER = re.compile(r"<(id)(?= \d+>)|<(time|answer)>")
_LEGEND = {
    "id": ("<id 1>", "stands for an id that only one of the runs has, numbered in order of appearance"),
    "time": ("<time>", "stands for a timestamp"),
    "answer": ("<answer>", "stands for the model's last answer"),
}


@dataclass(frozen=True)
class Pairing:
    """One row of the page: two aligned steps, and how they differ."""

    steps: StepPair
    changes: list[Change]
    is_first_difference: bool
    # The path, and each side's value where it has one.
    fields: list[tuple[str, str | None, str | None]]
    omitted_fields: int


def compare_page(request: Request) -> Response:
    explorer = explorer_of(request)
    ids = [text.strip() for text in request.query_params.getlist("run")]
    if len(ids) != 2 or not all(ids):
        return render(request, "choose.html", ids=ids)
    try:
        first, second, diff = explorer.diff(request.state.caller, *map(RunId.parse, ids))
    except RunNotFound as error:
        return render(request, "choose.html", status=404, ids=ids, problem=str(error))
    command = shell_commands.otr(explorer.context, "diff", first.id, second.id)
    pairings = _pairings(diff)
    values = {"diff": diff, "pairings": pairings, "legend": _legend(pairings), "command": command}
    return render(request, "compare.html", 200, sides=(first, second), **values)


def _legend(pairings: list[Pairing]) -> list[tuple[str, str]]:
    """Return an example and the meaning of each kind of placeholder on the page."""
    texts = (Markup(text).striptags() for pairing in pairings for _, *sides in pairing.fields for text in sides if text)
    kinds = {match[1] or match[2] for text in texts for match in _PLACEHOLDER.finditer(text)}
    return [entry for kind, entry in _LEGEND.items() if kind in kinds]


def _pairings(diff: Diff) -> list[Pairing]:
    changes_by_steps: dict[StepPair, list[Change]] = {}
    for change in _shown_changes(diff):
        changes_by_steps.setdefault(change.steps, []).append(change)
    detailed = {*list(changes_by_steps)[:_MAX_DETAILED_PAIRINGS], _RUN_END}
    pairings = []
    for steps in [*diff.alignment, _RUN_END]:
        changes = changes_by_steps.get(steps, [])
        first, second = _values_by_path([change for change in changes if change.change in ("changed", "stopped")])
        paths = list(first | second)
        fields = [_field(path, first, second) for path in paths[:_MAX_FIELDS]] if steps in detailed else []
        is_first_difference = any(change is diff.first_difference for change in changes)
        pairings.append(Pairing(steps, changes, is_first_difference, fields, len(paths) - len(fields)))
    return pairings


def _shown_changes(diff: Diff) -> list[Change]:
    """Leave out the routine steps, unless they write or nothing else differs."""
    changes = [change for change in diff.changes if not change.is_routine or change.bears_on == "conclusion"]
    return changes or diff.changes


def _values_by_path(changes: list[Change]) -> tuple[dict[str, Any], dict[str, Any]]:
    first: dict[str, Any] = {}
    second: dict[str, Any] = {}
    for change in changes:
        first |= change.expected
        second |= change.actual
        for edit in change.messages:
            for side, message in ((first, edit["was"]), (second, edit["is"])):
                if message:
                    side[f"{message['role']} message {edit['position'] + 1}"] = content.message_text(message)
    return first, second


def _field(path: str, first: dict[str, Any], second: dict[str, Any]) -> tuple[str, str | None, str | None]:
    values = [side[path] for side in (first, second) if path in side]
    # Without quotes, a blank text would be invisible, and the text "1" would look like the number.
    is_plain = all(isinstance(value, str) and value.strip() for value in values)

    def shown(side: dict[str, Any]) -> Any:
        is_quoted = not is_plain and isinstance(side.get(path), str)
        return json.dumps(side[path], ensure_ascii=False) if is_quoted else side.get(path, "")

    first_html, second_html = content.mark_differences(shown(first), shown(second))
    return path, first_html if path in first else None, second_html if path in second else None


ROUTES = [Route("/compare", compare_page)]
