"""Prepares the recording proxy for a command. The bridge serves its sockets."""

import json
import os
import re
import shutil
import socket
import tempfile
import threading
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from otel_agent_replay._agent.recorder.recording import Recording
from otel_agent_replay.bridge.proxy import environment, java, streams
from otel_agent_replay.bridge.proxy.addresses import LOOPBACK, Address
from otel_agent_replay.bridge.proxy.certificates import Authority
from otel_agent_replay.bridge.proxy.settings import Ending, Settings
from otel_agent_replay.bridge.proxy.snapshots import Snapshot
from otel_agent_replay.project import paths
from otel_agent_replay.runner.relayed_output import RelayedOutput
from otel_agent_replay.spool import takeover

# A command with such a word is most likely a wrapper, which will not use the proxy.
_LEADS_TO_HOOKS = re.compile(
    r"python[\d.]*|.*\.(py|[cm]?[jt]s)|node|tsx|npm|npx|pnpm|yarn|uvx?|poetry|pdm|pipenv|hatch"
)


class Proxy:
    def __init__(self, command: list[str], recording: Recording) -> None:
        self._resources = ExitStack()
        self._command, self._spool = command, recording.spool.directory
        self._authority = Authority()
        self._named = environment.loopback_servers(os.environ)
        self._servers = list(dict.fromkeys(self._named.values()))
        # The proxy's own, one for JVMs, which would not use the user's proxy, and one that stands in for each server.
        self.listeners = [self._listen() for _ in range(2 + len(self._servers))]
        self._bundle = Path(tempfile.mkdtemp(prefix="otr-"), "certificates.pem")
        self._bundle.write_bytes(self._authority.certificate() + environment.trusted_certificates(os.environ))
        root = Path(recording.spool.about["root"])
        store = paths.relative(str(recording.store_path), root)
        self._snapshot = Snapshot.of(root, os.environ, store).take(is_quick=True)
        self._input, self.output = streams.Input(), RelayedOutput()
        self._lifeline, self._held_by_command = os.pipe()
        os.set_inheritable(self._held_by_command, True)
        self._control, self.bridges_end = socket.socketpair()
        self._is_outlived = False
        threading.Thread(target=self._answer_bridge, name="otr-proxy", daemon=True).start()
        if not any(_LEADS_TO_HOOKS.fullmatch(os.path.basename(word)) for word in command):
            self._wake_bridge()  # It starts while the program does.

    def _listen(self) -> socket.socket:
        return self._resources.enter_context(socket.create_server((LOOPBACK, 0), backlog=socket.SOMAXCONN))

    def _stand_ins(self) -> dict[str, str]:
        """Return the address that each redirected variable gets."""
        ports = dict(zip(self._servers, (listener.getsockname()[1] for listener in self.listeners[2:]), strict=True))
        return {name: str(server.stand_in(ports[server])) for name, server in self._named.items()}

    def variables(self) -> dict[str, str]:
        """Return the variables that the command gets in place of the user's."""
        address, stand_ins = Address(*self.listeners[0].getsockname()), self._stand_ins().items()
        redirected = {name: environment.with_address(name, os.environ[name], ours) for name, ours in stand_ins}
        return redirected | environment.for_proxy(os.environ, address, self._bundle) | self._for_java()

    def _for_java(self) -> dict[str, str]:
        given = java.properties(os.environ, self._command)
        roots = java.roots(java.program(os.environ, self._command), given)
        if not roots and java.STORE in given:  # Ours cannot replace a store that we cannot read.
            return {}
        authority, *system = environment.as_der(self._bundle.read_bytes())
        address, store = Address(*self.listeners[1].getsockname()), self._bundle.with_name(java.STORE_FILE)
        return java.for_proxy(os.environ, self._command, address, store, [authority, *(roots or system)])

    def for_hooks(self) -> dict[str, Any]:
        """Return what a hooked process needs to leave the proxy, besides the variables' old values."""
        real = {ours: environment.written_address(name, os.environ[name]) for name, ours in self._stand_ins().items()}
        relayed, shown = os.fstat(self.output.descriptor), os.fstat(1)
        files = [[status.st_dev, status.st_ino] for status in (relayed, shown)]
        return {"addresses": real, "stdout": files, "marker": str(self._spool / takeover.MARKER)}

    def descriptors(self) -> list[int]:
        """Return those that the bridge inherits. It asks for the rest on the first."""
        return [self.bridges_end.fileno(), self._lifeline, *(listener.fileno() for listener in self.listeners)]

    def command_ended(self) -> None:
        self.output.finish()
        os.close(self._held_by_command)
        self._is_outlived = not streams.is_readable(self._lifeline)
        if self._is_outlived:  # Its variables lead here, so the bridge has to start.
            self._wake_bridge()

    def _wake_bridge(self) -> None:
        with suppress(OSError):
            socket.create_connection(self.listeners[0].getsockname()).close()

    def close(self) -> None:
        self._resources.close()
        self.bridges_end.close()
        os.close(self._lifeline)
        if not self._is_outlived:
            shutil.rmtree(self._bundle.parent, ignore_errors=True)

    def _answer_bridge(self) -> None:
        with suppress(OSError), self._control, self._control.makefile("rb") as questions:
            for question in questions:
                answer = self._ending() if question == b"ending\n" else self._settings()
                self._control.sendall(json.dumps(answer).encode() + b"\n")

    def _settings(self) -> Settings:
        return {
            "command": self._command,
            "runner": os.getpid(),
            "secret": self._authority.secret,
            "bundle": str(self._bundle),
            "listeners": [listener.fileno() for listener in self.listeners],
            "servers": list(map(str, self._servers)),
            "redirected": list(self._named),
            "lifeline": self._lifeline,
        }

    def _ending(self) -> Ending:
        return {
            "stdout": self.output.copy.decode("latin-1"),
            "stdin": self._input.consumed().decode(errors="surrogateescape"),
            "terminal": self.output.terminal_size,
            "snapshot": asdict(self._snapshot),
        }
