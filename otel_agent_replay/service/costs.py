"""What runs and calls cost, in US dollars. None stands for a cost that is unknown."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from otel_agent_replay.model import charges
from otel_agent_replay.model.charges import Charge
from otel_agent_replay.model.messages import Exchange, Prompt
from otel_agent_replay.model.run import Run, Step
from otel_agent_replay.providers import exchange as exchanges
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.repository import fetch_rows
from otel_agent_replay.store import costs
from otel_agent_replay.store.reader import StoreReader


def total(context: Context, billed: Iterable[Charge]) -> float | None:
    return costs.total(billed, context.settings.prices)


def if_made_today(run: Run, model: str | None = None) -> list[Charge]:
    """Return what a run's model calls would be billed for now, whether or not they were replayed.

    With `model`, its chats are billed as that model's.
    """
    billed = []
    for step in run.steps:
        if step.kind == "model" and step.in_run and (exchange := exchanges.read(step)):
            host = _host(step)
            if model and step.is_chat:
                host, exchange = None, Exchange("chat", "", Prompt(model), replace(exchange.reply, model=None))
            billed.append(charges.for_exchange(exchange, host, time.time_ns()))
    return billed


def add_to_json(reader: StoreReader, run: dict[str, Any]) -> dict[str, Any]:
    """Return a stored run's JSON with the `cost_usd` that SQL gives it and each of its model steps."""
    query = """
        SELECT
            round(stored.total_cost(billed_calls), 12) AS cost_usd,
            [{'span_id': call.span_id, 'cost': round(stored.cost_of(call), 12)} FOR call IN billed_calls] AS calls
        FROM stored.index WHERE part = 'run' AND run_id = ?
    """
    rows = fetch_rows(reader, query, [f"{run['trace_id']}-{run['span_id']}"])
    if not rows:  # It is only the history of another run.
        return run | {"cost_usd": None}
    billed = {call["span_id"]: call["cost"] for call in rows[0]["calls"] or ()}
    steps = [
        step | {"cost_usd": billed.get(step["span_id"], 0.0)} if step["kind"] == "model" else step
        for step in run["steps"]
    ]
    return run | {"cost_usd": rows[0]["cost_usd"], "steps": steps}


def _host(step: Step) -> str | None:
    return None if step.exchange else urlsplit((step.http.sent or step.http.request)["url"]).hostname
