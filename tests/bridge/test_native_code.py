"""What native code writes for a Node agent is not recorded, so an edit that drops it must not pass."""

import pytest


@pytest.mark.parametrize(
    "load", ['await import("node:sqlite")', 'require("node:sqlite")', 'process.getBuiltinModule("node:sqlite")']
)
def test_a_dropped_write_to_sqlite(node, load):
    node.env["NODE_NO_WARNINGS"] = "1"
    node.agent(f"""
        import {{ createRequire }} from "node:module";
        const require = createRequire(import.meta.url);
        const {{ DatabaseSync }} = {load};
        const save = () => new DatabaseSync("notes.db").exec("create table notes(text)");
        save();
        await ask("Hello");
    """)
    node.record()
    node.edit("agent.mjs", "save();", "")

    assert "native code may have written notes.db only in the recording" in node.replay(status=3).stderr
