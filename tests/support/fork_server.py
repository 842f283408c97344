"""A process that imports `otr` once, and forks to run a command or a replay script. `warm.Popen` is its client.

Its stdin is a Unix socket. A request is one message with four descriptors: a channel, and the three standard streams.
The channel brings the command as JSON, and takes back the pid and then the exit status.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import socket
import sys
import tempfile
import threading
import time
from contextlib import suppress

PACKAGE = "otel_agent_replay"
# Commands import these lazily.
_PRELOADED_PACKAGES = ("cli", "codegen", "ingest", "providers", "runner", "service", "traces")
_PRELOADED_MODULES = (
    f"{PACKAGE}.script",
    f"{PACKAGE}.store.index.writer",
    "opentelemetry.exporter.otlp.proto.common.trace_encoder",
    "rich.progress",
)


def main():
    _preload()
    channels = {}
    signal.signal(signal.SIGCHLD, lambda *_: _report_exits(channels))
    requests = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        channel, streams = socket.socket(fileno=descriptors[0]), descriptors[1:]
        with channel.makefile() as lines:
            request = json.loads(lines.readline())
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # Until the child's channel is known.
        pid = os.fork()
        if pid == 0:
            requests.detach()
            for inherited in (channel, *channels.values()):
                inherited.close()
            _take_over(streams, request["cwd"], request["env"], request["umask"])
            os._exit(_run(request["script"], request["arguments"]))
        for stream in streams:
            os.close(stream)
        channel.sendall(b"%10d" % pid)
        channels[pid] = channel
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])


def _preload():
    for name in _PRELOADED_PACKAGES:
        package = importlib.import_module(f"{PACKAGE}.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if module.name != f"{PACKAGE}.cli.mcp_server":  # It needs an extra, which is also slow to load.
                importlib.import_module(module.name)
    for name in _PRELOADED_MODULES:
        importlib.import_module(name)
    lazy_pattern = type(importlib.import_module(f"{PACKAGE}.model.lazy_regex").pattern(""))
    for instance in gc.get_objects():
        if type(instance) is lazy_pattern:
            instance.search  # noqa: B018  # Compiles it.
    gc.collect()
    gc.freeze()


def _report_exits(channels):
    with suppress(ChildProcessError):
        while (exited := os.waitpid(-1, os.WNOHANG))[0]:
            with channels.pop(exited[0]) as channel, suppress(BrokenPipeError):
                channel.sendall(b"%10d" % os.waitstatus_to_exitcode(exited[1]))


def _take_over(streams, cwd, env, umask):
    """Give the forked child the state of a process that the client had started itself."""
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.chdir(cwd)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    tempfile.tempdir = None


def _run(script, arguments):
    """Run the script, or else `otr`, as the interpreter would, and return the exit status."""
    sys.argv[1:] = arguments
    sys.path.insert(0, os.path.dirname(os.path.abspath(script)) if script else os.getcwd())
    try:
        if script:
            runpy.run_path(os.path.abspath(script), run_name="__main__")
        else:
            runpy.run_module(PACKAGE, run_name="__main__", alter_sys=True)
        return 0
    except SystemExit as ending:
        return int(ending.code or 0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        return 1
    finally:
        threading._shutdown()
        atexit._run_exitfuncs()
        with suppress(BrokenPipeError):
            sys.stdout.flush()


if __name__ == "__main__":
    main()
