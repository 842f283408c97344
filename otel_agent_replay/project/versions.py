"""The git commit and the SDK versions in use. A replay reports those that differ from the recording."""

import os
import sys
from pathlib import Path
from typing import Any

from otel_agent_replay.project.distributions import Distributions

SDKS = frozenset(
    """
    aiohttp anthropic asyncpg botocore google_adk google_genai httpx httpx2 langchain langchain_anthropic
    langchain_core langchain_openai langgraph litellm llama_index_core mcp openai openai_agents psycopg pydantic
    pydantic_ai_slim redis requests smolagents sqlalchemy strands_agents urllib3
    """.split()
)
# False in a fork's sandbox, which would refuse it and report that as the agent's doing.
can_run_git = True


def installed() -> dict[str, str]:
    """Return the versions of Python and the SDKs."""
    sdks = {name: version for name, version in Distributions().versions.items() if name.replace("-", "_") in SDKS}
    return dict(sorted({"python": sys.version.split()[0], **sdks}.items()))


def _git(root: Path, *arguments: str) -> bytes:
    if not (can_run_git and (root / ".git").exists()):
        return b""
    import subprocess

    try:
        command = ["git", "--no-optional-locks", "-C", str(root), *arguments]
        return subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return b""


def checkout(root: Path) -> dict[str, Any]:
    lines = _git(root, "status", "--porcelain=v2", "--branch", "--untracked-files=no").splitlines()
    if not lines or lines[0].endswith(b"(initial)"):
        return {}
    return {"commit": lines[0].split()[-1].decode(), "dirty": not lines[-1].startswith(b"#")}


def files_added_since(commit: str, root: Path) -> list[str]:
    """Return the tracked files that `commit` lacks, or none if the checkout does not have that commit."""
    options = "--cached", "--name-only", "-z", "--diff-filter=A", "--end-of-options"
    return os.fsdecode(_git(root, "diff-index", *options, commit, "--")).split("\0")[:-1]


def files_deleted_since(commit: str, root: Path) -> list[str]:
    """Return the files of `commit` that the working tree lacks."""
    options = "--name-only", "-z", "--diff-filter=D", "--end-of-options"
    files = os.fsdecode(_git(root, "diff-index", *options, commit, "--")).split("\0")[:-1]
    return [file for file in files if not os.path.lexists(root / file)]


def untracked_files(root: Path) -> list[str]:
    """Return the files that git neither tracks nor ignores."""
    return os.fsdecode(_git(root, "ls-files", "-z", "--others", "--exclude-standard")).split("\0")[:-1]


def is_ignored(root: Path, file: str) -> bool:
    return bool(_git(root, "check-ignore", "--", file))


def files_edited_since(commit: str, root: Path, patterns: list[str]) -> list[str]:
    """Return the files of `commit` that match a pattern and are modified or deleted in the working tree."""
    # `git diff` would rewrite the index, and `--name-only` would list files that were merely touched.
    options = "--numstat", "-z", "--diff-filter=MD", "--end-of-options"
    rows = os.fsdecode(_git(root, "diff-index", *options, commit, "--", *patterns)).split("\0")[:-1]
    return [row.split("\t", 2)[2] for row in rows if not row.startswith("0\t0\t")]


def files_no_longer_executable(commit: str, root: Path) -> set[str]:
    listing = _git(root, "diff-index", "-z", "--diff-filter=M", "--end-of-options", commit, "--")
    fields = os.fsdecode(listing).split("\0")
    return {file for modes, file in zip(fields[::2], fields[1::2], strict=False) if modes.startswith(":100755 100644")}


def files_changed_since(commit: str, root: Path) -> set[str]:
    return {*files_added_since(commit, root), *files_edited_since(commit, root, [])}


def resolve(name: str, root: Path) -> str:
    """Return the id of a commit, or "" if the checkout lacks it, as a shallow clone may."""
    return _git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}").decode().strip()


def objects_at(commit: str, root: Path) -> dict[str, str]:
    """Return the mode and the id of each file in a commit."""
    rows = os.fsdecode(_git(root, "ls-tree", "-r", "-z", "--end-of-options", commit)).split("\0")[:-1]
    return {file: about for about, _, file in (row.partition("\t") for row in rows)}


def file_at(commit: str, root: Path, file: str) -> bytes:
    """Return a file's content in a commit, or nothing if the checkout does not have it."""
    return _git(root, "cat-file", "blob", "--end-of-options", f"{commit}:{file}")


def is_as_committed(commit: str, root: Path, file: str) -> bool:
    """Return whether a file has the content that it has in `commit`. False if the checkout lacks that commit."""
    committed = _git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{commit}:{file}")
    return bool(committed) and committed == _git(root, "hash-object", "--", file)


def tracked_files(root: Path) -> frozenset[str]:
    return frozenset(os.fsdecode(_git(root, "ls-files", "-z", "--recurse-submodules")).split("\0")) - {""}
