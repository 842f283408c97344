"""The project's files that a command names. Its recorded output is stale once one of them has changed."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from otel_agent_replay.fingerprints import file_roles, languages, sources, syntax
from otel_agent_replay.fingerprints.languages import SourcesByLanguage
from otel_agent_replay.model import lazy_regex
from otel_agent_replay.project import paths, versions

_SHELL_WORD = lazy_regex.pattern(r"[^\s'\"=;:|&<>()`,\\]+")
# With no script or `-c`, so that it takes its commands from its stdin.
_SHELL = lazy_regex.pattern(r"(^|[\s/])((ba|da|k|z)?sh|fish)(\s+(--(rc|init-)file\s+\S+|-[\w-]+))*\s*$")
_COMMENT = lazy_regex.pattern(r"^\s*(#|//).*", re.MULTILINE)
# As in `${HERE}/lib.sh`, in what follows `$(dirname "$0")`, or in a bundler's alias such as `@/lib`.
_UNKNOWN_DIRECTORY = lazy_regex.pattern(r"^(\$\{[^}]*\}|\$[^/]*|[@~])?/")
_SHELL_SUFFIXES = tuple(languages.SHELL.split())
_JAVASCRIPT_SUFFIXES = tuple(languages.JAVASCRIPT.split())
# By a script's suffix, the suffixes that its language's imports leave out.
_IMPORT_SUFFIXES = {
    **dict.fromkeys(_SHELL_SUFFIXES, ()),
    **dict.fromkeys(_JAVASCRIPT_SUFFIXES, (*_JAVASCRIPT_SUFFIXES, ".json")),
    **dict.fromkeys((".pl", ".pm"), (".pm",)),
    **{suffix: (suffix,) for suffix in (".py", ".rb", ".php", ".lua", ".R", ".jl", ".awk", ".ps1")},
}
_IMPORT_DIRECTORIES = ("lib", "src")
_MAX_SCRIPT_BYTES = 2**18
_QUOTED_FILE_NAME = lazy_regex.pattern(r"""["']([\w./-]{1,200}\.\w{1,10})["']""")
# A quoted word that looks like a path, or whatever follows a keyword that imports.
_IMPORTED_NAME = lazy_regex.pattern(
    r"""(?:["'`](?=[\w@~-]*[./])|\b(?:from|import|use|require\w*|load|include\w*)[\s("']+)([\w./@~:-]{1,200})"""
)
_JSON_KEY = lazy_regex.pattern(r'"[^"\n]*"\s*:')
_SCRIPT_GLOB = lazy_regex.pattern(r"(\w[\w./-]*/|\./)?[\w.-]*\*\.(sh|bash|mk|env)")
_IMPLIED_FILES = {"make": "Makefile", "just": "justfile"} | dict.fromkeys(("npm", "pnpm", "yarn"), "package.json")
_ENTERS_DIRECTORY = ("cd", "pushd", "-C", "--cwd", "--directory", "--prefix", "--project")
_RELATIVE_PATTERN = lazy_regex.pattern(r"(?!.*(\.\.|\*\*))(\./)?[\w*][\w.*/-]{0,200}")
_MAX_DIRECTORY_FILES = 1000
_JAVASCRIPT_RUNTIMES = ("node", "bun", "deno", "tsx", "ts-node")
_INLINE_SCRIPT = lazy_regex.pattern(r"^\S*(python[\d.]*( -\w)* -c|(node|ruby|perl) -e) ")
_STARTS_SCRIPT = lazy_regex.pattern(
    r"(^|[;&|]\s*)[\w.-]+/"
    rf"|(^|[\s/])(python[\d.]*|uv|(ba|z)?sh|ruby|perl|php|{'|'.join(_JAVASCRIPT_RUNTIMES)})\s"
)


def arguments_of(step_input: dict[str, Any], details: Any) -> dict[str, Any]:
    """Return the input of a `process` step with its working directory, which an MCP server has among its details."""
    is_server = "server" in step_input and isinstance(details, dict)
    return details | step_input if is_server else step_input


def sent_to_shell(step_input: dict[str, Any], uses: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Yield what was written to a command in these uses, each as the input of a command, if that command is a shell."""
    command = step_input.get("command") or ""
    if _SHELL.search(command if isinstance(command, str) else " ".join(map(str, command))):
        texts = (use.get("stdin") for use in uses if isinstance(use, dict))
        yield from (step_input | {"command": text} for text in texts if isinstance(text, str))


def named_files(
    arguments: dict[str, Any],
    root: Path,
    is_source: Callable[[str], bool],
    listing: SourcesByLanguage | None = None,
    *,
    is_implied: Callable[[str], bool] | None = None,
    is_untracked_script: Callable[[str], bool] | None = None,
) -> list[str]:
    """Return the source files in the input of a `process` step, and those that its scripts import or name.

    If those cannot be known, the `listing`'s files in that language count, if they meet `is_implied` or `is_source`.
    An untracked script counts only if the command may run it, since to `cat` or `grep` it is data.
    """
    listing = listing or SourcesByLanguage(root, frozenset)
    words = _words_of(arguments)
    # An absolute path into the project is recorded from the root, and a relative one as it was given.
    directories = list(dict.fromkeys((root / str(arguments.get("folder", ".")), root)))
    line = " ".join(words)
    directories = _with_entered_directories(line, directories)
    candidates = [directory / word for directory in directories for word in words]
    candidates += _files_in_shell_code(line, directories)
    selected = _files_in_named_directories(line, directories)
    candidates += (path for path in selected if is_source(paths.relative(str(path), root)))
    is_run = is_untracked_script if is_untracked_script and _STARTS_SCRIPT.search(line) else lambda _: False
    pending: list[Path | str] = [*candidates, *listing.built_by(line, directories), *_unknown_inputs(words, listing)]
    files: set[str] = set()
    seen_languages: set[str] = set()
    while pending:
        if isinstance(used := pending.pop(), str):
            if used == languages.PYTHON_TESTS and used not in seen_languages:
                pending += (root / key for key in listing.of(used))
            seen_languages.add(used)
        elif (key := paths.relative(str(used), root)) not in files and (is_source(key) or is_run(key)):
            files.add(key)
            with suppress(OSError):
                pending.extend(_used_by(used, directories, listing))
    implied = (key for language in seen_languages for key in listing.of(language))
    return sorted(files.union(filter(is_implied or is_source, implied)))


def only_runs_git(arguments: dict[str, Any]) -> bool:
    return languages.only_runs_git(_as_shell_code(_words_of(arguments)))


def only_runs_utilities(arguments: dict[str, Any]) -> bool:
    return languages.only_runs_utilities(_as_shell_code(_words_of(arguments)))


def _words_of(arguments: dict[str, Any]) -> list[str]:
    command = arguments.get("command") or arguments.get("server") or []
    return [command] if isinstance(command, str) else [word for word in command if isinstance(word, str)]


def _unknown_inputs(words: list[str], listing: SourcesByLanguage) -> Iterable[str]:
    line = " ".join(words)
    if _INLINE_SCRIPT.search(line):
        return languages.with_computed_import(line, "")
    return listing.opened_by(_as_shell_code(words))


def _as_shell_code(words: list[str]) -> str:
    """Only a shell takes its arguments for commands."""
    is_shell_code = len(words) == 1 or (len(words) > 1 and words[0].endswith("sh"))
    return " ".join(words if is_shell_code else (re.sub(r"[\s;|&(`]", "_", word) for word in words))


def _with_entered_directories(code: str, directories: list[Path]) -> list[Path]:
    """Add the directories that shell code moves to, as with `cd tools` or `make -C tools`."""
    pairs = pairwise(_SHELL_WORD.findall(code))
    names = [_UNKNOWN_DIRECTORY.sub("", word) for before, word in pairs if before in _ENTERS_DIRECTORY]
    entered = (directory / name for name in names for directory in directories)
    return list(dict.fromkeys([*filter(os.path.isdir, entered), *directories]))


def _files_in_named_directories(line: str, directories: list[Path]) -> Iterator[Path]:
    """Yield the files that a command's arguments select, as `docs` and `docs/*.md` do."""
    for before, word in pairwise(_SHELL_WORD.findall(line)):
        if before in (*_ENTERS_DIRECTORY, "-m") or not _RELATIVE_PATTERN.fullmatch(word):
            continue
        for directory in directories:
            if "*" in word:
                yield from islice(directory.glob(word), _MAX_DIRECTORY_FILES)
            # A word that names the agent's package is more often the name of a service or an image.
            elif word.startswith("test") or not os.path.exists(directory / word / "__init__.py"):
                files = (Path(parent, name) for parent, _, names in os.walk(directory / word) for name in names)
                yield from islice(files, _MAX_DIRECTORY_FILES)


def is_script(path: Path) -> bool:
    return path.suffix in _IMPORT_SUFFIXES or path.name in _IMPLIED_FILES.values() or bool(_shebang(path))


def unknown_input_kind(file: str, root: Path) -> str | None:
    """Return which of `languages.UNKNOWN_INPUTS` a file belongs to, if any."""
    if not file_roles.may_be_used_by_program(file):
        return None
    if file_roles.is_test(file):
        return languages.TEST_DATA
    return languages.SOURCES if is_code(root / file) else languages.DATA


def digest_of_inputs(commit: str, root: Path) -> str:
    """Return a digest of the files in a commit that a program may use."""
    objects = versions.objects_at(commit, root).items()
    used = [item for item in objects if file_roles.may_be_used_by_program(item[0]) and not file_roles.is_test(item[0])]
    return syntax.digest(ascii(used).encode())


def is_code(path: Path) -> bool:
    return is_script(path) or languages.is_compiled(path.name)


def _shebang(path: Path) -> str:
    with suppress(OSError, ValueError):
        if not path.suffix and path.is_file():
            with path.open("rb") as file:
                return file.readline(200).decode(errors="replace") if file.read(2) == b"#!" else ""
    return ""


def _used_by(script: Path, directories: list[Path], listing: SourcesByLanguage) -> Iterator[Path | str]:
    """Yield the paths that a script may refer to, most of which do not exist, and the languages that it uses whole."""
    shebang = _shebang(script)
    if script.suffix == ".py" or "python" in shebang:
        yield from _imported_files(script, directories[0])
        code = script.read_text(encoding="utf-8", errors="replace")
        yield from languages.with_computed_import(_COMMENT.sub("", code), ".py")
        names = _QUOTED_FILE_NAME.findall(code)
        yield from (directory / name for directory in (*directories, script.parent) for name in names)
    elif is_script(script) or not script.suffix:  # A file that a shell sources needs no shebang.
        with script.open(encoding="utf-8", errors="replace") as file:
            code = _COMMENT.sub("", file.read(_MAX_SCRIPT_BYTES))
        directories = list(dict.fromkeys([*directories, script.parent]))
        suffix = ".js" if "node" in shebang else script.suffix
        yield from languages.with_computed_import(code, suffix or ".sh")
        if suffixes := _IMPORT_SUFFIXES.get(suffix):
            yield from _files_of_imports(_IMPORTED_NAME.findall(code), suffixes, directories)
        else:
            directories = _with_entered_directories(code, directories)
            yield from _files_in_shell_code(code, directories)
            yield from listing.built_by(_JSON_KEY.sub("\n", code) if suffix == ".json" else code, directories)
            yield from listing.opened_by(code) if is_script(script) else ()


def _files_of_imports(names: list[str], suffixes: tuple[str, ...], directories: list[Path]) -> Iterator[Path]:
    """Yield the files that these names may stand for, in a language whose imports leave out `suffixes`."""
    bases = [*directories, *(directory / name for directory in directories for name in _IMPORT_DIRECTORIES)]
    for name in {_UNKNOWN_DIRECTORY.sub("", name.replace("::", "/")) for name in names}:
        # TypeScript imports `money.ts` as `money.js`, and Lua imports `lib/tax.lua` as `lib.tax`.
        stems = {name, name.removesuffix(".js"), f"{name}/index", name.replace(".", "/").lstrip("/")}
        for base in bases:
            yield base / name
            yield from (base / f"{stem}{suffix}" for stem in stems for suffix in suffixes)


def _files_in_shell_code(code: str, directories: list[Path]) -> Iterator[Path]:
    words = _SHELL_WORD.findall(code)
    names = {_UNKNOWN_DIRECTORY.sub("", word) for word in words} | {*words}
    names |= {_IMPLIED_FILES[word] for word in words if word in _IMPLIED_FILES}
    yield from (directory / name for directory in directories for name in names)
    for pattern in filter(_SCRIPT_GLOB.fullmatch, names):
        yield from (path for directory in directories for path in directory.glob(pattern))
    for before, word in pairwise(words):
        if before in ("-m", "import", "from"):  # The last two are for `python -c`.
            module = f"{word}.__main__" if before == "-m" else word
            yield from (path for directory in directories for path in _files_of_module(module, directory))
        elif before in _JAVASCRIPT_RUNTIMES:
            yield from _files_of_imports([word], _JAVASCRIPT_SUFFIXES, directories)


def _imported_files(script: Path, directory: Path) -> Iterator[Path]:
    for name in _imports(script, script.stat().st_mtime_ns):
        level = len(name) - len(name.lstrip("."))
        bases = script.parents[level - 1 : level] if level else (script.parent, directory)
        for base in bases:
            yield from _files_of_module(name[level:], base)


@lru_cache(maxsize=256)
def _imports(script: Path, mtime_ns: int) -> frozenset[str]:
    """Return the modules that a script imports. `mtime_ns` is only part of the cache key."""
    parsed = sources.parse_file(script)
    return parsed.imports if parsed else frozenset()


def _files_of_module(name: str, base: Path) -> Iterator[Path]:
    for part in name.split("."):
        yield base / f"{part}.py"
        base = base / part
        yield base / "__init__.py"
