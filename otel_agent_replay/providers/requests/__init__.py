"""Writes a prompt as the body of a request, for a live call that the agent's own SDK does not write.

Each module with an API's name has `write(draft)`.
"""

from importlib import import_module
from typing import Any

from otel_agent_replay.model.messages import Prompt
from otel_agent_replay.providers.requests.draft import Draft


def write(api: str, provider: str, prompt: Prompt) -> tuple[dict[str, Any], list[str]]:
    """Return the body for this API as `provider` serves it, and a description of each thing that it leaves out."""
    draft = Draft(prompt, provider)
    body = import_module(f"{__name__}.{api}").write(draft)
    return body, draft.omitted()
