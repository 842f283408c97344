"""The manual's SQL recipes. `recipes.md` is a link to its page, so they are written once."""

import re
from importlib import resources


def recipes() -> dict[str, str]:
    """Each query, by its heading."""
    page = resources.files(__package__).joinpath("recipes.md").read_text(encoding="utf-8")
    return dict(re.findall(r"^## (.+?)\n.*?^```sql\n(.*?)```", page, re.DOTALL | re.MULTILINE))
