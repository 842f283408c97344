"""Reads requests and builds responses. Templates escape every value, and no template may turn that off."""

import json
import re
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Any, cast
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup, escape
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.text import counted, dollars, truncate
from otel_agent_replay.service.explorer import Explorer, RunNotFound
from otel_agent_replay.service.preview import short_json
from otel_agent_replay.web import content, markdown


def explorer_of(request: Request) -> Explorer:
    return cast(Explorer, request.app.state.explorer)


def int_parameter(request: Request, name: str) -> int | None:
    text = request.query_params.get(name, "")
    if text and not re.fullmatch("[0-9]{1,9}", text):
        raise OtrError(f"In the address, {name} must be a whole number.")
    return int(text) if text else None


def url(path: str, **parameters: object) -> str:
    """Return the path with a query string of the parameters that are not empty."""
    present = {name: value for name, value in parameters.items() if value not in (None, "")}
    query = urlencode(present, doseq=True, safe=":")
    return f"{path}?{query}" if query else path


def render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    text = _templates.get_template(template).render(request=request, **values)
    return text_response(text, "text/html", status)


def problem_page(request: Request, error: Exception) -> Response:
    if isinstance(error, RunNotFound):
        error = HTTPException(404, str(error))
    if not isinstance(error, HTTPException):
        return render(request, "problem.html", 400, title="This cannot be done", problem=str(error))
    if error.status_code == 401:
        back = f"{quote(request.scope['path'])}?{request.scope['query_string'].decode('latin-1')}".removesuffix("?")
        response = render(request, "sign_in.html", 401, problem=error.detail, back=back)
        response.headers["WWW-Authenticate"] = "Bearer"
    else:
        title = HTTPStatus(error.status_code).phrase
        problem = "Nothing is at this address." if error.detail == title else error.detail
        response = render(request, "problem.html", error.status_code, title=title.capitalize(), problem=problem)
        response.headers.update(error.headers or {})
    return response


def text_response(text: str, media_type: str = "text/plain", status: int = 200) -> Response:
    return Response(text.encode(errors="backslashreplace"), status, media_type=media_type)  # For lone surrogates.


def download(data: bytes, name: str, media_type: str) -> Response:
    return Response(data, headers={"Content-Disposition": f'attachment; filename="{name}"'}, media_type=media_type)


def compile_templates() -> None:
    """Compile every template now, so that the first visitor does not wait for it."""
    for name in _templates.list_templates():
        _templates.get_template(name)


def _with_code(message: str) -> Markup:
    """Mark up the commands in a message, which stand between backticks."""
    escaped = str(escape(truncate(message, 4000)))  # Given a Markup, `re.sub` may escape the tags too.
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escaped))


def _duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return ""
    if milliseconds < 999.5:
        return f"{milliseconds:.0f} ms" if milliseconds >= 1 else "<1 ms"
    seconds = milliseconds / 1000
    if seconds < 59.95:
        return f"{seconds:.2f} s" if seconds < 9.995 else f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"


def _interval(length: timedelta) -> str:
    seconds = int(length.total_seconds())
    units = ((86_400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))
    size, unit = next((size, unit) for size, unit in units if seconds >= size)
    return counted(round(seconds / size), unit).removeprefix("1 ")


def _axis_top(tallest: int) -> int:
    """Return a round number that is no smaller, and whose half is a whole number."""
    magnitude: int = 10 ** (len(str(tallest)) - 1)
    return next(top for factor in (1, 2, 4, 6, 8, 10) if (top := factor * magnitude) >= max(tallest, 2))


def _number(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else ""


def _short_number(value: int | None) -> str:
    for unit, letter in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if value and value >= max(unit, 10_000):
            return f"{value / unit:,.1f}{letter}"
    return _number(value)


def _timestamp(time: datetime) -> str:
    year = "" if time.year == datetime.now().year else f" {time.year}"
    return f"{time:%b} {time.day}{year}, {time:%H:%M:%S}"


def _is_trace_id(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{32}", text))


def _is_http_url(text: object) -> bool:
    return isinstance(text, str) and len(text) < 4000 and bool(re.fullmatch(r"(?i)https?://[!-~]+", text))


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True, auto_reload=False
)
_templates.filters |= {
    "axis_top": _axis_top,
    "block": content.to_block,
    "counted": counted,
    "cut": lambda text, max_length=content.MAX_LENGTH: truncate(text, max_length),
    "dollars": lambda cost: "" if cost is None else dollars(cost),
    "duration": _duration,
    "indented_json": content.indented_json,
    "interval": _interval,
    "json": json.dumps,
    "markdown": markdown.to_html,
    "message_text": content.message_text,
    "number": _number,
    "short_json": short_json,
    "short_number": _short_number,
    "timestamp": _timestamp,
    "with_code": _with_code,
}
_templates.tests |= {"trace_id": _is_trace_id, "http_url": _is_http_url}
_templates.globals |= {"url": url, "mark_differences": content.mark_differences, "MAX_LENGTH": content.MAX_LENGTH}
