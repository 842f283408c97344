"""A model call in the shape of the OpenTelemetry GenAI conventions, whatever API it used."""

from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

# `type` is text, reasoning, tool_call, tool_call_response, blob, file, uri or a provider's own.
Part = dict[str, Any]


class Message(TypedDict):
    role: str
    parts: list[Part]
    name: NotRequired[str]
    finish_reason: NotRequired[str]


@dataclass(slots=True)
class Prompt:
    model: str | None = None
    messages: list[Message] = field(default_factory=list)
    # Only where the API keeps them apart from the messages.
    system_instructions: list[Part] = field(default_factory=list)
    tools: list[dict[str, Any]] = field(default_factory=list)
    # By the conventions' names after `gen_ai.`, such as `request.temperature`.
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Reply:
    id: str | None = None
    model: str | None = None
    messages: list[Message] = field(default_factory=list)
    # By the conventions' names after `gen_ai.usage.`, such as `input_tokens`.
    usage: dict[str, int] = field(default_factory=dict)
    # The provider's word for a failure, which may come in the middle of a stream.
    error: str | None = None
