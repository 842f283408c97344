"""A Node agent's files: what it reads comes from the recording, and what it writes is compared."""

import json
import shutil

import pytest

from tests.support import hosts

IMPORTS = """
import fs from "node:fs";
import fsp from "node:fs/promises";
import { pipeline } from "node:stream/promises";
import { promisify } from "node:util";
const show = async (action) => {
  try { console.log(await action()); } catch (error) { console.log(error.message, { ...error }); }
};
"""

READS = """
await show(() => fs.readFileSync("inbox/a.txt", "utf8"));
await show(() => fs.readFileSync(new URL("inbox/b.bin", import.meta.url)));
await show(() => promisify(fs.readFile)("inbox/c.txt", "utf8"));
await show(() => fsp.readFile("inbox/old/d.txt", "latin1"));
await show(async () => (await fs.createReadStream("inbox/e.txt", { start: 1 }).toArray()).join());
await show(async () => { for await (const line of (await fsp.open("inbox/f.txt")).readLines()) console.log(line); });
await show(() => fsp.readFile("later.txt"));
await show(() => [fs.existsSync("inbox/a.txt"), fs.existsSync("later.txt")]);
await show(() => fsp.access("later.txt"));
await show(() => [fs.statSync("inbox/a.txt").mtimeMs, fs.statSync("later.txt", { throwIfNoEntry: false })]);
await show(async () => (await fsp.lstat("inbox/link", { bigint: true })).mtimeNs);
await show(() => fs.readdirSync("inbox", { recursive: true }));
for (const entry of await fsp.readdir("inbox", { withFileTypes: true })) console.log(entry);
await show(async () => [fs.readlinkSync("inbox/link"), fs.realpathSync("inbox/link")]);
await show(() => fsp.realpath("inbox/link"));
await show(() => fs.fstatSync(fs.openSync("inbox/a.txt")).mtimeMs);
await show(async () => (await fs.openAsBlob("inbox/g.txt")).text());
await show(() => fs.opendirSync("later.txt"));
await show(async () => (await promisify(fs.opendir)("inbox/old")).readSync());
const found = await Array.fromAsync(await fsp.opendir("inbox", { recursive: true }));
console.log(found.map((entry) => [entry.parentPath, entry.name, entry.isDirectory()]).sort());
console.log(fs.globSync("inbox/**/d.*"));
process.chdir("inbox/old");
console.log(process.cwd(), fs.readFileSync("d.txt", "utf8"));
"""

WRITES = """
await show(() => fs.mkdirSync("out/deep", { recursive: true }));
await show(() => fs.mkdirSync("out"));
fs.writeFileSync("out/a.txt", "first é\\n");
await fsp.appendFile("out/a.txt", "second\\n");
await promisify(fs.appendFile)("ledger.txt", Buffer.from("third\\n"));
await show(() => fsp.writeFile("out/a.txt", "never", { flag: "wx" }));
const handle = await fsp.open("out/b.txt", "w+");
await handle.writev([Buffer.from("fourth "), Buffer.from("and more")]);
await handle.write("F", 0);
await handle.truncate(10);
await handle.close();
await pipeline(fs.createReadStream("out/a.txt"), fs.createWriteStream("out/c.txt"));
await fsp.rename("out/c.txt", "out/deep/c.txt");
fs.copyFileSync("ledger.txt", "out/copy.txt");
fs.chmodSync("out/copy.txt", 0o600);
fs.unlinkSync("stale.txt");
await show(() => fsp.unlink("stale.txt"));
const temporary = await fsp.mkdtemp("out/tmp-");
fs.writeFileSync(`${temporary}/x`, "fifth", { mode: 0o600 });
console.log(temporary, fs.readFileSync(`${temporary}/x`, "utf8"), fs.readdirSync("out"));
fs.cpSync("out/deep", "copies/one", { recursive: true });
await fsp.cp("copies/one", "copies/two", { recursive: true });
fs.writeFileSync("out/made.mjs", "export default 6");
console.log((await import("./out/made.mjs")).default, fs.readFileSync("copies/two/c.txt", "utf8"));
await fsp.rm(temporary, { recursive: true });
for (const name of ["a", "b", "deep/c", "copy"]) console.log(fs.readFileSync(`out/${name}.txt`, "utf8"));
"""


def write_agent(node, code):
    node.agent(IMPORTS + code)


def commit(node, *files):
    node.run("git", "init", "-q")
    node.run("git", "add", *files)
    node.run("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-qm", "Start")


def test_input_comes_from_the_recording_in_every_form(node):
    for name in ("a.txt", "c.txt", "old/d.txt", "e.txt", "f.txt", "g.txt"):
        node.write(f"inbox/{name}", f"one {name}\ntwo é\n")
    (node.folder / "inbox/b.bin").write_bytes(bytes(range(250, 256)))
    (node.folder / "inbox/link").symlink_to("a.txt")
    write_agent(node, READS)
    unrecorded = node.run("node", "agent.mjs")

    def replay_without_the_files():
        shutil.rmtree(node.folder / "inbox")
        node.write("later.txt", "new")
        return node.replay(preexec_fn=hosts.without_namespaces)

    assert node.round_trip(replay=replay_without_the_files).stdout == unrecorded.stdout


