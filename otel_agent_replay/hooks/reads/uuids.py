"""Random and time-based UUIDs, also those that a framework makes for the agent."""

from types import ModuleType
from typing import Any

from otel_agent_replay.hooks.patching import patch
from otel_agent_replay.hooks.reads import take


def install(uuid: ModuleType) -> None:
    @patch(uuid, *(name for name in ("uuid1", "uuid4", "uuid6", "uuid7") if hasattr(uuid, name)))
    def generate(original: Any, *args: Any, **kwargs: Any) -> Any:
        return uuid.UUID(take("uuid", lambda: str(original(*args, **kwargs)), from_libraries=True))
