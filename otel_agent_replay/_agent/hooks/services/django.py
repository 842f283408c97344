"""Django's session keys. Each is a credential that comes from `secrets`, and then appears in queries and cache keys."""

from types import ModuleType
from typing import Any

from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay._agent.hooks.reads import read_at
from otel_agent_replay.redact import secrets


def install(sessions: ModuleType) -> None:
    @patch(sessions, "get_random_string")
    def new_key(original: Any, *args: Any, **kwargs: Any) -> Any:
        def draw() -> Any:
            key = original(*args, **kwargs)
            secrets.redact("session_key", key)  # So the read holds its placeholder, which a replay uses as the key.
            return key

        return read_at("django", "session key", draw, incidental=True)
