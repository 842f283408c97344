"""Passwords that are words. One is redacted without its name unless it seems to be an ordinary word too."""

import re
import sys
from collections import deque
from contextlib import suppress
from functools import lru_cache

from otel_agent_replay.model import callers, lazy_regex
from otel_agent_replay.model import scope as scopes

# Five characters, or four with both a letter and a digit. A shorter one is too likely to occur by chance.
_LONG_ENOUGH = lazy_regex.pattern(r"(?![\d.]{0,5}$).{5,64}|(?=.*\d)(?=.*[a-zA-Z]).{4}")
_WORD = lazy_regex.pattern(r"[a-zA-Z]{1,11}")
# Default and sample passwords, and the vocabulary of agents and their protocols.
_ORDINARY = frozenset(
    """
    123456 1234567 admin agent airflow anything assistant changeit changeme content database debug default develop
    development docker dummy elastic empty error example false function grafana guest hello hidden invalid local
    localhost login manager mariadb master masked message minio minioadmin missing model mongo mongodb mysql neo4j
    nothing ollama optional oracle other passwd password placeholder postgres postgresql private public
    rabbitmq redacted redis required result sample secret server string success system testing token
    unknown unset unused username value welcome
    """.split()
)
# What else the dummy key of a local or a fake server is made of.
_DUMMY_PARTS = frozenset("a ant api fake key lm mock my needed no none not proj sk studio test used your".split())
_EXAMPLE = lazy_regex.pattern(
    r"(?i)(?>(?>access|admin|anthropic|api|app|auth|bearer|change|client|database|db|dummy|example|fake|goes|guest|here"
    r"|insert|key|me|minio|mongo|mysql|my|neo4j|openai|password|passwd|pass|placeholder|postgres|pwd|rabbitmq|redis"
    r"|replace|root|sample|secret|sk|some|strong|the|this|token|username|user|with|your)[-_ ]?)++"
    r"|(?:[a-z]{1,10}[-_]){0,3}(?>x{3,}+[-_]?)++|.{0,12}(?:\*{3,}+|\.{3}|…)|(?-i:\S*EXAMPLE(?:KEY)?)"
)
_ANY_WORD = r"\b[a-zA-Z]{5,11}\b"
_COMPARED_WORD = r"""(?:[=!]= ?|\bcase |\bin [(\[{])["']([a-z]{1,11})["']"""
_QUOTED_TOKEN = r"""(?<=["' ])[\w.+/=|-]{22,200}(?=["'])"""
# The code may hold these as passwords, so they are not ordinary for being written in it.
sent_as_passwords: deque[str] = deque(maxlen=64)


def is_distinctive(password: str) -> bool:
    return bool(_LONG_ENOUGH.fullmatch(password)) and password.lower() not in _ORDINARY


@lru_cache(maxsize=512)
def is_worth_guessing(secret: str) -> bool:
    """Return False for a default, a sample or a dummy, such as `postgres` or `not-needed`."""
    parts = set(re.split("[-_]", secret.lower()))
    return len(secret) >= 4 and bool(parts - _ORDINARY - _DUMMY_PARTS)


def is_word(value: str) -> bool:
    return bool(_WORD.fullmatch(value))


def is_used_by_code(value: str) -> bool:
    """Whether the agent's code has this word. It may then look for it in an answer, which must keep it."""
    return is_word(value) and value not in sent_as_passwords and value in _words_in_code(len(sys.modules), _ANY_WORD)


def is_compared_by_code(value: str) -> bool:
    """Whether the agent's code compares something with this word, as it does a setting with one of its modes."""
    return is_word(value) and value.lower() in _words_in_code(len(sys.modules), _COMPARED_WORD)


def is_written_in_code(token: str) -> bool:
    return token in _words_in_code(len(sys.modules), _QUOTED_TOKEN)


def is_example(value: str) -> bool:
    """Whether a document gives this in place of a credential: a default, a description or a vendor's sample."""
    return len(value) < 128 and bool(_EXAMPLE.fullmatch(value))


@lru_cache(maxsize=3)
def _words_in_code(_module_count: int, pattern: str) -> frozenset[str]:
    with scopes.muted():
        return frozenset().union(*(_words_in_file(path, pattern) for _, path, _ in callers.own_modules()))


@lru_cache(maxsize=4096)
def _words_in_file(path: str, pattern: str) -> frozenset[str]:
    with suppress(OSError), open(path, encoding="latin-1") as file:
        return frozenset(re.findall(pattern, file.read()))
    return frozenset()
