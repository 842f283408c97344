"""Files that the run itself changes are input: tracked ones, git's own, and libraries' memories and caches."""

import json
import pickle
import shutil
import threading
import zlib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from otel_agent_replay.model.call import BODY_LIMIT
from tests.support.project import PRELUDE

COMMIT = "git -c user.name=a -c user.email=a@example.com commit -qam"
KEY = "sk-proj-Zq8vN3xT7bLm2Rw9Kd4Hs6Yc1Fj5Ga0Ue"
LIBRARY = """
import os, urllib.request, zlib
from pathlib import Path

def read(path):
    return file.read_text() if (file := Path(path).expanduser()).exists() else "nothing"

def write(path, text):
    (file := Path(path).expanduser()).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)

def size(path):
    return len(Path(path).expanduser().read_bytes())

def download(url):
    with urllib.request.urlopen(url) as reply:
        return reply.read()

def cached(url, path):
    if not (file := Path(path).expanduser()).exists():
        content = download(url)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    return file.stat().st_size if url.endswith("large") else file.read_text()

def last_commit():
    sha = read(".git/" + read(".git/HEAD").split()[1]).strip()
    with open(os.open(f".git/objects/{sha[:2]}/{sha[2:]}", os.O_RDONLY), "rb") as file:
        return zlib.decompress(file.read()).decode().splitlines()[-1]
"""


@pytest.fixture(autouse=True)
def home(project, tmp_path_factory):
    """Gives the project a HOME of its own, and an installed package named `library`."""
    packages = tmp_path_factory.mktemp("venv") / "site-packages"
    packages.mkdir()
    (packages / "library.py").write_text(LIBRARY)
    project.env |= {"HOME": str(home := tmp_path_factory.mktemp("home"))}
    project.env["PYTHONPATH"] = ":".join(filter(None, [project.env.get("PYTHONPATH"), str(packages)]))
    return home


@pytest.fixture
def files(project, tmp_path_factory):
    """The directory that a server offers at FILES_URL."""
    directory = tmp_path_factory.mktemp("served")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        project.env["FILES_URL"] = f"http://127.0.0.1:{server.server_port}"
        yield directory
        server.shutdown()


def shell(project, line):
    project.run("sh", "-c", line)


def commit_all(project):
    project.write(".gitignore", ".otr\n__pycache__\n")
    shell(project, f"git init -q && git add -A && {COMMIT} start")


def reasons(result):
    return " ".join(divergence["reason"] for divergence in result.report["divergences"])


def recorded_files(run):
    return {reads.site: reads.values for reads in run.reads if reads.source == "file"}


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("notes.txt", 'answer = ask(open(NAME).read()); open(NAME, "w").write(answer)'),
        ("shop.py", "library.write(NAME, ask(library.read(NAME)))"),
        ("notes.txt", 'ask(open(NAME).read()); os.system("echo more >> $(ls n*)"); ask(open(NAME).read())'),
        ("notes.txt", 'os.system("echo more >> $(ls n*)"); ask(open(NAME).read())'),
        ("notes.txt", "ask(open(NAME).read()); os.remove(NAME)"),
    ],
    ids=["python", "library", "command", "command first", "removed"],
)
def test_a_tracked_file_that_the_run_changed_is_input_until_it_is_edited_again(project, replay, name, code):
    project.agent(f"import library\nNAME = {name!r}\nprint(ask(open('prompt.txt').read()))\n{code}")
    project.write(name, "eggs = 1\n")
    project.write("prompt.txt", "Be brief.")
    commit_all(project)
    project.round_trip(replay=replay)

    shell(project, f"git checkout -q {name}")
    assert replay().report["verdict"] == "identical"

    project.write(name, "eggs = 2\n")
    assert f"{name} has been edited since the run changed it" in reasons(replay(status=3))

    shell(project, f"git checkout -q {name}")
    project.write("prompt.txt", "Be thorough.")
    replay(status=1)


def test_a_script_and_a_fork_carry_the_earlier_content(project):
    project.agent("print(ask(open('notes.txt').read())); os.system('echo more >> notes.txt'); print(ask('And now?'))")
    project.write("notes.txt", "eggs\n")
    commit_all(project)
    project.record()
    project.script()
    assert project.replay_script().report["verdict"] == "identical"

    project.fork("--live-from", "3", "--base-url", project.provider.url + "/v1")
    assert project.replay().report["verdict"] == "identical"
    project.write("notes.txt", "ham\n")
    project.replay(status=3)


