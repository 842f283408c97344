"""Short and word-like passwords, and secrets that are identified late, are kept nowhere. Ordinary words stay."""

import json
import re
import sqlite3

import pytest

from otel_agent_replay.fingerprints import sources
from otel_agent_replay.redact import placeholders
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from tests.redact.searching import assert_absent, everything


@pytest.mark.parametrize("password", ["tiger", "ab1", "test", 4821])
def test_a_short_password_in_json(password):
    document = {"users": [{"name": "ada", "password": password}]}

    for clean in (json.loads(Redactor(Policy()).text(json.dumps(document))), Redactor(Policy()).value(document)):
        assert placeholders.PATTERN.fullmatch(clean["users"][0]["password"])


@pytest.mark.parametrize(
    "text",
    [
        '{"password": "str", "pw": "****", "db_password": "", "pass": "gold", "min_password": 8, "key": "a"}',
        '{"password": {"type": "string"}, "password_length": 1024}',
        "The password is required, and the password is base64-encoded.",
    ],
)
def test_what_is_no_password(text):
    assert Redactor(Policy()).text(text) == text


def test_a_password_in_a_sentence():
    assert "hunter22" not in Redactor(Policy()).text("My password is hunter22.")


def test_words_from_a_variable_a_file_a_flag_and_a_row_are_kept_nowhere(project, move_away):
    project.write("config.ini", "[db]\npassword = sunshine\n")
    with sqlite3.connect(project.folder / "shop.db") as database:
        database.executescript("CREATE TABLE users (name, password); INSERT INTO users VALUES ('ada', 'swordfish')")
    project.env |= {"SMTP_PASSWORD": "marigold", "DB_PASSWORD": "postgres", "FTP_PW": "test", "AUTH": "gateway"}
    project.env |= {"PGUSER": "orders", "PGPASSWORD": "orders", "IMAP_PASSWORD": "approved"}
    project.write("words.txt", "test postgres gateway orders")
    project.agent("""
        import configparser, sqlite3
        (settings := configparser.ConfigParser()).read("config.ini")
        database = sqlite3.connect("shop.db")
        [(_, stored)] = database.execute("SELECT * FROM users")
        database.execute("INSERT INTO users VALUES (?, ?)", ("bob", "kiwi"))
        words = settings["db"]["password"], stored, os.environ["SMTP_PASSWORD"], sys.argv[2]
        print(ask("Try " + " or ".join(words) + f". Then {open('words.txt').read()} is approved"))
    """)
    project.record(command=("python", "agent.py", "--password", "dragonfly"))

    stored = everything(project.store)
    assert_absent(["sunshine", "swordfish", "marigold", "dragonfly", "kiwi"], stored)
    assert "Then test postgres gateway orders is approved" in stored
    assert project.replay().report["verdict"] == "identical"
    move_away()
    assert project.replay().report["verdict"] == "consistent"


def test_a_secret_that_is_identified_late_is_taken_out_of_earlier_records(project):
    project.write("inbox.txt", "Log in as ada with Xk29fjw0")
    project.agent("""
        import otel_agent_replay as otr, requests

        @otr.tool
        def log_in(user, password):
            return True

        print(message := open("inbox.txt").read())
        print(requests.post(URL + "/upload", json={"text": message}).ok, ask(message))
        log_in("ada", message.split()[-1])
    """)
    project.record()

    assert_absent(["Xk29fjw0"], everything(project.store))
    assert project.replay().report["verdict"] == "identical"


LOGS_IN = """
    import otel_agent_replay as otr, settings

    @otr.tool
    def log_in(user):
        return fetch("/refunds", {"user": user, "password": settings.WORD})

    log_in("ada")
"""


def test_no_digest_of_a_source_file_confirms_a_guess_of_its_password(project):
    project.agent(LOGS_IN)
    project.write("settings.py", 'WORD = "sunshine"\n')
    project.record()
    first = project.script()
    project.record(env=project.env | {"OTR_REDACTION_KEY": "another machine's"})

    assert_absent(sources.digest_file(project.folder / "settings.py").split("/"), everything(project.store) + first)
    assert sources.digest_file(project.folder / "agent.py") in first
    fingerprints = [set(re.findall(r'"fingerprint": \S+', script)) for script in (first, project.script())]
    assert fingerprints[0] and fingerprints[0].isdisjoint(fingerprints[1])


def test_a_file_with_a_password_is_checked_with_the_key_or_with_git(project, move_away):
    project.agent(LOGS_IN)
    project.write("settings.py", 'WORD = "sunshine"\n')
    project.run("sh", "-c", "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a")
    project.record()

    project.edit("settings.py", '"\n', '"  # A comment.\n')
    assert project.replay().report["not_run"] == ["log_in"]
    move_away()
    assert project.replay().report["not_run"] == ["log_in"]
    project.edit("settings.py", "sunshine", "marigold")
    assert project.replay(status=3).report["verdict"] == "incomplete"
