"""Runs a minute, when many recordings of one agent replay as a suite: `python -m tests.benchmarks.suites`.

Beside it, runs are replayed a command at a time, by otr and by reeltime, which has no suites. All get the same
number of cores, and each time is that of whole commands.
"""

import argparse
import json
import os
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.project import Project
from tests.support.provider import Provider

# A worker that handles each ticket as a run: two calls through the OpenAI SDK, and a tool between them.
AGENT = """
    import json, os, sys, urllib.request
    import otel_agent_replay as otr
    from openai import OpenAI

    client = OpenAI(base_url=os.environ["PROVIDER_URL"] + "/v1", api_key="dummy")

    def ask(messages):
        return client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message.content

    @otr.tool
    def refund(ticket):
        with urllib.request.urlopen(os.environ["PROVIDER_URL"] + "/refunds", b"{}") as reply:
            return json.load(reply)

    @otr.agent
    def handle(ticket):
        messages = [{"role": "user", "content": f"Ticket {ticket}: my parcel never came."}]
        messages.append({"role": "assistant", "content": ask(messages)})
        return ask([*messages, {"role": "user", "content": json.dumps(refund(ticket))}])

    for ticket in sys.argv[1:]:
        print(handle(ticket))
"""


def timed(name, count, work, *arguments):
    began = time.perf_counter()
    note = work(*arguments) or ""
    print(f"  {name:<46}{count / (time.perf_counter() - began) * 60:7,.0f} runs a minute{note}", flush=True)


def as_suite(project, runs, jobs, verdict="identical"):
    where = f"run_id in (select run_id from runs order by started_at limit {runs})"
    report = project.folder.parent / "report.json"
    project.run("otr", "replay", "--where", where, "--jobs", jobs, "--report", report, status=None, timeout=3600)
    reports = json.loads(report.read_text())
    assert [report["verdict"] for report in reports] == [verdict] * runs, reports[0]
    return f", under {reports[0]['isolation']} isolation"


def one_by_one(project, commands, jobs):
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(lambda command: project.run(*command), commands))


def of_one_worker(project, runs, jobs):
    project.record(command=("python", "agent.py", *range(runs)), timeout=3600)
    print(f"Runs that one process recorded, {jobs} at a time")
    for count in (runs // 10, runs):
        timed(f"otr, a suite of {count:,}", count, as_suite, project, count, jobs)
    project.edit("agent.py", "never came", "is late")
    timed(f"otr, a suite of {runs:,} after an edit fails all", runs, as_suite, project, runs, jobs, "diverged")


def of_commands(project, runs, jobs):
    one_by_one(project, [("otr", "run", "--", "python", "agent.py", ticket) for ticket in range(runs)], jobs)
    for ticket in range(runs):
        project.run("tape", "run", "python", "agent.py", ticket)
    ours = [("otr", "replay", "--trace-id", run["trace_id"]) for run in project.sql("select trace_id from runs")]
    tapes = json.loads(project.run("tape", "ls", "--json", "-n", runs).stdout)
    theirs = [("tape", "replay", run["run_id"]) for run in tapes]
    assert len(ours) == len(theirs) == runs
    print(f"Runs that were a command each, {jobs} at a time")
    timed(f"otr, a suite of {runs:,}", runs, as_suite, project, runs, jobs)
    timed("otr, a command for each", runs, one_by_one, project, ours, jobs)
    timed("reeltime, a command for each", runs, one_by_one, project, theirs, jobs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="of one process; at least 10")
    parser.add_argument("--commands", type=int, default=50, help="runs that are a command each")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    for measure, runs in ((of_one_worker, options.runs), (of_commands, options.commands)):
        with tempfile.TemporaryDirectory() as scratch, Provider() as provider:
            threading.Thread(target=provider.serve_forever, daemon=True).start()
            (folder := Path(scratch, "project")).mkdir()
            project = Project(folder, provider)
            project.env.pop("PYTHONDONTWRITEBYTECODE", None)
            project.write("agent.py", AGENT)
            measure(project, runs, options.jobs)
            provider.shutdown()


if __name__ == "__main__":
    main()
