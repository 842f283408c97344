import importlib
import pkgutil
import re
from re import _parser

from otel_agent_replay import model, redact
from otel_agent_replay._agent.hooks.databases import mysql_packets
from otel_agent_replay.ingest.decoding import json_stream
from otel_agent_replay.ingest.files import formats
from otel_agent_replay.model import lazy_regex

# What Python before 3.11.5 repeats possessively without fault.
SAFE = {"ANY", "ATOMIC_GROUP", "IN", "LITERAL", "NOT_LITERAL"}


def has_unsafe_repeat(node):
    if isinstance(node, tuple) and len(node) == 2 and str(node[0]) == "POSSESSIVE_REPEAT":
        (operation, _), *rest = node[1][2]
        if rest or str(operation) not in SAFE:
            return True
    return isinstance(node, tuple | list | _parser.SubPattern) and any(map(has_unsafe_repeat, node))


def test_no_pattern_repeats_a_plain_group_possessively():
    found = (
        info for package in (model, redact) for info in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    )
    modules = [mysql_packets, json_stream, formats, *(importlib.import_module(info.name) for info in found)]
    types = re.Pattern, type(lazy_regex.pattern(""))
    patterns = {value.pattern for module in modules for value in vars(module).values() if isinstance(value, types)}

    assert has_unsafe_repeat(_parser.parse("x(?:a|bc)*+")) and len(patterns) > 50
    assert [pattern for pattern in patterns if has_unsafe_repeat(_parser.parse(pattern))] == []
