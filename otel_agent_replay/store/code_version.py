"""The versions of the derived data. Each is a digest of the code that derives it, so that none is set by hand."""

import hashlib
import re
from pathlib import Path

PACKAGE = Path(__file__).parent.parent
COLUMN_SOURCES = (
    "model/**/*.py",
    "providers/**/*.py",
    "redact/placeholders.py",
    "store/rows.py",
    "store/values.py",
    "traces/**/*.py",
)
INDEX_SOURCES = ("diff/*.py", "store/base.sql", "store/index/*.py", "store/index/*.sql")


def digest(package: Path, patterns: tuple[str, ...]) -> str:
    paths = sorted(path for pattern in patterns for path in package.glob(pattern) if not path.name.startswith("."))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()[:16]


def release() -> list[int]:
    """Return the numbers of the installed release. Unlike digests, they tell which of two versions is the newer."""
    from importlib.metadata import version  # Slow to load.

    return [int(number) for number in re.findall(r"\d+", version("otel-agent-replay"))[:3]]


COLUMNS = digest(PACKAGE, COLUMN_SOURCES)
INDEX = f"{digest(PACKAGE, INDEX_SOURCES)}.{COLUMNS}"
