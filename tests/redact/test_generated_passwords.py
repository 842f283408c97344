"""Passwords as a password manager generates them are redacted whole, in each syntax that names a password."""

import json
import random
import shlex
import string
from urllib.parse import quote, urlencode
from xml.sax.saxutils import escape

import pytest
import yaml

from otel_agent_replay.ingest.redaction import IngestRedactor
from otel_agent_replay.redact import credentials, otlp, placeholders, secret_files, secrets, sql
from otel_agent_replay.redact.placeholder_matcher import PlaceholderMatcher
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from tests.redact.searching import everything
from tests.redact.test_received_spans import pairs, traces


def generate(count, seed=1):
    choices = random.Random(seed).choices
    alphabet = string.ascii_letters + string.digits + string.punctuation
    return ["".join(choices(alphabet, k=(14, 16, 20, 32)[number % 4])) for number in range(count)]


# Each sign comes first and last, where it is most easily taken for syntax.
PASSWORDS = [
    *generate(60),
    *(f"{sign}k7Qx2!Vb9zR4m" for sign in string.punctuation),
    *(f"k7Qx2!Vb9zR4m{sign}" for sign in string.punctuation),
    "k7\\nQx\\\"2',%41Vb9",
]


def doubled(password, mark="'"):
    return mark + password.replace(mark, mark * 2) + mark


def backslashed(password, mark):
    return mark + password.replace("\\", "\\\\").replace(mark, "\\" + mark) + mark


def login(password):
    return {"user": "ada", "password": password, "port": 1}


TEXTS = {
    "JSON": lambda password: json.dumps(login(password)),
    "JSON in JSON": lambda password: json.dumps({"a": json.dumps({"b": json.dumps(login(password))})}),
    "JSON in prose": lambda password: f"Send {json.dumps(login(password), separators=(',', ':'))} now",
    "JSON in JSON in prose": lambda password: f"Send {json.dumps({'a': json.dumps(login(password))})} now",
    "JSON in a repr": lambda password: f"Got {json.dumps(login(password)).encode()!r}",
    "JSON in a query": lambda password: "/find?" + urlencode({"q": json.dumps(login(password)), "page": 2}),
    "repr": lambda password: repr(login(password)),
    "repr in JSON": lambda password: json.dumps({"a": repr(login(password))}),
    "Python": lambda password: f"connect(user='ada', password={password!r}, port=1)",
    "JavaScript": lambda password: "{user: 'ada', password: " + backslashed(password, "'") + ", port: 1}",
    "YAML": lambda password: yaml.safe_dump({"db": login(password)}),
    "INI": lambda password: f"[db]\npassword = {password}\nport = 1\n",
    "TOML": lambda password: f"[db]\npassword = {json.dumps(password)}\nport = 1\n",
    "env": lambda password: f"USER=ada\nDB_PASSWORD={password}\nPORT=1\n",
    "export": lambda password: f"export DB_PASSWORD={shlex.quote(password)}\n",
    "form": lambda password: urlencode(login(password)),
    "form, first": lambda password: urlencode({"password": password, "user": "ada"}),
    "URL": lambda password: f"postgres://ada:{quote(password, safe='')}@db.example/shop",
    "URL, not encoded": lambda password: f"postgres://ada:{password}@db.example/shop",
    "ADO.NET": lambda password: "Server=db;Password=" + doubled(password, '"') + ";Encrypt=true",
    "ODBC": lambda password: "DSN=shop;PWD={" + password.replace("}", "}}") + "};UID=ada",
    "libpq": lambda password: "host=db password=" + backslashed(password, "'") + " port=1",
    "SQL": lambda password: f"INSERT INTO users (name, password) VALUES ('ada', {doubled(password)})",
    "SQL update": lambda password: f"UPDATE users SET password = {doubled(password)} WHERE id = 1",
    "flag": lambda password: shlex.join(["deploy", "--password", password, "now"]),
    "program's flag": lambda password: shlex.join(["sshpass", "-p", password, "ssh", "db"]),
    "XML": lambda password: f"<login><password>{escape(password)}</password></login>",
}
FILES = {"a.yaml": "YAML", "a.ini": "INI", "a.toml": "TOML", "config.json": "JSON", "a.cfg": "env"}


