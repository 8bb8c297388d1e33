"""The names under which a checkpoint stores neurosim's own classes and functions. They omit the defining file."""

import contextlib
import importlib
import sys
from typing import Any

from neurosim.core.graph import connection, network
from neurosim.core.numerics import activations

#: core exports nothing, so these modules, which define its storable names, are searched in place of its exports.
_CORE_MODULES = tuple(module.__name__ for module in (network, connection, activations))

#: The public modules that their package doesn't import. Each scenario is one too.
_PUBLIC_MODULES = frozenset(
    f"neurosim.{name}"
    for name in (
        *("data.graphs", "data.images", "data.mnist", "data.series", "data.tables", "layers.analysis", "layers.theory"),
        *("reservoirs.estimators", "reservoirs.topologies", "spins.theory"),
    )
)


def get_public_module(module: str) -> str:
    """Return the public module that a module of neurosim belongs to. Any other module is returned unchanged."""
    if not module.startswith("neurosim."):
        return module
    names = module.split(".")
    submodule = ".".join(names[:3])
    return submodule if names[1] == "scenarios" or submodule in _PUBLIC_MODULES else ".".join(names[:2])


def find_defining_module(module: str, qualified_name: str) -> str | None:
    """Return the module that defines `qualified_name`, within the public module that `module` belongs to.

    Among several definitions, that of `module` itself has priority, and then the one that the public module exports.
    The result is None if there is no definition, or if the name remains ambiguous.
    """
    package, name = get_public_module(module), qualified_name.partition(".")[0]
    if "__" in package:  # Importing neurosim.__main__ would run the command line.
        return None
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module(package)
    prefix = f"{package}."
    # These few candidates usually avoid the search of sys.modules, which costs more than loading a small component.
    for candidate in module, _get_origin(package, name), *_CORE_MODULES:
        if f"{candidate}.".startswith(prefix) and _get_origin(candidate, name) == candidate:
            return candidate
    matches = [other for other in list(sys.modules) if other.startswith(prefix) and _get_origin(other, name) == other]
    return matches[0] if len(matches) == 1 else None


def _get_origin(module: Any, name: str) -> Any:
    """Return the ``__module__`` of the global `name` of `module`, or None. It bypasses a module's ``__getattr__``."""
    return getattr(getattr(sys.modules.get(module), "__dict__", {}).get(name), "__module__", None)


def get_stored_module(module: str, qualified_name: str) -> str:
    """Return the module to store for a definition: the public one, unless that would resolve to another definition."""
    public_module = get_public_module(module)
    if public_module == module or find_defining_module(public_module, qualified_name) == module:
        return public_module
    return module
