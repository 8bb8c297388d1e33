"""Classes and functions, which a file stores by name only. Resolving a name runs no code but neurosim's own."""

import contextvars
import dataclasses
import enum
import itertools
import sys
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from neurosim.core.compiler import Elementwise
from neurosim.core.graph.connection import Weights
from neurosim.core.graph.network import Network
from neurosim.core.io.archive import IncompatibleCheckpointError
from neurosim.core.io.built_in_names import find_defining_module
from neurosim.core.io.migrations import Migration
from neurosim.core.model.component import Component
from neurosim.core.model.user_components import find_user_components
from neurosim.core.util.user_modules import is_user_module, unpickled_definitions

Using = Mapping[str, Any] | Iterable[Any]
#: By module and name, the copies of the user's classes and functions that only this thread of a sweep's worker uses.
private_definitions = contextvars.ContextVar[Mapping[tuple[str, str], Any]](
    "private_definitions", default=MappingProxyType({})
)
_PURE_NUMPY_FUNCTIONS = (
    "sum prod mean std var min max median cumsum cumprod argmin argmax sort round copy flip sinc real imag"
)
_ALLOWED_SYMBOLS = (
    *(bool, int, float, complex, str, abs, min, max, sum, np.linalg.norm, Weights, Network),
    *(getattr(np, name) for name in _PURE_NUMPY_FUNCTIONS.split()),
)
#: The packages of neurosim that hold raw addresses, or that write files.
_RESTRICTED_PACKAGES = ("core", "lab", "data", "debug", "plot", "testing")


def get_qualified_name(value: Any) -> tuple[str, str]:
    """Return the name of the defining module, and the qualified name within it."""
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", "")
    if isinstance(value, np.ufunc):
        modules = (module for module in ("numpy", "scipy.special") if _get_member(module, name) is value)
        return next(modules, ""), name
    return getattr(value, "__module__", None) or "", name


def _get_member(module: str, name: str) -> Any:
    """Return ``module.name`` or None. It reads ``__dict__``, since a module's ``__getattr__`` may import code."""
    if (module, name) in private_definitions.get():
        return private_definitions.get()[module, name]
    member = sys.modules.get(module)
    for attribute in name.split("."):
        member = getattr(member, "__dict__", {}).get(attribute)
    member = unpickled_definitions.get((module, name)) if member is None else member
    return member.__func__ if isinstance(member, staticmethod) else member


def is_trusted(value: Any, *, as_callable: bool) -> bool:
    """Whether a file may name `value` without ``using``: as the class of data or, if `as_callable`, as a callable.

    Without this allow-list, a file could give a component a function such as os.system to call at its next step.
    """
    if isinstance(value, np.ufunc | Elementwise) or any(value is allowed for allowed in _ALLOWED_SYMBOLS):
        return True
    module = getattr(value, "__module__", None) or ""
    package, _, submodule = module.partition(".")
    if isinstance(value, type):
        if issubclass(value, enum.Enum | np.generic):
            return True
        if package == "neurosim" and submodule.startswith("core."):
            return False
        is_record = dataclasses.is_dataclass(value) or issubclass(value, tuple)
        if issubclass(value, Component | Network) or (is_record and not as_callable and "__call__" not in dir(value)):
            return True
    if package == "neurosim":
        return submodule.partition(".")[0] not in _RESTRICTED_PACKAGES
    unpickled = itertools.chain(private_definitions.get().values(), tuple(unpickled_definitions.values()))
    return module in ("math", "cmath") or (
        is_user_module(module) and (module in sys.modules or any(value is other for other in unpickled))
    )


class Resolver:
    """Resolves the entries of a manifest's ``names``.

    Attributes
    ----------
    overrides
        The argument ``using`` of `load` if that is a mapping, whose keys are the names or paths that errors give.
    """

    def __init__(self, using: Using, migration: Migration) -> None:
        self._migration = migration
        self.overrides = dict(using) if isinstance(using, Mapping) else {}
        self._unnamed_overrides = [] if isinstance(using, Mapping) else list(using)

    def resolve_symbol(self, entry: Mapping[str, Any], *, is_name_unique: bool, as_callable: bool) -> Any:
        """`is_name_unique` is false if another entry has the same name, so that only its path identifies it."""
        module, name, path = entry["module"], entry["name"], entry["place"]
        for key in (path, f"{module}.{name}", name) if is_name_unique else (path,):
            if key in self.overrides:
                return self.overrides[key]
        matches = [value for value in self._unnamed_overrides if get_qualified_name(value)[1] == name]
        if is_name_unique and len(matches) == 1:
            return matches[0]
        hint = format_using_hint(path)
        is_findable = entry.get("findable", True)
        if (symbol := self._find_imported(module, name, "roles" in entry) if is_findable else None) is None:
            if "<" in name or not is_findable:
                raise IncompatibleCheckpointError(f"{path} is {name}, which can't be found by its name; {hint}")
            if module.startswith("neurosim."):
                raise IncompatibleCheckpointError(
                    f"{path} needs {module}.{name}, which this version of neurosim lacks. "
                    f"Load it with the version that saved it, or {hint}"
                )
            raise IncompatibleCheckpointError(
                f"{path} needs {module}.{name}, which has not been imported or defined. Loading imports nothing "
                f"but neurosim, so import it first, or {hint}"
            )
        if not is_trusted(symbol, as_callable=as_callable):
            raise IncompatibleCheckpointError(
                f"{path} is {module}.{name}, which is not on the allow-list for checkpoints. If you trust it, {hint}"
            )
        return symbol

    def _find_imported(self, module: str, name: str, is_component: bool) -> Any:
        if module.startswith("neurosim."):
            module, name = self._migration.get_current_symbol(module, name)
            return _get_member(find_defining_module(module, name) or module, name)
        if (symbol := _get_member(module, name)) is not None:
            return symbol
        if is_component:  # It may be local to a function, or belong to a script that is now imported as a module.
            classes = {
                cls
                for cls in find_user_components()
                if cls.__qualname__ == name and (module == "__main__" or cls.__module__ in (module, "__main__"))
            }
            if len(classes) == 1:
                return classes.pop()
        return _get_member("__main__", name)


def format_using_hint(path: str) -> str:
    return f"pass it in, as in load(path, using={{{path!r}: ...}})"


def is_findable(value: Any) -> bool:
    """False for a function whose name resolves to another, such as a wrapper or the product of a factory."""
    return isinstance(value, type) or _get_member(*get_qualified_name(value)) is value
