"""Without git's help, an edited prompt or setting must be told from an input that has changed."""

import json

import pytest

from otel_agent_replay.model.run import PROJECT_DIRECTORY, Http, Reads, Run, Step
from otel_agent_replay.runner.lookups import RecordedLookups
from otel_agent_replay.runner.untracked_files import UntrackedFiles

REQUEST = {
    "model": "gpt-4o-mini",
    "messages": [
        {"role": "system", "content": "Be brief.\nNever refund more than 50 euros. Thank you"},
        {"role": "user", "content": "Summarize this for Ann: My lamp broke on Monday. Thank you"},
    ],
    "tools": [{"type": "function", "function": {"name": "find", "description": "Find an order by its id."}}],
}


def recording(root, *reads):
    request = {"method": "POST", "url": "http://127.0.0.1/v1/chat/completions", "headers": {}}
    return Run(
        "0" * 32,
        steps=[Step(1, "model", "chat", Http(request, json.dumps(REQUEST).encode()))],
        reads=[*reads, Reads(PROJECT_DIRECTORY, "", [str(root)])],
        sources={"agent.py": [], "shop/__init__.py": []},
        trusted=True,
    )


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize(
    ("name", "text", "sign"),
    [
        ("a.txt", "Be brief.", "system prompt"),
        ("a.json", '{"a": "Never refund more than 50 euros.", "b": "Some other text that no prompt has"}', "system"),
        ("data/a.yaml", "find: >\n  Find an order\n  by its id.\n", "tool's description"),
        ("a.txt", "Summarize this for {name}: {ticket}", "template"),
        ("prompts/a.txt", "x", "its path"),
        ("app_config.json", "{}", "its path"),
        ("a.toml", "limit = 5", "beside the code"),
        ("shop/data/a.json", "[5]", "package"),
        ("a.json", '{"engine": "gpt-4o-mini"}', "names the model"),
        ("ticket.txt", "My lamp broke on Monday.\nThank you", None),
        ("inbox/ticket.md", "My lamp broke on Monday.", None),
        ("inbox/order.yaml", "item: lamp", None),
        ("limits.json", '{"refund": 50}', None),
    ],
)
def test_a_changed_or_deleted_file_is_an_edit_only_on_evidence(tmp_path, name, text, sign):
    run = recording(tmp_path, Reads("file", name, [text]))
    deleted = UntrackedFiles(run, tmp_path, set()).edited()
    write(tmp_path / name, text)
    assert UntrackedFiles(run, tmp_path, set()).edited() == {}

    write(tmp_path / name, "other")
    edited = UntrackedFiles(run, tmp_path, set()).edited()

    assert sign in edited[name] if sign else edited == {}
    assert deleted == edited
    assert UntrackedFiles(run, tmp_path, {name}).edited() == {}
    assert UntrackedFiles(run, tmp_path / "another machine", set()).edited() == {}


@pytest.mark.parametrize(
    ("name", "old", "new", "is_edit"),
    [
        ("config.json", '{"a":1}', '{\n  "a": 1\n}\n', False),
        ("config.json", '{"a":1}', '{"a":true}', True),
        ("config.toml", "a = 1", "a=1  # One.", False),
        ("config.yaml", "a:\n  b: 1\n", "a:\n\n  # One.\n  b: 1\n", False),
        ("config.yaml", "a: |\n  Rules\n", "a: |\n  # Heading\n  Rules\n", True),
    ],
)
def test_the_comments_and_layout_of_settings_are_no_edit(tmp_path, name, old, new, is_edit):
    write(tmp_path / name, new)

    assert bool(UntrackedFiles(recording(tmp_path, Reads("file", name, [old])), tmp_path, set()).edited()) == is_edit


def test_outside_git_a_new_or_deleted_file_counts_by_its_path(tmp_path):
    missing = {"class": "builtins:FileNotFoundError"}
    listings = Reads("listing", "prompts", [["old.txt"]]), Reads("listing", "inbox", [["old.txt"]])
    run = recording(tmp_path, *listings, *(Reads("status", name, [missing]) for name in ("config.json", "ticket.txt")))
    for name in ("prompts/new.txt", "inbox/new.txt", "config.json", "ticket.txt"):
        write(tmp_path / name, "")
    lookups = RecordedLookups(run, tmp_path, set())

    assert (lookups.new_files(), lookups.deleted_files()) == (["config.json", "prompts/new.txt"], ["prompts/old.txt"])
