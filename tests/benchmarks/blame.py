"""How often `otr blame` names a planted fault, and at what cost: `python -m tests.benchmarks.blame`.

The real command searches each fault once, against a local stochastic model whose own count of calls is the cost.
The search alone is then simulated with many seeds. tracefork needs Python 3.12, and is left out if uv finds none.
"""

import argparse
import inspect
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.support import faults
from tests.support.project import Project
from tests.support.simulated_blame import simulate

DEFAULT_BUDGET = 300
FAULTS = {f"step {fault.cause} of {fault.steps}": fault for fault in faults.PLANTED} | faults.WITHOUT_ONE_CAUSE
AGENT = """
    import os, sys
    from anthropic import Anthropic
    from faults import converse

    print(converse(Anthropic(base_url=os.environ["PROVIDER_URL"], api_key="dummy"), int(sys.argv[1])))
"""
CHECK = """
    def total_is_right(report):
        assert "The total is right." in report.stdout
"""


def budget_for(fault):
    """So large that the budget does not itself meet the target for calls."""
    return max(DEFAULT_BUDGET, fault.exhaustive_calls)


def grade(fault, step):
    return "undecided" if step is None else "right" if step == fault.cause else "wrong"


def summarize(label, results):
    """`results` has the fault, the step that was named and the calls of each search."""
    for kind, has_cause in (("planted", True), ("without one cause", False)):
        if chosen := [result for result in results if bool(result[0].cause) == has_cause]:
            grades = Counter(grade(fault, step) for fault, step, _ in chosen)
            calls, exhaustive = sum(calls for *_, calls in chosen), sum(fault.exhaustive_calls for fault, *_ in chosen)
            counts = ", ".join(f"{grades[name]} {name}" for name in ("right", "wrong", "undecided"))
            print(f"{label}, {kind}: {counts}; {calls:,} calls, {calls / exhaustive:.1%} of {exhaustive:,}", flush=True)


def with_otr(name, fault, seed):
    with tempfile.TemporaryDirectory() as folder, faults.serve(fault, seed) as model:
        project = Project(folder, model)
        project.env.pop("PYTHONDONTWRITEBYTECODE", None)
        project.write("faults.py", inspect.getsource(faults.converse))
        project.write("agent.py", AGENT)
        project.write("checks.py", CHECK)
        model.is_unlucky = True
        project.record(command=("python", "agent.py", fault.steps))
        model.is_unlucky, model.calls = False, 0
        flags = "--check", "checks:total_is_right", "--base-url", model.url, "--budget", budget_for(fault), "--json"
        blame = json.loads(project.otr("blame", "--last", *flags, status=None, timeout=3600).stdout)
    assert blame["calls"] == model.calls <= budget_for(fault) and not any(row["unfinished"] for row in blame["steps"])
    step = blame["step"] and [row["step"] for row in blame["steps"]].index(blame["step"]) + 1
    rates = f"{fault.failure_rate(fault.cause):.0%} to {fault.failure_rate(fault.cause + 1):.0%}" if fault.cause else ""
    print(f"  {name:<22}{rates:<14}{grade(fault, step):<11}{model.calls:>5} of {fault.exhaustive_calls:,}", flush=True)
    return fault, step, model.calls


def measure_otr(_):
    summarize("otr blame", [with_otr(name, fault, seed) for seed, (name, fault) in enumerate(FAULTS.items())])


def measure_tracefork(options):
    uv = Path(sys.executable).with_name("uv")
    with tempfile.TemporaryDirectory() as folder:
        if subprocess.run([uv, "venv", "-q", "--no-python-downloads", "-p", options.peer_python, folder]).returncode:
            print("tracefork is left out. Name a Python 3.12 or later with --peer-python.")
            return
        subprocess.run([uv, "pip", "install", "-q", "-p", folder, "tracefork==1.0.0"], check=True)
        command = [f"{folder}/bin/python", "-c", "from tests.benchmarks.tracefork_peer import rank_all; rank_all()"]
        rows = json.loads(subprocess.run(command, env={}, check=True, stdout=subprocess.PIPE).stdout)
    for reading in ("top", "last responsible"):
        results = [(fault, row[reading], row["calls"]) for fault, row in zip(FAULTS.values(), rows, strict=True)]
        summarize(f"tracefork's {reading} step", results)


def measure_simulated(options):
    for label, budget_of in (("Simulated", budget_for), ("Simulated, default budget", lambda _: DEFAULT_BUDGET)):
        results = []
        for number, fault in enumerate(FAULTS.values()):
            rates = [fault.failure_rate(step) for step in range(1, fault.steps + 1)]
            for seed in range(number * options.seeds, (number + 1) * options.seeds):
                conclusion, calls = simulate(rates, seed, budget_of(fault))
                results.append((fault, conclusion.suspect + 1 if conclusion.ending == "decided" else None, calls))
        summarize(label, results)


def main():
    parts = {"otr": measure_otr, "tracefork": measure_tracefork, "simulated": measure_simulated}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--seeds", type=int, default=20, help="simulated searches of each fault")
    parser.add_argument("--peer-python", default=">=3.12", help="for tracefork")
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        parts[name](options)


if __name__ == "__main__":
    main()
