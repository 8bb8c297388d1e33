"""A digest of a Python value and of all the code and data that it can reach, the same in every process.

A sweep's function may use any object, so this policy of `ObjectWalker` follows every member of a class or container,
and decomposes other objects by the pickle protocol.
"""

import contextlib
import copyreg
import ctypes
import functools
import hashlib
import importlib.metadata
import importlib.util
import io
import pickle
import struct
import sys
import threading
import weakref
from abc import ABC
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from operator import attrgetter
from pathlib import Path, PurePath
from types import (
    ClassMethodDescriptorType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    ModuleType,
)
from typing import Any, ClassVar, NamedTuple

import numpy as np

from neurosim.core.model.user_components import find_loadable_components
from neurosim.core.util.introspection import (
    classify_names,
    get_closure_variables,
    get_defining_module,
    get_instructions,
    get_referenced_names,
    iter_code_objects,
)
from neurosim.core.util.object_walker import Definition, ObjectWalker
from neurosim.core.util.user_modules import is_installed, is_user_module

#: The bit of ``__flags__`` that marks a class created at run time, as opposed to a static C type.
HEAP_TYPE = 1 << 9
#: Large libraries that are not edited in place, so that their version numbers identify their source.
_RELEASED_PACKAGES = ("numpy", "scipy", "numba", "pandas", "xarray", "matplotlib")
#: Code that references one of these may read any attribute.
_REFLECTION_NAMES = frozenset({"getattr", "vars", "__dict__", "attrgetter"})
#: The attributes that Python adds to a class, some of them only after an instance has been pickled.
_IMPLICIT_CLASS_ATTRIBUTES = {
    *("__dict__", "__weakref__", "__module__", "__doc__", "__slotnames__", "__annotations__", "__firstlineno__"),
    *("_abc_impl", "__dataclass_fields__", "__dataclass_params__", "__orig_bases__"),
}
#: Types that can't be pickled, but have no state that a result could depend on.
_STATELESS_TYPES = (
    *(type(threading.Lock()), type(threading.RLock())),
    *(GetSetDescriptorType, MemberDescriptorType, ClassMethodDescriptorType),
    *(type(vars(ABC)["_abc_impl"]), ctypes.CFUNCTYPE(None).__mro__[1]),
)
#: Code that references one of these may import a module that no import statement names.
_DYNAMIC_IMPORTS = frozenset({"import_module", "__import__", "spec_from_file_location"})
#: The packages whose file reads `dependencies.py` detects.
_TRACKED_PACKAGES = frozenset({"neurosim", "numpy", "scipy", "numba", "pandas", "matplotlib", "networkx"})
#: The standard modules whose file reads it may miss.
_UNTRACKED_STANDARD_MODULES = frozenset({"ctypes", "subprocess", "multiprocessing", "concurrent", "dbm", "shelve"})
#: Longer ``bytes`` values are not considered as file names.
_MAX_PATH_BYTES = 4095


@functools.cache
def _get_package_version(package: str) -> str:
    """A hash of the source, since a package under development changes while its version number does not."""
    if package in _RELEASED_PACKAGES:
        return importlib.metadata.version(package)
    with contextlib.suppress(ImportError, ValueError):
        if package.partition(".")[0] not in sys.stdlib_module_names and (spec := importlib.util.find_spec(package)):
            directories = spec.submodule_search_locations or ()
            files = [path for directory in directories for path in sorted(Path(directory).rglob("*.py"))]
            files = files or ([Path(spec.origin)] if spec.origin and spec.has_location else [])
            return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()
    return ""


def _is_user_module_object(module: ModuleType) -> bool:
    """A namespace package is the user's if any of its directories is outside the installed packages."""
    namespace = vars(module)
    directories = () if namespace.get("__file__") else namespace.get("__path__", ())
    return is_user_module(module.__name__) or not all(map(is_installed, directories))


def _find_global_reads(function: FunctionType) -> dict[str, bool]:
    """The globals that the function may read, and for each whether it has any use other than reading an attribute."""
    usage = classify_names(function.__code__)
    if usage.globals & {"globals", "eval", "exec"}:
        return dict.fromkeys(function.__globals__, True)
    return {name: name in usage.escaping_globals for name in usage.globals}


def find_global_names(function: FunctionType) -> list[str]:
    """The global variables that the function may read, assign or delete."""
    names = classify_names(function.__code__).assigned_globals.union(_find_global_reads(function))
    return [name for name in names if not name.startswith("__")]


def references_load(value: Any) -> bool:
    return isinstance(value, FunctionType) and "load" in get_referenced_names(value.__code__)


