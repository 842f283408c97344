"""The languages whose sources a command may use without naming them: by compiling them, or by a computed import."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from otel_agent_replay.model import lazy_regex

SHELL = ".sh .bash .zsh .ksh .fish .mk"
JAVASCRIPT = ".js .mjs .cjs .jsx .ts .mts .cts .tsx"
# A language is the suffixes and the names of its files.
_C = ".c .h .cc .cpp .cxx .hh .hpp .cu .S .f90 .cmake CMakeLists.txt meson.build"
_JVM = ".java .kt .kts .scala .groovy .gradle .sbt pom.xml"
_COMPILED = {
    ".go go.mod go.sum": "go",
    ".rs Cargo.toml Cargo.lock": "cargo rustc",
    _C: "cc gcc g++ c++ clang clang++ nvcc gfortran cmake ctest ninja meson",
    _JVM: "java javac kotlin kotlinc scala sbt mvn mvnw gradle gradlew",
    ".cs .fs .csproj .fsproj": "dotnet",
    ".swift": "swift swiftc",
    ".zig": "zig",
    ".hs .cabal": "ghc runghc cabal stack",
    ".ex .exs .erl": "mix elixir rebar3",
    ".ml .mli": "dune ocaml",
    ".dart": "dart",
}
# Python's tests are found by their names, and what they import is then followed.
PYTHON_TESTS = "tests"
# In place of a language: any file that a program may open, the same with the tests' data, and any program's sources.
DATA = "data"
TEST_DATA = "test data"
SOURCES = "sources"
UNKNOWN_INPUTS = frozenset({DATA, TEST_DATA, SOURCES})
# These open only the files that they are given, if any.
_INTERPRETERS = "node bun deno tsx ts-node ruby perl php lua Rscript julia".split()
_STANDARD_PROGRAMS = frozenset(_INTERPRETERS).union(
    """
    . : [ [[ awk base64 basename break case cat cd chmod chown cmp comm command continue cp curl cut date declare df
    diff dirname done du echo elif esac eval exit export expr false fi file find for function git grep gzip head
    hostname id jq kill ln local ls md5sum mkdir mktemp mv nl nproc od paste popd printenv printf ps pushd pwd read
    readlink realpath return rev rm rmdir sed seq set sha1sum sha256sum shift sleep sort source stat stty tac tail tar
    tee test touch tr trap true type ulimit umask uname uniq unset until unzip wait wc wget which whoami yes zip }
    """.split()
)
_BY_PROGRAM = {program: [language] for language, programs in _COMPILED.items() for program in programs.split()}
_BY_PROGRAM |= {program: [*_COMPILED] for program in ("make", "gmake", "bazel")}
_BY_PROGRAM |= {program: [JAVASCRIPT] for program in ("tsc", "jest", "vitest", "mocha", "webpack", "vite", "esbuild")}
_BY_PROGRAM |= {program: [PYTHON_TESTS] for program in ("pytest", "unittest", "tox", "nox")}
_PYTHON_TEST = lazy_regex.pattern(r"(test.*|.*_test|conftest)\.py")

_COMMAND = lazy_regex.pattern(r"[^\n;|&(`]+")
# What precedes the program in a shell's command: assignments, keywords, wrappers and their options.
_PREFIX = lazy_regex.pattern(
    r"\w+=.*|-.*|[\d.]+[smh]?|[{!]|\w+:|if|then|else|do|while|env|exec|time|timeout|sudo|nice|nohup|xargs"
    r"|(.*/)?((ba|z|da)?sh|python[\d.]*)|uv|poetry|run|npx"
)
# Interpreters, and the other words by which a standard program or a prefix runs code that is not in the command.
_RUNS_OTHER_CODE = lazy_regex.pattern(
    rf"(?<![\w.-])({'|'.join(_INTERPRETERS)}|python[\d.]*|uv|poetry|npx|(ba|z|da)?sh(?! -\w*c )"
    r"|case|command|eval|source|until|-exec|\.(?= [^-|&;]))(?![\w.-])"
)
_NOT_A_LITERAL = r"""(?!\s*+("[^"$#\n]*+"|'[^'\n]*+')[ \t]*+([),;#]|$|if\b))"""
_COMPUTED_IMPORTS = {
    ".py": r"\b(import_module|__import__|run_path|run_module|spec_from_file_location|SourceFileLoader)\b"
    r"|(?<![\w.])exec\(",
    JAVASCRIPT: rf"\b(require|import)\s*+\({_NOT_A_LITERAL}",
    ".rb": rf"(?m)(?<![\w.])(require|require_relative|load)[ (]{_NOT_A_LITERAL}",
    ".pl .pm": r"""\b(require|do)[ (]++("[^"\n]*)?\$""",
    ".php": r"\b(require|include)(_once)?\b[^;\n]*\$|\bspl_autoload_register\b|autoload\.php",
    ".lua": rf"(?m)\b(require|dofile|loadfile)\s*+\({_NOT_A_LITERAL}",
    ".R": rf"(?m)\bsource\({_NOT_A_LITERAL}",
    ".jl": rf"(?m)\binclude\({_NOT_A_LITERAL}",
    SHELL: r"""(?m)(^|[;&|])\s*+(\.|source)\s++\S*\$[^/\s(]*+(\s|$)|\$[^/\s]*\.(ba)?sh\b""",
}
_COMPUTED_PATH = lazy_regex.pattern(
    r"\b(f?open|read_(?!line)\w+|readFile\w*|readdir\w*|r?glob|listdir|scandir|walk|iterdir|File\.\w+"
    rf"|file_get_contents)\({_NOT_A_LITERAL}"
)
_PROGRAM_NAME = lazy_regex.pattern(r"[A-Za-z][\w+-]*")
_SEARCHES_PROJECT = lazy_regex.pattern(r"\bgrep\s(.*\s)?-\w*[rR].*\s\./?(\s|$)")
_PACKAGING_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
_CONSOLE_SCRIPT = lazy_regex.pattern(r"""([\w.-]+)["']?\s*=\s*["']?[\w.]+:\w""")
_PATTERNS = {language: lazy_regex.pattern(pattern) for language, pattern in _COMPUTED_IMPORTS.items()}
NOT_SEARCHED = ("node_modules", "target", "build", "dist", "venv", "site-packages", "__pycache__")
_MAX_SEARCHED_FILES = 20_000


def is_compiled(name: str) -> bool:
    return any(not {name, os.path.splitext(name)[1]}.isdisjoint(language.split()) for language in _COMPILED)


def with_computed_import(code: str, suffix: str) -> list[str]:
    """Return a script's language if it has an import that cannot be followed, and `DATA` for such a path."""
    languages = [name for name, pattern in _PATTERNS.items() if suffix in name.split() and pattern.search(code)]
    return [*languages, DATA] if _COMPUTED_PATH.search(code) else languages


class SourcesByLanguage:
    """Lists the tracked files of a language or, outside git, those on disk."""

    def __init__(self, root: Path, tracked_files: Callable[[], frozenset[str]], edited: Mapping[str, str] = {}) -> None:
        """`UNKNOWN_INPUTS` stand for too many files to list. Those that are `edited` are given, each with its kind."""
        self._root, self._tracked_files, self._edited = root, tracked_files, edited
        self._by_language: dict[str, list[str]] = {}

    @property
    def has_listed(self) -> bool:
        return bool(self._by_language)

    @property
    def has_unknown_inputs(self) -> bool:
        return not UNKNOWN_INPUTS.isdisjoint(self._by_language)

    def of(self, language: str) -> list[str]:
        if language not in self._by_language:
            if language in UNKNOWN_INPUTS:
                files = [file for file, kind in self._edited.items() if kind == language]
            elif language == PYTHON_TESTS:
                files = [file for file in self.of(".py") if _PYTHON_TEST.fullmatch(os.path.basename(file))]
            else:
                endings = tuple(name if name.startswith(".") else f"/{name}" for name in language.split())
                files = sorted(file for file in self._files if f"/{file}".endswith(endings))
            self._by_language[language] = files
        return self._by_language[language]

    def built_by(self, shell_code: str, directories: list[Path]) -> Iterator[str]:
        """Yield the languages that the programs in shell code compile, or may have been compiled from."""
        for command, program in _programs(shell_code):
            if languages := _BY_PROGRAM.get(os.path.basename(program)):
                yield from (*languages, DATA)
                yield from [TEST_DATA] if "test" in command or PYTHON_TESTS in languages else ()
            elif "/" in program:
                yield from (*_COMPILED, DATA) if _is_built_here(program, directories) else ()
            elif program and self._tracked_files():
                yield from self._installed_programs.get(program, ())

    def opened_by(self, shell_code: str) -> Iterator[str]:
        """Yield the `UNKNOWN_INPUTS` of the installed programs in shell code."""
        for command, program in _programs(shell_code):
            name = os.path.basename(program) if os.path.isabs(program) or "venv/" in program else program
            if name in self._installed_programs or _SEARCHES_PROJECT.search(command):
                yield DATA
            elif _PROGRAM_NAME.fullmatch(name) and name not in _STANDARD_PROGRAMS and name not in _BY_PROGRAM:
                yield from (DATA, SOURCES)

    @cached_property
    def _installed_programs(self) -> dict[str, list[str]]:
        """By the name that a build would give a program, as `rate` for `cmd/rate/main.go`, its languages."""
        programs: dict[str, list[str]] = {}
        for file in self._files:
            if "main." in file or "/bin/" in file:
                *parents, name = (part for part in (self._root.name, *file.split("/")) if part != "src")
                stem, suffix = os.path.splitext(name)
                if parents and (stem == "main" or parents[-1] == "bin"):
                    languages = (language for language in _COMPILED if suffix in language.split())
                    programs.setdefault(parents[-1] if stem == "main" else stem, []).extend(languages)
            elif os.path.basename(file) in _PACKAGING_FILES:
                with suppress(OSError):
                    for name in _CONSOLE_SCRIPT.findall((self._root / file).read_text("utf-8", "replace")):
                        programs.setdefault(name, []).append(".py")
        return programs

    @cached_property
    def _files(self) -> Iterable[str]:
        return self._tracked_files() or list(islice(self._on_disk(), _MAX_SEARCHED_FILES))

    def _on_disk(self) -> Iterator[str]:
        for parent, directories, names in os.walk(self._root):
            directories[:] = [name for name in directories if name[0] != "." and name not in NOT_SEARCHED]
            yield from (os.path.relpath(os.path.join(parent, name), self._root) for name in names)


def only_runs_git(shell_code: str) -> bool:
    """Return whether shell code runs git, and otherwise only standard utilities."""
    names = {os.path.basename(program) for _, program in _programs(shell_code)} - {""}
    return "git" in names and names <= _STANDARD_PROGRAMS


def only_runs_utilities(shell_code: str) -> bool:
    """Return whether shell code runs only the system's standard utilities, such as `git` and `cat`."""
    names = {program.removeprefix("/usr").removeprefix("/bin/") for _, program in _programs(shell_code)} - {""}
    return names <= _STANDARD_PROGRAMS and not _RUNS_OTHER_CODE.search(shell_code)


def _programs(shell_code: str) -> Iterator[tuple[str, str]]:
    """Yield each command in shell code, with its program."""
    for command in _COMMAND.findall(shell_code):
        words = (word.strip("\"'@)") for word in command.split())
        yield command, next((word for word in words if word and not _PREFIX.fullmatch(word)), "")


def _is_built_here(program: str, directories: list[Path]) -> bool:
    """Return whether a path in the project is no script. A binary is often missing where the run is replayed."""
    if os.path.isabs(program) or "venv/" in program or "node_modules/" in program:
        return False
    for directory in directories:
        try:
            with open(directory / program, "rb") as file:
                return b"\0" in file.read(64)
        except (OSError, ValueError):
            continue
    return not os.path.splitext(program)[1].removesuffix(".out") and program[0] != "$"
