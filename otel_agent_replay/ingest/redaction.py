"""Redaction during ingest. One RE2 pass over each record's bytes lets most records skip the full rules."""

import os
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from otel_agent_replay.model import attributes as names
from otel_agent_replay.redact import builtin_rules, encoded, otlp, secrets
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor

_CREDENTIAL_NAME = rf"(?i:{'|'.join(builtin_rules.STEMS)})(?:[_0-9A-Z-][\w-]*)?"
# Printable text, and the header of a compressed stream, in base64, hexadecimal and base32.
_ENCODED = (
    r"(?:[CDI-Za-f][AC-HQS-Xgi-nwyz0-3][ABEFIJMNQRUVYZcdghklopstwx014589][\w+/-]){4}",
    r"H4sI|[BRhx][+-]LC|fiw[g-j]|(?:e[AFJN]|[HXn3](?:gB|he|ic|ja)|4(?:A[Q-Za-f]|[X2][g-v]|n[A-P]))[\w+/-]{24}",
    # bzip2, xz and UTF-16, and then base85.
    r"Qlpo|/Td6WFo|(?:[AQgw][B-H][\w+/]A[\w+/]{2}A[\w+/]){2}|(?i:425a68|fd377a585a|(?:[2-7][0-9a-f]00){8})",
    rf"[!-~]{{2}}[A-Z0-9][!-~]?[{encoded.BASE85_SIGNS}][!-~]?[A-Za-z0-9][!-~]{{2}}",
    r"(?i:(?:[2-7][0-9a-f]){12}|(?:1f8b08|78(?:01|5e|9c|da))[0-9a-f]{20})",
    # Any run of lower-case letters would be slow to search for.
    r"[A-Z2-7]{20}|[2-7][g-z][a-z2-7]{18}|(?:[e-p][abefijmnqruvyz45]\w[c-hs-x][acegikmoqsuwy246]\w[b-dj-lr-tz23]\w){2}",
)


def _token_prefilters() -> Iterator[str]:
    """Yield patterns for the gitleaks rules.

    A rule's prefix is enough, unless it is so short that ordinary words contain it. Long repeats are shortened, since
    they are slow to compile.
    """
    prefixes: set[str] = set()
    for rule in builtin_rules.gitleaks_rules():
        if min(len(prefix.rstrip(".")) for prefix in rule.prefixes) > builtin_rules.SHORTEST_PREFIX:
            prefixes.update(map(re.escape, rule.prefixes))
        else:
            yield re.sub(r"\{\d\d+(?:,\d*)?\}", "{8,}", rule.pattern)
    yield from sorted(prefixes)


# Everything that the default rules find matches one of these. In protobuf, byte 0x12 follows an attribute's name.
_PREFILTERS = (
    *builtin_rules.TOKENS,
    builtin_rules.DOTTED_TOKENS,
    *_ENCODED,
    *_token_prefilters(),
    f"[ +]{builtin_rules.FLAG}",
    builtin_rules.PGPASS_PORT,
    r"[?&]code(?:_verifier)?=",
    f"(?i:{builtin_rules.PASSWORD_IN_PROSE.replace(' ', '[ +]')})",
    r"""(?i:(?:pass|pw|secret|key)[\w-]*|token(?:[_-][\w-]*)?)(?:\\*["']\]?)?(?:[ \t]*[:=>]| is )""",
    rf"""(?:{_CREDENTIAL_NAME}|(?i:sig|signature|appid|hmac|pat|jwt|_id))(?:\\*["'])? {{0,3}}=""",
    rf"""{_CREDENTIAL_NAME}(?:(?:\\*["'])? {{0,3}}[:>] {{0,3}}\\*["']?[^"',{{}}\[\\]{{6}}|\x12)""",
    r"(?i:insert[ +]into|(?:create|alter)[ +](?:user|role)|machine(?:\s|\+|\\+[nrt])[^\0]{1,60}login)",
    r"(?i:bearer|basic)[ +][\w.~+/-]{12}|PRIVATE[ +]KEY|[0-9]:AA[\w-]{30}|\.eyJ|headers?\.|metadata\.",
    r"""\\*/\\*/(?:[^\s/"]*@|[^\s"]*hook|[\w.%+-]*:\S*@)""",
    r"\\u00[2-7]|%[2-7][0-9a-fA-F]|data: ?\{|\x1f\x8b\x08|x[\x01^\x9c\xda]|BZh|7zXZ|(?:[ -~]\x00){4}",
)
# Arrow compiles the pattern at each call, which costs as much as running the full rules on this many bytes.
_MIN_BYTES_TO_PREFILTER = 32 * 2**10
_ROLE_ATTRIBUTE = f"\n{len(names.ROLE):c}{names.ROLE}\x12".encode()


class IngestRedactor:
    def __init__(self, policy: Policy) -> None:
        secrets.learn_environment(os.environ)  # A worker process inherits the policy, but not the known secrets.
        # It remembers nothing, so that a text is redacted the same way in every request.
        self._redactor = Redactor(policy.validate(), remembers=False)
        self._is_default = not (policy.personal or policy.has_custom_rules)
        known = [*secrets.from_environment.known, *secrets.short_passwords.known]
        words = (max(re.findall(r"[A-Za-z0-9_-]*", value), key=len) for value in known)
        self._prefilter = "|".join([*_PREFILTERS, *words])

    def redact(self, request: Any) -> None:
        otlp.redact(self._redactor, request, self._candidates(otlp.records(request)) if self._is_default else None)

    def _candidates(self, records: list[Any]) -> list[Any]:
        """Return the records that may hold a secret. Our recorder has already applied the default rules to its own."""
        serialized = [record.SerializeToString() for record in records]
        matches = [True] * len(records)
        if sum(map(len, serialized)) > _MIN_BYTES_TO_PREFILTER:
            matches = pc.match_substring_regex(pa.array(serialized, pa.large_binary()), self._prefilter).to_pylist()
        return [
            record
            for record, data, is_match in zip(records, serialized, matches, strict=True)
            if (is_match or otlp.has_stream(record)) and _ROLE_ATTRIBUTE not in data
        ]
