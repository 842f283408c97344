"""However a Node agent is started, its modules are known, so that an edit to one makes its tools run."""

import shutil

import pytest

from tests.support.node import NodeProject

ESM = 'import { fee } from "./src/fee-rules.{suffix}";'
COMMONJS = 'const { fee } = require("./src/fee-rules.{suffix}");'
TSX = "node_modules/.bin/tsx"


@pytest.mark.parametrize(
    ("command", "module_type", "suffix"),
    [
        ("node main.js", "commonjs", "js"),
        ("node --experimental-strip-types --no-warnings main.ts", "module", "ts"),
        pytest.param(f"{TSX} main.ts", "commonjs", "ts", marks=pytest.mark.node_packages),
        pytest.param("npm run --silent start", "module", "ts", marks=pytest.mark.node_packages),
    ],
)
def test_a_launcher(node, command, module_type, suffix):
    is_typed = suffix == "ts"
    if "tsx" in command or "npm" in command:
        node.link_packages()
    node.write("package.json", f'{{"type": "{module_type}", "scripts": {{"start": "tsx main.ts"}}}}')
    imports = (ESM if is_typed else COMMONJS).replace("{suffix}", suffix)
    node.write(f"main.{suffix}", f"{imports}\nfee(3).then((amount) => console.log(typeof amount, Math.random()));")
    declaration = (
        "export async function fee(total: number)" if is_typed else "exports.fee = fee;\nasync function fee(total)"
    )
    node.write(f"src/fee-rules.{suffix}", f"{declaration} {{ return total * 2; }}")
    recorded = node.record("--tool", "src.fee-rules:fee", command=command.split())

    moved = NodeProject(node.folder.with_name("elsewhere"), node.provider)
    shutil.move(node.folder, moved.folder)
    replayed = moved.replay()
    assert (replayed.stdout, replayed.report["verdict"]) == (recorded.stdout, "identical")
    assert replayed.report["not_run"] == ["fee"]

    if TSX in command:  # Its socket is no file that native code has written.
        moved.edit(f"src/fee-rules.{suffix}", "total * 2", "total + total * 1")
        assert moved.replay().report["verdict"] == "identical"
        moved.edit(f"src/fee-rules.{suffix}", "total + total * 1", "total * 2")
    moved.edit(f"src/fee-rules.{suffix}", "* 2", "* 3")
    assert moved.replay(status=1).report["divergences"][0]["step"] == 1
