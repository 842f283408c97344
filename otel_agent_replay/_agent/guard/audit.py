"""An audit hook that refuses any side effect that has bypassed the hooks and the scratch layer."""

import os
import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from otel_agent_replay._agent import handover
from otel_agent_replay._agent.guard.file_operations import WRITE_FLAGS
from otel_agent_replay._agent.guard.scratch import Scratch
from otel_agent_replay._agent.hooks import native, writes
from otel_agent_replay._agent.hooks.processes import naming
from otel_agent_replay._agent.player import request_trigger
from otel_agent_replay.model import callers

# For each event that changes a file, the argument positions of its paths and of their directory descriptors.
_CHANGES = {
    "os.chflags": ((0, None),),
    "os.chmod": ((0, 2),),
    "os.chown": ((0, 3),),
    "os.link": ((0, 2), (1, 3)),
    "os.mkdir": ((0, 2),),
    "os.remove": ((0, 1),),
    "os.removexattr": ((0, None),),
    "os.rename": ((0, 2), (1, 3)),
    "os.rmdir": ((0, 1),),
    "os.setxattr": ((0, None),),
    "os.symlink": ((1, 2),),
    "os.truncate": ((0, None),),
    "os.utime": ((0, 3),),
}
_VERSION_ARGUMENTS = (["--version"], ["version"])
# `mmap.ACCESS_DEFAULT` and `mmap.ACCESS_WRITE`.
_SHARED_ACCESS = (0, 2)
_LOOPBACK = (None, "", "localhost", "0.0.0.0")


def install(
    scratch: Scratch,
    directory: Path,
    refuse: Callable[[str, str], NoReturn],
    on_unseen_write: Callable[[str], None],
    *,
    has_kernel_isolation: bool,
) -> None:
    def check_path(path: Any, dir_fd: int | None = None, *, follow: bool = True) -> None:
        if isinstance(path, int):
            path = f"/proc/self/fd/{path}"
            # Under kernel isolation, shared memory that could be opened is the replay's own.
            if not os.path.isfile(path) or (has_kernel_isolation and os.readlink(path).startswith("/dev/shm/")):
                return
        path = os.fsdecode(path)
        if dir_fd not in (None, -1):
            path = os.path.join(f"/proc/self/fd/{dir_fd}", path)
        if not scratch.is_disposable(path if follow else os.path.dirname(os.path.abspath(path))):
            refuse("write", path)

    def check_open(path: Any, _: Any, flags: int) -> None:
        if flags & WRITE_FLAGS and not isinstance(path, int):
            check_path(path)

    def check_change(event: str, *args: Any) -> None:
        follow = event not in ("os.remove", "os.rename", "os.rmdir", "os.symlink")
        for path, descriptor in _CHANGES[event]:
            check_path(args[path], None if descriptor is None else args[descriptor], follow=follow)

    def check_database(path: Any) -> None:
        file = os.fsdecode(path).removeprefix("file:").partition("?")[0]
        if file not in ("", ":memory:") and "mode=memory" not in os.fsdecode(path):
            check_path(file)

    def check_memory_map(descriptor: int, _: int, access: int, *__: Any) -> None:
        if access in _SHARED_ACCESS and (file := writes.file_of(descriptor)):
            on_unseen_write(file.path)

    def check_connect(_: Any, address: Any) -> None:
        from otel_agent_replay._agent.hooks import unhooked

        if (
            address is not None
            and not request_trigger.is_trigger_thread()
            and not str(address).startswith(str(directory))
            and not unhooked.is_own_address(address)
        ):
            target = ":".join(map(str, address[:2])) if isinstance(address, tuple) else str(address)
            refuse("network", f"{unhooked.client_name()} ({target})")

    def check_native_client(library: str) -> None:
        # Telemetry must be able to make its gRPC channels, which `network.silence_exporters` redirects.
        if library != "grpc":
            refuse("network", library)

    def check_lookup(host: Any, *_: Any) -> None:
        import ipaddress

        name = os.fsdecode(host) if isinstance(host, bytes) else host
        if name not in _LOOPBACK and name != os.uname().nodename:
            try:
                ipaddress.ip_address(name)
            except ValueError:
                check_connect(None, (name,))

    def check_process(program: Any, arguments: Any = None, *_: Any) -> None:
        words = arguments if isinstance(arguments, list | tuple) else [arguments or program]
        # Some libraries, such as GitPython, cannot be imported unless their program tells its version.
        is_harmless = list(words[1:]) in _VERSION_ARGUMENTS and callers.is_called_from(naming.IMPORTING)
        # A reloader's child installs its own guard.
        if not is_harmless and naming.starting_module() not in (*naming.MACHINE_PROBES, *naming.RELOADERS):
            refuse("process", shlex.join(map(os.fsdecode, words)) if len(words) > 1 else os.fsdecode(words[0]))

    def check_start(program: Any, arguments: Any, *rest: Any) -> None:
        """Allow a Python that is handed the replay, since it installs its own guard. The environment comes last."""
        if handover.VARIABLE not in (rest[-1] or ()):
            check_process(program, arguments)

    def check_system(line: Any) -> None:
        if not os.fsdecode(line).startswith(f"export {handover.VARIABLE}="):
            check_process(line)

    def check_signal(pid: int, signal: int) -> None:
        try:
            is_ours = signal == 0 or pid == 0 or os.getsid(abs(pid)) == os.getsid(0) or _is_child(abs(pid))
        except ProcessLookupError:
            return
        if not is_ours or pid == -1:
            refuse("process", f"signal {signal} to process {pid}")

    checks: dict[str, Callable[..., None]] = {
        **{event: partial(check_change, event) for event in _CHANGES},
        "open": check_open,
        "mmap.__new__": check_memory_map,
        writes.UNSEEN_WRITE_EVENT: on_unseen_write,
        "sqlite3.connect": check_database,
        "socket.connect": check_connect,
        "socket.sendto": check_connect,
        "socket.sendmsg": check_connect,
        native.AUDIT_EVENT: check_native_client,
        "socket.getaddrinfo": check_lookup,
        "socket.gethostbyname": check_lookup,
        "subprocess.Popen": check_start,
        "os.posix_spawn": check_start,
        "os.system": check_system,
        "os.exec": check_start,
        "os.kill": check_signal,
        "os.killpg": check_signal,
    }

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event in checks:
            checks[event](*args)

    sys.addaudithook(audit)


def _is_child(pid: int) -> bool:
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):
        return False
    return True