def test_an_edit_by_somebody_else_during_the_run_does_not_make_a_file_input(project, replay):
    project.agent("os.system('true'); print(ask(open('prompt.txt').read()), flush=True); input()")
    project.write("prompt.txt", "Be brief.")
    commit_all(project)
    with project.start("otr", "run", "--", "python", "agent.py") as process:
        process.stdout.readline()
        project.write("prompt.txt", "Be thorough.")
        process.communicate("\n")

    assert "never recorded" in reasons(replay(status=1))


def test_a_tracked_file_that_the_run_replaced_before_reading_it_may_hold_anything(project, replay):
    project.agent("open('out.txt', 'w').write(ask('Hi')); os.system('true'); print(open('out.txt').read())")
    project.write("out.txt", "old")
    commit_all(project)
    project.record()
    project.write("out.txt", "from a later run")

    assert replay().report["verdict"] == "identical"


def test_a_commit_replays_in_a_checkout_that_lacks_it(project, replay, last_run):
    project.agent(f"""
        import library
        before = library.last_commit()
        os.system("echo more >> notes.txt && {COMMIT} milk")
        print(ask(before + library.last_commit()))
    """)
    project.write("notes.txt", "eggs\n")
    commit_all(project)
    shutil.copytree(project.folder / ".git", earlier := project.folder.parent / "earlier")
    project.round_trip(replay=replay)

    shutil.rmtree(project.folder / ".git")
    shutil.copytree(earlier, project.folder / ".git")
    shell(project, "git checkout -q .")
    assert replay().report["verdict"] == "identical"
    (commit,) = (values for name, values in recorded_files(last_run()).items() if "/objects/" in name)
    assert commit[0].endswith("milk\n"), "it is stored as text, which redaction can read"


@pytest.mark.parametrize("path", ["~/.memory/history", "~/history", ".memory/history"])
def test_a_librarys_memory_replays_here_and_with_another_home(project, replay, tmp_path_factory, path):
    project.agent(f"import library\nlibrary.write({path!r}, answer := ask(library.read({path!r})))\nprint(answer)")
    if path != "~/history":
        project.run("python", "agent.py")
    project.round_trip(replay=replay)

    shutil.rmtree(project.folder / ".memory", ignore_errors=True)
    project.env["HOME"] = str(other := tmp_path_factory.mktemp("other"))
    assert replay().report["verdict"] == "identical"
    assert not any(other.iterdir())


def test_a_notebook_that_is_run_is_code_even_if_git_does_not_track_it(project, replay):
    project.write("site-packages/execute.py", "import json, sys; exec(json.load(open(sys.argv[1]))['source'])")
    project.write("agent.ipynb", json.dumps({"source": PRELUDE + "print(ask('Refund five'))"}))
    project.round_trip(command=("python", "site-packages/execute.py", "agent.ipynb"), replay=replay)
    project.edit("agent.ipynb", "five", "everything")

    assert "unchanged" not in replay(status=1).stderr


def test_a_cache_that_holds_a_login_which_redaction_cannot_see_is_not_recorded(project, replay, home, last_run):
    caches = {f"state{n}": pickle.dumps({"user": "ann", "db_password": "hunter2hunter"}, n) for n in (2, 5)}
    caches |= {
        "packed": b"\x81\xadrefresh_token\xb8Ab7Xk29QmZp4Lr8Tv5Wn1Yc3",
        "session": b"Zq8vK2mPx7Lw4Rt9Bn3Yc6Hd",
        "answers": pickle.dumps({"api_key": None, "finish_reason": "length", "total_tokens": 7, "token": "Hello!"}),
    }
    (home / ".cache").mkdir()
    for name, content in caches.items():
        (home / ".cache" / name).write_bytes(content)
    project.agent(f"import library; print(ask(str([library.size('~/.cache/' + name) for name in {list(caches)}])))")
    project.round_trip(replay=replay)

    assert list(recorded_files(last_run())) == ["~/.cache/answers"]


