"""The fingerprint of a tool: the project's functions and classes that its body can reach, and the values that they use.

Code counts by its syntax tree and plain data by value, so it does not matter where a constant or an object was set
up. Anything that cannot be followed, such as a library's client, makes the whole project count.
"""

import collections
import datetime
import enum
import functools
import os
import re
import sys
import types
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from otel_agent_replay.fingerprints import sources, syntax
from otel_agent_replay.fingerprints.sources import LoadedModules
from otel_agent_replay.fingerprints.syntax import Definition, DottedName
from otel_agent_replay.model import callers
from otel_agent_replay.model.run import WHOLE_PROJECT
from otel_agent_replay.model.values.encoding import AS_TEXT, class_name
from otel_agent_replay.redact import secrets

# Each call of a tool is fingerprinted, so the walk must stay short.
_MAX_OBJECTS = 1000
_CHARACTERS_PER_OBJECT = 200
_SCALARS = (type(None), bool, int, float, complex, bytes, range, type(...))
_PRINTABLE = (datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo)
_SEQUENCES = (list, tuple, collections.deque)
_BUILT_IN_DATA = (dict, collections.OrderedDict, types.MappingProxyType, *_SEQUENCES, set, frozenset, str, int, float)
_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_LOGGING_PACKAGES = ("logging", "loguru", "structlog")
_TYPING_PACKAGES = ("typing", "typing_extensions", "annotated_types", "_collections")
_REFLECTION = frozenset("globals eval exec __import__ import_module __subclasses__ run_path run_module".split())
_OUR_PACKAGE = __name__.partition(".")[0]
# What these do is decided by their arguments. Any other library may hand a tool the project's code or configuration.
_SELF_CONTAINED_PACKAGES = sys.stdlib_module_names.union(
    "aiohttp httpx httpx2 pydantic requests urllib3".split(), _LOGGING_PACKAGES, _TYPING_PACKAGES, [_OUR_PACKAGE]
)


class Fingerprint(NamedTuple):
    digest: str
    # False if the body may also depend on what the project gave a library, as with LangGraph's `get_config()`,
    # or may change an argument in place, which edited code may go on to read.
    is_complete: bool = False
    # The packages of the libraries that it names.
    libraries: frozenset[str] = frozenset()
    # The imported names that statements such as `stripe.api_version = V` configure, anywhere in the project.
    configured: frozenset[str] = frozenset()

    @property
    def configurable(self) -> frozenset[str]:
        """Those of its libraries that may depend on more than the arguments that it gives them."""
        return self.libraries - _SELF_CONTAINED_PACKAGES


class _Untraceable(Exception):
    """The body reaches something whose behaviour this walk cannot see."""


class ToolFingerprints:
    def __init__(self, root: Path, modules: LoadedModules) -> None:
        self._root, self._modules = root, modules

    def fingerprint(self, roots: tuple[Any, ...], arguments: Any) -> Fingerprint:
        """Fingerprint a body from its function and receiver, and the classes and callbacks among its arguments."""
        if not roots:
            return Fingerprint(WHOLE_PROJECT)
        walk = _Walk(self._root, self._modules.by_path())
        try:
            walk.add_settings()
            walk.add_all(roots)
            for argument in arguments.values() if type(arguments) is dict else [arguments]:
                walk.add_code_in(argument)
        except Exception:  # Also a container that another thread is changing, or a graph that is too deep.
            return Fingerprint(WHOLE_PROJECT)
        digest = syntax.digest("\0".join(walk.tokens).encode(errors="surrogatepass"))
        libraries = walk.libraries - sys.stdlib_module_names - {_OUR_PACKAGE}
        return Fingerprint(digest, walk.is_complete, frozenset(libraries), frozenset(walk.configured))


