"""Langfuse's traces and observations, from its downloads, its API and its exports to blob storage."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from otel_agent_replay.ingest.decoding.signals import TRACES
from otel_agent_replay.ingest.files.readers import plain
from otel_agent_replay.ingest.files.readers.spellings import as_text, mapping, parsed, retyped, snake_case
from otel_agent_replay.ingest.files.results import ReadResult, Translation, merged_by_id, translate_record
from otel_agent_replay.providers.parts import present
from otel_agent_replay.traces.dialects.fields import first, objects

_SCOPE = "langfuse-sdk"
_SPAN_METADATA = ("attributes", "resourceAttributes", "scope")
# If Langfuse has kept one of these, another instrumentation's span is whole, and its own dialect reads it.
_CONTENT_KEYS = """ai.prompt ai.prompt.messages ai.toolCall.args ai.toolCall.input gen_ai.input.messages input.value
gen_ai.prompt.0.content gen_ai.tool.call.arguments traceloop.entity.input""".split()
_LEGACY_USAGE = {"input": ("input_usage", "prompt_tokens"), "output": ("output_usage", "completion_tokens")}


def claims(fields: dict[str, Any]) -> bool:
    return _is_observation(fields) or any(_is_observation(snake_case(item)) for item in objects(_observations(fields)))


def read(fields: dict[str, Any], location: str) -> Iterator[ReadResult]:
    if _is_observation(fields):
        yield translate_record(TRACES, partial(_span, {}), fields, location)
        return
    trace = snake_case(fields.get("trace")) or fields
    for observation in merged_by_id(_observations(fields)):  # A download has each twice, maybe once without content.
        yield translate_record(TRACES, partial(_span, trace), observation, location)


def _is_observation(fields: dict[str, Any]) -> bool:
    return fields.keys() >= {"id", "trace_id", "type", "start_time"} and not fields.keys() & {"span_id", "attributes"}


def _observations(fields: dict[str, Any]) -> list[Any]:
    lists = (holder.get("observations") for holder in objects([fields.get("trace"), fields]))
    return [item for items in lists if isinstance(items, list) for item in items if not isinstance(item, str)]


def _span(trace: dict[str, Any], source: Any) -> Translation:
    observation = snake_case(source)
    metadata = parsed(observation.get("metadata"))
    metadata = metadata if isinstance(metadata, dict) else present({"value": metadata or None})
    original, resource, scope = (_section(metadata, name) for name in _SPAN_METADATA)
    attributes = retyped(original)
    if scope.get("name") == _SCOPE or not attributes.keys() & _CONTENT_KEYS:
        own_metadata = {key: value for key, value in metadata.items() if key.partition(".")[0] not in _SPAN_METADATA}
        attributes |= _sdk_attributes(observation, own_metadata, original)
        scope = {"name": _SCOPE}
    for key, name in (("session_id", "session.id"), ("user_id", "user.id")):
        attributes |= present({name: observation.get(key) or trace.get(key) or None})
    span = {
        "trace_id": observation["trace_id"],
        "span_id": observation["id"],
        "parent_id": observation.get("parent_observation_id"),
        "name": observation.get("name") or observation["type"].lower(),
        "start_time": observation["start_time"],
        # An event has no end, and the older SDKs did not insist on one.
        "end_time": observation.get("end_time") or observation["start_time"],
        "status_code": "ERROR" if observation.get("level") == "ERROR" else None,
        "status_message": observation.get("status_message"),
    }
    return plain.span(span | {"attributes": attributes, "resource": resource, "scope": scope})


def _section(metadata: dict[str, Any], name: str) -> dict[str, Any]:
    """Return a part of the original span that Langfuse keeps as metadata, nested or with dotted keys."""
    nested, prefix = parsed(metadata.get(name)), f"{name}."
    dotted = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    return dotted | (nested if isinstance(nested, dict) else {})


def _sdk_attributes(observation: dict[str, Any], metadata: dict[str, Any], original: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes with which Langfuse's SDK sends such an observation."""
    output = observation.get("output")
    if "ai.operationId" in original and any("toolCallId" in call for call in objects(parsed(output))):
        output = {"role": "assistant", "tool_calls": parsed(output)}
    values = {
        "type": "tool" if original.get("ai.operationId") == "ai.toolCall" else observation["type"].lower(),
        "level": observation.get("level"),
        "input": observation.get("input"),
        "output": output,
        "metadata": metadata or None,
        "model.name": observation.get("model") or observation.get("provided_model_name") or None,
        "model.parameters": present(mapping(observation.get("model_parameters"))) or None,
        "usage_details": _usage(observation) or None,
    }
    return {f"langfuse.observation.{key}": as_text(value) for key, value in present(values).items()}


def _usage(observation: dict[str, Any]) -> dict[str, Any]:
    """Return the counts of tokens. In the older fields, zero means unknown."""
    usage = mapping(observation.get("usage"))
    counts = {side: usage.get(side) or first(observation, *keys) for side, keys in _LEGACY_USAGE.items()}
    are_tokens = any(counts.values()) and (usage.get("unit") or "TOKENS") == "TOKENS"
    return mapping(observation.get("usage_details")) or (present(counts) if are_tokens else {})
