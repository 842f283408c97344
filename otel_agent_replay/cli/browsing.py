"""Keeps the web pages up, for `otr ui` and `otr demo --ui`."""

import logging
import signal
import threading
import webbrowser
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from otel_agent_replay.cli.terminal import say
from otel_agent_replay.core import home


def until_stopped(pages: AbstractContextManager[str], store: Path, path: str = "/", *, opens: bool) -> None:
    logging.basicConfig(format="otr: %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), pages as address:
        say(f"Showing {home.name(store)} at {address}{path} until Ctrl-C")
        if opens:  # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=(address + path,), daemon=True).start()
        while True:
            signal.pause()
