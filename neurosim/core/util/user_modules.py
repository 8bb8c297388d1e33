"""Distinguishes the user's modules from the standard library and installed packages."""

import functools
import sys
import sysconfig
from pathlib import Path
from typing import Any

#: In a sweep's worker: the user's classes and functions that were unpickled without their modules, by (module, name).
#: It is module state because it supplements ``sys.modules``, for any checkpoint that the user's function loads.
unpickled_definitions: dict[tuple[str, str], Any] = {}


@functools.cache
def is_installed(file: str) -> bool:
    """Whether `file` belongs to the standard library or to an installed package."""
    path = Path(file)
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or path.is_relative_to(
        sysconfig.get_path("stdlib")
    )


def is_user_module(name: str) -> bool:
    """Whether a module is user code, as opposed to part of Python, neurosim or an installed package."""
    if name in ("", "__main__") or name not in sys.modules:
        return True
    namespace = getattr(sys.modules[name], "__dict__", {})
    if (file := namespace.get("__file__")) is None:  # Some notebooks create modules in memory, which can't be imported.
        return "." not in name and namespace.get("__spec__", "") is None
    return (
        isinstance(file, str) and file.endswith(".py") and name.split(".")[0] != "neurosim" and not is_installed(file)
    )
