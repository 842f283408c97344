"""Span trees to a `Run`."""

from collections.abc import Callable

from otel_agent_replay.converter.dialects import native
from otel_agent_replay.core import attributes as names
from otel_agent_replay.core.errors import IncompleteError, OtrError
from otel_agent_replay.core.run import Run
from otel_agent_replay.core.span import Span


def to_run(spans_of: Callable[[str], list[Span]], trace_id: str, span_id: str) -> Run:
    """`spans_of` gives a trace's spans. A run may need other traces too, such as its prologue's."""
    spans = spans_of(trace_id)
    if not any(span.attributes.get(names.RUN_ID) == span_id for span in spans):
        raise IncompleteError(
            f"Trace {trace_id} was not recorded by otr, so it has no steps to replay. "
            "Query it with `otr sql`, or record the agent with `otr run`."
        )
    try:
        return native.read(lambda wanted: spans if wanted == trace_id else spans_of(wanted), trace_id, span_id)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise OtrError(f"The agent_replay attributes of trace {trace_id} are damaged: {error!r}.") from None
