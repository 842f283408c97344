"""The page of one run: its tree, and a pane for the selected step.

Step 0 stands for the run as a whole, and step 3.1 for the first derived tool call of step 3.
"""

import json
import re
from itertools import islice
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.run import Step
from otel_agent_replay.model.tree import numbered_step
from otel_agent_replay.service import scripts, step_search
from otel_agent_replay.service.explorer import LinkedRun, RunNotFound
from otel_agent_replay.service.selection import RunId
from otel_agent_replay.web import content
from otel_agent_replay.web.rendering import download, explorer_of, int_parameter, render, text_response, url
from otel_agent_replay.web.shell_commands import RunCommands

_MESSAGES_PER_PAGE = 60
_MAX_ORIGINS = 40
_MAX_EDITABLE_LENGTH = 100_000
_DERIVED_CALL = re.compile(r"([0-9]{1,9})\.([1-9][0-9]{0,8})")


def run_page(request: Request) -> Response:
    try:
        view, step = _open(request, allow_stale=False)
    except RunNotFound:
        if explorer_of(request).is_ambiguous(request.path_params["id"]):
            return RedirectResponse(url("/", q=request.path_params["id"]))
        raise
    return render(request, "run.html", **_pane_values(request, view, step))


def pane(request: Request) -> Response:
    return render(request, "pane.html", **_pane_values(request, *_open(request)))


def matching_steps(request: Request) -> Response:
    view, _ = _open(request)
    return JSONResponse(step_search.find_steps(view, request.query_params.get("q", "")))


def full_value(request: Request) -> Response:
    """Return one value in full as plain text, or an image out of it. `at` is its path in the pane's JSON."""
    value: Any = _pane_json(request, *_open(request))
    try:
        for key in json.loads(request.query_params.get("at", "[]")):
            value = value[key]
    except (ValueError, LookupError, TypeError, RecursionError):  # The path comes from the URL.
        raise HTTPException(404, "This step has no such value.") from None
    number = int_parameter(request, "image")
    if number is None:
        return text_response(content.full_text(value))
    if (image := content.image(value, number)) is None:
        raise HTTPException(404, "This value has no such image.")
    data, media_type = image
    return Response(data, media_type=media_type)


def http_body(request: Request) -> Response:
    view, step = _open(request)
    side = request.query_params.get("side", "")
    if step is None or (data := view.http_bodies(step).get(side)) is None:
        raise HTTPException(404, "This step has no such bytes.")
    return download(data, f"{view.run.trace_id[:8]}-step-{step.index}-{side}.bin", "application/octet-stream")


def fork_command(request: Request) -> Response:
    """Return the command for a fork with the edited result in the request's body. Nothing is run or stored."""
    view, step = _open(request)
    if step is None:
        raise HTTPException(404, "A fork changes a step. Choose one.")
    old = _editable_output(view.step_to_json(step))
    edited = request.state.body.decode(errors="replace")
    try:
        new = edited if isinstance(old, str) else json.loads(edited)
        return JSONResponse({"command": RunCommands(explorer_of(request).context, view).fork(step, old, new)})
    except (ValueError, RecursionError) as error:
        return JSONResponse({"problem": f"This is not JSON: {error}."})
    except OtrError as error:
        return JSONResponse({"problem": str(error).encode(errors="backslashreplace").decode()})


def script_file(request: Request) -> Response:
    trace_id, script = explorer_of(request).script(request.state.caller, RunId.parse(request.path_params["id"]))
    file = Path(f"test_replay_{trace_id[:8]}.py")
    if script.attachments:
        return download(scripts.to_zip(script, file), f"{file.stem}.zip", "application/zip")
    return download(script.text.encode(), file.name, "text/x-python")


def _open(request: Request, *, allow_stale: bool = True) -> tuple[LinkedRun, Step | None]:
    """Return the run and the step that the URL names. A derived tool call is not a step."""
    run_id = RunId.parse(request.path_params["id"])
    view = explorer_of(request).show(request.state.caller, run_id, allow_stale=allow_stale)
    if _derived_call(request, view):
        return view, None
    try:
        index = int_parameter(request, "step")
        return view, numbered_step(view.run, index) if index else None
    except OtrError as error:
        raise HTTPException(404, str(error)) from None


