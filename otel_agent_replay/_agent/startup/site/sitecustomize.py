"""Python runs this at start, because `otr` has put this directory first on PYTHONPATH."""

import gc
import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _start() -> None:
    # Imported by its path, so that it need not be installed in the agent's environment.
    installed_in = os.path.normpath(os.path.join(_HERE, "..", "..", "..", ".."))
    spec = importlib.machinery.PathFinder.find_spec("otel_agent_replay", [installed_in])
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    gc.disable()  # Loading makes many objects, and no garbage.
    try:
        importlib.import_module("otel_agent_replay._agent.startup").from_environment()
    finally:
        gc.enable()


def _run_shadowed_sitecustomize() -> None:
    spec = importlib.machinery.PathFinder.find_spec(__name__)
    if spec is not None and spec.loader is not None:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


sys.path[:] = [directory for directory in sys.path if os.path.abspath(directory) != _HERE]
try:
    if sys.version_info < (3, 11):  # noqa: UP036
        raise RuntimeError("Python 3.11 or later is needed, and this is " + sys.version.split()[0])
    _start()
except Exception as error:
    # Python would print the error and carry on. For a replay, that would be a real run.
    is_replay = "OTR_REPLAY" in os.environ
    if is_replay or "OTR_FIRST_PROCESS" not in os.environ or sys.version_info >= (3, 11):
        sys.stderr.write(f"otr: this process cannot be {'replayed' if is_replay else 'recorded'}: {error!r}\n")
    if is_replay:
        os._exit(2)
try:
    _run_shadowed_sitecustomize()
finally:
    if "otel_agent_replay._agent.startup" in sys.modules:
        sys.modules["otel_agent_replay._agent.startup"].replace_host()
