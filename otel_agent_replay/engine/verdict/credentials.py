"""Checks of what redaction hides: where a request's credentials came from, and values that only fit a placeholder.

They apply only if the project has changed. Unchanged code takes each value from where it took it before, even if this
machine has another value there.
"""

import re
from functools import cached_property
from itertools import chain
from typing import Any

from otel_agent_replay.engine.checks import recorded_checks
from otel_agent_replay.engine.verdict.evidence import Evidence
from otel_agent_replay.model.checks import Check
from otel_agent_replay.model.journal import (
    CheckPassed,
    CodeChanged,
    CredentialsDiffer,
    CredentialsFilesOpened,
    CredentialVariablesRead,
)
from otel_agent_replay.model.records import NoteSource
from otel_agent_replay.model.report import Divergence
from otel_agent_replay.model.run import RUN, Http, Step
from otel_agent_replay.providers import wire
from otel_agent_replay.redact import encoded, inbound, names, origins, placeholders, signatures
from otel_agent_replay.redact.credentials import PLACEHOLDER
from otel_agent_replay.redact.placeholder_matcher import NOT_FROM_CODE
from otel_agent_replay.redact.placeholders import DERIVED


def check(evidence: Evidence) -> None:
    if not evidence.of_type(CodeChanged):
        return
    opened = {file for event in evidence.of_type(CredentialsFilesOpened) for file in event.files}
    _check_replaced(evidence, NoteSource.CREDENTIALS_FILES, opened)
    read = {name for event in evidence.of_type(CredentialVariablesRead) for name in event.names}
    _check_replaced(evidence, NoteSource.CREDENTIAL_VARIABLES, read)
    comparison = _Comparison(evidence)
    for event in evidence.of_type(CredentialsDiffer):
        comparison.compare(event)
    if not evidence.has_ended_early():
        comparison.compare_checks()
        comparison.check_guards()
    if (step := comparison.first_with_unknown_key()) and (file := evidence.facts.edit_that_may_sign()):
        reason = f"{file} has changed, and the key that signed step {step.index} ({step.name}) cannot be compared"
        evidence.unverifiable.setdefault(reason, step.index)
    if unverified := comparison.unverified():
        reason = (
            f"the code has changed, and {len(unverified)} of the redacted values that it produced cannot be verified. "
            f"Set {placeholders.KEY_VARIABLE} to the key that made the placeholders, or record again"
        )
        evidence.unverifiable.setdefault(reason, None)


def _check_replaced(evidence: Evidence, source: str, today: set[str]) -> None:
    """Object if one file or variable has replaced another. A machine may just lack one, or have one more."""
    noted = (reads.values for reads in evidence.run.reads if reads.source == source)
    recorded = {str(name) for lists in noted for listed in lists for name in listed}
    if recorded - today and today - recorded:
        reason = f"the code has changed, and reads {min(today - recorded)} where it read {min(recorded - today)}"
        evidence.unverifiable.setdefault(reason, None)