def _iter_imports(function: FunctionType) -> Iterator[ModuleType | str]:
    """For each import in the function's body: the module if it is the user's, or else the name of its package."""
    instructions = get_instructions(*iter_code_objects(function.__code__))
    for level, members, instruction in zip(instructions, instructions[1:], instructions[2:], strict=False):
        if instruction.opname != "IMPORT_NAME":
            continue
        with contextlib.suppress(ImportError, ValueError):
            relative_name = "." * level.argval + instruction.argval
            name = importlib.util.resolve_name(relative_name, function.__globals__.get("__package__"))
            spec = importlib.util.find_spec(package := name.split(".")[0])
            if spec and package != "neurosim" and not (spec.origin and is_installed(spec.origin)):
                yield __import__(name, fromlist=members.argval or ("__name__",))
            else:
                yield package


def import_user_modules(function: FunctionType) -> list[ModuleType]:
    """The user's modules that the function's body imports."""
    modules: list[ModuleType] = []
    with contextlib.suppress(Exception):  # The function raises the error itself, if it executes that import.
        modules.extend(module for module in _iter_imports(function) if isinstance(module, ModuleType))
    return modules


def _hash_stream(stream: Any) -> tuple[int, bytes]:
    """The position and content of an open file. Its path may refer to another file by now."""
    position, checksum = stream.tell(), hashlib.sha256()
    try:
        stream.seek(0)
        while chunk := stream.read(2**20):
            checksum.update(chunk if isinstance(chunk, bytes) else chunk.encode(errors="surrogatepass"))
    finally:
        stream.seek(position)
    return position, checksum.digest()