def is_redacted_whole(write, password):
    """Whether the text is what a plain password leaves, apart from the quotes that this one needs."""

    def outline(text):
        clean = Redactor(Policy()).text(text)
        return placeholders.PATTERN.sub("§", clean).translate(dict.fromkeys(b"\"'")).replace("\\§\\", "§")

    return "§" in (clean := outline(write(password))) and clean == outline(write("k7Qx2Vb9zR4mT"))


@pytest.mark.parametrize("write", TEXTS.values(), ids=TEXTS)
def test_in_a_text(write):
    assert [password for password in PASSWORDS if not is_redacted_whole(write, password)] == []


@pytest.mark.parametrize("write", TEXTS.values(), ids=TEXTS)
def test_a_replay_that_has_the_password_in_its_code_matches(write):
    for password in PASSWORDS[::4]:
        recorded = Redactor(Policy()).text(write(password))

        assert PlaceholderMatcher().fit(recorded, write(password)), password
        assert not PlaceholderMatcher().fit(recorded, write(f"{password[:5]}x{password[5:]}")), password


def test_a_field_and_json_give_one_placeholder_and_the_json_stays_valid():
    for password in [*PASSWORDS, *generate(300, seed=2), "it's hunter22", "%Summer2024", "$ummer2024!"]:
        expected = login(placeholders.make("secret", password))

        assert Redactor(Policy()).value(login(password)) == expected
        assert json.loads(Redactor(Policy()).text(TEXTS["JSON"](password))) == expected
        assert json.loads(Redactor(Policy()).text(TEXTS["JSON in prose"](password))[5:-4]) == expected


@pytest.mark.parametrize("path", FILES)
def test_in_a_file(path):
    for password in PASSWORDS:
        found = secret_files.scanner_for(path)(TEXTS[FILES[path]](password))

        assert [secret.value for secret in found] == [password]


def test_an_escaped_quote_in_a_dotenv_file():
    for sign in string.punctuation.replace("\\", ""):
        password = f"k7Qx'{sign}Vb9zR4m"
        found = secret_files.scanner_for("secrets/app.env")("A=1\nDB_PASSWORD=" + backslashed(password, "'") + "\n")

        assert [secret.value for secret in found] == [password]


def test_in_a_position():
    hidden = credentials.PLACEHOLDER
    for password in PASSWORDS:
        assert credentials.redact_command(["deploy", "--password", password]) == ["deploy", "--password", hidden]
        assert credentials.redact_command(["mysql", f"-p{password}"]) == ["mysql", f"-p{hidden}"]
        assert sql.redact_cells(["ada", password], {1: "password"}, credentials.mask) == ["ada", hidden]
        for name, syntax in (("DATABASE_URL", "URL"), ("DATABASE", "ODBC")):
            expected = TEXTS[syntax](placeholders.make("secret", password))
            assert secrets.redact_variable(name, TEXTS[syntax](password)) == expected


def test_a_variables_value_without_its_name(monkeypatch):
    for password in PASSWORDS:
        monkeypatch.setattr(secrets.from_environment, "known", {})
        secrets.learn_variable("DB_PASSWORD", password)

        for write in (lambda text: json.dumps({"say": text}), lambda text: urlencode({"say": text})):
            assert Redactor(Policy()).text(write(password)) == write(placeholders.make("DB_PASSWORD", password))


def test_the_receivers_prefilter_skips_none():
    attributes = [{"text": write(password)} for write in TEXTS.values() for password in PASSWORDS[::5]]
    attributes += [{"db.password": password} for password in PASSWORDS]
    quick, close = (traces(*({"attributes": pairs(one)} for one in attributes)) for _ in range(2))

    IngestRedactor(Policy()).redact(quick)
    otlp.redact(Redactor(Policy(), remembers=False), close)

    assert list(otlp.records(quick)) == list(otlp.records(close))


@pytest.mark.parametrize(
    "reference",
    [
        *("${TOKEN}", "${DB_PW:-x}", "$DB_PASSWORD", "$dbPassword2", "$(cat pw.txt)", "%DB_PASSWORD%", "%(pw)s", "%s"),
        *("{{ secret }}", "${{ secrets.PW }}", "{password}", "{cfg['pw']}", "<your password>", "<%= pw %>", "****"),
        *("<set via env>", "{cfg.db1.pw}", "{settings.DB_PASSWORD}", "%DB_PW_1%"),
        *("/run/secrets/db1", "$2b$12$R9h/cIPz0gi.URNNX3kh2OPST9/PgBkqquzi.Ss7KIUgO2t0jWMUW"),
    ],
)
def test_a_reference_stays(reference):
    assert Redactor(Policy()).value(login(reference)) == login(reference)
    for syntax in ("JSON", "JSON in JSON", "repr", "Python", "YAML", "INI", "TOML", "env", "flag", "URL, not encoded"):
        assert Redactor(Policy()).text(text := TEXTS[syntax](reference)) == text