def _derived_call(request: Request, view: LinkedRun) -> dict[str, Any] | None:
    if not (match := _DERIVED_CALL.fullmatch(request.query_params.get("step", ""))):
        return None
    calls = view.outline.derived_calls.get(int(match[1]), [])
    if int(match[2]) > len(calls):
        raise HTTPException(404, "This run has no such tool call.")
    return calls[int(match[2]) - 1]


def _pane_json(request: Request, view: LinkedRun, step: Step | None) -> dict[str, Any]:
    return view.step_to_json(step) if step else _derived_call(request, view) or view.overview()


def _pane_values(request: Request, view: LinkedRun, step: Step | None) -> dict[str, Any]:
    explorer = explorer_of(request)
    tab = request.query_params.get("tab", "")
    last_message = int_parameter(request, "upto")
    details = _pane_json(request, view, step)
    values = {
        "view": view,
        "run": view.run,
        "step": step,
        "selected": request.query_params["step"] if step or "model_step" in details else None,
        "tab": tab if tab in ("raw", "replay") else "",
        "details": details,
        "commands": RunCommands(explorer.context, view),
        "findings": explorer.checker.latest().findings_for(view.row),
    }
    if step and not values["tab"]:
        # The newest of a prompt's values are at its end.
        origins = list(islice(view.origins(step, from_end=step.is_chat), _MAX_ORIGINS + 1))
        values |= {"origins": origins[:_MAX_ORIGINS], "has_more_origins": len(origins) > _MAX_ORIGINS}
    if step and tab == "replay":
        values["draft"] = _draft(step, details)
    elif step and tab != "raw" and "request_model" in details:
        values["thread"] = _thread(details, last_message)
    return values


def _editable_output(details: dict[str, Any]) -> Any:
    """Return a step's result as `--set` addresses it. A model's answer that is only text is that text."""
    match details:
        case {"request_model": _, "output": [{"parts": [{"type": "text", "content": str(text)}]}]}:
            return text
        case {"request_model": _, "output": []}:
            return ""
    return details["output"]


def _draft(step: Step, details: dict[str, Any]) -> dict[str, Any] | None:
    """Return the initial content of the fork editor, or None if this step's result cannot be edited."""
    if step.kind in ("agent", "state", "decision") or (step.kind == "model" and not step.is_chat):
        return None
    output = _editable_output(details)
    is_json = not isinstance(output, str)
    if len(content.full_text(output)) > _MAX_EDITABLE_LENGTH:
        return {"text": None, "is_json": is_json}
    return {"text": json.dumps(output, ensure_ascii=False, indent=2) if is_json else output, "is_json": is_json}


def _thread(details: dict[str, Any], last_message: int | None) -> dict[str, Any]:
    """Lay out one page of a prompt's messages. Those before the first change since the last call are folded."""
    messages = details["input"]
    changes = details.get("since", {}).get("messages", [])
    changes_by_position = {change["position"]: change for change in changes if change["is"]}
    end = len(messages) if last_message is None else min(last_message, len(messages))
    start = max(end - _MESSAGES_PER_PAGE, 0)
    first_open = start
    if "since" in details and last_message is None:
        first_change = min(changes_by_position, default=end - 1)
        first_open = min(max(first_change, start), end)
    calls = (part for message in messages for part in message["parts"] if part.get("type") == "tool_call")
    return {
        "start": start,
        "folded": range(start, first_open),
        "open": range(first_open, end),
        "changes": changes_by_position,
        "tool_names": {str(call.get("id")): call.get("name") for call in calls},
        "dropped": [index for index, change in enumerate(changes) if not change["is"]],
        "is_last_page": end == len(messages),
    }


ROUTES = [
    Route("/runs/{id}", run_page),
    Route("/runs/{id}/pane", pane),
    Route("/runs/{id}/find", matching_steps),
    Route("/runs/{id}/value", full_value),
    Route("/runs/{id}/wire", http_body),
    Route("/runs/{id}/fork", fork_command, methods=["POST"]),
    Route("/runs/{id}/script", script_file),
]
