"""Each command that the manual shows or mentions is one that the product takes."""

import re

import click
import pytest

from tests.manual.pages import PAGES, ROOT, prose
from tests.manual.references import commands
from tests.manual.shell import assert_stays_on_this_machine, commands_in, shell_blocks

COMMANDS = dict(commands())
TARGETS = " ".join(re.findall(r"\.PHONY: (.*)", (ROOT / "Makefile").read_text(encoding="utf-8"))).split()


def parse(words):
    """With the command's own parser, but none of its callbacks, which may open a store."""
    length = 3 if " ".join(words[:3]) in COMMANDS else 2
    if (command := COMMANDS.get(" ".join(words[:length]))) is None:
        raise click.UsageError(f"No such command: {words}")
    context = click.Context(command, **command.context_settings)
    values, extra, _ = command.make_parser(context).parse_args(words[length:])
    if extra:
        raise click.UsageError(f"Too many words: {extra}")
    for param in command.params:
        value = values.get(param.name)
        if param.required and not isinstance(value, str | tuple | list):
            raise click.MissingParameter(param=param)
        if isinstance(value, str) and isinstance(param.type, click.Choice | click.types.IntParamType):
            param.type(value, param)


@pytest.mark.parametrize("name", PAGES)
def test_the_examples_parse(name):
    for _, code in shell_blocks(PAGES[name]):
        for words in commands_in(code):
            if words[0] == "otr":
                parse(words)
            elif words[0] == "make":
                assert words[1] in TARGETS


@pytest.mark.parametrize("name", PAGES)
def test_what_the_prose_mentions_exists(name):
    text = prose(PAGES[name])
    assert set(re.findall(r"`make ([a-z-]+)", text)) <= set(TARGETS)
    for word, rest in re.findall(r"`otr ([a-z]+)([^`]*)`", text):
        meant = [command for title, command in COMMANDS.items() if title.split()[1] == word]
        known = {flag for command in meant for param in command.params for flag in param.opts}
        assert meant, f"otr {word}"
        assert set(re.findall(r"--[a-z-]+", rest.partition(" -- ")[0])) <= {*known, "--help"}, f"otr {word}{rest}"


@pytest.mark.parametrize(
    "line",
    [
        "otr rerun --last",
        "A=1 otr replay --lsat",
        "true && otr ls \\\n  --status fine",
        "otr serve --workers many > log",
        "otr token create ci",
        'otr sql "select\n1" more',
    ],
)
def test_a_wrong_example_is_noticed(line):
    with pytest.raises(click.UsageError):
        parse(commands_in(line)[-1])


@pytest.mark.parametrize(
    "line", ["otr ls --store s3://runs", "otr serve --host 0.0.0.0", "python -m pip install .", "echo | make test"]
)
def test_an_example_that_would_reach_out_is_refused(line):
    with pytest.raises(AssertionError, match="parsed-only"):
        assert_stays_on_this_machine(line)
