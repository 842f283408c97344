"""Record AI agents as OpenTelemetry spans, query them with SQL, and replay any run offline.

The names below and the modules `script` and `spark` are the public interface. All else is private, and may change.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from otel_agent_replay._agent.api import (
        agent,
        correlate,
        current_trace_id,
        decision,
        human,
        instrument,
        retrieval,
        state,
        tool,
    )
    from otel_agent_replay._api import Store, replay
    from otel_agent_replay.model.errors import OtrError
    from otel_agent_replay.model.report import Report

__all__ = [
    "OtrError",
    "Report",
    "Store",
    "agent",
    "correlate",
    "current_trace_id",
    "decision",
    "human",
    "instrument",
    "replay",
    "retrieval",
    "state",
    "tool",
]

# Each loads when it is first used, so that an agent never pays for DuckDB.
_MODULES = {"OtrError": "model.errors", "Report": "model.report", "Store": "_api", "replay": "_api"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES.get(name, '_agent.api')}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
