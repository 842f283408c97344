"""Langfuse's traces and observations, from its downloads, its API and its exports to blob storage."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from otel_agent_replay.ingest.decoding.signals import TRACES
from otel_agent_replay.ingest.files.readers import langfuse_content, plain
from otel_agent_replay.ingest.files.readers.spellings import as_text, mapping, parsed, retyped, snake_case
from otel_agent_replay.ingest.files.results import ReadResult, Translation, merged_by_id, translate_record
from otel_agent_replay.model.span import Span
from otel_agent_replay.providers.parts import present
from otel_agent_replay.traces.dialects import dialect_of, langfuse
from otel_agent_replay.traces.dialects.fields import first, objects
from otel_agent_replay.traces.dialects.missing_content import MOVED_CONTENT_KEY

_SCOPE = "langfuse-sdk"
_REMOTE_PARENT = 0x300
_SPAN_METADATA = ("attributes", "resourceAttributes", "scope")
_LEGACY_USAGE = {"input": ("input_usage", "prompt_tokens"), "output": ("output_usage", "completion_tokens")}


def claims(fields: dict[str, Any]) -> bool:
    return _is_observation(fields) or any(_is_observation(snake_case(item)) for item in objects(_observations(fields)))


def read(fields: dict[str, Any], location: str) -> Iterator[ReadResult]:
    if _is_observation(fields):
        yield translate_record(TRACES, partial(_span, {}), fields, location)
        return
    trace = snake_case(fields.get("trace")) or fields
    observations = merged_by_id(_observations(fields))  # A download has each twice, maybe once without content.
    ids = {str(observation.get("id")) for observation in objects(observations)}
    for observation in objects(observations):
        # A trace takes its name from its root, whose own parent may be in a service that does not send to Langfuse.
        if observation.get("name") == trace.get("name", ""):
            parent_id = first(observation, "parentObservationId", "parent_observation_id")
            observation.setdefault("isRootObservation", str(parent_id) not in ids)
    for observation in observations:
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
    observation |= {side: _unquoted(observation.get(side)) for side in ("input", "output")}
    attributes, name = retyped(original), observation.get("name") or observation["type"].lower()
    dialect = dialect_of(Span("", "", None, name, 0, 0, attributes=attributes, scope=str(scope.get("name") or "")))
    is_foreign = dialect not in (None, langfuse) and "langfuse.observation.usage_details" not in attributes
    if is_foreign and (content := langfuse_content.restored(observation, attributes)):
        attributes, events = content["attributes"], content["events"]
        resource[MOVED_CONTENT_KEY] = bool(observation["input"] or observation["output"])
    else:
        own_metadata = {key: value for key, value in metadata.items() if key.partition(".")[0] not in _SPAN_METADATA}
        attributes |= _sdk_attributes(observation, own_metadata)
        scope, events = {"name": _SCOPE}, []
    for key, attribute in (("session_id", "session.id"), ("user_id", "user.id")):
        attributes |= present({attribute: observation.get(key) or trace.get(key) or None})
    span = {
        "trace_id": observation["trace_id"],
        "span_id": observation["id"],
        "parent_id": observation.get("parent_observation_id"),
        "flags": _REMOTE_PARENT if observation.get("is_root_observation") is True else None,
        "name": name,
        "start_time": observation["start_time"],
        # An event has no end, and the older SDKs did not insist on one.
        "end_time": observation.get("end_time") or observation["start_time"],
        "status_code": "ERROR" if observation.get("level") == "ERROR" else None,
        "status_message": observation.get("status_message"),
    }
    return plain.span(span | {"attributes": attributes, "events": events, "resource": resource, "scope": scope})


def _unquoted(content: Any) -> Any:
    """Undo the second encoding that a download gives to content which was sent as JSON text."""
    inner = parsed(content) if isinstance(content, str) and content.startswith(('"[', '"{')) else None
    return inner if isinstance(parsed(inner), dict | list) else content


def _section(metadata: dict[str, Any], name: str) -> dict[str, Any]:
    """Return a part of the original span that Langfuse keeps as metadata, nested or with dotted keys."""
    nested, prefix = parsed(metadata.get(name)), f"{name}."
    dotted = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    return dotted | (nested if isinstance(nested, dict) else {})


def _sdk_attributes(observation: dict[str, Any], metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes with which Langfuse's SDK sends such an observation."""
    values = {
        "type": observation["type"].lower(),
        "level": observation.get("level"),
        "input": observation.get("input"),
        "output": observation.get("output"),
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
