"""What a replay needs of a run and a reviewer does not. It is JSON, in the directory beside the script.

Its entries are the keyword arguments of statements. A step with a `name` is whole, and appears nowhere else. Any other
completes the script's statement with that number, and is ignored if that statement is deleted.
"""

import base64
import json
from pathlib import Path
from typing import Any

from otel_agent_replay.codegen import attachments, bodies
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.run import Step
from otel_agent_replay.model.values import Encoded

Bookkeeping = dict[str, Any]

_SECTIONS = {
    "trace_id": str,
    "recorded_with": dict,
    "starts": dict,
    "environment": dict,
    "steps": list,
    "reads": list,
    "sources": dict,
    "order": list,
}
_LISTED_BY_LINE = ("environment", "steps", "reads", "sources")
_TYPED_FIELDS = ("arguments", "details", "input", "raises", "result")
# A rollback is not among them, since it undoes what the script shows.
_TRANSACTION_CONTROL = ("BEGIN", "COMMIT", "RELEASE", "SAVEPOINT", "START")

# The fields of a statement that are bookkeeping.
STEP_FIELDS = """
    beside_the_run chunks credentials details earlier effects fingerprint headers keys library request_headers rerun
    seconds setup style task tracked_files unhooked verbatim
""".split()
# Those within the `arguments` and the `result` of an SQL statement.
SQL_FIELDS = ("driver", "transaction", "types")


def is_bookkeeping(step: Step, *, is_in_tool: bool) -> bool:
    """Return whether a whole step is: start-up, history, a connection, a checkpoint, or a library's own storage."""
    if step.setup or step.is_earlier or not step.in_run:
        return True
    if step.kind != "db" or step.error:
        return False
    is_storage = step.name.endswith(" checkpoint") or bool(step.library and not is_in_tool)
    return is_storage or step.name in _TRANSACTION_CONTROL


def piece_as_json(piece: bytes) -> Any:
    text = bodies.text_or_bytes(piece)
    return text if isinstance(text, str) else {"base64": base64.b64encode(piece).decode()}


def as_keywords(entry: dict[str, Any]) -> dict[str, Any]:
    """Return an entry's fields as a script would pass them."""

    def piece(value: Any) -> bytes:
        return value.encode() if isinstance(value, str) else base64.b64decode(value["base64"], validate=True)

    keywords: dict[str, Any] = entry | {name: Encoded(entry[name]) for name in _TYPED_FIELDS if name in entry}
    if "items" in keywords:
        keywords["items"] = list(map(Encoded, keywords["items"]))
    if "request_bytes" in keywords:
        keywords["request"] = piece(keywords.pop("request_bytes"))
    if "response_chunks" in keywords:
        keywords["response"] = bodies.Stream(list(map(piece, keywords.pop("response_chunks"))))
    return keywords


def dump(bookkeeping: Bookkeeping) -> bytes:
    """Write each step and each read on a line of its own, so that a diff shows which have changed."""
    sections = []
    for name, value in bookkeeping.items():
        text = _json(value)
        if name in _LISTED_BY_LINE and value:
            is_list = isinstance(value, list)
            lines = map(_json, value) if is_list else (f"{_json(key)}: {_json(item)}" for key, item in value.items())
            text = text[0] + ",".join(f"\n    {line}" for line in lines) + f"\n  {text[-1]}"
        sections.append(f'\n  "{name}": {text}')
    return ("{" + ",".join(sections) + "\n}\n").encode()


def _json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)


def load(script: Path, name: str) -> Bookkeeping:
    path = attachments.directory_of(script) / name
    try:
        bookkeeping = json.loads(attachments.read(script, name))
        if wrong := [key for key, kind in _SECTIONS.items() if not isinstance(bookkeeping.get(key), kind)]:
            raise ValueError(f"it has no valid `{wrong[0]}`")
    except (ValueError, AttributeError, RecursionError) as error:
        raise OtrError(f"{path} is damaged: {error}. Restore it, or write the script again.") from None
    return bookkeeping  # type: ignore[no-any-return]
