"""LangSmith's runs, from its SDKs, its API, its command line and its bulk export, or as the SDKs' batches."""

import re
from collections.abc import Iterator
from typing import Any

from otel_agent_replay.ingest.decoding.signals import MAX_MESSAGE_BYTES, TRACES, BadRecord
from otel_agent_replay.ingest.files.readers import plain
from otel_agent_replay.ingest.files.readers.spellings import as_text, mapping, parsed, snake_case
from otel_agent_replay.ingest.files.results import ReadResult, Translation, merged_by_id, translate_record
from otel_agent_replay.providers.parts import as_list, present
from otel_agent_replay.traces.dialects.fields import first, objects

_BATCH = ("post", "patch")
_THREAD_KEYS = ("thread_id", "session_id", "conversation_id")
# An error starts with the exception's repr.
_EXCEPTION = re.compile(r"""([\w.]+)\((['"]?)(.*?)\2\)(?:Traceback|\n|$)""")


def claims(fields: dict[str, Any]) -> bool:
    is_run = "run_type" in fields and "start_time" in fields and ("id" in fields or "run_id" in fields)
    return is_run or any(
        run.keys() & {"run_type", "dotted_order"} for key in _BATCH for run in objects(fields.get(key))
    )


def read(fields: dict[str, Any], location: str) -> Iterator[ReadResult]:
    runs = [fields] if "run_type" in fields else merged_by_id([run for key in _BATCH for run in fields.get(key) or []])
    for run in runs:
        yield translate_record(TRACES, _span, run, location)


class OpenRuns:
    """The runs that a file's batches have posted without an end. Each is held for the batch that patches it."""

    def __init__(self) -> None:
        self._runs: dict[str, tuple[dict[str, Any], int]] = {}
        self._size = 0

    def is_batch(self, fields: dict[str, Any]) -> bool:
        runs = (run for key in _BATCH for run in objects(fields.get(key)))
        return any("run_type" in run or str(run.get("id")) in self._runs for run in runs)

    def exchange(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Return a batch without the runs that it leaves open, and with the posts of those that it patches."""
        runs = [run for key in _BATCH for run in as_list(batch.get(key))]
        posts = [self._release(str(run.get("id"))) for run in objects(runs) if str(run.get("id")) in self._runs]
        ready = []
        for run in merged_by_id(posts + runs):
            is_open = isinstance(run, dict) and run.keys() >= {"id", "run_type"} and not run.get("end_time")
            if is_open and self._size + (size := len(repr(run))) <= MAX_MESSAGE_BYTES:
                self._runs[str(run["id"])] = run, size
                self._size += size
            else:
                ready.append(run)
        return {"post": ready}

    def remaining(self) -> dict[str, Any]:
        """Return a batch of the runs that never ended."""
        return {"post": [run for run, _ in self._runs.values()]}

    def _release(self, run_id: str) -> dict[str, Any]:
        run, size = self._runs.pop(run_id)
        self._size -= size
        return run


def _span(source: Any) -> Translation:
    run = snake_case(source)
    run_id = run.get("id") or run["run_id"]
    # Each step of the path is a time, a Z and an id.
    path = [step.partition("Z")[2] for step in (run.get("dotted_order") or "").split(".")[:-1]]
    ancestors = path or parsed(run.get("parent_run_ids")) or [run.get("parent_run_id")]
    if not run.get("trace_id") and not path and ancestors[0] and not run.get("parent_run_ids"):
        raise BadRecord("it has a parent, and no trace_id")
    error = run.get("error") or ""
    exception = _EXCEPTION.match(error)
    details = exception and {"exception.type": exception[1], "exception.message": exception[3]}
    span = {
        "trace_id": run.get("trace_id") or ancestors[0] or run_id,
        "span_id": run_id,
        "parent_id": run.get("parent_run_id") or ancestors[-1],
        "name": run["name"],
        "start_time": run["start_time"],
        "end_time": run.get("end_time"),
        "status_code": "ERROR" if error or str(run.get("status")).lower() == "error" else None,
        "status_message": error,
        "events": [{"name": "exception", "time": run.get("end_time"), "attributes": details}] if details else [],
    }
    return plain.span(span | {"attributes": _attributes(run), "scope": "langsmith"})


def _attributes(run: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes by the names of LangSmith's own OpenTelemetry exporter, where it has one."""
    extra, run_type = mapping(run.get("extra")), run["run_type"].lower()
    metadata = mapping(extra.get("metadata") or first(run, "metadata", "custom_metadata"))
    attributes = {f"langsmith.metadata.{key}": as_text(value) for key, value in metadata.items()} | {
        "langsmith.span.kind": run_type,
        "langsmith.invocation_params": as_text(extra.get("invocation_params")),
        "gen_ai.prompt": as_text(run.get("inputs")),
        "gen_ai.completion": as_text(run.get("outputs")),
        "gen_ai.tool.call.id": extra.get("tool_call_id") or metadata.get("tool_call_id"),
        "session.id": run.get("thread_id") or first(metadata, *_THREAD_KEYS),
    }
    counts = run | mapping(run.get("token_usage"))
    if run_type == "llm" and counts.get("prompt_tokens"):  # A chain has its calls' sum, and zero means unknown.
        attributes["gen_ai.usage.input_tokens"] = counts["prompt_tokens"]
        attributes["gen_ai.usage.output_tokens"] = counts.get("completion_tokens")
    return present(attributes)
