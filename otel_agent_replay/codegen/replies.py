"""A model's reply as a script states it: its text and its tool calls, without the API's envelope."""

from dataclasses import replace
from typing import Any

from otel_agent_replay.codegen.literals import Invocation
from otel_agent_replay.model.messages import Part
from otel_agent_replay.model.run import Http
from otel_agent_replay.providers import exchange as exchanges
from otel_agent_replay.providers import parts, responses

_FRAMING_HEADERS = ("content-encoding", "content-length", "content-type", "transfer-encoding")


def as_source(http: Http) -> Any:
    """Return the value of `reply=`, or None unless the response is one whole message."""
    exchange = exchanges.parse(http)
    if exchange is None or exchange.reply.error or len(exchange.reply.messages) != 1:
        return None
    items = list(map(_part_as_source, exchange.reply.messages[0]["parts"]))
    return items[0] if len(items) == 1 else items or None


def _part_as_source(part: Part) -> Any:
    match part:
        case {"type": "text", "content": str(text)} if len(part) == 2:
            return text
        case {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments} if len(part) == 4:
            return Invocation("call", [name, arguments], {} if call_id is None else {"id": call_id})
    return part


def with_reply(http: Http, reply: Any) -> Http:
    """Return the call as it is if its response holds this reply, and otherwise with a response that does."""
    stated = list(map(_part, reply if isinstance(reply, list) else [reply]))
    if (exchange := exchanges.parse(http)) is None:
        raise ValueError("`reply` needs a request to a known model API. Give the whole `response` instead")
    recorded = exchange.reply.messages
    # Unlike ==, this tells 1 from 1.0 and from True.
    if len(recorded) == 1 and _spelling(recorded[0]["parts"]) == _spelling(stated):
        return http
    assert http.response is not None
    if http.response["status"] >= 300:
        raise ValueError("a call that failed has no `reply`. Give its `response` instead")
    edited = replace(exchange.reply, messages=[parts.answer(stated, "stop", {})])
    if recorded and _asks_for_tools(recorded[0]["parts"]) == _asks_for_tools(stated):
        edited.messages = [{**recorded[0], "parts": stated}]
    head, chunks = responses.respond(http.request["url"], exchanges.request_body(http), edited)
    head["headers"] += [pair for pair in http.response["headers"] if pair[0].lower() not in _FRAMING_HEADERS]
    return replace(http, response=head, chunks=chunks)


def _part(item: Any) -> Part:
    if isinstance(item, str):
        return parts.text(item)
    if not isinstance(item, dict) or "type" not in item:
        raise ValueError("`reply` must be a text, a `call(...)`, or a list of those")
    return {"id": None, **item} if item["type"] == "tool_call" else item


def _spelling(message_parts: list[Part]) -> str:
    return repr([sorted(_part(part).items()) for part in message_parts])


def _asks_for_tools(message_parts: list[Part]) -> bool:
    return any(part["type"] == "tool_call" for part in message_parts)
