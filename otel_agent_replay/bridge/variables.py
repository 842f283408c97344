"""The environment variables through which a command's Node processes find the bridge."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from otel_agent_replay._agent.handover import BRIDGE_VARIABLE

PRELOAD = Path(__file__).with_name("node") / "preload.js"


def for_agent(
    environment: Mapping[str, str], settings: dict[str, Any], for_proxy: Mapping[str, str] = {}
) -> dict[str, str]:
    """Return the agent's environment. The first process that loads hooks gets back the values in `restore`.

    That has our value and the user's of each variable, so that what a wrapper has changed since can be kept.
    """
    preload = "--require " + json.dumps(str(PRELOAD), ensure_ascii=False)  # Node reads the same quotes and escapes.
    changed = {"NODE_OPTIONS": f"{preload} {environment.get('NODE_OPTIONS', '')}".strip(), **for_proxy}
    restore = {name: [ours, environment.get(name)] for name, ours in changed.items()}
    # A Python that the command starts needs these, and the children of a Node process do not.
    for_python = {
        name: [environment[name], os.environ.get(name)]
        for name in ("PYTHONPATH", "PYTHONHASHSEED")
        if environment.get(name, "") not in ("", os.environ.get(name))
    }
    described = settings | {"restore": restore, "restore_in_node": for_python}
    return {**environment, **changed, BRIDGE_VARIABLE: json.dumps(described)}
