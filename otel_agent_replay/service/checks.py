"""Runs the rules of `otr check`: once for a caller, or again and again in the background for a server."""

import json
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.runner import http_client
from otel_agent_replay.runner.forks.options import validate_url
from otel_agent_replay.service import repository
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.selection import RunFilter
from otel_agent_replay.store import checks
from otel_agent_replay.store.database import Row
from otel_agent_replay.store.reader import StoreReader

_MAX_POSTED_FINDINGS = 100
_WEBHOOK_TIMEOUT_SECONDS = 10
# On a store that keeps changing, the background checker sleeps this many times as long as it has worked.
_SLEEP_FACTOR = 5
_MODELS_QUERY = """
    SELECT DISTINCT unnest([request_model, response_model]) AS model
    FROM (SELECT DISTINCT request_model, response_model FROM model_calls) ORDER BY model LIMIT 500
"""


def check(
    context: Context, run_filter: RunFilter, extra_rules: dict[str, str], progress: Callable[[int, int], None]
) -> tuple[list[Row], int]:
    """Return the findings among the matching runs, and how many runs match."""
    rules = checks.load_rules(context.settings.rules | extra_rules)
    condition = run_filter.to_sql()
    reader = repository.open_store(context)
    context.audit("check", query=f"FROM runs WHERE {condition}")
    run_count = len(reader.find_runs(condition))
    findings: list[Row] = []
    for done, (name, rule) in enumerate(rules.items()):
        progress(done, len(rules))
        findings += checks.run_rule(reader, name, rule, condition)
    return findings, run_count


def resolve_webhook(context: Context, url: str | None) -> str:
    """Return `url`, or else $OTR_WEBHOOK, or else the setting. Empty if there is none."""
    url = url or os.environ.get("OTR_WEBHOOK") or context.settings.webhook
    if url:
        validate_url(url)
    return url


def post_findings(webhook: str, findings: list[Row]) -> str | None:
    """Post findings to a webhook. Returns a message if that fails, without the URL's path, which is often a secret."""
    counts = Counter(finding["rule"] for finding in findings)
    # Chat tools display `text`, so it holds no content of a trace.
    text = "otr check: " + ", ".join(f"{count} {rule}" for rule, count in counts.items())
    payload = {"text": text, "count": len(findings), "findings": findings[:_MAX_POSTED_FINDINGS]}
    body = json.dumps(payload, default=datetime.isoformat).encode()
    failure = f"The findings were not posted: the webhook at {urlsplit(webhook).hostname}"
    try:
        status = http_client.post(webhook, {}, body, _WEBHOOK_TIMEOUT_SECONDS).status
    except ConnectionError:
        return f"{failure} did not answer."
    return f"{failure} answered {status}." if status >= 300 else None


@dataclass(frozen=True)
class CheckResults:
    """What takes a scan of every step: the findings of each rule, and the models in use."""

    version: int = 0
    # The last version of the store on which every rule has been run.
    store_version: int | None = None
    models: list[str] = field(default_factory=list)
    findings_by_rule: dict[str, list[Row]] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    @cached_property
    def trace_ids_by_rule(self) -> dict[str, set[str]]:
        return {rule: {row["trace_id"] for row in rows} for rule, rows in self.findings_by_rule.items() if rows}

    def findings_for(self, run: Row) -> list[Row]:
        """Return the findings of one row of `runs`."""
        return self._findings_by_run.get((run["trace_id"], run["started_at"]), [])

    @cached_property
    def _findings_by_run(self) -> dict[tuple[object, object], list[Row]]:
        by_run: dict[tuple[object, object], list[Row]] = {}
        for findings in self.findings_by_rule.values():
            for finding in findings:
                by_run.setdefault((finding["trace_id"], finding["started_at"]), []).append(finding)
        return by_run


class BackgroundChecker:
    """Runs the rules on one core while results are being asked for, and publishes each rule's as they come."""

    def __init__(self, context: Context, store_version: Callable[[], int]) -> None:
        self._context = context
        self._store_version = store_version
        self._rules = checks.load_rules(context.settings.rules)
        self._latest = CheckResults()
        self._requested = threading.Event()
        self._closed = threading.Event()
        self._reader: StoreReader | None = None
        self._worker = threading.Thread(target=self._work, name="otr-checks", daemon=True)
        self._worker.start()

    def latest(self) -> CheckResults:
        """Return at once with the latest results, which may lag behind the store."""
        self._requested.set()
        return self._latest

    def close(self) -> None:
        self._closed.set()
        while self._worker.is_alive():  # In a loop, since an interrupt between two statements is lost.
            self._requested.set()
            if reader := self._reader:
                reader.interrupt()
            self._worker.join(0.05)

    def _work(self) -> None:
        while self._requested.wait() and not self._closed.is_set():
            self._requested.clear()
            started = time.monotonic()
            try:
                version = self._store_version()
                if version != self._latest.store_version:
                    self._reader = repository.new_reader(self._context)
                    self._run_rules(self._reader, version)
            except (OtrError, OSError) as error:
                self._publish(errors=[str(error)])
            self._reader = None
            self._closed.wait(_SLEEP_FACTOR * (time.monotonic() - started))

    def _run_rules(self, reader: StoreReader, store_version: int) -> None:
        reader.sql("SET threads = 1; SELECT 1")
        self._publish(models=[row["model"] for row in repository.fetch_rows(reader, _MODELS_QUERY) if row["model"]])
        errors = []
        for name, rule in self._rules.items():
            if self._closed.is_set():
                return
            try:
                findings = checks.run_rule(reader, name, rule)
                self._publish(findings_by_rule=self._latest.findings_by_rule | {name: findings})
            except OtrError as error:
                errors.append(str(error))
        self._publish(store_version=store_version, errors=errors)

    def _publish(self, **changes: Any) -> None:
        updated = replace(self._latest, **changes)
        if updated != self._latest:
            self._latest = replace(updated, version=updated.version + 1)
