"""Runs an agent without `otr`, and lists what it did to the world. This is the proof of an edit's label."""

import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
RANDOM_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{16}(?![0-9a-f])")
WORKER = re.compile(r'"worker":\d+')
# One of under 100 seconds.
DURATION = re.compile(r'"seconds":\d\d?\.\d+')
ISO_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+\+00:00")
HTTP_TIME = re.compile(r"\w{3}, \d\d \w{3} \d{4} [\d:]{8} GMT")
CHECKPOINTS = "data/checkpoints.db"
# Logs are no behaviour. Databases are compared by their rows, and so their journals are left out.
IGNORED_SUFFIXES = ".log", ".db-journal", ".db-wal", ".db-shm"


def observe(checkout, exit_status=0):
    """Returns a line for each request and each change to a file or a database, in order, and then the result."""
    events, before = [], snapshot(checkout)
    constants = "".join(before.values())

    def note_changes():
        nonlocal before
        after = snapshot(checkout)
        changed = [name for name in sorted(before | after) if before.get(name) != after.get(name)]
        events.extend(f"file {name}: {after[name]!r}" if name in after else f"file {name} is gone" for name in changed)
        before = after

    def note_request(method, path, headers, body):
        if '"notifications/initialized"' in body:
            return  # An MCP client does not wait for this part of its handshake, so its place varies.
        # The agent is waiting for the reply, so this shows which changes came before the request.
        note_changes()
        fields = sorted(pair for pair in headers.items() if pair[0] != "Content-Length")
        events.append(f"{method} {path} {fields} {body}")

    checkout.provider.on_request = note_request
    try:
        result = checkout.run(*checkout.command, status=exit_status)
    finally:
        checkout.provider.on_request = None
    note_changes()
    events += checkpoints(checkout.folder / CHECKPOINTS)
    events += [f"stdout {result.stdout!r}", f"exit status {result.status}"]
    return mask_fresh_values("\n".join(events), constants).splitlines()


def snapshot(checkout):
    """Each file's text, or a database's rows. LangGraph saves on a thread of its own, so checkpoints are read last."""
    contents = {}
    for path, content in checkout.files().items():
        name = path.relative_to(checkout.folder).as_posix()
        if content is not None and name != CHECKPOINTS and path.suffix not in IGNORED_SUFFIXES:
            contents[name] = dump_database(path) if path.suffix == ".db" else content.decode()
    return contents


def dump_database(path):
    with closing(sqlite3.connect(path)) as db:
        return "\n".join(db.iterdump())


def checkpoints(path):
    if not path.exists():
        return []
    from langgraph.checkpoint.sqlite import SqliteSaver  # Slow to import, and most agents have no checkpoints.

    with SqliteSaver.from_conn_string(str(path)) as saver:
        newest_first = list(saver.list(None))
    return [
        f"checkpoint {saved.config['configurable']['thread_id']}: {sorted(saved.checkpoint['channel_values'].items())}"
        for saved in reversed(newest_first)
    ]


def mask_fresh_values(text, constants):
    """Numbers new ids by first appearance, and gives times in hours from now. Those in `constants` stay."""
    numbers, now = {}, datetime.now(UTC)

    def hours_from_now(time):
        return f"<now{round((time - now) / timedelta(hours=1)):+}h>"

    masks = {
        UUID: lambda value: f"<uuid {numbers.setdefault(value, len(numbers))}>",
        DURATION: lambda _: "<duration>",
        RANDOM_ID: lambda value: f"<id {numbers.setdefault(value, len(numbers))}>",
        WORKER: lambda _: "<pid>",
        ISO_TIME: lambda value: hours_from_now(datetime.fromisoformat(value)),
        HTTP_TIME: lambda value: hours_from_now(parsedate_to_datetime(value)),
    }
    for pattern, mask in masks.items():
        for value in dict.fromkeys(pattern.findall(text)):
            if value not in constants:
                text = text.replace(value, mask(value))
    return text
