"""Costs in SQL and in Python, held against the price package's own arithmetic."""

import random
from datetime import UTC, datetime

import pytest
from genai_prices import Usage
from genai_prices.data import providers

from otel_agent_replay.model import attributes as names
from otel_agent_replay.model import charges
from otel_agent_replay.model.charges import BilledModel
from otel_agent_replay.store import costs, prices
from otel_agent_replay.store.reader import StoreReader
from otel_agent_replay.traces import span_facts
from tests.store.samples import NOON, entry, put, queries, span, step
from tests.support import captures

USAGE = {"input_tokens": 1000, "output_tokens": 100}


def call(model, usage=USAGE, provider="openai", **others):
    attributes = {"operation.name": "chat", "provider.name": provider, "request.model": model} | others
    attributes |= {f"usage.{name}": count for name, count in usage.items()}
    return {f"gen_ai.{name}": value for name, value in attributes.items()}


def test_costs_are_those_of_the_price_package_on_any_day_and_in_any_tier(tmp_path):
    draw, spans, billed, expected = random.Random(1), [], [], []
    for provider in providers:
        for model in (
            provider.models if provider.id in ("anthropic", "deepseek", "google", "openai", "perplexity") else ()
        ):
            for _ in range(2 if provider.find_model(model.id) is model else 0):
                moment = datetime.fromtimestamp(draw.randrange(1_700_000_000, 1_810_000_000), UTC)
                price = model.get_prices(moment)
                if price.input_mtok is None:
                    continue
                total, cached, written = (
                    draw.choice([9000, 200_000, 300_000]),
                    draw.randrange(4000),
                    draw.randrange(4000),
                )
                counts = {"input_tokens": total, "output_tokens": 77}
                reference = Usage(**counts, cache_read_tokens=cached, cache_write_tokens=written)
                expected.append(float(price.calc_price(reference)["total_price"]))
                counts |= {"cache_read.input_tokens": cached, "cache_write.input_tokens": written}
                second = int(moment.timestamp()) - NOON // 10**9
                spans.append(step(len(spans) + 1, "model", call(model.id, counts, provider.id), second=second))
                billed_model = BilledModel("", provider.id, model.id, "")
                billed.append(charges.charge(billed_model, "chat", counts, NOON + second * 10**9, is_refused=False))
    put(tmp_path, entry(steps=len(spans)), *spans)
    query = queries(tmp_path)

    assert len(expected) > 200
    assert [cost for (cost,) in query("select cost_usd from model_calls order by index")] == pytest.approx(expected)
    assert [costs.total([charge], {}) for charge in billed] == pytest.approx(expected)
    assert query("select cost_usd from runs") == [(pytest.approx(sum(expected)),)]


@pytest.mark.parametrize(
    ("model", "same_as"),
    [
        (("gateway.example", "openai", "anthropic/claude-sonnet-4-5", ""), ("", "anthropic", "claude-sonnet-4-5", "")),
        (("", "gcp.gen_ai", "models/gemini-2.5-pro", ""), ("", "google", "gemini-2.5-pro", "")),
        (("", "azure.ai.openai", "my-deployment", "gpt-4o-2024-08-06"), ("", "openai", "gpt-4o", "")),
        (("api.groq.com", "openai", "llama-3.3-70b-versatile", ""), ("", "groq", "llama-3.3-70b-versatile", "")),
        (("localhost", "openai", "llama-3.3-70b-versatile", ""), None),
        (("", "ollama", "gemma-3", ""), None),
    ],
)
def test_whose_price_applies(model, same_as):
    found = prices.find(BilledModel(*model), {})
    assert (found and found == prices.find(BilledModel(*same_as), {})) if same_as else not found


def test_an_own_price_holds_for_a_models_dated_versions():
    [price] = prices.find(BilledModel("", "openai", "gpt-4o-2024-08-06", ""), {"GPT-4o": {"input": 7}})
    assert price.rates == (7, 7, 7, 0, 0)


