"""Deep copies, made by pickling, that share functions, classes, models and read-only data with the original."""

import contextlib
import io
import pickle
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from neurosim.core.compiler.functions import Dispatcher, Elementwise, Kernel
from neurosim.core.graph.network import Network
from neurosim.core.model.component import Component
from neurosim.core.runtime.scheduler import Scheduler
from neurosim.lab.sweeps.pickling import is_user_cached_function
from neurosim.lab.sweeps.references import is_library_singleton

ATOMIC_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes, object, range})
_DEFINITION_TYPES = (types.FunctionType, type, types.ModuleType, Kernel, Elementwise, Dispatcher)
#: The copies of a library's object share its references to objects of these types.
SHARED_TYPES = (*_DEFINITION_TYPES, Component, Network, Scheduler, types.GeneratorType)


class SharingPickler(pickle.Pickler):
    """Pickles by reference, into `references`, each object for which `is_shared` is true."""

    def __init__(self, value: Any, is_shared: Callable[[Any], bool], references: list[Any]) -> None:
        super().__init__(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        self._is_shared = is_shared
        self._references = references
        self.dump(value)
        self.content = stream.getvalue()

    def persistent_id(self, value: Any) -> int | None:
        if (type(value) in ATOMIC_TYPES and type(value) is not object) or not self._is_shared(value):
            return None
        self._references.append(value)
        return len(self._references) - 1


class SharingUnpickler(pickle.Unpickler):
    def __init__(self, content: bytes, references: list[Any]) -> None:
        super().__init__(io.BytesIO(content))
        self._references = references

    def persistent_load(self, index: int) -> Any:
        return self._references[index]


def is_shared_by_copies(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not value.flags.writeable
    is_file = isinstance(value, io.IOBase) and not isinstance(value, io.StringIO | io.BytesIO)
    return is_file or isinstance(value, SHARED_TYPES) or is_user_cached_function(value) or is_sentinel(value)


def is_sentinel(value: Any) -> bool:
    return type(value) is object or is_library_singleton(value)


def find_definitions(values: Iterable[Any]) -> list[Any]:
    """Return the functions and classes in `values`, which a deep copy shares with the original."""
    references: list[Any] = []
    for value in (value for value in values if type(value) not in ATOMIC_TYPES):
        with contextlib.suppress(Exception):  # Any exception can come from an object's own __reduce__.
            SharingPickler(value, lambda item: isinstance(item, np.ndarray) or is_shared_by_copies(item), references)
    return [item for item in references if isinstance(item, _DEFINITION_TYPES) or is_user_cached_function(item)]