class _Walk:
    """Walks the objects that a tool can reach, and collects the tokens whose digest is its fingerprint."""

    def __init__(self, root: Path, modules: dict[str, sources.LoadedModule]) -> None:
        self.tokens: list[str] = []
        self.is_complete = True
        self.libraries: set[str] = set()
        self.configured: set[str] = set()
        self._root, self._modules = str(root), modules
        # By id, each object's number and the object itself, which keeps its id from being reused.
        self._seen: dict[int, tuple[int, Any]] = {}
        self._budget = _MAX_OBJECTS

    def add_settings(self) -> None:
        """Add the statements that configure a library, which any tool may depend on."""
        for module in sorted(self._modules.values(), key=lambda module: module.key):
            if module.parsed is None:
                raise _Untraceable
            for name, definition in module.parsed.settings:
                if _holds_library_state(module.namespace.get(name)):
                    self._add_definition(definition, module.namespace)
                    self.configured.add(name)
                    self.is_complete = False  # Other code decides whether it runs, and with which values.

    def add_all(self, values: Iterable[Any]) -> None:
        for value in values:
            self._add(value)
        self.tokens.append(")")

    def add_code_in(self, argument: Any) -> None:
        """Add all but the plain data in an argument, which a replay compares anyway."""
        self._spend(1)
        self.is_complete &= type(argument) not in (dict, list, collections.deque)
        if type(argument) is dict:
            argument = list(argument.values())
        if type(argument) in _SEQUENCES:
            for item in argument:
                self.add_code_in(item)
        elif type(argument) not in (str, *_SCALARS):
            self._add(argument)

    def _note_library(self, module: str) -> None:
        self.libraries.add(package := module.partition(".")[0])
        self.is_complete &= package in _SELF_CONTAINED_PACKAGES

    def _spend(self, objects: int) -> None:
        self._budget -= objects
        if self._budget < 0:
            raise _Untraceable

    def _add(self, value: Any) -> None:
        cls = type(value)
        self._spend(1 + (len(value) // _CHARACTERS_PER_OBJECT if cls in (str, bytes) else 0))
        if cls is str:
            self.tokens.append(f"'{self._portable(value)}")
        elif cls in _SCALARS or issubclass(cls, _PRINTABLE):
            self.tokens.append(repr(value))
        elif cls is re.Pattern:
            self.add_all((value.pattern, value.flags))
        elif issubclass(cls, PurePath) or class_name(cls) in AS_TEXT:
            self.tokens.append(self._portable(str(value)))
        elif id(value) in self._seen:
            self.tokens.append(f"^{self._seen[id(value)][0]}")
        else:
            self._seen[id(value)] = len(self._seen), value
            self.tokens.append(cls.__name__)
            self._add_object(value, cls)

    def _portable(self, text: str) -> str:
        """Return the text without secrets and the project's location, so that it is the same on any machine."""
        text = secrets.redact_constant(text)
        return text.replace(self._root, ".") if self._root != os.sep else text

    def _add_object(self, value: Any, cls: type) -> None:
        package = cls.__module__.partition(".")[0]
        if issubclass(cls, type):
            self._add_class(value)
        elif cls is types.FunctionType:
            self._add_function(value)
        elif cls is types.MethodType:
            self.add_all((value.__func__, value.__self__))
        elif cls is types.BuiltinFunctionType:
            self.add_all((value.__qualname__, value.__self__))
        elif cls is functools.partial:
            self.add_all((value.func, value.args, value.keywords))
        elif cls is property:
            self.add_all((value.fget, value.fset, value.fdel))
        elif cls is functools.cached_property:
            self._add(value.func)
        elif issubclass(cls, staticmethod | classmethod):
            self._add(value.__func__)
        elif issubclass(cls, types.ModuleType):
            if _is_own_module(value):  # It is passed on whole, or searched with getattr.
                raise _Untraceable
            name = _namespace(value)["__name__"]
            self.tokens.append(name)
            self._note_library(name)
        elif issubclass(cls, enum.Enum):
            self.add_all((cls, value.value))
        elif package in _TYPING_PACKAGES or cls in (types.GenericAlias, types.UnionType):
            self.add_all((getattr(value, "__args__", ()), getattr(value, "__metadata__", ())))
        elif package not in _LOGGING_PACKAGES and cls not in _DESCRIPTORS and value is not os.environ:
            self._add_data(value, cls)

    def _add_data(self, value: Any, cls: type) -> None:
        """Add a container, or an instance of one of the project's classes."""
        # A subclass's own methods may load or compute something, so those of its built-in base are used.
        base: Any = next((base for base in cls.__mro__ if base in _BUILT_IN_DATA), object)
        if issubclass(base, dict | types.MappingProxyType):
            self.add_all(part for pair in base.items(value) for part in pair)
        elif base in _SEQUENCES:
            self.add_all(base.__iter__(value))
        elif base in (set, frozenset):
            self.add_all(sorted(base.__iter__(value)))
        elif base is not object:
            self._add(base.__repr__(value))
        elif not (self._module_of(cls) or cls is types.SimpleNamespace):
            raise _Untraceable
        if cls.__module__ != "builtins":
            self.add_all((cls, *_stored_attributes(value)))

    def _add_function(self, function: types.FunctionType) -> None:
        code, namespace = function.__code__, function.__globals__
        package = str(namespace.get("__name__")).partition(".")[0]
        is_our_wrapper = package in (_OUR_PACKAGE, "contextlib") or "_otr" in (function.__kwdefaults__ or ())
        if is_our_wrapper and hasattr(function, "__wrapped__"):
            self._add(function.__wrapped__)
        elif callers.classify(package, code.co_filename) is callers.Code.OWN:
            local_names = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
            for definition in self._definitions(code.co_filename, code.co_qualname):
                self._add_definition(definition, namespace, local_names)
            cells = [cell.cell_contents for cell in function.__closure__ or ()]
            attributes = {name: value for name, value in vars(function).items() if not name.startswith("__")}
            self.add_all((function.__defaults__, function.__kwdefaults__, cells, attributes))
        elif function.__closure__:  # A library's decorator or factory, configured somewhere.
            raise _Untraceable
        else:
            self.tokens.append(f"{namespace.get('__name__')}:{function.__qualname__}")
            self._note_library(package)

    def _add_class(self, cls: type) -> None:
        self.tokens.append(cls.__qualname__)
        if (module := self._module_of(cls)) is None:
            self.tokens.append(cls.__module__.partition(".")[0])
            self._note_library(cls.__module__)
            return
        for definition in self._definitions(module.path, cls.__qualname__):
            self._add_definition(definition, module.namespace)
        self.add_all((type(cls), *cls.__bases__))
        # Its attributes may have been set elsewhere, and its methods decorated.
        for name, value in vars(cls).items():
            is_private = name.startswith("_") and not name.startswith(("__", "_abc_")) and not name.endswith("_")
            is_method = type(value) is types.FunctionType and value.__code__.co_filename != "<string>"
            if not name.startswith("_") or is_private or (is_method and self._is_own_function(value)):
                self.add_all((name, value))

    def _is_own_function(self, function: types.FunctionType) -> bool:
        return os.path.abspath(function.__code__.co_filename) in self._modules

    def _module_of(self, cls: type) -> sources.LoadedModule | None:
        file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        return self._modules.get(os.path.abspath(file)) if file else None

    def _definitions(self, file: str, qualified_name: str) -> list[Definition]:
        module = self._modules.get(os.path.abspath(file))
        if module is None or module.parsed is None or qualified_name not in module.parsed.definitions:
            raise _Untraceable
        return module.parsed.definitions[qualified_name]

    def _add_definition(
        self, definition: Definition, namespace: dict[str, Any], local_names: Iterable[str] = ()
    ) -> None:
        self.tokens.append(definition.digest)
        if any(map(_is_own_import, definition.imports)):
            raise _Untraceable
        for module in definition.imports:
            self._note_library(module)
        for name in sorted(definition.names):
            if not _REFLECTION.isdisjoint(name) or name[:2] in (("sys", "modules"), ("sys", "argv")):
                raise _Untraceable
            if name[0] in namespace and name[0] not in local_names and name[0] != "__file__":
                self._add(_resolve(name, namespace))


def _stored_attributes(instance: Any) -> Iterator[Any]:
    """Yield an instance's `__dict__` and slots, without calling `__getattr__`, which would initialize a lazy object."""
    bases = type(instance).__mro__
    getters = (vars(base).get("__getattribute__") for base in bases)
    # Usually that of `object`, but `threading.local` has its own.
    native_getter = next(getter for getter in getters if type(getter) is types.WrapperDescriptorType)
    descriptors = (slot for base in bases for slot in vars(base).values())
    for name in ("__dict__", *(slot.__name__ for slot in descriptors if type(slot) is types.MemberDescriptorType)):
        value = None
        with suppress(AttributeError):
            value = native_getter(instance, name)
        yield value


def _namespace(module: Any) -> dict[str, Any]:
    """Return a module's namespace. Plain attribute access would load a lazy module."""
    namespace: dict[str, Any] = types.ModuleType.__getattribute__(module, "__dict__")
    return namespace


def _resolve(name: DottedName, namespace: dict[str, Any]) -> Any:
    """Follow a dotted name through the project's modules, as far as the first object that is not one."""
    value = namespace[name[0]]
    for attribute in name[1:]:
        if not _is_own_module(value):
            break
        value = _namespace(value)[attribute]
    return value


def _is_own_module(value: Any) -> bool:
    if not issubclass(type(value), types.ModuleType):
        return False
    namespace = _namespace(value)
    location = namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None)
    return location is not None and callers.classify(namespace["__name__"], location) is callers.Code.OWN


@functools.lru_cache(maxsize=1024)
def _is_own_import(name: str) -> bool:
    """Return whether an import inside a function is of the project's code, which may not be loaded yet."""
    package = name.partition(".")[0]
    if not package:  # A relative import.
        return True
    if package in sys.modules:
        return _is_own_module(sys.modules[package])
    location = sources.find_module(package)
    return bool(location) and callers.classify(package, location) is callers.Code.OWN


def _holds_library_state(imported: Any) -> bool:
    """Return whether the walk would miss a change to this object. None stands for a name imported in a function."""
    if issubclass(type(imported), types.ModuleType):
        return not _is_own_module(imported)
    return imported is None or imported is os.environ or callable(imported)
