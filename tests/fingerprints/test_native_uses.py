"""Which edits may keep a native library from being called."""

import pytest

from otel_agent_replay.fingerprints.edits import Edit, that_may_drop_a_call

MODULES = {
    "agent.py": """
import ledger
from settings import DRY_RUN

def greet(name):
    print("Hello " + name)

def refund(amount):
    if amount > 100:
        return
    if not DRY_RUN:
        ledger.save(amount)

greet("Ann")
for order in [5, 7]:
    refund(order)
""",
    "ledger.py": """
from fastdb import connect as open_store

def append(store, row):
    store.put(row)

def save(amount):
    with open_store("/data/ledger") as db:
        append(db, amount)
        db.commit()
""",
    "settings.py": "DRY_RUN = False\nCOLOUR = 'red'\n",
}


@pytest.mark.parametrize(
    ("file", "old", "new", "may_drop"),
    [
        ("ledger.py", "db.commit()", "pass", True),
        ("ledger.py", "store.put(row)", "pass", True),
        ("ledger.py", "from fastdb import connect", "from fakes import connect", True),
        ("agent.py", "ledger.save(amount)", "pass", True),
        ("agent.py", "> 100", "> 1", True),
        ("agent.py", "    if not DRY", "    return\n    if not DRY", True),
        ("agent.py", "not DRY_RUN", "DRY_RUN", True),
        ("agent.py", "[5, 7]", "[500]", True),
        ("settings.py", "False", "True", True),
        ("settings.py", "red", "blue", False),
        ("agent.py", '"Hello " + name', 'f"Hello {name}"', False),
        ("agent.py", "order", "each", False),
        ("ledger.py", "db.commit()", "db.commit()\n        logging.info('Saved to %s', db)", False),
    ],
)
def test_an_edit_counts_if_it_reaches_a_use_of_the_library(file, old, new, may_drop):
    edit = Edit(file, MODULES[file].encode(), MODULES[file].replace(old, new).encode())
    today = {name: text.encode() for name, text in MODULES.items()} | {file: edit.new}

    assert edit.old != edit.new
    assert that_may_drop_a_call([edit], today, {"fastdb"}) == (file if may_drop else "")


def test_an_edit_counts_if_the_recorded_version_is_lost():
    assert that_may_drop_a_call([Edit("agent.py", None, b"")], {"agent.py": b""}, {"fastdb"}) == "agent.py"