@pytest.mark.parametrize(
    "around",
    [
        "It's password='§' now",
        "log_in(password='§').json()",
        "password: str = '§'",
        "user=ada password=§ port=1",
        "My password is §.",
        "DSN=shop;PWD=§;UID=ada",
        "db:5432:shop:ada:§\n",
        "machine db login ada password §\n",
    ],
)
def test_what_surrounds_a_password_stays(around):
    password = 'k7Q"x,(2!Vb9'

    assert Redactor(Policy()).text(around.replace("§", password)) == around.replace(
        "§", placeholders.make("secret", password)
    )


@pytest.mark.parametrize(
    "text",
    [
        '{"password": "Can\'t be blank"}',
        'Send {"url":"http://db:1","mail":"a1@b.example"} now',
        "password = b64decode(x[1])\nuser_pass = super().get_url_and_auth(url)\nuserpwd = '{}:{}'.format(\n",
        "pass: 12/15,fail:3\nPWD=/home/a1/b2\nmysql://<user>:<password>@<host>[:<port>]/<name>",
    ],
)
def test_code_and_prose_stay(text):
    assert Redactor(Policy()).text(text) == text


def test_a_run_replays_and_keeps_no_part(project):
    parts = ["Xq7Zk", "Wv3Jm", "Ty8Rb", "Hn5Gc", "Pd2Lf", "Ks9Bw", "Mz4Vt", "Cj6Qy", "Fr1Nx"]
    in_file, in_variable, in_code = "{%s\"%s\\n%s'", "$%s'%s,%s\\", '*%s\\"%s&%s'
    project.write("login.json", json.dumps(login(in_file % tuple(parts[:3]))))
    project.env["SHOP_PASSWORD"] = in_variable % tuple(parts[3:6])
    project.write("settings.py", f"LOGIN = {login(in_code % tuple(parts[6:]))!r}")
    project.agent("""
        import json, otel_agent_replay as otr, settings

        @otr.tool
        def log_in(user, password, port):
            return {"user": user, "password": password}

        from_variable = {"user": "bob", "password": os.environ["SHOP_PASSWORD"], "port": 1}
        for login in json.load(open("login.json")), from_variable, settings.LOGIN:
            print(ask("Check " + json.dumps(login)))
            print(json.dumps(log_in(**login)), fetch("/refunds", login))
    """)
    project.record()

    assert project.replay().report["verdict"] == "identical"
    stored = everything(project.store)
    assert "log_in" in stored and [part for part in parts if part in stored] == []


@pytest.mark.parametrize("phrase", ["Correct horse battery staple.", "My dog's name is Rex", "blue kettle on a hill"])
@pytest.mark.parametrize("syntax", ["JSON", "Python", "YAML", "INI", "TOML", "env", "export", "ADO.NET"])
def test_a_passphrase(syntax, phrase):
    assert is_redacted_whole(TEXTS[syntax], phrase)


@pytest.mark.parametrize("password", ["lQBXK(RHSXSyDe", ";O?1</VF_**9]~.>", "`NQL20OoBy_lNA", 'x2`M<</FdG_"#V'])
def test_a_setting_that_reads_as_code_or_markup(password):
    for write in (TEXTS["INI"], TEXTS["env"], lambda text: f"Server=db;Password={text.lstrip(';')};Encrypt=true"):
        assert is_redacted_whole(write, password)


def test_braces_in_a_connection_string_that_are_no_template():
    assert is_redacted_whole(TEXTS["ODBC"], "?d]/?v$vuosy9xgn")


@pytest.mark.parametrize("name", ["api_key", "access_token"])
def test_a_key_may_hold_any_sign(name):
    for syntax in ("JSON", "JSON in JSON", "Python", "INI"):

        def write(key, syntax=syntax):
            return TEXTS[syntax](key).replace("password", name)

        assert [key for key in PASSWORDS[::3] if not is_redacted_whole(write, f"{key}1")] == []
