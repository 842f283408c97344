"""What recording adds to a Node agent's calls: `python -m tests.benchmarks.node`.

One client runs plainly and under `otr run` in turn. It uses `fetch`, and warms up before it measures.
"""

import argparse
import json
import socket
import statistics
import tempfile
import threading
from pathlib import Path

from tests.support.project import Project
from tests.support.provider import Provider

ROUNDS, WARM_UP_CALLS, STREAMS = 5, 100, 10
CLIENT = """
    const [url, ...counts] = process.argv.slice(2);
    const [warmUpCalls, calls, streams] = counts.map(Number);
    const messages = [{ role: "user", content: "Where is it? ".repeat(315) }];
    const headers = { "Content-Type": "application/json" };
    const request = { method: "POST", headers, body: JSON.stringify({ model: "gpt-4o-mini", messages }) };

    async function call() {
      const started = performance.now();
      if (!(await (await fetch(`${url}/v1/chat/completions`, request)).json()).choices) throw new Error("no answer");
      return performance.now() - started;
    }

    async function firstChunk() {
      await call(); // It opens the connection.
      const started = performance.now();
      const reader = (await fetch(`${url}/events`)).body.getReader();
      if ((await reader.read()).done) throw new Error("no event");
      const elapsed = performance.now() - started;
      await reader.cancel();
      return elapsed;
    }

    async function repeat(measure, count) {
      const times = [];
      while (times.length < count) times.push(await measure());
      return times;
    }

    await repeat(call, warmUpCalls);
    const before = process.cpuUsage();
    const times = { "call of 4 KB": await repeat(call, calls) };
    const { user, system } = process.cpuUsage(before);
    times["call's CPU, in the agent"] = [(user + system) / 1000 / calls];
    times["stream's first chunk"] = await repeat(firstChunk, streams);
    console.log(JSON.stringify(times));
"""


def measure(project, url, calls):
    """`project` must have no runs yet."""
    project.write("client.mjs", CLIENT)
    counts = WARM_UP_CALLS, max(1, calls // ROUNDS), STREAMS
    command = ["node", "client.mjs", url, *map(str, counts)]
    rounds = [(project.run(*command), project.record(command=command, timeout=900)) for _ in range(ROUNDS)]
    plain, recorded = ([json.loads(result.stdout) for result in results] for results in zip(*rounds, strict=True))
    for name in plain[0]:
        direct, with_otr = ([time for each in side for time in each[name]] for side in (plain, recorded))
        median, mean = (average(with_otr) - average(direct) for average in (statistics.median, statistics.mean))
        print(f"A Node {name}: {statistics.median(direct):.2f} ms directly; otr {median:+.2f} ms (mean {mean:+.2f} ms)")
    [row] = project.sql("select count(*) as calls from model_calls")
    assert row["calls"] == ROUNDS * sum(counts), "otr must have recorded every call"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Provider() as provider:
        provider.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        measure(Project(Path(name, "project"), provider), provider.url, options.calls)


if __name__ == "__main__":
    main()
