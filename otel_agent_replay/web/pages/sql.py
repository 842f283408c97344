"""The SQL page."""

import json
import re
import time
from importlib import resources
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.service import sql_worker
from otel_agent_replay.web.rendering import download, explorer_of, render

_DEFAULT_QUERY = "select trace_id, name, status, steps, started_at\nfrom runs\norder by started_at desc\nlimit 20"


def sql_page(request: Request) -> Response:
    if not _query(request).strip():
        return _render(request)
    started = time.monotonic()
    try:
        table = json.loads(explorer_of(request).query(request.state.caller, _query(request), "table"))
    except OtrError as error:
        return _render(request, status=400, problem=str(error))
    return _render(request, table=table, took_ms=(time.monotonic() - started) * 1000)


def csv_file(request: Request) -> Response:
    try:
        rows = explorer_of(request).query(request.state.caller, _query(request), "csv")
    except OtrError as error:
        return _render(request, status=400, problem=str(error))
    return download(rows, "query.csv", "text/csv")


def _render(request: Request, **values: Any) -> Response:
    explorer = explorer_of(request)
    explorer.prepare_query()
    return render(
        request,
        "sql.html",
        query=_query(request) or _DEFAULT_QUERY,
        views=explorer.view_columns(),
        recipes=recipes(),
        seconds=sql_worker.TIMEOUT_SECONDS,
        csv_rows=sql_worker.MAX_CSV_ROWS,
        **values,
    )


def recipes() -> dict[str, str]:
    """Return the manual's SQL recipes by heading. `recipes.md` is a link to that page of the manual."""
    page = resources.files("otel_agent_replay.web").joinpath("recipes.md").read_text(encoding="utf-8")
    return dict(re.findall(r"^## (.+?)\n.*?^```sql\n(.*?)```", page, re.DOTALL | re.MULTILINE))


def _query(request: Request) -> str:
    return request.query_params.get("q", "").replace("\r\n", "\n")


ROUTES = [Route("/sql", sql_page), Route("/sql.csv", csv_file)]
