"""An interpreter that loads an agent's libraries once, and forks for each replay of a suite.

It waits in `sitecustomize`. Each child returns from there, and Python starts the agent's script as it always does.
"""

import gc
import importlib
import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from otel_agent_replay.player import plan as plans
from otel_agent_replay.player.guard import groups
from otel_agent_replay.player.guard.file_operations import WRITE_FLAGS

_REFUSED = ("socket.connect", "socket.sendto", "socket.getaddrinfo", "subprocess.", "os.system", "os.posix_spawn")
_CHANGES = ("os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.link", "os.symlink", "os.chmod", "os.truncate")


def serve() -> Path:
    """Reads the modules, then one replay's folder a line, and answers each with a status. Returns only in a child."""
    with open(os.dup(0), "rb") as orders, open(os.dup(1), "wb", buffering=0) as statuses:
        nothing = os.open(os.devnull, os.O_RDWR)
        os.dup2(nothing, 0)
        os.dup2(nothing, 1)
        _load(json.loads(orders.readline()))
        gc.freeze()
        for line in orders:
            folder = Path(json.loads(line))
            if (child := os.fork()) == 0:
                os.setsid()
                return folder
            statuses.write(b"%d\n" % _await(child, folder))
    os._exit(0)


def _load(modules: list[str]) -> None:
    """No guard is in force yet. A library that reaches for the world as it loads is refused."""
    is_loading = True

    def refuse(event: str, arguments: tuple[Any, ...]) -> None:
        if is_loading and (
            event.startswith((*_REFUSED, *_CHANGES)) or (event == "open" and arguments[2] & WRITE_FLAGS)
        ):
            raise PermissionError(event)

    sys.addaudithook(refuse)
    for name in modules:
        with suppress(BaseException):
            importlib.import_module(name)
    is_loading = False


def _await(child: int, folder: Path) -> int:
    while not (ended := os.waitpid(child, os.WNOHANG))[0] and not plans.is_stop_asked(folder):
        time.sleep(0.002)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child, signal.SIGKILL)
    groups.end_all(folder)
    return os.waitstatus_to_exitcode(ended[1] if ended[0] else os.waitpid(child, 0)[1])
