"""The caller, the store and the settings that an operation of the service works with."""

import copy
import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.project import paths, settings, store_location

if TYPE_CHECKING:
    from otel_agent_replay.redact.policy import Policy
    from otel_agent_replay.service.remote_client import RemoteClient


class Caller(NamedTuple):
    front_end: Literal["cli", "mcp", "python", "script", "spark", "web"]
    # The token that the caller presented. Without one, the caller is the user who runs this process.
    token_name: str | None = None


class Context:
    def __init__(self, caller: Caller, store: str | os.PathLike[str] | None, directory: Path) -> None:
        """`store` is a path, the URL of a bucket or a server, or None for the default. `directory` has the settings."""
        self.caller = caller
        location = store_location.given_or_default(store)
        self.is_remote = location.lower().startswith(("http://", "https://"))
        # Where forks are stored. Those of a remote store's runs go to the default directory.
        self.local_store_path = store_location.locate(store_location.DEFAULT if self.is_remote else location)
        self.store_name = location.rstrip("/") if self.is_remote else store_location.name(self.local_store_path)
        self.directory = directory

    @property
    def store_path(self) -> Path:
        """For an operation that writes to the store or needs its files. Raises `OtrError` for a remote store."""
        if self.is_remote:
            raise OtrError(
                f"The store at {self.remote().url} is remote, so it can only be queried. This cannot write to it or "
                "use its files. Run it on the server, or give --store a directory."
            )
        return self.local_store_path

    def remote(self) -> "RemoteClient":
        from otel_agent_replay.service.remote_client import RemoteClient

        return RemoteClient(self.store_name)

    def for_caller(self, caller: Caller) -> "Context":
        """Return a copy for one of a server's callers."""
        context = copy.copy(self)
        context.caller = caller
        return context

    @cached_property
    def settings(self) -> settings.Settings:
        return settings.load(self.directory)

    @cached_property
    def policy(self) -> "Policy":
        """The redaction policy of the settings. The secrets in this process's environment are redacted too."""
        from otel_agent_replay.redact import secrets
        from otel_agent_replay.redact.policy import Policy

        secrets.learn_environment(os.environ)
        return Policy.from_table(self.settings.redact, paths.find_root(self.directory))

    def create_store(self) -> None:
        store_location.create(self.store_path)

    def audit(
        self, action: str, *, trace_ids: Iterable[str] = (), query: str | None = None, subject: str | None = None
    ) -> None:
        """Append an entry for the caller to the store's audit log."""
        from otel_agent_replay.governance import audit

        if not self.is_remote:
            who = self.caller.token_name
            audit.record(self.store_path, action, trace_ids=trace_ids, query=query, subject=subject, who=who)
        elif action != "query":  # The server has logged that.
            self.remote().audit(action, trace_ids)
