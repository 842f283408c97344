"""An update replaces a script's statements, and none of the user's text."""

import pytest

from otel_agent_replay.codegen.merging import CannotMerge, merge

GENERATED = '''"""A recorded run."""

from otel_agent_replay.script import Script

run = Script(format=2, bookkeeping="run.json")

messages_1 = ["Be brief."]
run.model(1, "POST /chat", request=messages_1, reply="Hi")

run.tool(2, "refund", arguments={"cents": 5})

run.ends(stdout="Hi")


def test_replay():
    run.check()
'''
EDITS = {
    "A recorded run.": "Ticket 42.",
    "from otel": "import pytest\nfrom otel",
    "run.tool(2, ": "limit_1 = 10\n# The refund that was too large.\nrun.tool(2, ",
    'run.ends(stdout="Hi")': "run.ends(  # Greets.\n    stdout='Hi')\nrun.environment({'MODE': 'test'})",
    "run.check()\n": "run.check()\n\n\n@pytest.mark.quick\ndef test_it():\n    assert limit_1 and messages_1\n# End.\n",
}


def edited(text, edits):
    for old, new in edits.items():
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"Be brief.": "Be curt."},
        {'"cents": 5': '"cents": 4'},
        {"import Script": "import Script, call", 'reply="Hi"': 'reply=call("refund", {})'},
        {'reply="Hi")\n': 'reply="Hi")\n\nrun.db(2, "SELECT", arguments={})\n', "run.tool(2, ": "run.tool(3, "},
    ],
)
def test_the_users_code_comments_and_formatting_survive(change):
    existing = edited(GENERATED, EDITS)

    assert merge(existing, edited(GENERATED, change)) == edited(existing, change)


def test_a_step_that_is_gone_takes_its_variables_along_unless_the_user_needs_them():
    without = edited(
        GENERATED, {'messages_1 = ["Be brief."]\nrun.model(1, "POST /chat", request=messages_1, reply="Hi")\n\n': ""}
    )

    assert merge(GENERATED, without) == without
    merged = merge(edited(GENERATED, EDITS), without)
    assert "messages_1 = " in merged and "run.model" not in merged


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [("run.tool(2", "for n in (2, 3): run.tool(n", "in a loop"), ("\n\nrun.ends", "; run.ends", "two statements")],
)
def test_a_script_that_an_update_would_break_is_refused(old, new, reason):
    with pytest.raises(CannotMerge, match=reason):
        merge(edited(GENERATED, {old: new}), GENERATED)
