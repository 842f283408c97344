"""The list of runs, and a conversation's runs as one thread."""

import time
from contextlib import suppress
from dataclasses import asdict, fields
from functools import partial
from typing import Any, get_args

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.run import Fidelity
from otel_agent_replay.model.text import truncate
from otel_agent_replay.model.timeparse import is_age, parse_time
from otel_agent_replay.service.queries import STATUSES
from otel_agent_replay.service.run_list import PAGE_SIZE, RunSearch
from otel_agent_replay.web import shell_commands
from otel_agent_replay.web.rendering import explorer_of, int_parameter, render, url

_PRESET_AGES = {"15m": "15 minutes", "1h": "hour", "24h": "24 hours", "7d": "7 days", "30d": "30 days"}
_AGEING_SECONDS = 5
_EXCERPT_LENGTH = 300


def runs_page(request: Request) -> Response:
    explorer = explorer_of(request)
    search = _parse_search(request)
    store = explorer.current_version()
    checks = explorer.checker.latest()
    # The page polls every few seconds, with this as its ETag.
    # A period such as the last hour moves on even while the store is quiet.
    tick = int(time.time() // _AGEING_SECONDS) if is_age(search.since) or is_age(search.until) else 0
    version = f'"{store.number}-{checks.version}-{tick}"'
    if request.headers.get("if-none-match") == version:
        return Response(status_code=304)
    services = explorer.list_services(request.state.caller, store, search)
    if services is None:
        otr = partial(shell_commands.otr, explorer.context)
        return render(request, "empty.html", version=version, has_spans=store.has_spans(), otr=otr)
    values: dict[str, Any] = {
        "version": version,
        "checks": checks,
        "is_checking": checks.store_version != store.number,
        "search": search,
        "period": {"since": _picker_value(search.since), "until": _picker_value(search.until)},
        "is_filtered": search != RunSearch(),
        "search_url": partial(url, "/", **asdict(search)),
        "choices": {
            "since": {age: f"Last {label}" for age, label in _PRESET_AGES.items()},
            "service": services,
            "status": STATUSES,
            "model": checks.models,
            "fidelity": get_args(Fidelity),
        },
    }
    try:
        page = explorer.list_runs(request.state.caller, store, search, int_parameter(request, "page") or 1)
    except OtrError as error:
        return render(request, "runs.html", status=400, problem=str(error), **values)
    return render(request, "runs.html", page=page, **values)


def _parse_search(request: Request) -> RunSearch:
    values = {field.name: request.query_params.get(field.name, "").replace("\0", "") for field in fields(RunSearch)}
    values["q"] = values["q"].strip()
    return RunSearch(**values)


def _picker_value(text: str) -> str:
    with suppress(OtrError):  # The list explains a bad time.
        return parse_time(text).isoformat(timespec="minutes" if is_age(text) else "seconds")
    return ""


def conversation_page(request: Request) -> Response:
    conversation = request.query_params.get("id", "").replace("\0", "")
    number = int_parameter(request, "page") or 1
    page, turns = explorer_of(request).conversation(request.state.caller, conversation, number)
    return render(request, "conversation.html", conversation=conversation, page=page, turns=turns)


def excerpts(request: Request) -> Response:
    """Return the excerpts of the listed runs. They need a scan of the prompts, so the page fetches them afterwards."""
    run_ids = request.query_params.getlist("run")[:PAGE_SIZE]
    by_run = explorer_of(request).excerpts(request.state.caller, run_ids)
    return JSONResponse(
        {
            run_id: {part: text and truncate(text, _EXCERPT_LENGTH) for part, text in excerpt.items()}
            for run_id, excerpt in by_run.items()
        }
    )


ROUTES = [Route("/", runs_page), Route("/conversation", conversation_page), Route("/excerpts", excerpts)]