def test_a_total_is_unknown_if_any_call_is_and_own_prices_hold_for_stored_runs(tmp_path):
    fetched = {"response.id": "resp_1"}
    runs = {
        "known": [
            call("gpt-4o-mini"),
            call("text-embedding-3-small", {"input_tokens": 1000}, **{"operation.name": "embeddings"}),
        ],
        "unknown": [call("gpt-4o-mini"), call("House-'7b\0", USAGE | {"cache_read.input_tokens": 400})],
        "uncounted": [call("gpt-4o-mini"), call("gpt-4o-mini", {})],
        "background": [
            call("gpt-4o-mini", {}, **fetched),
            call("gpt-4o-mini", **fetched, **{"operation.name": "fetch_response"}),
        ],
        "refused": [call("gpt-4o-mini", {}) | {names.OUTCOME: "error"}],
        "fork": [call("house-7b"), call("gpt-4o-mini") | {names.REQUEST_SENT: '{"url": "http://localhost/"}'}],
        "no calls": [],
    }
    for number, (name, calls) in enumerate(runs.items(), 1):
        trace, fork = f"{number:032x}", {names.FORK_PARENT: "ab" * 16} if name == "fork" else {}
        steps = (step(index, "model", attributes, trace=trace) for index, attributes in enumerate(calls, 1))
        put(tmp_path, entry(1, fork, steps=len(calls), called=name, trace=trace), *steps)
    query = queries(tmp_path)

    known = {"known": 0.00023, "background": 0.00021, "refused": 0, "fork": 0.00021, "no calls": 0}
    by_star = query("select name, columns('.*usd') from runs")  # The first query, so the prices are not loaded yet.
    assert dict(by_star) == known | {"unknown": None, "uncounted": None}
    assert query("select cost_usd from embedding_calls") == [(0.00002,)]
    assert query(f"select cost_usd from model_calls where trace_id = '{6:032x}' order by index") == [(0,), (0.00021,)]
    own = StoreReader(tmp_path, prices={"house-'7b\0": {"input": 10, "cached_input": 1, "output": 20}})
    assert own.sql("select cost_usd from runs where name = 'unknown'").fetchall() == [(0.00861,)]


def test_other_instrumentations_give_a_cost_an_error_and_the_first_chunk(tmp_path):
    failed = {"status": {"code": 2, "message": "out of stock"}}
    timed = call("gpt-4o-mini", **{"response.time_to_first_chunk": 0.25})
    put(tmp_path, span(1, {"error.type": "LookupError"}, seconds=9, **failed), span(2, timed, parent=1))
    query = queries(tmp_path)

    assert query("select cost_usd, error, commit from runs") == [(0.00021, "LookupError: out of stock", None)]
    assert query("select cost_usd, first_chunk_ms from model_calls") == [(0.00021, 250)]


@pytest.mark.parametrize(
    "name", ["native__strands", "langfuse/responses_stream", "openinference__anthropic_stream", "openlit/chat_stream"]
)
def test_the_first_chunk_is_read_in_each_instrumentations_unit(name):
    timed = [ms for each in captures.load(name)[0] if (ms := span_facts.first_chunk_ms(each))]
    assert timed and all(0.1 < ms < 2000 for ms in timed), "these calls took under two seconds"


def test_only_a_command_that_shows_a_cost_loads_the_prices(refunded):
    def loads_prices(*words):
        code = "import atexit, sys; atexit.register(lambda: print('genai_prices' in sys.modules))"
        code += "; from otel_agent_replay.cli import main; main()"
        return refunded.run("python", "-c", code, *words).stdout.endswith("True\n")

    assert loads_prices("sql", "from model_calls")
    assert not loads_prices(
        "sql", "select count(*), max(index) from (from runs) join (from model_calls) using (run_id)"
    )
    assert not loads_prices("replay", "--where", "true")
