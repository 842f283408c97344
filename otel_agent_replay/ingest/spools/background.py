"""Finds the request that fetches the answer to a background model call, so that its tokens are counted once."""

import re

from otel_agent_replay import providers
from otel_agent_replay.model.records import Begin, End
from otel_agent_replay.model.run import HTTP_KINDS, Http
from otel_agent_replay.providers import exchange

_IS_BACKGROUND = re.compile(rb'"background"\s*:\s*true')
_MAX_RESPONSES = 1000


def fetches_answer(begin: Begin, end: End, is_answered: dict[str, bool]) -> bool:
    """Return whether this step is the first to get a background response. `is_answered` tracks them, by their ids."""
    if begin["kind"] not in HTTP_KINDS or not begin.get("input") or not end.get("output"):
        return False
    http = Http(begin["input"], begin.get("body", b""), response=end["output"], chunks=[end.get("body", b"")])
    is_fetch = providers.identify_fetch(http.request["method"], http.request["url"]) is not None
    if not (is_fetch or (begin["kind"] == "model" and _IS_BACKGROUND.search(http.body))):
        return False
    parsed = exchange.parse(http)
    if parsed is None or not isinstance(response_id := parsed.reply.id, str) or is_answered.get(response_id):
        return False
    # Another process may have started it.
    if is_fetch and response_id not in is_answered and not _IS_BACKGROUND.search(exchange.response_body(http)):
        return False
    is_answered[response_id] = has_ended = bool(parsed.reply.usage or parsed.reply.error)
    if len(is_answered) > _MAX_RESPONSES:
        del is_answered[next(iter(is_answered))]
    return is_fetch and has_ended
