"""Puts a trace's messages into the shape that every API requires."""

import base64
import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from otel_agent_replay.model.errors import UNREADABLE
from otel_agent_replay.model.messages import Message, Part
from otel_agent_replay.providers import anthropic_messages, bedrock_converse, openai_responses, parts
from otel_agent_replay.providers.requests import media

# The ids that all providers take. Mistral takes only its own form.
_CALL_ID = re.compile(r"[\w-]{1,40}", re.ASCII)
_SHORT_CALL_ID = re.compile(r"[a-zA-Z0-9]{9}")
_BLOCK_FIELDS = {"type", "cache_control", "annotations", "citations"}
_MEDIA_BLOCKS = (None, "blob", "image", "document", "input_image", "input_file")  # Bedrock's have no type.


def join_turns(messages: Iterable[Message]) -> list[Message]:
    """Join the messages that make up one turn. An inferred loop has a message for each part.

    A user's texts stay apart, since they may have been separate messages.
    """
    joined: list[Message] = []
    for message in messages:
        if joined and joined[-1]["role"] == message["role"]:
            both = [*joined[-1]["parts"], *message["parts"]]
            if message["role"] == "assistant" or any(part["type"] != "text" for part in both):
                joined[-1] = {**joined[-1], "parts": both}
                continue
        joined.append(message)
    return joined


def normalize(messages: list[Message], *, has_short_ids: bool) -> list[Message]:
    """Return whole turns with no empty text, in which each call has a valid id of its own.

    A tool's result has its call's `id` and `name`, and its `content` as parts.
    """
    linker = _CallLinker(_SHORT_CALL_ID if has_short_ids else _CALL_ID)
    normalized: list[Message] = []
    for message in join_turns(messages):
        if message["role"] == "assistant":
            linker.start_turn()
        if kept := [linker.link(_normalize_part(part)) for part in message["parts"] if not _is_empty(part)]:
            normalized.append({**message, "parts": kept})
    return normalized


def _is_empty(part: Part) -> bool:
    if part["type"] == "reasoning":
        return not (part.get("content") or part.get("signature"))
    return part["type"] in ("text", "refusal") and not str(part.get("content") or "").strip()


def _normalize_part(part: Part) -> Part:
    match part:
        case {"type": "text" | "refusal"}:
            return part | {"type": "text", "content": parts.as_text(part["content"])}
        case {"type": "tool_call_response"}:
            return part | {"content": _result_parts(part.get("response"))}
        case {"type": "document", "source": {"type": "text", "data": str(text)}}:  # Anthropic's.
            return parts.blob("document", "text/plain", base64.b64encode(text.encode(errors="replace")).decode())
    return media.with_mime_type(part) if part["type"] in media.TYPES else part


def _result_parts(response: Any) -> list[Part]:
    """Return a result's parts if it is a list of some API's content blocks, or else its text."""
    blocks = [_result_block(block) for block in response] if isinstance(response, list) else []
    content = [block for block in blocks if block]
    return content if blocks and len(content) == len(blocks) else [parts.text(parts.as_text(response))]


def _result_block(block: Any) -> Part | None:
    """Return None for anything that may be the tool's own data, such as a search hit with a `text` and a `score`."""
    match block:
        case {"json": value} if len(block) == 1:
            return parts.text(parts.as_text(value))
        case {"text": str(text)} | {"type": "text", "content": str(text)}:
            is_plain = len(block.keys() - _BLOCK_FIELDS) == 1 and block.get("type") in (None, "text", "input_text")
            return parts.text(text) if is_plain else None
    for read_part in (dict, anthropic_messages.read_part, openai_responses.read_part, bedrock_converse.read_part):
        with suppress(*UNREADABLE, StopIteration):
            part = _normalize_part(read_part(block)) if block.get("type") in _MEDIA_BLOCKS else {}
            if part["type"] in media.TYPES and part.keys() & {"content", "uri", "file_id"}:
                return part
    return None


class _CallLinker:
    def __init__(self, valid_id: re.Pattern[str]) -> None:
        self._valid_id = valid_id
        self._used_ids: set[str] = set()
        # The turn's calls that have no result yet, each with the id that it had in the trace.
        self._open: list[tuple[Any, Part]] = []

    def start_turn(self) -> None:
        self._open = []

    def link(self, part: Part) -> Part:
        old_id = part.get("id")
        if part["type"] == "tool_call":
            part = part | {"id": self._new_id(old_id)}
            self._open.append((old_id, part))
        elif part["type"] == "tool_call_response" and self._open:
            best = max(
                self._open, key=lambda call: (bool(old_id) and call[0] == old_id, call[1]["name"] == part.get("name"))
            )
            self._open.remove(best)
            part = part | {"id": best[1]["id"], "name": best[1]["name"]}
        return part

    def _new_id(self, old_id: Any) -> str:
        is_usable = isinstance(old_id, str) and self._valid_id.fullmatch(old_id) and old_id not in self._used_ids
        new_id = old_id if is_usable else hashlib.sha256(ascii((len(self._used_ids), old_id)).encode()).hexdigest()[:9]
        self._used_ids.add(new_id)
        return str(new_id)
