"""A Node agent's standard input and output, and the facts of its machine."""

import json
import os
import pty
import subprocess
import sys


def test_piped_input_and_every_way_to_print(node):
    node.write("node_modules/pino/index.js", "exports.info = (text) => require('fs').writeSync(1, `${text}\\n`);")
    node.agent("""
        import fs from "node:fs";
        import { createInterface } from "node:readline";
        import { promisify } from "node:util";
        import { info } from "pino";
        const first = Buffer.alloc(8);
        fs.writeSync(1, first, 2, fs.readSync(0, first, 2, 4));
        for await (const line of createInterface({ input: process.stdin })) console.log(await ask(line));
        fs.writeFileSync(1, `rest: ${fs.readFileSync(0, "utf8")}\\n`);
        await promisify(fs.write)(1, "written\\n");
        info("logged");
    """)
    node.round_trip(stdin="Hey\nZoë\nGoodbye\n")

    node.edit("agent.mjs", "logged", "logged differently")
    node.edit("agent.mjs", "written", "changed")
    stderr = node.replay(status=1).stderr
    assert "changed" in stderr
    assert "logged" not in stderr


def test_a_session_at_a_terminal_replays_without_one_and_keeps_no_password(node):
    node.agent("""
        import { createInterface } from "node:readline/promises";
        const terminal = createInterface({ input: process.stdin, output: process.stdout });
        const password = await terminal.question("Password: ");
        await fetch(`${URL_BASE}/random`, { headers: { authorization: `Bearer ${password}` } });
        console.log({ isTerminal: process.stdout.isTTY }, await ask(await terminal.question("Question? ")));
        terminal.close();
        process.stdin.setRawMode(true).resume().once("data", (key) => (console.log(`${key}`), process.exit()));
        console.log("Send it?");
    """)
    dialogue = [(b"Password:", b"plum"), (b"plum", b"tree42\r"), (b"Question?", b"My password")]
    dialogue += [(b"My password", b" fails"), (b"fails", b"\r"), (b"Send it?", b"y")]
    keyboard, terminal = pty.openpty()
    command = sys.executable, "-m", "otel_agent_replay", "run", "--", "node", "agent.mjs"
    with subprocess.Popen(command, cwd=node.folder, env=node.env, stdin=terminal, stdout=terminal) as recording:
        shown = b""
        for awaited, typed in dialogue:
            while awaited not in shown:
                shown += os.read(keyboard, 1000)
            os.write(keyboard, typed)
    os.close(keyboard), os.close(terminal)
    assert recording.returncode == 0

    report = node.replay().report
    assert (report["verdict"], report["steps_recorded"]) == ("identical", 5)
    stored = json.dumps(node.sql("select * from spans"))
    assert "tree42" not in stored
    assert "My password fails" in stored


def test_the_machine_is_the_recorded_one(node):
    node.env |= {"TZ": "Asia/Tokyo", "LC_ALL": "de_DE.UTF-8"}
    node.agent("""
        import os from "node:os";
        process.kill(process.pid, 0);
        console.log(await ask(`${process.pid} ${os.hostname()} ${os.freemem()} ${os.uptime()} ${process.env.TZ}`));
        console.log(new Date(0).toLocaleString(), Intl.DateTimeFormat().resolvedOptions().timeZone);
    """)

    def replay_elsewhere():
        node.env |= {"TZ": "America/Lima", "LC_ALL": "C.UTF-8"}
        return node.replay()

    assert "1.1.1970, 09:00:00 Asia/Tokyo" in node.round_trip(replay=replay_elsewhere).stdout
