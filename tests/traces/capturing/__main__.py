import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import captures
from tests.traces import capturing
from tests.traces.capturing.cases import CASES
from tests.traces.capturing.servers import FaultyProvider, Sink, serving

HERE = Path(__file__).parent
UV = Path(sys.executable).with_name("uv")
NOTABLE = ("anthropic", "google-genai", "lang", "mlflow", "openai", "openinference", "opentelemetry-", "traceloop")
NOTABLE += ("autogen", "botocore", "litellm", "logfire", "monocle", "openlit")


def build(environment, python, folder):
    place = folder / environment
    if not place.exists():
        subprocess.run([UV, "venv", "--quiet", "--python", python, place], check=True)
        pins = HERE / "requirements" / f"{environment}.txt"
        subprocess.run([UV, "pip", "install", "--quiet", "--python", place, "--requirement", pins], check=True)
    return place / "bin" / "python"


def variables(provider, sink, folder):
    """All that the agent is given: every address is local, and no SDK reports home."""
    return {
        "HOME": str(folder),
        "PYTHONUTF8": "1",
        "PROVIDER_URL": provider.url,
        "EFFECTS_FILE": "effects.txt",
        "OTEL_SERVICE_NAME": "refund-agent",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{sink.url}/v1/traces",
        "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": f"{sink.url}/v1/logs",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "AWS_EC2_METADATA_DISABLED": "true",
        "PYDANTIC_AI_NO_VERSION_CHECK": "1",
        "LITELLM_LOCAL_MODEL_COST_MAP": "true",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "true",
        "LANGFUSE_BASE_URL": sink.url,
        "LANGFUSE_PUBLIC_KEY": "dummy",
        "LANGFUSE_SECRET_KEY": "dummy",
        "MLFLOW_TRACKING_URI": sink.url,
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
    }


def capture(name, case, python, folder):
    with serving(FaultyProvider(case.faults)) as provider, serving(Sink()) as sink:
        command = [python, "instrumenting.py", case.program, *case.setups]
        env = variables(provider, sink, folder) | case.env
        ran = subprocess.run(command, cwd=folder / "app", env=env, capture_output=True, encoding="utf-8", timeout=180)
    if not sink.bodies["traces"] or bool(ran.returncode) != case.crashes:
        sys.exit(f"{name} did not run as planned:\n{ran.stderr}")

    target = captures.FOLDER / name
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    for signal, bodies in sink.bodies.items():
        for number, body in enumerate(bodies, 1):
            (target / f"{signal}-{number}.pb").write_bytes(body)
    spans = sorted(captures.load(name)[0], key=lambda span: span.start_ns)
    pins = (HERE / "requirements" / f"{case.environment}.txt").read_text().split()
    calls = [entry["reply"] for entry in provider.log if "tool_calls" in entry["reply"]]
    truth = {
        "packages": dict(pin.split("==") for pin in pins if pin.startswith(NOTABLE)),
        "setup": {"venv": case.environment, "program": case.program, "instrumentors": case.setups, "env": case.env},
        "trace_ids": list(dict.fromkeys(span.trace_id for span in spans)),
        "model_statuses": provider.model_statuses,
        "model_calls": calls,
        "embedding_calls": sum("embeddings" in entry["api"] for entry in provider.log),
        "tool_runs": [asked["name"] for call in calls for asked in call["tool_calls"]],
        "final_answer": None if case.crashes else calls[-1]["text"],
    }
    (target / "truth.json").write_text(json.dumps(truth, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    print(f"{name}: {len(spans)} spans", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=capturing.__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the start of a capture's name, such as mlflow/")
    parser.add_argument("--python", default="/usr/bin/python3")
    parser.add_argument("--environments", type=Path, metavar="FOLDER", help="keep the environments here, for next time")
    options = parser.parse_args()
    chosen = [name for name in CASES if name.startswith(tuple(options.names) or "")]
    if not chosen:
        parser.error("no capture has such a name; tests/traces/capturing/cases.py lists them")
    with tempfile.TemporaryDirectory(prefix="shop-") as temporary:
        folder = Path(temporary)
        for programs in (HERE.parents[1] / "programs" / "agents", HERE / "programs"):
            shutil.copytree(programs, folder / "app", dirs_exist_ok=True)
        for name in chosen:
            python = build(CASES[name].environment, options.python, options.environments or folder)
            capture(name, CASES[name], python, folder)


if __name__ == "__main__":
    main()
