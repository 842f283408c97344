"""A fault is injected into every hook of the preload."""

import json
import re
import shutil
from pathlib import Path

import pytest

from otel_agent_replay.bridge.variables import PRELOAD

HERE = Path(__file__).parent
# With this `node`, the injector comes before the preload.
FAULTY_NODE = f'#!/bin/sh\nNODE_OPTIONS="-r {HERE / "inject.cjs"} $NODE_OPTIONS" exec {shutil.which("node")} "$@"'
# The hooks on these run only as a process fails or ends, or as it loads an addon.
NOT_REACHED = re.compile(r'"(uncaughtExceptionMonitor|exit|dlopen|execve)"')


def inject(node, **settings):
    """Returns the environment in which hooks fail."""
    node.write("../faulty/node", FAULTY_NODE)
    (node.folder / "../faulty/node").chmod(0o755)
    path = f"{node.folder.parent / 'faulty'}:{node.env['PATH']}"
    return node.env | {"PATH": path, "PRELOAD_DIRECTORY": str(PRELOAD.parent)} | settings


def outcome(node, result):
    """Returns and resets all that the world has seen of a run."""
    effects, hits = node.folder / "effects", node.provider.hits.copy()
    written = effects.read_text()
    effects.unlink()
    node.provider.hits.clear()
    return result.stdout.splitlines(), written.splitlines(), hits


def source_line(site):
    file, number = site.split(":")
    return (PRELOAD.parent / file).read_text().splitlines()[int(number) - 1]


@pytest.mark.slow
def test_a_recorded_agent_does_everything_exactly_once(node):
    shutil.copy(HERE / "everything.mjs", node.folder / "agent.mjs")
    node.provider.hits.clear()
    expected = outcome(node, node.run("node", "agent.mjs", stdin="typed"))

    for first_fault in "01":
        recorded = node.record("--tool", "agent:lookUp", env=inject(node, FIRST_FAULT=first_fault), stdin="typed")
        for actual, wanted in zip(outcome(node, recorded), expected, strict=True):
            assert actual == wanted
    calls = json.loads(re.findall("^calls: (.*)", recorded.stderr, re.MULTILINE)[-1])

    assert len(calls) > 80
    unreached = (source_line(site) for site, count in calls.items() if not count)
    assert "\n".join(line for line in unreached if not NOT_REACHED.search(line)) == ""
    assert "part of this run was not recorded: PreloadError: Error: injected" in recorded.stderr
    assert node.replay(status=3).report["verdict"] == "incomplete"


@pytest.mark.slow
@pytest.mark.node_packages
@pytest.mark.parametrize("name", ["vercel_ai", "langgraph"])
def test_a_frameworks_tools_run_exactly_once(node, name):
    node.copy_agent(f"{name}_agent.mjs")
    recorded = node.record(env=inject(node, FAULTY_FILE="frameworks/", FIRST_FAULT="1"))

    assert len(outcome(node, recorded)[1]) == 1
    assert "Error: injected" in recorded.stderr


@pytest.mark.slow
def test_a_replay_ends_at_a_fault_and_calls_nothing(node):
    node.agent("""
        import { execSync } from "node:child_process";
        import { writeFileSync } from "node:fs";
        for (const action of [() => writeFileSync("a", ""), () => execSync("touch b"), () => ask("Hello")]) {
          try { await action(); } catch { console.log("the agent saw it"); }
        }
    """)
    node.record()

    for file in ("files/binding", "hooks/commands", "network/undici"):
        replayed = node.replay(env=inject(node, FAULTY_FILE=file), status=3)
        assert "Error: injected" in replayed.stderr
        assert replayed.stdout == ""


def test_every_hook_is_guarded():
    """The only other proxies have guarded traps, or stand for a tool's prototype."""
    unguarded = re.compile(r"new Proxy\(|registerHooks\(|prototype\.\w+ = (function|\()")
    files = {file.name for file in PRELOAD.parent.rglob("*.js") if unguarded.search(file.read_text())}

    assert files == {"intercept.js", "environment.js", "tools.js"}
