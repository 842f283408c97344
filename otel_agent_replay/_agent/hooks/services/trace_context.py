"""Starts a run in the trace of the request or the message that caused it."""

import re
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import unquote

from otel_agent_replay._agent.boundary import ActiveCall
from otel_agent_replay._agent.hooks import hosts
from otel_agent_replay._agent.hooks.calls import begin
from otel_agent_replay._agent.hooks.http.messages import BAGGAGE_PREFIX
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.scope import Scope

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}")


def begin_run(describe: Callable[[], Call], scope: Scope, traceparent: str, baggage: str) -> ActiveCall | None:
    """Begin a run that continues the caller's trace and correlation ids."""
    hosts.mark_as_serving()

    def describe_with_caller() -> Call:
        call, caller = describe(), _TRACEPARENT.fullmatch(traceparent)
        call.remote_parent = (caller[1], caller[2]) if caller else call.remote_parent
        return call

    if BAGGAGE_PREFIX in baggage:
        scope = replace(scope, correlation=scope.correlation | _correlation_in(baggage))
    with scopes.using(scope):  # A worker's loop has none.
        return begin(describe_with_caller)


def _correlation_in(baggage: str) -> dict[str, str]:
    pairs = (pair.strip().partition("=") for pair in baggage.split(","))
    return {
        unquote(key.removeprefix(BAGGAGE_PREFIX)): unquote(value)
        for key, _, value in pairs
        if key.startswith(BAGGAGE_PREFIX)
    }
