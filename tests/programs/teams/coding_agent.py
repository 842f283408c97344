"""Works on a copy of a repository, runs its checks, and asks before it applies the change."""

import difflib
import getpass
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import anthropic
from rich.console import Console
from rich.prompt import Confirm
from rich.syntax import Syntax
from rich.table import Table
from tqdm import tqdm

console = Console()
client = anthropic.Anthropic(base_url=os.environ["PROVIDER_URL"], api_key="test")


def schema(*names):
    return {"type": "object", "properties": {name: {"type": "string"} for name in names}}


class Workspace:
    def __init__(self, root):
        self.root = root

    def list_files(self):
        return "\n".join(f"{path} {path.stat().st_size}" for path in sorted(self.root.rglob("*")) if path.is_file())

    def read_source(self):
        return (self.root / "prices.py").read_text()

    def append_comment(self, text):
        with (self.root / "prices.py").open("a") as source:
            source.write(f"# {text}\n")
        return "done"

    def run_checks(self):
        command = f"{sys.executable} -B prices.py && date +%N > checks.log"
        done = subprocess.run(command, shell=True, cwd=self.root, capture_output=True, text=True, timeout=60)
        return f"{done.returncode} {done.stdout} {(self.root / 'checks.log').read_text()}"


TOOLS = [
    {"name": "list_files", "input_schema": schema()},
    {"name": "read_source", "input_schema": schema()},
    {"name": "append_comment", "input_schema": schema("text")},
    {"name": "run_checks", "input_schema": schema()},
]


def solve(workspace):
    system = (
        f"You work for {getpass.getuser()} on {platform.node()} ({platform.platform()}), started in {os.getcwd()}. "
        f"It is {datetime.now().astimezone():%c %Z}. The repository is at {Path('repo').resolve()}."
    )
    messages = [{"role": "user", "content": "Explain the discount in a comment."}]
    while True:
        with console.status("Thinking"):
            request = {"model": "claude-haiku-4-5", "max_tokens": 500, "system": system, "tools": TOOLS}
            with client.messages.stream(messages=messages, **request) as stream:
                for text in stream.text_stream:
                    console.print(text, end="")
                reply = stream.get_final_message()
        messages.append({"role": "assistant", "content": reply.content})
        if not (calls := [block for block in reply.content if block.type == "tool_use"]):
            return
        results = []
        for call in tqdm(calls, desc="tools"):
            console.log(f"[bold]{call.name}[/] {call.input}")
            result = getattr(workspace, call.name)(**call.input)
            results.append({"type": "tool_result", "tool_use_id": call.id, "content": result})
        messages.append({"role": "user", "content": results})


def main():
    started = time.perf_counter()
    with tempfile.TemporaryDirectory(prefix="work-") as folder:
        copy = Path(shutil.copytree("repo", Path(folder) / "repo"))
        solve(Workspace(copy))
        table = Table("file", "changed")
        for path in sorted(Path("repo").glob("**/*.py")):
            before, after = path.read_text(), (copy / path.relative_to("repo")).read_text()
            console.print(Syntax("".join(difflib.unified_diff(before.splitlines(1), after.splitlines(1))), "diff"))
            table.add_row(str(path), datetime.fromtimestamp(path.stat().st_mtime).isoformat())
        console.print(table)
        if Confirm.ask("Apply?"):
            shutil.copy2(copy / "prices.py", "repo/prices.py")
    print(f"Finished in {time.perf_counter() - started:.3f} s")


if __name__ == "__main__":
    main()
