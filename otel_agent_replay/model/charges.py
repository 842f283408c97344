"""What a model call is billed for. Prices are applied when it is read, so that a new price holds for old runs too."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from otel_agent_replay.model.messages import Exchange

# In place of a `BilledModel`, for a call that reported no tokens. It has no price.
UNCOUNTED = ""


class BilledModel(NamedTuple):
    """All that a call says of whose price applies. What it does not say is empty."""

    host: str
    provider: str
    request_model: str
    response_model: str


class Charge(NamedTuple):
    # A `BilledModel` as JSON, or `UNCOUNTED`, or None for a call that is free.
    model: str | None
    start_ns: int
    # Input includes the tokens that were read from a cache and written to it.
    input_tokens: int | None
    cached_input_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None


def charge(
    model: BilledModel, operation: str | None, usage: Mapping[str, int], start_ns: int, *, is_refused: bool
) -> Charge:
    """`is_refused` means that the call failed before any answer came."""
    input_tokens, output_tokens = usage.get("input_tokens"), usage.get("output_tokens")
    if input_tokens is not None and (output_tokens is not None or operation == "embeddings"):
        key: str | None = _to_json(model)
    else:
        key = None if is_refused else UNCOUNTED
    cached, written = usage.get("cache_read.input_tokens"), usage.get("cache_write.input_tokens")
    return Charge(key, start_ns, input_tokens, cached, written, output_tokens)


def for_exchange(exchange: Exchange, host: str | None, start_ns: int) -> Charge:
    reply = exchange.reply
    model = BilledModel(host or "", exchange.provider, exchange.prompt.model or "", reply.model or "")
    return charge(model, exchange.operation, reply.usage, start_ns, is_refused=bool(reply.error) and not reply.messages)


_to_json = lru_cache(256)(json.dumps)
