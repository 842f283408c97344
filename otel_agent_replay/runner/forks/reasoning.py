"""Keeps a model's signed reasoning with its tool calls, in a history that otr writes as a request."""

import json
from collections.abc import Iterable
from typing import Any

from otel_agent_replay.model.messages import Message, Part, parts_of
from otel_agent_replay.providers.requests import history


class SignedReplies:
    """The replies whose signatures the live model accepts. An instrumentation may have left those out of prompts."""

    def __init__(self) -> None:
        self._by_first_call: dict[Any, list[Part]] = {}

    def add(self, replies: Iterable[Message]) -> None:
        for reply in replies:
            if _is_signed(reply) and (calls := parts_of([reply], "tool_call")):
                self._by_first_call[calls[0].get("id") or _content_key(calls[0])] = reply["parts"]

    def restore(self, messages: list[Message]) -> list[Message]:
        """Return the messages with the reasoning and the signatures that each turn had as a reply."""
        return [message if _is_signed(message) else self._restore(message) for message in history.join_turns(messages)]

    def _restore(self, message: Message) -> Message:
        if not (calls := parts_of([message], "tool_call")):
            return message
        reply = self._by_first_call.get(calls[0].get("id")) or self._by_first_call.get(_content_key(calls[0]))
        if reply is None:
            return message
        signatures = (part.get("signature") for part in reply if part["type"] == "tool_call")
        restored = [part for part in reply if part["type"] == "reasoning"]
        for part in message["parts"]:
            if part["type"] == "tool_call" and (signature := next(signatures, None)):
                restored.append(part | {"signature": signature})
            elif part["type"] != "reasoning":
                restored.append(part)
        return {**message, "parts": restored}


def for_other_vendor(messages: list[Message]) -> list[Message]:
    """Return the messages without what only the recorded vendor can read: signatures, and the ids of uploads."""
    return [{**message, "parts": [_portable(part) for part in message["parts"]]} for message in messages]


def _portable(part: Part) -> Part:
    return {key: value for key, value in part.items() if key not in ("signature", "file_id")}


def _is_signed(message: Message) -> bool:
    return any(part.get("signature") for part in message["parts"])


def _content_key(call: Part) -> str:
    return json.dumps([call.get("name"), call.get("arguments")], sort_keys=True)
