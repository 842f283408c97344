"""The README and the pages under docs/, as tests read them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
_FENCED = re.compile(r"^ *```(.*)\n((?s:.*?))^ *```$", re.MULTILINE)


def blocks(page):
    """The words after each opening fence, and the code."""
    return _FENCED.findall(page.read_text(encoding="utf-8"))


def prose(page):
    return _FENCED.sub("", page.read_text(encoding="utf-8"))
