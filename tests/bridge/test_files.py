"""A Node agent's files: what it reads comes from the recording, and what it writes is compared."""

import shutil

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
fs.writeFileSync(`${temporary}/x`, "fifth");
console.log(temporary, fs.readFileSync(`${temporary}/x`, "utf8"), fs.readdirSync("out"));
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
    for name in ("a.txt", "c.txt", "old/d.txt", "e.txt", "f.txt"):
        node.write(f"inbox/{name}", f"one {name}\ntwo é\n")
    (node.folder / "inbox/b.bin").write_bytes(bytes(range(250, 256)))
    (node.folder / "inbox/link").symlink_to("a.txt")
    write_agent(node, READS)
    unrecorded = node.run("node", "agent.mjs")

    def replay_without_the_files():
        shutil.rmtree(node.folder / "inbox")
        node.write("later.txt", "new")
        return node.replay()

    assert node.round_trip(replay=replay_without_the_files).stdout == unrecorded.stdout


def test_writes_are_read_back_and_compared(node):
    node.write("ledger.txt", "before\n")
    node.write("stale.txt", "")
    write_agent(node, WRITES)
    node.round_trip()

    for old, new in [("second", "2nd"), ("fourth", "4th"), ("0o600", "0o644"), ('fs.unlinkSync("stale.txt");', "")]:
        node.edit("agent.mjs", old, new)
    reasons = " ".join(divergence["reason"] for divergence in node.replay(status=1).report["divergences"])

    assert all(name in reasons for name in ("out/a.txt", "out/b.txt", "out/copy.txt", "stale.txt"))
