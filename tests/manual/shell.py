"""Reads the manual's shell code without running it."""

import re
import shlex

from tests.manual.pages import blocks

# A block fenced with these words needs what no test may use, such as a bucket, a registry or another machine.
PARSED_ONLY = "sh parsed-only"
_LOCAL_PROGRAMS = {"otr", "python", "pytest", "cat", "echo", "printf", "mkdir", "perl", "git", "tail"}
_REACHING_OUT = re.compile(r"://|--host|\bpip\b|\buvicorn\b|\bgit (clone|fetch|pull|push)")


def shell_blocks(page):
    return [(fence, code) for fence, code in blocks(page) if fence in ("sh", PARSED_ONLY)]


def commands_in(code):
    """The words of each simple command, without assignments and redirections."""
    found = []
    for line in _lines(code.replace("\\\n", " ")):
        words, tokens = [], iter(line)
        for token in tokens:
            if token in ("|", "||", "&&", "&", ";", "(", ")"):
                found.append(words)
                words = []
            elif token in ("<", ">", ">>"):
                next(tokens)
            elif words or not re.match(r"\w+=", token):
                words.append(token)
        found.append(words)
    return [words for words in found if words]


def _lines(code):
    line = ""
    for piece in code.splitlines(keepends=True):
        line += piece
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            yield list(lexer)
        except ValueError:  # A quotation goes on in the next line.
            continue
        line = ""
    assert not line, f"A quotation is not closed: {line}"


def assert_stays_on_this_machine(code):
    for words in commands_in(code):
        is_local = words[0] in _LOCAL_PROGRAMS and not _REACHING_OUT.search(" ".join(words))
        assert is_local, f"Tests do not run `{shlex.join(words)}`. Fence its block with `{PARSED_ONLY}`."
