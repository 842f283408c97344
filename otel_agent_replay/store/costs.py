"""Applies prices to charges: in SQL for the views, and in Python for calls that are not stored."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

import duckdb

from otel_agent_replay.model.charges import UNCOUNTED, BilledModel, Charge
from otel_agent_replay.store import prices
from otel_agent_replay.store.prices import DAY_NS, OwnPrices, Price

_PRICED_VIEW = re.compile(r"(?i)\b(runs|model_calls|embedding_calls|billed_calls)\b")


def total(charges: Iterable[Charge], own_prices: OwnPrices) -> float | None:
    """Return the cost in US dollars, or None if that of any charge is unknown."""
    prices_of = cache(lambda model: _prices_of(model, own_prices))
    dollars = 0.0
    for charge in charges:
        if charge.model is not None:
            if (price := next((price for price in prices_of(charge.model) if _applies(price, charge)), None)) is None:
                return None
            dollars += _cost(price, charge)
    return round(dollars, 12)


def is_needed(cursor: duckdb.DuckDBPyConnection, query: str, params: object) -> bool:
    """Return whether a query may read a cost. It can do so without naming the column, so its plan is asked.

    Only a cost reads the columns `billed_model` and `billed_calls`.
    """
    if not _PRICED_VIEW.search(query):
        return False
    if "cost_usd" in query:
        return True
    try:
        if [statement.type for statement in cursor.extract_statements(query)] != [duckdb.StatementType.SELECT]:
            return True
        plan = cursor.execute(f"EXPLAIN (FORMAT JSON) {query}", params).fetchall()
    except (duckdb.Error, ValueError, RuntimeError):  # The query itself will report that.
        return True
    return "billed_" in str(plan)


def billed_models(connection: duckdb.DuckDBPyConnection) -> list[str]:
    query = "SELECT DISTINCT call.model FROM (SELECT unnest(billed_calls) AS call FROM stored.index_rows)"
    return [model for (model,) in connection.execute(query).fetchall() if model]


def macro(models: list[str], own_prices: OwnPrices, literal: Callable[[str], str]) -> str:
    """Return the signature and the body of `stored.cost`, for these values of `Charge.model`. Spark runs it too."""
    models_by_prices: defaultdict[tuple[Price, ...], list[str]] = defaultdict(list)
    for model in models:
        if model_prices := _prices_of(model, own_prices):
            models_by_prices[model_prices].append(literal(model))
    cases = " ".join(
        f"WHEN model IN ({', '.join(literals)}) THEN CASE {' '.join(map(_case_sql, model_prices))} END"
        for model_prices, literals in models_by_prices.items()
    )
    return f"stored.cost({', '.join(Charge._fields)}) AS CASE WHEN model IS NULL THEN 0e0 {cases} END"


def _prices_of(model: str, own_prices: OwnPrices) -> tuple[Price, ...]:
    return () if model == UNCOUNTED else prices.find(BilledModel(*json.loads(model)), own_prices)


def _applies(price: Price, charge: Charge) -> bool:
    return (
        (price.since_ns is None or charge.start_ns >= price.since_ns)
        and (price.daily_ns is None or (charge.start_ns - price.daily_ns[0]) % DAY_NS < price.daily_ns[1])
        and (price.above_input_tokens is None or (charge.input_tokens or 0) > price.above_input_tokens)
    )


def _cost(price: Price, charge: Charge) -> float:
    cached, written = charge.cached_input_tokens or 0, charge.cache_write_tokens or 0
    counts = max((charge.input_tokens or 0) - cached - written, 0), cached, written, charge.output_tokens or 0, 1000
    return sum(count * rate for count, rate in zip(counts, price.rates, strict=True)) / 1e6


def _case_sql(price: Price) -> str:
    """Return `_applies` and `_cost` as a branch of a CASE."""
    conditions = []
    if price.since_ns is not None:
        conditions.append(f"start_ns >= {price.since_ns}")
    if price.daily_ns is not None:
        conditions.append(f"(start_ns % {DAY_NS} + {DAY_NS - price.daily_ns[0]}) % {DAY_NS} < {price.daily_ns[1]}")
    if price.above_input_tokens is not None:
        conditions.append(f"input_tokens > {price.above_input_tokens}")
    cached, written = "coalesce(cached_input_tokens, 0)", "coalesce(cache_write_tokens, 0)"
    fresh = f"greatest(1e0 * input_tokens - {cached} - {written}, 0)"
    counts = fresh, cached, written, "coalesce(output_tokens, 0)", "1000"
    terms = " + ".join(f"{count} * {rate:.15e}" for count, rate in zip(counts, price.rates, strict=True))
    return f"WHEN {' AND '.join(conditions) or 'true'} THEN ({terms}) / 1e6"
