"""Which edits may reach other runs: through memory, or through their WebSocket connections."""

import ast

import pytest

from otel_agent_replay.fingerprints import broadcasts, edits

SERVICE = """
import functools
from library import Client, Agent

client, BASE, DEFAULTS = Client(), ["Be brief"], {"limits": {"refund": 10}}
sessions, sockets, recent = {}, [], []

class Cart:
    def __init__(self):
        self.items = []

    def put(self, item):
        self.items.append(item)

def history_of(user, session):
    key = (user, session)
    return sessions.setdefault(key, [])

def remember(history, text):
    history.append(text)

def chat(user, session, text):
    messages = list(BASE)
    messages.append(text)
    settings = dict(DEFAULTS)
    settings["tone"] = "dry"
    agent = Agent()
    if user == "admin":
        recent.clear()
    prompt = "Answer " + text
    remember(history_of(user, session), text)
    return client.ask(agent, prompt, messages, settings)

async def tell(socket, text):
    await socket.send_text(text)

async def serve(socket):
    async for line in socket:
        await tell(socket, chat(*line.split()))
        notice = "Somebody has asked"
        for other in sockets:
            if other is not socket:
                await tell(other, notice)
"""
CHAT = "def chat(user, session, text):\n    messages = list(BASE)"


def check(function, old, new, **options):
    assert old in SERVICE
    edit = edits.Edit("app.py", SERVICE.encode(), SERVICE.replace(old, new).encode())
    return bool(function([edit], {"app.py": edit.new}, **options))


@pytest.mark.parametrize(
    ("old", "new", "may_share"),
    [
        ("list(BASE)", "BASE", True),
        ("text):\n    messages = list(BASE)", "text, messages=[]):", True),
        ('settings["tone"]', 'settings["limits"]["refund"]', True),
        ("key = (user, session)", "key = session", True),
        ("(history_of(user, session), text)", "(recent, text)", True),
        ("def chat", "@functools.cache\ndef chat", True),
        ("    def __init__(self):\n        self.items", "    items", True),
        ("    agent = Agent()", "    global agent\n    agent = Agent()", True),
        ("class Cart", "shared = Agent()\nclass Cart", True),
        ('== "admin"', '== "root"', True),
        ("recent.clear()", "pass", True),
        ("recent.clear()", "recent.clear()\n        client.model = text", True),
        ("agent, prompt,", "agent, prompt, *recent,", True),
        ('"Answer " + text', 'f"Answer {text}"', False),
        ("messages.append(text)", "messages += [text]", False),
        ('settings["tone"] = "dry"', 'settings.update(tone="dry")', False),
        ("key", "pair", False),
        ("Client()", "Client(timeout=5)", False),
        (CHAT, "def start(base):\n    copy = list(base)\n    return copy\n" + CHAT.replace("list", "start"), False),
        (CHAT, "def start(base):\n    copy = base\n    return copy\n" + CHAT.replace("list", "start"), True),
    ],
)
def test_an_edit_may_share_state_if_it_reaches_an_object_that_outlives_the_run(old, new, may_share):
    assert check(edits.that_may_share_state, old, new) == may_share


@pytest.mark.parametrize(
    ("old", "new", "if_sent", "if_only_open"),
    [
        ("other is not socket", "True", True, True),
        ("in sockets:", "in sockets[:1]:", True, True),
        ("        notice =", "        await sockets[0].send_json(line)\n        notice =", True, True),
        ("Somebody has asked", "Nobody has asked", True, True),
        ("self.items.append(item)", "self.items += [item]", False, False),
    ],
)
def test_an_edit_may_change_a_broadcast_if_it_reaches_a_send(old, new, if_sent, if_only_open):
    found = [check(edits.that_may_change_a_broadcast, old, new, was_sent=was_sent) for was_sent in (True, False)]

    assert found == [if_sent, if_only_open]


@pytest.mark.parametrize(
    ("call", "helper", "may_share"),
    [
        ("tidy(user)", "def tidy(who):\n    if who == 'admin':\n        recent.clear()", False),
        ("tidy(text)", "def tidy(who):\n    if who == 'admin':\n        sessions.clear()", True),
        # This `user` is another variable than the caller's.
        ("tidy()", "def tidy():\n    if user == 'admin':\n        recent.clear()", True),
    ],
)
@pytest.mark.parametrize("is_lost", [False, True])
def test_a_helper_may_be_extracted_into_a_new_module(call, helper, may_share, is_lost):
    new = "from helpers import tidy\n" + SERVICE.replace('if user == "admin":\n        recent.clear()', call)
    modules = {"app.py": new.encode(), "helpers.py": helper.encode()}
    changes = [edits.Edit("app.py", None if is_lost else SERVICE.encode(), new.encode())]
    changes.append(edits.Edit("helpers.py", b"", helper.encode()))
    digest = edits.sharing_digest({"app.py": SERVICE.encode()}) if is_lost else ""

    assert bool(edits.that_may_share_state(changes, modules, digest)) == may_share


def test_state_in_a_new_module_is_not_new_if_it_may_have_been_moved_there():
    modules = {"app.py": b"import helpers", "helpers.py": SERVICE.encode()}
    added = edits.Edit("helpers.py", b"", modules["helpers.py"])

    assert "sessions" in edits.newly_shared([edits.Edit("app.py", b"pass", modules["app.py"]), added], modules)
    assert not edits.newly_shared([edits.Edit("app.py", None, modules["app.py"]), added], modules)


def test_a_service_that_sends_only_on_its_own_connection_has_no_recipients():
    assert broadcasts.recipients([ast.parse(SERVICE)]) == {"other"}
    assert broadcasts.recipients([ast.parse(SERVICE.replace("tell(other", "tell(socket"))]) == set()


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        ("list(BASE)", "BASE", ["BASE"]),
        ("text):\n    messages = list(BASE)", "text, messages=[]):", ["messages"]),
        ("    def __init__(self):\n        self.items", "    items", ["items"]),
        ("    agent = Agent()", "    global agent\n    agent = Agent()", ["agent, which a run sets"]),
        ("remember(history_of(user, session), text)", "sessions[user, session] += [text]", []),
        ('"Answer " + text', 'history_of(user, session)[0]\n    prompt += "?"', []),
    ],
)
def test_a_rewrite_shares_nothing_new(old, new, names):
    edit = edits.Edit("app.py", SERVICE.encode(), SERVICE.replace(old, new).encode())

    assert edits.newly_shared([edit], {"app.py": edit.new}) == names
