"""Streamlit, which executes the app's script itself, as `__main__`."""

from types import ModuleType
from typing import Any

from otel_agent_replay._agent.hooks import hosts, named_functions
from otel_agent_replay.model import scope as scopes


def install(script_runner: ModuleType) -> None:
    def execute(code: Any, namespace: dict[str, Any]) -> None:
        hosts.mark_as_serving()
        named_functions.watch_main(namespace, code.co_filename)
        # Outside the browser's connection, whose messages are Streamlit's own and would not replay.
        with scopes.using(scopes.process_scope().spawn("streamlit")):
            exec(code, namespace)

    vars(script_runner)["exec"] = execute
