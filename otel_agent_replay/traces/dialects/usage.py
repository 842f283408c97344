"""Token counts as the GenAI conventions define them: input includes cached tokens, and output includes reasoning."""

from collections.abc import Mapping
from typing import Any

from otel_agent_replay.traces.dialects import fields

_KEYS = {
    name: tuple(f"gen_ai.usage.{spelling}" for spelling in (name, *others.split()))
    for name, others in {
        "input_tokens": "prompt_tokens",
        "output_tokens": "completion_tokens",
        "cache_read.input_tokens": "cache_read_input_tokens details.cache_read_tokens input_tokens.cached",
        "cache_write.input_tokens": "cache_creation.input_tokens cache_creation_input_tokens cache_write_input_tokens "
        "details.cache_write_tokens input_tokens.cache_write",
        "reasoning.output_tokens": "reasoning_tokens details.reasoning_tokens",
    }.items()
}
# Semantic Kernel's earlier names.
_KEYS["input_tokens"] += ("gen_ai.response.prompt_tokens",)
_KEYS["output_tokens"] += ("gen_ai.response.completion_tokens",)
# These copy Anthropic's and Bedrock's counts, in which input leaves out cached tokens.
_SCOPES_WITH_CACHE_APART = (
    "opentelemetry.instrumentation.botocore",
    "opentelemetry.instrumentation.bedrock",
    "openlit.instrumentation.anthropic",
    "openlit.instrumentation.bedrock",
)


def read(attributes: Mapping[str, Any], scope: str) -> dict[str, int]:
    """Return the counts in a span's `gen_ai.usage.*` attributes."""
    counts = {name: count for name, keys in _KEYS.items() if (count := fields.count(attributes, *keys)) is not None}
    total = fields.count(attributes, "gen_ai.usage.total_tokens", "llm.usage.total_tokens")
    return inclusive(counts, total, is_cache_apart=scope.startswith(_SCOPES_WITH_CACHE_APART))


def inclusive(counts: dict[str, int], total: int | None, *, is_cache_apart: bool = False) -> dict[str, int]:
    """Add the tokens that a sender counts apart. That is known of the sender, or else its own figures show it."""
    if "input_tokens" not in counts:
        return counts
    fresh, answer = counts["input_tokens"], counts.get("output_tokens", 0)
    cached = counts.get("cache_read.input_tokens", 0) + counts.get("cache_write.input_tokens", 0)
    reasoning = counts.get("reasoning.output_tokens", 0)
    if cached and (is_cache_apart or cached > fresh or total == fresh + cached + answer):
        return counts | {"input_tokens": fresh + cached}
    if reasoning and total == fresh + answer + reasoning:
        return counts | {"output_tokens": answer + reasoning}
    return counts