def record_writes(node):
    """Returns the output, with the files put back as they were before."""
    node.write("ledger.txt", "before\n")
    node.write("stale.txt", "")
    write_agent(node, WRITES)
    recorded = node.record()
    node.write("stale.txt", "")
    for name in ("out", "copies"):
        shutil.rmtree(node.folder / name)
    return recorded.stdout


def test_writes_are_read_back_without_overlays(node, landlock):
    recorded = record_writes(node)
    replayed = node.replay(preexec_fn=hosts.without_namespaces)

    assert "no overlays" in replayed.report["stays_open"]
    assert (replayed.stdout, replayed.report["verdict"]) == (recorded, "identical")


def test_writes_are_read_back_under_bubblewrap_and_compared(node, bubblewrap):
    recorded = record_writes(node)
    assert node.replay().stdout == recorded

    for old, new in [("second", "2nd"), ("fourth", "4th"), ("0o600", "0o644"), ('fs.unlinkSync("stale.txt");', "")]:
        node.edit("agent.mjs", old, new)
    reasons = " ".join(divergence["reason"] for divergence in node.replay(status=1).report["divergences"])

    assert all(name in reasons for name in ("out/a.txt", "out/b.txt", "out/copy.txt", "/x", "stale.txt"))


def test_tracked_files_are_code_unless_the_run_changes_them(node):
    node.write("template.txt", "Say hello")
    node.write("notes.txt", "one")
    write_agent(
        node,
        """
        const notes = fs.readFileSync("notes.txt", "utf8");
        fs.writeFileSync("notes.txt", `${notes} two`);
        console.log(notes, await ask(await fsp.readFile("template.txt", "utf8")));
    """,
    )
    commit(node, ".")
    node.round_trip()
    node.edit("template.txt", "hello", "goodbye")

    assert "Say goodbye" in node.replay(status=1).stderr


def test_a_write_keeps_its_place_among_effects_and_a_librarys_cache_does_not_count(node):
    node.write(
        "node_modules/store/index.js",
        """
        const fs = require("node:fs");
        exports.save = (text) => {
          fs.createWriteStream("store.cache").end(text);
          const draft = `saved.txt.${process.hrtime.bigint()}`;
          fs.writeFile(draft, text, () => fs.rename(draft, "saved.txt", () => {}));
        };
    """,
    )
    write, post = 'await fsp.appendFile("ledger.txt", "paid");', 'await get("/refunds", { amount: 1 });'
    save = 'import { save } from "store"; save("%s");'
    write_agent(node, write + post + save % "one")
    node.record()
    write_agent(node, post + write + save % "two")

    reasons = [divergence["reason"] for divergence in node.replay(status=1).report["divergences"]]
    assert sorted(reason.partition(":")[0] for reason in reasons) == [
        "out of order",
        "the change to saved.txt differs from the recording",
    ]


@pytest.mark.slow
def test_concurrent_work_keeps_its_order_and_secrets_are_not_stored(node):
    secret = "kx81Jq0ZpW3vNd7LmT5r"
    node.write("credentials.json", json.dumps({"password": secret, "user": "only-in-the-file"}))
    for number in range(8):
        node.write(f"data/{number}", "x" * 10 ** (number % 4 * 2))
    write_agent(
        node,
        """
        await Promise.all([...Array(8).keys()].map(async (number) => {
          console.log(number, (await fsp.readFile(`data/${number}`)).length);
          if (number % 2) console.log(number, await get("/jitter/random"));
          await fsp.appendFile("done.txt", String(number));
          console.log(number);
        }));
        fs.writeFileSync("copy.txt", JSON.parse(fs.readFileSync("credentials.json")).password);
    """,
    )
    node.round_trip()

    script = node.script()
    assert "done.txt" in script
    assert secret not in script and "only-in-the-file" not in script


def test_reads_of_a_packages_own_files_keep_their_order_and_are_not_stored(node):
    for number in range(4):
        node.write(f"node_modules/skills/{number}.md", f"only-in-skill-{number}")
    write_agent(
        node,
        """
        await Promise.all([0, 1, 2, 3].map(async (number) => {
          await fsp.readFile(`node_modules/skills/${number}.md`);
          console.log(number);
        }));
        await get("/random");
    """,
    )
    recorded = node.record()
    # Unless its turn is enforced, the first to end now ends last.
    node.write(f"node_modules/skills/{recorded.stdout.split()[0]}.md", "x" * 2**23)

    assert node.replay().stdout == recorded.stdout
    assert "only-in-skill" not in node.script()