class _Comparison:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._placeholders = evidence.comparer.placeholders
        # The steps whose signing keys are known neither to be the recorded ones nor to differ.
        self._undecided: set[int] = set()

    def compare(self, event: CredentialsDiffer) -> None:
        step = self._evidence.tree[event.step]
        expected, actual = {}, {}
        recorded, sent = (
            dict(entry.partition(": ")[::2] for entry in entries)
            for entries in (step.http.request["credentials"], event.credentials)
        )
        for name in sorted(recorded.keys() | sent.keys()):
            old, new = recorded.get(name, ""), sent.get(name, "")
            if name == signatures.ENTRY:
                if (is_same := self._is_same_key(old, new)) is None:
                    self._undecided.add(step.index)
            else:
                is_cookie = name.startswith("cookie ")
                is_same = self._is_same_origin(*(side.removesuffix(origins.SET_BY_SERVER) for side in (old, new)))
                is_same = is_same or (is_cookie and self._is_left_to_jar(old, new))
            if is_same is False:
                expected[f"credentials.{name}"], actual[f"credentials.{name}"] = old or None, new or None
        if expected:
            reason = f"step {step.index} ({step.name}) was sent with other credentials"
            self._evidence.divergences.append(Divergence(step.index, reason, expected, actual))

    def compare_checks(self) -> None:
        """Object unless each check that the caller's credentials passed was made again, of the same key and content."""
        evidence = self._evidence
        events = evidence.of_type(CheckPassed)
        passed = [Check._make(event.check) for event in events]
        by_step = recorded_checks(evidence.run)
        for old in (old for step in (RUN, *evidence.ran) for old in by_step.get(step, ())):
            similar = [new for new in passed if (new.method, new.content) == (old.method, old.content)]
            outcomes = {self._is_same_check_key(old.key, new.key) for new in similar}
            if not outcomes - {False}:
                reason = "a check of the caller's credentials is gone, or has another key or other content"
                actual = next((_describe(new) for new in passed if new[:2] == old[:2]), None)
                evidence.divergences.append(Divergence(None, reason, {"check": _describe(old)}, {"check": actual}))
                return
            if True not in outcomes and (self._is_lost(old.key) or evidence.facts.edit_that_may_change_key()):
                reason = "the code has changed, and the key that checks the caller's credentials cannot be compared"
                evidence.unverifiable.setdefault(reason, None)
        if any(event.is_assumed for event in events):
            reason = "the code has changed, and a check of the caller's credentials cannot be repeated"
            evidence.unverifiable.setdefault(reason, None)

    def check_guards(self) -> None:
        """Object if an edit may have dropped an `==` that a caller's API key, signature or CSRF token passed."""
        evidence = self._evidence
        if evidence.entry.kind != "request" or not isinstance(request := evidence.entry.input, dict):
            return
        presented = encoded.expand(repr([request.get("headers"), request.get("query")]))
        checks = [check for in_step in recorded_checks(evidence.run).values() for check in in_step]
        checked = " ".join(check.key for check in checks)
        keys = _compared_unseen(request, checks)
        for match in placeholders.PATTERN.finditer(presented):
            if placeholders.is_named(kind := match["kind"]) and match[0] not in checked:
                keys.add(kind if kind in evidence.run.environment else kind.rstrip("_0123456789"))  # One of a list.
        if file := evidence.facts.edit_that_may_drop_guard(keys):
            evidence.unverifiable.setdefault(
                f"{file} has changed, and may no longer check the caller's credentials", None
            )

    def _is_same_check_key(self, recorded: str, actual: str) -> bool | None:
        (old, _, old_derivation), (new, _, new_derivation) = recorded.partition(" "), actual.partition(" ")
        if recorded == actual or old_derivation != new_derivation or PLACEHOLDER not in old:
            return recorded == actual
        is_same = self._is_same_key(old, new)
        was_named = any(placeholders.is_named(match["kind"]) for match in placeholders.PATTERN.finditer(old))
        return False if is_same is None and was_named else is_same

    def _is_lost(self, key: str) -> bool:
        """Whether a key was written in a version of the code that is not available."""
        return any(match["mark"] in self._literals for match in placeholders.PATTERN.finditer(key))

    def first_with_unknown_key(self) -> Step | None:
        """Return the first step with a value that may be a signature, and whose key has not been compared."""
        for step in self._evidence.matched:
            sent = repr(step.http.request if isinstance(step.payload, Http) else step.function.input)
            if f"{signatures.ENTRY}: " in sent and step.index not in self._undecided:
                continue
            if isinstance(step.payload, Http) and PLACEHOLDER.encode() in step.http.body:
                sent += step.http.body.decode("latin-1")
            marks = {match["mark"] for match in placeholders.PATTERN.finditer(sent) if match["kind"] == DERIVED}
            if step.index in self._undecided or (marks and marks - self._literals.keys() - self._plain_marks):
                return step
        return None

    def _is_same_key(self, recorded: str, actual: str) -> bool | None:
        """Compare the origins of a request's signing keys. Return None if they leave it open."""
        if recorded.startswith("profile=") or actual.startswith("profile="):
            return recorded == actual or not (recorded and actual)
        old, new = (list(placeholders.PATTERN.finditer(origins)) for origins in (recorded, actual))
        if not old or len(old) != len(new):
            return None
        outcomes = set(map(self._is_same_value, old, new))
        return False if False in outcomes else None if None in outcomes else True

    def _is_same_value(self, old: re.Match[str], new: re.Match[str]) -> bool | None:
        if old["mark"] == new["mark"]:
            return True
        if placeholders.is_named(old["kind"]) and placeholders.is_named(new["kind"]):
            return old["kind"] == new["kind"]
        if literal := self._literals.get(old["mark"]):
            return literal == new["mark"]
        return None

    def unverified(self) -> list[str]:
        """Return the marks of the assumed values that the recorded version of the code does not confirm."""
        assumed = self._placeholders.assumed
        marks = (mark for mark in assumed if not mark.startswith(NOT_FROM_CODE))
        return [mark for mark in marks if (self._literals.get(mark) or self._given_value(mark)) != assumed[mark]]

    def _given_value(self, mark: str) -> str | None:
        """Return our mark of the value that a placeholder's checksum singles out among those given to the agent."""
        words = () if mark in self._literals else self._words_by_checksum.get(self._checksums.get(mark, ""), ())
        assumed = [word for word in words if placeholders.mark_of(word) == self._placeholders.assumed[mark]]
        has_rival = any(names.looks_like_token(word) for word in words if word not in assumed)
        return placeholders.mark_of(assumed[0]) if assumed and not has_rival else None

    def _is_same_origin(self, recorded: str, actual: str) -> bool:
        old, new = recorded.split(" "), actual.split(" ")
        return len(old) == len(new) and all(map(self._is_same_word, old, new))

    def _is_same_word(self, recorded: str, actual: str) -> bool:
        if recorded == actual or (recorded and actual == PLACEHOLDER):  # The latter stands for the machine's own.
            return True
        old, new = placeholders.PATTERN.fullmatch(recorded), placeholders.PATTERN.fullmatch(actual)
        if not (old and new):
            return self._placeholders.fit(recorded, actual)
        if (is_same := self._is_same_value(old, new)) is not None:
            return is_same
        if old["kind"] == new["kind"] == DERIVED:
            if old["mark"] not in self._literals and new["mark"] not in self._plain_marks:
                return True
            recorded = recorded.replace(DERIVED, "secret")  # It only looks computed.
        return self._placeholders.fit(recorded, actual)

    def _is_left_to_jar(self, recorded: str, actual: str) -> bool:
        """Whether a replay's jar may differ: it lacks what a server set before this run, and nothing in it expires."""
        if not recorded:
            return actual in self._set_cookies
        if recorded.endswith(origins.SET_BY_SERVER):
            return recorded.removesuffix(origins.SET_BY_SERVER) not in self._set_cookies
        return recorded.startswith(f"{PLACEHOLDER}-{placeholders.COOKIE}-") and recorded not in self._set_cookies

    @cached_property
    def _literals(self) -> dict[str, str]:
        return self._evidence.facts.recorded_literals()

    @cached_property
    def _set_cookies(self) -> set[str]:
        heads = (step.http.response for step in self._evidence.run.steps if isinstance(step.payload, Http))
        values = (value for head in heads if head for name, value in head["headers"] if name.lower() == "set-cookie")
        return {value.partition(";")[0].partition("=")[2].strip('"') for value in values}

    @cached_property
    def _checksums(self) -> dict[str, str]:
        return {match["mark"]: match["checksum"] for match in placeholders.PATTERN.finditer(repr(self._evidence.run))}

    @cached_property
    def _words_by_checksum(self) -> dict[str, list[str]]:
        words: dict[str, list[str]] = {}
        for word in self._given_words:
            words.setdefault(placeholders.checksum_of(word), []).append(word)
        return words

    @cached_property
    def _plain_marks(self) -> set[str]:
        return {placeholders.mark_of(word) for word in self._given_words if origins.DIGEST.search(word)}

    @cached_property
    def _given_words(self) -> set[str]:
        """The long words that the agent was given unredacted."""
        run = self._evidence.run
        answers = (_body(step.payload) if isinstance(step.payload, Http) else repr(step.payload) for step in run.steps)
        texts = chain(answers, [repr([run.reads, run.environment, run.entry])])
        return {word for text in texts for word in re.findall(r"[\w.+/~-]{8,512}+=*+", text)}


def _compared_unseen(request: dict[str, Any], checks: list[Check]) -> set[str]:
    """Return the names of the request's signatures and CSRF tokens that no recorded comparison accounts for."""
    headers = [str(name) for name, value in request.get("headers", ()) if placeholders.has_stand_in(str(value))]
    unseen: list[str] = []
    compared = {(check.key, check.content) for check in checks if check.method in ("match", "verification")}
    if any(check.method == "signature" and (check.key, check.content) not in compared for check in checks):
        unseen += filter(inbound.is_signature_header, headers)
    if not any(check.method == "comparison" for check in checks):
        fields = re.findall(r"""(\w*[cx]srf\w*)(?:=|"\r\n)""", str(request.get("body", "")))
        unseen += [name for name in headers if "srf" in name] or fields[:1]
    return set(unseen)


def _describe(check: Check) -> str:
    return " ".join(filter(None, (check.method, check.content, check.key and f"with {check.key}")))


def _body(http: Http) -> str:
    body = b"".join(http.chunks)
    try:
        body = wire.decompress(body, wire.header(http.response["headers"], "content-encoding") if http.response else "")
    except ValueError:
        return ""
    return body.decode("latin-1")
