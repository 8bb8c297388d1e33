"""Pickles the user's own modules by value, and not by reference.

A worker that imported them instead would miss a global that was set after the import, run an old version if it had
imported one before, and fail on a cluster that lacks the file.
"""

import contextlib
import functools
import inspect
import pickle
import random
import sys
import threading
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import IO, Any

import cloudpickle
import numpy as np

from neurosim.core.compiler.functions import Dispatcher, Elementwise, Kernel
from neurosim.core.util.user_modules import is_user_module

#: It guards cloudpickle's process-wide registry of the modules to pickle by value.
_registry_lock = threading.RLock()


class ByValuePickler(cloudpickle.Pickler):
    """`definitions` lists the user's classes and functions that it has pickled."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.definitions: list[Any] = []

    def dump(self, value: Any) -> None:
        with _register_user_modules_by_value():
            super().dump(value)

    def reducer_override(self, value: Any) -> Any:
        is_definition = isinstance(value, type | FunctionType | Kernel | Elementwise | Dispatcher)
        if is_definition and is_user_module(value.__module__):
            self.definitions.append(value)
        if isinstance(value, Kernel | Elementwise) and is_user_module(value.py_func.__module__):
            return type(value), (value.py_func, value.flags) if isinstance(value, Kernel) else (value.py_func,)
        if is_user_cached_function(value):
            return rebuild_cached_function, (value.__wrapped__, value.cache_parameters())
        for module in "random", "numpy.random":  # A copy would give every point the same draws.
            if type(value) in (random.Random, np.random.RandomState) and value is _get_global_generator(module):
                return _get_global_generator, (module,)
        return super().reducer_override(value)


class IsolatingUnpickler(pickle.Unpickler):
    """Creates new classes where cloudpickle would reuse those that the process has, and overwrite their members.

    The threads of a cluster's worker would otherwise share class attributes and the globals of methods.
    """

    def find_class(self, module: str, name: str) -> Any:
        definition = super().find_class(module, name)
        if module.startswith("cloudpickle") and name in ("_make_skeleton_class", "_make_skeleton_enum"):
            bind = inspect.signature(definition).bind
            return lambda *arguments: definition(**{**bind(*arguments).arguments, "class_tracker_id": None})
        return definition


def _get_global_generator(module: str) -> Any:
    return sys.modules[module].shuffle.__self__


def is_user_cached_function(value: Any) -> bool:
    """Whether `value` is a function with ``functools.cache`` that no library has defined."""
    if type(value) is not functools._lru_cache_wrapper:  # noqa: SLF001
        return False
    module = value.__module__ or ""
    is_member = getattr(sys.modules.get(module), getattr(value, "__qualname__", ""), None) is value
    return is_user_module(module) or not is_member


def rebuild_cached_function(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


@contextlib.contextmanager
def _register_user_modules_by_value() -> Iterator[None]:
    registered_names = cloudpickle.list_registry_pickle_by_value()
    with _registry_lock, contextlib.ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name in registered_names or type(module) is not ModuleType:
                continue
            if is_user_module(name) and module.__name__ == name:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