class _ReachabilityWalker(ObjectWalker):
    """Follows everything that interpreted code can reach.

    Attributes
    ----------
    names
        The globals and attributes that the visited code references.
    packages
        The packages that have been identified by their versions.
    """

    unwrappers: ClassVar[Mapping[Any, Callable[[Any], Any]]] = {
        property: attrgetter("fget", "fset"),
        functools.cached_property: attrgetter("func"),
        (staticmethod, classmethod): attrgetter("__func__"),
        weakref.ref: lambda reference: reference(),
        threading.local: lambda storage: (type(storage), vars(storage)),
    }

    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()
        self.packages: set[str] = set()
        self.opaque_types: set[str] = set()
        self._narrowed_modules: list[ModuleType] = []

    def describe_value(self, value: Any) -> Any:
        if isinstance(value, PurePath | np.str_):
            self.strings.add(str(value))
        elif type(value) is bytes and len(value) <= _MAX_PATH_BYTES:
            self.strings.add(value.decode(errors="surrogateescape"))
        elif isinstance(value, CodeType):
            self.names.update(value.co_names)
        return super().describe_value(value)

    def describe_module_members(self) -> list[Any]:
        """The members of narrowed modules that the visited code references, up to a fixed point."""
        descriptions: dict[tuple[int, str], Any] = {}
        while True:
            previous_count = len(descriptions)
            for index, module in enumerate(self._narrowed_modules):
                for name, value in self._select_members(module):
                    if (name in self.names or self.names & _REFLECTION_NAMES) and (index, name) not in descriptions:
                        descriptions[index, name] = self._describe_narrowed(value)
            if len(descriptions) == previous_count:
                return list(descriptions.items())

    def _describe_narrowed(self, value: Any) -> Any:
        """For a value that is used only to read attributes. A user module is left to `describe_module_members`."""
        if isinstance(value, ModuleType) and _is_user_module_object(value):
            if value not in self._narrowed_modules:
                self._narrowed_modules.append(value)
            return {"module": self._narrowed_modules.index(value)}
        return self.describe_value(value)

    def _record_package(self, package: str) -> str:
        self.packages.add(package)
        return _get_package_version(package)

    def _get_memo_key(self, value: Any) -> int:
        return id(value)

    def _get_sort_key(self, item: Any) -> bytes:
        return compute_digest(item)

    def _is_versioned(self, definition: Definition) -> bool:
        if isinstance(definition, ModuleType):
            return not _is_user_module_object(definition)
        is_static_type = isinstance(definition, type) and not definition.__flags__ & HEAP_TYPE
        return is_static_type or not is_user_module(get_defining_module(definition))

    def _describe_versioned(self, definition: Definition) -> Any:
        module_name = get_defining_module(definition)
        name = module_name, getattr(definition, "__qualname__", None), self._record_package(module_name.split(".")[0])
        if not isinstance(definition, FunctionType):
            return name, None
        # A library's decorator or factory holds the user's function and settings in a closure.
        return name, self.describe_value(get_closure_variables(definition))

    def _get_class_label(self, cls: type) -> str:
        return cls.__qualname__

    def _select_members(self, owner: ModuleType | type) -> tuple[tuple[str, Any], ...]:
        if isinstance(owner, ModuleType):
            return tuple(item for item in sorted(vars(owner).items()) if not item[0].startswith("__"))
        return tuple(item for item in vars(owner).items() if item[0] not in _IMPLICIT_CLASS_ATTRIBUTES)

    def _describe_globals(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        namespace = function.__globals__
        for name, escapes in sorted(_find_global_reads(function).items()):
            if name in namespace and (name == "__file__" or not name.startswith("__")):
                yield name, (self.describe_value if escapes else self._describe_narrowed)(namespace[name])

    def _select_function_variables(self, function: FunctionType) -> tuple[Any, ...]:
        return function.__kwdefaults__, vars(function), get_closure_variables(function)

    def _describe_indirect_references(self, function: FunctionType) -> list[Any]:
        imports = (self._record_package(item) if isinstance(item, str) else item for item in _iter_imports(function))
        return [self._describe_narrowed(item) for item in imports]

    def _describe_object(self, value: Any) -> Any:
        if type(value) in (dict, MappingProxyType):
            return self.describe_value(tuple(value.items()))
        if isinstance(value, KeysView | ValuesView | ItemsView) and type(value).__module__ == "builtins":
            return self.describe_value(tuple(value))
        if type(value) is struct.Struct:
            return value.format
        if isinstance(value, memoryview):
            return value.format, value.shape, self.describe_value(value.tobytes())
        attributes = getattr(value, "__dict__", {})
        function = attributes.get("py_func") or attributes.get("__wrapped__")
        if function and not is_user_module(type(value).__module__):
            # A compiled or cached function, of which pickle would store only the name.
            options = attributes.get("flags"), attributes.get("targetoptions")
            return self.describe_value((type(value), function, *options))
        return self._describe_reduction(value)

    def _describe_reduction(self, value: Any) -> Any:
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduction: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except (TypeError, ValueError, RuntimeError, pickle.PicklingError):
            return self._describe_unpicklable(value)
        if isinstance(reduction, str):
            return reduction, self.describe_value(type(value))
        return self.describe_value((*reduction[:3], *(tuple(items or ()) for items in reduction[3:5])))

    def _describe_unpicklable(self, value: Any) -> Any:
        if isinstance(value, io.IOBase):
            with contextlib.suppress(OSError, ValueError):  # A pipe has no position.
                is_output = value.closed or (value.writable() and not str(getattr(value, "mode", "")).startswith("r"))
                return self.describe_value(type(value)) if is_output else _hash_stream(value)
        # A point can't read an iterator that can't be copied.
        if not isinstance(value, (*_STATELESS_TYPES, Iterator)):
            self.opaque_types.add(f"{type(value).__module__}.{type(value).__qualname__}")
        return self.describe_value(type(value))


class Fingerprint(NamedTuple):
    """The digest of a value, and what that digest may not cover.

    Attributes
    ----------
    strings
        All reachable strings and paths, of which some may name files.
    opaque_types
        The types of the reachable objects whose content `digest` doesn't cover.
    has_native_access
        Whether the reachable code may open a file in C or in another process.
    has_dynamic_imports
        Whether it may import a module by a computed name.
    """

    digest: bytes
    strings: set[str]
    opaque_types: set[str]
    has_native_access: bool
    has_dynamic_imports: bool


def compute_fingerprint(value: Any) -> Fingerprint:
    walker = _ReachabilityWalker()
    description = [walker.describe_value(value), walker.describe_module_members()]
    if "load" in walker.names:
        description += walker.describe_value(tuple(find_loadable_components())), walker.describe_module_members()
    untracked = walker.packages - _TRACKED_PACKAGES - (sys.stdlib_module_names - _UNTRACKED_STANDARD_MODULES)
    return Fingerprint(
        hashlib.sha256(repr(description).encode()).digest(),
        walker.strings,
        walker.opaque_types,
        bool(untracked or walker.names & {"system", "popen", "ctypeslib"}),
        bool(walker.names & _DYNAMIC_IMPORTS),
    )


def compute_digest(value: Any) -> bytes:
    return compute_fingerprint(value).digest


def get_library_versions() -> tuple[Any, ...]:
    """The versions of neurosim's own source, of the libraries that it computes with, and of Python."""
    packages = "neurosim", "neurosim.scenarios", "numpy", "scipy", "numba"
    return *map(_get_package_version, packages), tuple(sys.version_info[:2])
