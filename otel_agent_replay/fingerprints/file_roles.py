"""What a file is for, as far as its path can tell."""

import os

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.project import paths

_PROMPT_WORDS = "prompts?|instructions?|templates?|personas?|system"
_SETTINGS_WORDS = "config|configs|configuration|conf|settings|options|params|skills|schemas?|rules|guidelines|tools"
_PROMPT = lazy_regex.pattern(rf"(?i)(?<![a-z])({_PROMPT_WORDS})(?![a-z])")
_SETTINGS = lazy_regex.pattern(rf"(?i)(?<![a-z])({_SETTINGS_WORDS})(?![a-z])|(^|/)(agents?|claude)\.md$")
_TEMPLATE_SUFFIXES = frozenset(".hbs .j2 .jinja .jinja2 .mustache .prompt .prompty .tmpl .tpl".split())
NODE_MODULE_SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")
# What people write by hand, and is seldom an agent's input.
PROMPT_AND_SETTINGS_SUFFIXES = _TEMPLATE_SUFFIXES.union(
    ".cfg .conf .ini .js .md .py .sh .sql .toml .ts .yaml .yml".split()
)
AUTHORED_SUFFIXES = PROMPT_AND_SETTINGS_SUFFIXES | {".html", ".json", ".txt", ".xml"}

_DOCUMENT_SUFFIXES = "md|mdx|rst|adoc|png|jpe?g|gif|svg|ico"
_DOCUMENT = lazy_regex.pattern(rf"(?i)\.({_DOCUMENT_SUFFIXES})$|(^|/)docs?/")
_FOR_PEOPLE = lazy_regex.pattern(
    rf"(?i)\.({_DOCUMENT_SUFFIXES}|pyi?|ipynb)$|(^|/)(docs?|\.github|\.circleci|\.vscode|\.idea)/"
    r"|(^|/)(readme|licen[cs]e|changelog|changes|notice|notes|todo|authors|codeowners|contributing)(\.txt)?$"
    r"|(^|/)(\.git\w+|\.[\w.-]*(ignore|-ci\.yml|commit-config\.yaml|editorconfig)|requirements[\w.-]*\.txt)$"
    r"|(^|/)((otr|pyproject|ruff)\.toml|(uv|poetry)\.lock|(mypy|pytest|tox)\.ini)$"
)
_TEST = lazy_regex.pattern(r"(?i)(?<![a-z])(tests?|testdata|fixtures)(?![a-z])")


def is_named_as_prompt(file: str) -> bool:
    suffix = os.path.splitext(file)[1]
    return suffix in _TEMPLATE_SUFFIXES or (suffix in AUTHORED_SUFFIXES and bool(_PROMPT.search(_own_part(file))))


def is_named_as_prompt_or_settings(file: str) -> bool:
    is_settings = os.path.splitext(file)[1] in AUTHORED_SUFFIXES and _SETTINGS.search(_own_part(file))
    return bool(is_settings or is_named_as_prompt(file)) and not paths.is_housekeeping(_own_part(file))


def _own_part(file: str) -> str:
    """Outside the project, the directories above a file's own say nothing about it."""
    return "/".join(file.split("/")[-2:]) if os.path.isabs(file) else file


def may_be_used_by_program(file: str) -> bool:
    """Return False for documentation, Python code, and the settings of development tools."""
    is_prompt = file.endswith(".md") and is_named_as_prompt(file)
    return is_prompt or not (_FOR_PEOPLE.search(file) or paths.is_housekeeping(file))


def is_document(file: str) -> bool:
    return bool(_DOCUMENT.search(file))


def is_test(name: str) -> bool:
    return bool(_TEST.search(name))
