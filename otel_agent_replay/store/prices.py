"""The prices of a model: the user's own, or those that the `genai-prices` package bundles."""

import re
from collections.abc import Iterator, Mapping
from datetime import date, time
from typing import TYPE_CHECKING, Any, NamedTuple

from otel_agent_replay.model.charges import BilledModel

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider

# The `prices` setting: by model, US dollars for a million tokens of each kind.
OwnPrices = Mapping[str, Mapping[str, float]]

DAY_NS = 86_400 * 10**9
_PRICE_KEYS = {
    "input": "input_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "output": "output_mtok",
    "thousand_calls": "requests_kcount",
}
# The package's names for the providers that it does not know by those of the GenAI conventions.
_PROVIDER_IDS = {"azure.ai.openai": "azure", "azure.ai.inference": "azure", "gcp.gen_ai": "google", "x_ai": "x-ai"}
# A gateway may serve their models under any API. The price of any other model depends on who hosts it.
_VENDORS = ("openai", "anthropic", "google")
_DATE_SUFFIX = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$")


class Rates(NamedTuple):
    """US dollars for a million tokens of each kind, and for a thousand calls."""

    input: float
    cached_input: float
    cache_write: float
    output: float
    thousand_calls: float


class Price(NamedTuple):
    """Rates, and the calls to which they apply."""

    rates: Rates
    since_ns: int | None = None
    # The start and the length of a daily period in UTC, such as off-peak hours.
    daily_ns: tuple[int, int] | None = None
    above_input_tokens: int | None = None


def find(model: BilledModel, own_prices: OwnPrices) -> tuple[Price, ...]:
    """Return a model's prices, of which the first that applies to a call holds. Empty if it has no known price."""
    given = [name.lower() for name in (model.response_model, model.request_model) if name]
    names = [*given, *(name.rpartition("/")[2] for name in given)]  # As in `openai/gpt-4o` and `models/gemini-pro`.
    own = {name.lower(): rates for name, rates in own_prices.items()}
    undated = [_DATE_SUFFIX.sub("", name) for name in names]  # A live fork asks for the version that answered.
    if name := next((name for name in names + undated if name in own), None):
        return (Price(_rates(own[name])),)
    from genai_prices.data import providers  # Slow to load. Unlike the package's snapshot, no updater replaces it.

    for provider in _possible_providers(model, providers):
        for name in names:
            if bundled := provider.find_model(name, all_providers=providers):
                return tuple(_bundled_prices(bundled))
    return ()


def _possible_providers(model: BilledModel, providers: "list[Provider]") -> "list[Provider]":
    from genai_prices.data_snapshot import find_provider_by_id

    if model.provider == "ollama":
        return []
    if by_host := [provider for provider in providers if re.match(provider.api_pattern, f"https://{model.host}/")]:
        return by_host[:1]
    named = find_provider_by_id(providers, _PROVIDER_IDS.get(model.provider, model.provider))
    vendors = [provider for provider in providers if provider.id in _VENDORS]
    if named is None:
        return vendors
    return [named, *vendors] if named.id in _VENDORS else [named]


def _bundled_prices(model: "ModelInfo") -> Iterator[Price]:
    from genai_prices.types import StartDateConstraint, TimeOfDateConstraint

    if not isinstance(model.prices, list):
        yield from _tiers(model.prices)
        return
    for conditional in reversed(model.prices):  # There, the last that applies holds.
        conditions: dict[str, Any] = {}
        match conditional.constraint:
            case StartDateConstraint(start_date=day):
                conditions["since_ns"] = (day - date(1970, 1, 1)).days * DAY_NS
            case TimeOfDateConstraint(start_time=start, end_time=end):
                conditions["daily_ns"] = (
                    _since_midnight(start),
                    (_since_midnight(end) - _since_midnight(start)) % DAY_NS,
                )
        yield from (tier._replace(**conditions) for tier in _tiers(conditional.prices))


def _since_midnight(moment: time) -> int:
    offset = moment.utcoffset()
    seconds = moment.hour * 3600 + moment.minute * 60 + moment.second - (int(offset.total_seconds()) if offset else 0)
    return seconds * 10**9 % DAY_NS


def _tiers(price: "ModelPrice") -> Iterator[Price]:
    """Yield a price for each tier, the highest first. A tier's rates apply to all tokens of a call that reaches it."""
    rates = {kind: rate for kind, key in _PRICE_KEYS.items() if (rate := getattr(price, key)) is not None}
    if vars(price) and not rates:  # It is billed by other units, such as hours of audio.
        return
    starts = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
    for start in [*sorted(starts, reverse=True), None]:
        yield Price(_rates({kind: _rate_above(rate, start) for kind, rate in rates.items()}), above_input_tokens=start)


def _rate_above(rate: Any, start: int | None) -> float:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if start is not None and tier.start <= start]
    return float(reached[-1] if reached else getattr(rate, "base", rate))


def _rates(given: Mapping[str, float]) -> Rates:
    """Tokens of a cache that have no rate of their own cost as much as other input."""
    input_rate = given.get("input", 0)
    return Rates(
        **{
            "output": 0,
            "thousand_calls": 0,
            **dict.fromkeys(("input", "cached_input", "cache_write"), input_rate),
            **given,
        }
    )
