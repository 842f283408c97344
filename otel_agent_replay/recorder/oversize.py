"""A span that its endpoint finds too large gives up content, so that it cannot hold up those behind it for good."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from otel_agent_replay.core import attributes as names
from otel_agent_replay.core.span import Span

_LARGEST_KEPT_VALUE = 256 * 2**10


def size(span: Span) -> int:
    return 1000 + sum(len(value) for value in span.attributes.values() if isinstance(value, str | bytes))


def send(span: Span, export: Callable[[list[Span]], object]) -> None:
    """An exporter does not say why it failed. The size is to blame if an empty request passes just before."""
    with suppress(ConnectionError):
        export([span])
        return
    # First go the standard attributes, which only repeat what ours hold.
    for lighter in (span, _without_large(span, "gen_ai.")):
        export([])
        with suppress(ConnectionError):
            export([lighter])
            return
    lightest = _without_large(span, "")
    lightest.attributes[names.FIDELITY] = "missing"
    lightest.attributes[names.FIDELITY_REASON] = f"the endpoint refused a span of {size(span) / 2**20:.0f} MiB"
    export([])
    export([lightest])


def _without_large(span: Span, prefix: str) -> Span:
    kept = {
        name: value
        for name, value in span.attributes.items()
        if not (name.startswith(prefix) and isinstance(value, str | bytes) and len(value) > _LARGEST_KEPT_VALUE)
    }
    return replace(span, attributes=kept)
