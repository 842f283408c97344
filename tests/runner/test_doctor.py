import json
import os
import sys

from tests.support import hosts


def test_doctor_says_what_is_captured_and_isolated(project, landlock, tmp_path):
    project.run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    project.write("libraries/httpx.py", "'A version with no transports.'")
    project.write("libraries/pika.py", "")
    methods = "create_task subprocess_exec subprocess_shell "
    methods += "create_connection create_unix_connection getaddrinfo start_tls"
    project.write("libraries/uvloop.py", f"class Loop:\n    {methods.replace(' ', ' = ')} = print")
    project.env |= {"PYTHONPATH": str(project.folder / "libraries"), "PATH": project.env["PATH"].split(os.pathsep)[0]}
    python = ("--python", tmp_path / "bare/bin/python")

    checks = {item["name"]: item for item in json.loads(project.otr("doctor", *python, "--json").stdout)}

    assert [checks[name]["topic"] for name in ("uvloop", "httpx", "pika")] == [
        "captured",
        "not captured",
        "not captured",
    ]
    assert "does not fit" in checks["httpx"]["detail"]
    assert "aiohttp" not in checks
    assert [checks[name]["is_fine"] for name in ("guard", "bubblewrap", "Landlock", "kernel")] == [
        True,
        False,
        True,
        True,
    ]
    assert "by Landlock" in checks["kernel"]["detail"]
    printed = project.otr("doctor", *python, preexec_fn=hosts.without_landlock).stdout
    assert "bwrap is not on PATH" in printed
    assert "a replay needs --isolation guard" in printed
    assert "was not found" in project.otr("doctor", "--python", "nowhere/python", status=2).stderr
    assert not project.store.exists()
