"""Decides how a step or a run ended. An answer can report a failure, and an exception can be mere control flow."""

import re
from typing import Any, NamedTuple

from otel_agent_replay.model import values
from otel_agent_replay.model.records import Begin, End
from otel_agent_replay.model.run import HTTP_KINDS, Http, Outcome
from otel_agent_replay.model.text import truncate
from otel_agent_replay.providers import exchange, failures, wire
from otel_agent_replay.providers.failures import Failure
from otel_agent_replay.spool.reader import PendingBegin, PendingCommand

# Frameworks raise these to wait for a person, or to hand control to another node.
_CONTROL_FLOW = re.compile(
    r"langgraph\.errors:(GraphBubbleUp|GraphDrained|GraphInterrupt|NodeInterrupt|ParentCommand)"
    r"|pydantic_ai\.exceptions:(ApprovalRequired|CallDeferred)"
    r"|strands\.interrupt:InterruptException"
    r"|workflows\.[\w.]+:WaitingForEvent"
)
_STREAM_TYPES = ("event-stream", "eventstream", "ndjson", "stream+json")
_MODEL_FIELD = re.compile(rb'"model"\s*:')


class Ending(NamedTuple):
    outcome: Outcome
    # Set if the outcome is `error` or `uncertain`.
    failure: Failure | None = None


def classify(begin: PendingBegin | PendingCommand, end: End) -> Ending:
    outcome, error = end["outcome"], end.get("error") or {}
    if outcome == "uncertain":
        return Ending(outcome, Failure("uncertain", "It started, and no end was recorded."))
    if outcome == "error" and not error:
        return Ending(outcome, _status_failure((end.get("output") or {}).get("exit_status", "_OTHER")))
    if outcome == "error":
        is_control_flow = begin["type"] == "begin" and _CONTROL_FLOW.fullmatch(error["class"])
        return Ending("ok") if is_control_flow else Ending(outcome, Failure(*values.describe_error(error)))
    if outcome == "ok" and begin["type"] == "begin" and (failure := _failure_in_answer(begin, end)):
        return Ending("error", failure)
    return Ending(outcome)


def _status_failure(status: object) -> Failure:
    return Failure(str(status), f"It ended with status {status}.")


def _failure_in_answer(begin: PendingBegin, end: End) -> Failure | None:
    if failure := begin.get("relayed_failure"):
        return Failure(*failure)
    if not isinstance(output := end.get("output"), dict):
        return None
    if begin["entry"] == "request":
        return _status_failure(output["status"]) if output.get("status", 0) >= 500 else None
    if begin["kind"] in HTTP_KINDS:
        return _status_failure(output["status"]) if output["status"] >= 400 else _failure_in_response(begin, end)
    if begin["kind"] == "tool" or begin["attributes"].get("mcp.method.name") == "tools/call":
        return _failure_in_tool_result(output)
    return None


def _failure_in_response(begin: Begin, end: End) -> Failure | None:
    """Find an error in a model API's response, even of an unknown API. Other services' `error` fields are data."""
    content_type = wire.header(end["output"]["headers"], "content-type")
    if begin["kind"] != "model":
        is_stream = any(name in content_type for name in _STREAM_TYPES)
        if begin["input"]["method"] != "POST" or not (is_stream or _MODEL_FIELD.search(begin["body"])):
            return None
    response = Http(begin["input"], response=end["output"], chunks=[end.get("body", b"")])
    return failures.in_body(exchange.response_body(response), content_type)


def _failure_in_tool_result(output: dict[str, Any]) -> Failure | None:
    """Recognize MCP's error result, which a framework's tool may also return unchanged."""
    match values.plain(output):
        case {"isError": True, "content": list(content)} | {"is_error": True, "content": list(content)}:
            texts = [block["text"] for block in content if isinstance(block, dict) and block.get("text")]
            return Failure("tool_error", truncate(" ".join(map(str, texts)), 500) or "The tool has failed.")
    return None
