import json
import os
import sys


def test_doctor_says_what_is_captured_and_isolated(project, tmp_path):
    project.run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    project.write("libraries/httpx.py", "'A version with no transports.'")
    project.write("libraries/pika.py", "")
    project.write("libraries/uvloop.py", "class Loop:\n    create_task = subprocess_exec = subprocess_shell = print")
    project.env |= {"PYTHONPATH": str(project.folder / "libraries"), "PATH": project.env["PATH"].split(os.pathsep)[0]}
    python = ("--python", tmp_path / "bare/bin/python")

    found = {item["name"]: item for item in json.loads(project.otr("doctor", *python, "--json").stdout)}

    assert [found[name]["topic"] for name in ("uvloop", "httpx", "pika")] == [
        "captured",
        "not captured",
        "not captured",
    ]
    assert "does not fit" in found["httpx"]["detail"]
    assert "aiohttp" not in found
    assert (found["guard"]["is_fine"], found["kernel"]["is_fine"]) == (True, False)
    assert "bubblewrap (bwrap) is not on PATH" in project.otr("doctor", *python).stdout
    assert "was not found" in project.otr("doctor", "--python", "nowhere/python", status=2).stderr
    assert not project.store.exists()
