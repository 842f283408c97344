"""A trace that is unfinished, or whose sender withheld content, never passes."""

import json

import pytest

from otel_agent_replay.model.span import Span
from otel_agent_replay.providers import parts
from otel_agent_replay.service.replays import Replayer, ReplayInput, ReplayOptions
from otel_agent_replay.traces.columns import derive_columns
from otel_agent_replay.traces.rebuild import rebuild
from tests.support.contexts import context_for

TRACE, ROOT = "ab" * 16, "01" * 8
ASKS = parts.tool_call("call_0123456789abcdef", "lookup", {"order": 7})


def chat(answer, parent=ROOT, **attributes):
    answer = parts.text(answer) if isinstance(answer, str) else answer
    content = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps([parts.message("user", [parts.text("Where is order 7?")])]),
        "gen_ai.output.messages": json.dumps([parts.message("assistant", [answer])]),
    }
    return Span(TRACE, "02" * 8, parent, "chat", 2, 3, attributes=content | attributes)


def root(parent=None, **fields):
    return Span(TRACE, ROOT, parent, "agent", 1, 4, **fields)


def verdict(*spans):
    [run] = rebuild(spans)
    report = Replayer(context_for()).replay(ReplayInput(run)).verdict
    if report == "incomplete":  # Code mode refuses before it starts anything.
        replayer = Replayer(context_for(), ReplayOptions(command=["no-such-program"]))
        assert replayer.replay(ReplayInput(run)).verdict == "incomplete"
    return report


@pytest.mark.parametrize(
    "answer",
    [
        "<REDACTED>",
        "[Filtered]",
        "REDACTED",
        "****",
        "redacted-by-litellm",
        "<fully masked due to failed mask function>",
        "<truncated due to size exceeding limit>",
        "[This value has been dropped because this span's size exceeds the 1MB size limit.]",
        "[Scrubbed due to 'auth']",
        "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
        "I wrote to **** about it.",
        "I wrote to [REDACTED_EMAIL] about it.",
        '{"customer": "[REDACTED]"}',
        ASKS | {"arguments": {"customer": {"email": "****"}}},
    ],
)
def test_withheld_content_is_missing(answer):
    assert verdict(root(), chat(answer)) == "incomplete"
    assert derive_columns(chat(answer)).fidelity == "missing"


@pytest.mark.parametrize(
    "answer",
    [
        "The report was redacted.",
        "Names are replaced with [REDACTED], or `<REDACTED>`.",
        "Your card **** **** **** 4242, or ****4242.",
        "**Done**\n\n****\n\n**One****Two**",
        "<answer>The filtered list.</answer>",
        "Use otr-redacted-email-mrqtbgfdhcvtknsbqjpmrg.",
        ASKS | {"arguments": {"state": "hidden", "glob": "***", "commit": "9f86d081884c7d659a2feaa0c55ad015"}},
    ],
)
def test_content_that_only_resembles_a_mask_is_whole(answer):
    assert verdict(root(), chat(answer)) == "consistent"
    assert derive_columns(chat(answer)).fidelity == "rebuilt"


@pytest.mark.parametrize(
    ("report", "fidelity"),
    [
        ({"redaction.masked.keys": "user.email,gen_ai.input.messages"}, "missing"),
        ({"redaction.redacted.keys": "gen_ai.system_instructions"}, "missing"),
        ({"redaction.redacted.keys": "user.email,gen_ai.usage.input_tokens"}, "rebuilt"),
    ],
)
def test_the_collector_says_what_it_changed(report, fidelity):
    span = chat("Shipped.", **report)
    assert rebuild([root(), span])[0].fidelity == derive_columns(span).fidelity == fidelity


def test_a_trace_is_unfinished_until_its_root_arrives():
    assert verdict(chat("Shipped.")) == verdict(root("03" * 8), chat(ASKS)) == "incomplete"
    for ended in (root(), root("03" * 8), root("03" * 8, parent_is_remote=True), root("03" * 8, kind="server")):
        assert verdict(ended, chat("Shipped.")) == "consistent"


def test_a_lone_call_is_unfinished_if_it_waits_for_one_of_its_tools():
    def offering(*names):
        return {"gen_ai.tool.definitions": json.dumps([parts.function(name, None, None) for name in names])}

    assert verdict(chat(ASKS, None, **offering("lookup", "refund"))) == "incomplete"
    assert verdict(chat(ASKS, None, **offering("lookup"))) == verdict(chat(ASKS, None)) == "incomplete"
    forced = {"gen_ai.request.tool_choice": "required"}
    assert verdict(chat(ASKS, None, **offering("lookup"), **forced)) == "consistent"
    assert verdict(chat(ASKS | {"name": "Order"}, None, **offering("Order"))) == "consistent"


@pytest.mark.parametrize(("length", "expected"), [(100, "incomplete"), (37, "consistent")])
def test_a_text_that_openlit_cut_short_is_missing(length, expected):
    assert verdict(chat("a" * length + "...", None, **{"telemetry.sdk.name": "openlit"})) == expected
