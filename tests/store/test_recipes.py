"""The code in docs/recipes.md and docs/sql.md gives the right rows."""

import json
import re
from datetime import date, datetime
from pathlib import Path

import duckdb
import pytest

from otel_agent_replay.model import attributes as names
from otel_agent_replay.store.database import VIEWS
from otel_agent_replay.store.reader import StoreReader
from tests.store.samples import entry, put, step

DOCS = Path(__file__).parents[2] / "docs"
A, B, C = "a" * 32, "b" * 32, "c" * 32
OLD_PROMPT, NEW_PROMPT = "0" * 16, "3f9a1c0b7d2e4a65"
DAY = 86_400


def examples(page, language):
    """The block of code under each heading."""
    sections = (DOCS / page).read_text(encoding="utf-8").split("\n## ")
    found = [(text.split("\n")[0], re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)) for text in sections]
    return {title: "".join(blocks) for title, blocks in found if blocks}


def at(day, second):
    return datetime(2026, 3, day, 12, 0, second)


def message_json(text, role="user"):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


def model(index, asked, answered, tokens, prompt_hash, messages, **options):
    attributes = {
        "gen_ai.request.model": asked,
        "gen_ai.response.model": answered,
        "gen_ai.usage.input_tokens": tokens,
        "gen_ai.usage.output_tokens": tokens // 10,
        "gen_ai.input.messages": messages,
        "server.address": "models.example",
        names.PROMPT_HASH: prompt_hash,
    }
    return step(index, "model", attributes, **options)


def tool(index, name, arguments, **options):
    return step(index, "tool", {names.STEP_NAME: name, "gen_ai.tool.call.arguments": json.dumps(arguments)}, **options)


LONG = message_json("The CAFÉ sent nothing." + " Really." * 40)
TICKET = {"gen_ai.conversation.id": "ticket-42"}
SPANS = [
    entry(1, TICKET, steps=3, trace=A),
    model(1, "gpt-4o", "gpt-4o-may", 1000, OLD_PROMPT, LONG, trace=A, seconds=9),
    tool(2, "lookup", {"order": "A1"}, trace=A),
    tool(3, "refund", {"order": "A1", "amount": 90}, trace=A),
    entry(1, TICKET, steps=4, trace=B, second=DAY, outcome="error"),
    model(
        1,
        "gpt-4o",
        "gpt-4o-august",
        4000,
        NEW_PROMPT,
        message_json("We are a café.", "system"),
        trace=B,
        second=DAY + 1,
    ),
    tool(2, "refund", {"order": "B2", "amount": 900}, trace=B, second=DAY + 2, outcome="error", seconds=5),
    tool(3, "refund", {"order": "B2", "amount": 900}, trace=B, second=DAY + 3, outcome="uncertain", seconds=2),
    model(
        4,
        "gpt-4o-mini",
        "gpt-4o-mini-july",
        10_000,
        NEW_PROMPT,
        message_json("Well?"),
        trace=B,
        second=DAY + 4,
        seconds=3,
    ),
    entry(1, steps=1, trace=C, second=DAY + 30, called="triage"),
    model(1, "local", "local", 50, NEW_PROMPT, message_json('A "café"'), trace=C, second=DAY + 31),
]
EXPECTED = {
    "The costliest runs": [
        (C, "triage", None, 50, 5),
        (B, "refund", 0.0161, 14_000, 1400),
        (A, "refund", 0.0035, 1000, 100),
    ],
    "Tokens by day and model": [
        (date(2026, 3, 1), "gpt-4o", 1000, 100),
        (date(2026, 3, 2), "gpt-4o", 4000, 400),
        (date(2026, 3, 2), "gpt-4o-mini", 10_000, 1000),
        (date(2026, 3, 2), "local", 50, 5),
    ],
    "Tool failure rates": [("refund", 3, 0.33), ("lookup", 1, 0)],
    "The slowest steps": [
        ("model", "model 1", 1000, 9000),
        ("tool", "refund", 2000, 5000),
        ("model", "model 4", 3000, 3000),
    ],
    "Model version changes": [("gpt-4o", "gpt-4o-may", at(1, 2), A), ("gpt-4o", "gpt-4o-august", at(2, 1), B)],
    "Failures by system prompt": [(OLD_PROMPT, at(1, 1), 1, 0), (NEW_PROMPT, at(2, 0), 2, 1)],
    "Runs with a given prompt hash": [(B, "error"), (C, "ok")],
    "Search in prompts": [(A, json.loads(LONG)[0]["parts"][0]["content"]), (C, 'A "café"')],
    "Tool calls by their arguments": [(B, 2, "B2"), (B, 3, "B2")],
    "Repeated tool calls": [(B, "refund", '{"order": "B2", "amount": 900}', 2)],
    "Uncertain steps": [(B, 3, "tool", "refund")],
    "The runs of a conversation": [(A, at(1, 1), "ok"), (B, at(2, 0), "error")],
    "Any attribute": [("models.example", 4)],
}
RECIPES = examples("recipes.md", "sql")


@pytest.fixture(scope="module")
def store_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("project") / ".otr"
    put(path, *SPANS)
    put(path, *SPANS[:6], origin="received")
    return path


@pytest.fixture(scope="module")
def reader(store_path):
    return StoreReader(store_path)


@pytest.mark.parametrize("title", RECIPES | EXPECTED)
def test_a_recipe(reader, title):
    assert reader.sql(RECIPES[title]).fetchall() == EXPECTED[title]


def test_the_python_example(store_path, monkeypatch):
    monkeypatch.setenv("OTR_STORE", str(store_path))
    exec(examples("sql.md", "python")["In Python"], variables := {})
    assert variables["rows"] == [(B, "refund")]


def test_plain_duckdb_reads_each_span_once(store_path, monkeypatch):
    monkeypatch.chdir(store_path.parent)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as plain:
        rows = plain.sql(examples("sql.md", "sql")["From plain DuckDB"]).fetchall()
    assert (rows[0], rows[2:]) == (
        (A, "span 2", at(1, 2), LONG),
        [(B, "span 5", at(2, 4), message_json("Well?")), (C, "span 2", at(2, 31), message_json('A "café"'))],
    )


@pytest.mark.parametrize("view", VIEWS)
def test_the_page_lists_a_views_columns(reader, view):
    listed = dict(
        re.findall(r"^\| `(\w+)` \|.*\| (.*) \|$", (DOCS / "sql.md").read_text(encoding="utf-8"), re.MULTILINE)
    )
    columns = listed[view].replace("as `steps`, and", listed["steps"])
    assert re.findall(r"\w+", columns) == reader.sql(f"from {view}").columns
