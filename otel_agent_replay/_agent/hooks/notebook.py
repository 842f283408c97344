"""What a notebook's cells print and display, which its kernel sends to the parent in place of stdout."""

import hashlib
from dataclasses import replace
from types import ModuleType
from typing import Any

from otel_agent_replay._agent import handover
from otel_agent_replay._agent.hooks import stdout
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import callers
from otel_agent_replay.model import scope as scopes

_DISPLAYS = ("execute_result", "display_data", "update_display_data")
# A progress bar shows its rate, and is drawn as often as time allows.
_LIVE_DISPLAYS = ("tqdm.", "rich.live")


def install(iostream: ModuleType) -> None:
    @patch(iostream.OutStream, "write")
    def write(original: Any, self: Any, text: Any) -> Any:
        count = original(self, text)
        # The kernel itself forwards what is written to the descriptor, which is already recorded.
        if self.name == "stdout" and callers.frame_outside("IPython").f_globals is not vars(iostream):
            _record(text)
        return count


def install_display(session: ModuleType) -> None:
    @patch(session.Session, "send")
    def send(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        message = original(self, *args, **kwargs)
        kind, content = (message["header"]["msg_type"], message["content"]) if message else ("", None)
        if isinstance(content, dict) and kind == "error":
            _record(f"{content.get('ename')}: {content.get('evalue')}\n")
        elif isinstance(content, dict) and kind in _DISPLAYS and not callers.is_called_from(_LIVE_DISPLAYS):
            _record("".join(f"{_as_text(*item)}\n" for item in sorted(content.get("data", {}).items())))
        return message


def _as_text(media_type: str, value: Any) -> str:
    if media_type.startswith("text/") or media_type.endswith(("json", "xml")):
        return str(value)
    return f"{media_type} sha256:{hashlib.sha256(repr(value).encode()).hexdigest()}"


def _record(text: str) -> None:
    if handover.received.is_command and (scope := scopes.current()):
        # The names of a kernel's tasks depend on how many messages it has had.
        with scopes.using(replace(scope, task=scopes.process_scope().task)):
            stdout.record_output(text)
