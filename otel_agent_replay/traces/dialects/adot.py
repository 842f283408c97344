"""The log record into which the AWS Distro for OpenTelemetry moves a span's content.

It keeps only the last of a span's events of each name, so a prompt is restored only if it was one attribute.
"""

from collections.abc import Iterator
from typing import Any

from otel_agent_replay.traces.dialects import fields


def events(body: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the fields of each event of the GenAI conventions that such a record holds whole."""
    inputs, outputs = (fields.objects(fields.mapping(body.get(side)).get("messages")) for side in ("input", "output"))
    system = next((message.get("content") for message in inputs if message.get("role") == "system"), None)
    details = {"gen_ai.output.messages": _messages_in(outputs)}
    if prompt := _messages_in(inputs):
        details |= {"gen_ai.input.messages": prompt, "gen_ai.system_instructions": system}
    if any(details.values()):
        yield "gen_ai.client.inference.operation.details", details
    match inputs:
        case [{"role": "tool", "content": dict(arguments)}]:
            yield "gen_ai.tool.message", arguments
    for output in outputs:
        if isinstance(choice := output.get("content"), dict) and "message" in choice:
            yield "gen_ai.choice", choice


def _messages_in(entries: list[dict[str, Any]]) -> list[dict[str, Any]] | None:
    """Return the conventions' messages, if they are the content of one of these entries."""
    contents = (fields.objects(fields.decode_structure(entry.get("content"))) for entry in entries)
    return next((messages for messages in contents if messages and "parts" in messages[0]), None)
