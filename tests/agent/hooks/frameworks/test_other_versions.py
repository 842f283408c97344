"""A framework that has changed since its hook was written."""

import json
import re
import sys
from pathlib import Path


def test_a_hook_that_does_not_fit_says_so_once_and_the_agent_runs_on(project):
    project.write("smolagents/__init__.py", "")
    project.write("smolagents/tools.py", "class RenamedTool: ...")
    project.write("strands/__init__.py", "")
    project.write("strands/tools/__init__.py", "")
    project.write(
        "strands/tools/decorator.py",
        """
        class DecoratedFunctionTool:
            def stream(self, request):
                return request.upper()
        """,
    )
    project.agent("""
        import smolagents.tools
        from strands.tools.decorator import DecoratedFunctionTool

        print([DecoratedFunctionTool().stream(word) for word in ("one", "two")], ask("Hello."))
    """)

    recorded, replayed = project.record(), project.replay()

    warnings = [line for line in recorded.stderr.splitlines() if "does not fit" in line]
    assert len(warnings) == 2 and "smolagents" in warnings[0] and "strands" in warnings[1]
    assert recorded.stdout.startswith("['ONE', 'TWO'] Refund")
    assert (replayed.stdout, replayed.report["verdict"]) == (recorded.stdout, "identical")


def test_a_release_that_lacks_a_hooked_module_says_so_also_to_the_doctor(project, tmp_path):
    project.run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    project.write("pydantic_ai/__init__.py", "from . import agent")
    project.write("pydantic_ai/agent.py", "class Agent:\n    def iter(self): ...")
    project.write("agents/__init__.py", "'The project has a package of this name.'")
    project.agent("import agents, pydantic_ai")

    [warning] = [line for line in project.record().stderr.splitlines() if "warning" in line]
    findings = json.loads(project.otr("doctor", "--python", tmp_path / "bare/bin/python", "--json").stdout)

    assert "this release has no pydantic_ai.toolsets.function" in warning
    [finding] = [finding for finding in findings if finding["name"] == "pydantic_ai"]
    assert finding["topic"] == "not captured" and "pydantic_ai.toolsets.function" in finding["detail"]


def test_the_manual_gives_the_versions_that_are_tested():
    root = Path(__file__).parents[4]
    cases = list(root.glob("tests/real/cases/*/requirements.txt"))
    files = [root / "tests/requirements.txt", *root.glob("tests/stacks/requirements/*.txt"), *cases]
    files.remove(root / "tests/stacks/requirements/exports.txt")  # Phoenix's server needs SDKs that no agent uses.
    pins = {file: set(re.sub(r"\[.*\]", "", file.read_text()).split()) for file in files}
    pinned = set().union(*pins.values())
    section = (root / "docs/captured.md").read_text(encoding="utf-8").partition("## Tested versions")[2]
    rows = re.findall(r"^\| `([\w-]+)` \| ([\d., ]+) \|", section, re.MULTILINE)

    assert len(rows) > 10
    for package, versions in rows:
        tested = {pin for pin in pinned if pin.startswith(f"{package}==")}
        assert {f"{package}=={version}" for version in versions.split(", ")} == tested
    for file in cases:
        assert {pin.partition("==")[0] for pin in pins[file]} & (dict(rows).keys() - {"openai"}), file
