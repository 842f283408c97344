"""What recording and replaying cost, beside reeltime in the same run: `python -m tests.benchmarks.recording`.

Contenders take turns, and each figure is the median of its rounds, so that a noisy moment hits all alike.
"""

import argparse
import shutil
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from tests.support.judge import PROGRAMS
from tests.support.project import Project
from tests.support.provider import Provider

RECORDERS = {"plain": (), "otr": ("otr", "run", "--"), "reeltime": ("tape", "run")}
REPLAYERS = {"otr": ("otr", "replay", "--last"), "reeltime": ("tape", "replay")}

CALLS = """
    import os, resource, sys, time
    from openai import OpenAI
    count, prefix = int(sys.argv[1]), sys.argv[2]
    client = OpenAI(base_url=os.environ["PROVIDER_URL"] + prefix + "/v1", api_key="dummy")
    # A clock that neither recorder answers from its recording.
    now, peaks = lambda: time.clock_gettime(time.CLOCK_MONOTONIC), []
    for number in range(-2, count):
        if number == 0:  # The SDK loads its types during the first calls.
            started = now()
        messages = [{"role": "user", "content": f"Question {number}"}]
        client.chat.completions.create(model="gpt-4o-mini", messages=messages)
        if number + 1 in (count // 10, count):
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    print("measured", (now() - started) / count * 1000, peaks[0], peaks[-1], file=sys.stderr)
"""

ROWS = """
    import sqlite3, time
    numbers = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 100000)"
    started = time.process_time()
    for row in sqlite3.connect(":memory:").execute(f"{numbers} select i, 'customer ' || i, i * 1.5 from n"):
        pass
    print((time.process_time() - started) * 1000)
"""


def in_turns(contenders, rounds, measure):
    figures = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, words in contenders.items():
            figures[name].append(measure(words))
            print(".", end="", file=sys.stderr, flush=True)
    print(file=sys.stderr)
    return {name: median(values) for name, values in figures.items()}


def milliseconds(project, *command):
    started = time.perf_counter()
    project.run(*command, timeout=900)
    return (time.perf_counter() - started) * 1000


def measured(project, *command):
    """Milliseconds a step, then peak megabytes after a tenth of the calls and after all."""
    line = next(line for line in project.run(*command, timeout=900).stderr.splitlines() if line.startswith("measured"))
    return [float(word) for word in line.split()[1:]]


def a_few_calls(agent):
    print(file=agent.stdin, flush=True)
    return float(agent.stdout.readline())


def call_overhead(project, options):
    """A machine's speed can drift by more than a recorder adds, so all three run at once, and take short turns."""
    shutil.copy(PROGRAMS / "timed_calls.py", project.folder)
    with ExitStack() as stack:
        agents = [
            stack.enter_context(project.start(*words, "python", "timed_calls.py")) for words in RECORDERS.values()
        ]
        _, *turns = ([a_few_calls(agent) for agent in agents] for _ in range(20 * options.rounds))
        for agent in agents:
            agent.communicate()
    ours, theirs = (median(turn[at] - turn[0] for turn in turns) for at in (1, 2))
    print(f"A call with a 20 KB prompt takes {median(turn[0] for turn in turns):.2f} ms.")
    print(f"  otr adds {ours:.2f} ms, reeltime {theirs:.2f} ms: a ratio of {ours / theirs:.2f}.")


def start_overhead(project, options):
    project.write("empty.py", "")
    each = in_turns(RECORDERS, options.rounds, lambda words: milliseconds(project, *words, "python", "empty.py"))
    ours, theirs = (each[name] - each["plain"] for name in ("otr", "reeltime"))
    print(f"To a start, otr adds {ours:.0f} ms, reeltime {theirs:.0f} ms.")
    code = "import time; start = time.perf_counter(); import {}; print((time.perf_counter() - start) * 1000)"
    packages = {"otr": "otel_agent_replay", "reeltime": "reeltime"}
    each = in_turns(packages, options.rounds, lambda name: float(project.run("python", "-c", code.format(name)).stdout))
    print(f"The import takes {each['otr']:.1f} ms, and reeltime's {each['reeltime']:.1f} ms.")


def query_rows(project, options):
    project.write("rows.py", ROWS)
    contenders = {name: RECORDERS[name] for name in ("plain", "otr")}  # reeltime does not record SQL.
    each = in_turns(contenders, options.rounds, lambda words: float(project.run(*words, "python", "rows.py").stdout))
    print(f"Iterating 100,000 rows takes {each['plain']:.0f} ms of CPU, and {each['otr']:.0f} ms when recorded.")
    print(f"  That is {each['otr'] / each['plain']:.1f} times as much (target: 5).")


def long_runs(project, options):
    project.write("calls.py", CALLS)
    for count in (options.calls // 10, options.calls):
        for name, replayer in REPLAYERS.items():
            _, early, late = measured(project, *RECORDERS[name], "python", "calls.py", count, "")
            started = time.perf_counter()
            step = measured(project, *replayer)[0]
            whole = (time.perf_counter() - started) * 1000 / count
            print(
                f"{count:>6} calls, {name:<8}: recording peaks at {early:.1f} MB after a tenth and {late:.1f} MB at "
                f"the end; a replayed step takes {step:.2f} ms, or {whole:.2f} ms of the whole command."
            )


def slow_model(project, _):
    project.write("calls.py", CALLS)
    for name, replayer in REPLAYERS.items():
        live = measured(project, *RECORDERS[name], "python", "calls.py", 10, "/slow/1")[0]
        step = median(measured(project, *replayer)[0] for _ in range(3))
        print(f"A model that takes 1 s, {name:<8}: a replayed step takes {step:.2f} ms, {1 - step / live:.2%} faster.")


def main():
    benchmarks = {job.__name__: job for job in (call_overhead, start_overhead, query_rows, long_runs, slow_model)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--calls", type=int, default=10_000, help="in the longest run; at least 100")
    parser.add_argument("--only", nargs="+", choices=benchmarks)
    options = parser.parse_args()
    for name in options.only or benchmarks:
        with tempfile.TemporaryDirectory() as folder, Provider() as provider:
            threading.Thread(target=provider.serve_forever, daemon=True).start()
            project = Project(Path(folder), provider)
            project.env.pop("PYTHONDONTWRITEBYTECODE", None)
            benchmarks[name](project, options)
            provider.shutdown()


if __name__ == "__main__":
    main()