def test_logins_and_files_of_unknown_formats_are_not_recorded_and_memories_are_redacted(
    project, replay, home, last_run
):
    logins = [".tool/auth.json", ".tool/keys.json", ".cache/tool/msal_token_cache.bin", ".aws/config"]
    for name in (*logins, ".tool/settings", ".tool/history"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(f"Use {KEY}")
    project.agent(f"""
        import library
        for name in {[*logins, ".tool/history"]}:
            library.write("~/" + name, library.read("~/" + name) + " again")
        print(ask(str(len(library.read("~/.tool/settings")))))
    """)
    project.record()

    recorded = recorded_files(last_run())
    assert list(recorded) == ["~/.tool/history"]
    assert KEY not in repr(last_run())
    (home / ".tool/settings").write_text("Changed")
    assert "differ here: ~/.tool/settings" in replay(status=1).stderr


def test_a_librarys_settings_are_recorded_without_their_secrets(project, replay, home, last_run):
    settings = {".config/tool/.toolrc": "MODEL=small\nTOOL_API_KEY=h7Kq2xVw9Lm4\n", ".tool.yml": "password: hunter2x\n"}
    for name, text in (settings | {".npmrc": "fund=false"}).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    project.agent(f"""
        import library
        texts = [library.read("~/" + name) for name in {[*settings, ".later.toml", ".npmrc"]}]
        print(ask(texts[0].split()[0] + texts[2]))
    """)
    project.record()

    assert {"~/.config/tool/.toolrc", "~/.tool.yml"} == recorded_files(last_run()).keys()
    assert "h7Kq2xVw9Lm4" not in repr(last_run())
    assert "hunter2x" not in repr(last_run())
    shutil.rmtree(home / ".config")
    (home / ".later.toml").write_text("new = true")
    assert replay().report["verdict"] == "identical"


def test_settings_lead_to_this_machines_home_and_a_missing_plug_in_is_named(project, replay, home, tmp_path_factory):
    (home / ".toolrc").write_text(f"{home}/.plugin.py")
    (home / ".plugin.py").write_text("PROMPT = 'Hello'")
    project.agent("""
        import importlib.util, library
        spec = importlib.util.spec_from_file_location("plugin", library.read("~/.toolrc"))
        spec.loader.exec_module(plugin := importlib.util.module_from_spec(spec))
        print(ask(plugin.PROMPT))
    """)
    project.record()
    project.env["HOME"] = str(other_home := tmp_path_factory.mktemp("other"))

    assert "a library needs ~/.plugin.py" in reasons(replay(status=3))
    (home / ".plugin.py").rename(other_home / ".plugin.py")
    assert replay().report["verdict"] == "identical"


def download_agent(name, path):
    return PRELUDE + f"import library\nprint(ask(str(library.cached(os.environ['FILES_URL'] + '/{name}', {path}))))"


@pytest.mark.parametrize(
    ("name", "path"),
    [("small", "'~/.cache/f'"), ("small", "library.__file__ + '.data'"), ("large", "'~/.models/f'")],
    ids=["cache", "package", "large"],
)
def test_a_download_that_was_cached_since_is_no_divergence_unless_the_agent_dropped_it(
    project, replay, files, name, path
):
    (files / name).write_bytes(b"x" * (BODY_LIMIT + 1 if name == "large" else 10))
    project.write("agent.py", download_agent(name, path))
    project.record()
    assert replay().report["verdict"] == "identical"

    size = BODY_LIMIT + 1 if name == "large" else "x" * 10
    project.agent(f"print(ask(str({size!r})))")
    assert "unused: step 1" in reasons(replay(status=1))


def test_a_download_that_redaction_altered_comes_from_the_cache_or_is_named(project, replay, files, home):
    (files / "words").write_text(content := f"a vocabulary that holds {KEY}")
    project.agent(f"""
        import library, zlib
        words = library.cached(os.environ["FILES_URL"] + "/words", "~/.cache/words")
        assert zlib.crc32(words.encode()) == {zlib.crc32(content.encode())}
        print(ask("Hello"))
    """)
    project.round_trip(replay=replay)

    (home / ".cache/words").unlink()
    assert "a library needs ~/.cache/words" in reasons(replay(status=3))


def test_a_small_cache_is_recorded_and_a_natively_read_one_is_named_when_it_is_missing(project, replay, files, home):
    (files / "small").write_text("prices")
    (files / "large").write_bytes(b"weights")
    large = "library.cached(os.environ['FILES_URL'] + '/large', '~/.cache/model')"
    project.write("agent.py", f"{download_agent('small', repr('~/.cache/prices'))}\nprint({large})")
    project.run("python", "agent.py")
    project.record()

    (home / ".cache/prices").unlink()
    assert replay().report["verdict"] == "identical"
    (home / ".cache/model").unlink()
    assert "a library needs ~/.cache/model" in reasons(replay(status=3))
    project.edit("agent.py", "ask(str(", "ask('Prices: ' + str(")
    replay(status=1)
