"""The traversal behind fingerprints: of the compile cache's keys, and of a sweep's function and parameter values."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any, ClassVar

import numpy as np

from neurosim.core.util.introspection import get_code_signature

_PRIMITIVE_TYPES = (type(None), bool, int, float, complex, str, type(...))
Definition = FunctionType | ModuleType | type


def describe_array(array: np.ndarray[Any, Any]) -> tuple[Any, ...]:
    data = array.tobytes() if array.dtype.hasobject else np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return repr(array.dtype), array.shape, hashlib.sha256(data).digest()


class ObjectWalker(ABC):
    """Converts a value, with the code and data that it references, to a *description*.

    A description is built-in data whose repr identifies the value and is the same in every process. This class
    traverses containers, code, functions, classes and modules. A subclass is a policy: it selects the definitions that
    are identified by a version, the variables and members that are followed, and the description of any other object.

    The keys and random seeds of a sweep's points are hashes of descriptions, so neither the format nor the order of
    traversal may change.

    Attributes
    ----------
    strings
        Every string that has been visited.
    """

    #: For each type of wrapper, the function that returns the value to describe instead of an instance.
    unwrappers: ClassVar[Mapping[Any, Callable[[Any], Any]]]

    def __init__(self) -> None:
        self.strings: set[str] = set()
        #: The index of each visited object, and the object itself so that its id is not reused.
        self._memo: dict[Hashable, tuple[int, Any]] = {}

    def describe_value(self, value: Any) -> Any:
        cls = type(value)
        if cls is str:
            self.strings.add(value)
        if cls in _PRIMITIVE_TYPES:
            return value
        if cls is tuple:
            return tuple(map(self.describe_value, value))
        if cls is bytes or cls is bytearray:
            return hashlib.sha256(value).digest()
        if cls is set or cls is frozenset:  # Their iteration order differs between processes.
            return {"set": [self.describe_value(item) for item in sorted(value, key=self._get_sort_key)]}
        if isinstance(value, np.dtype | np.generic):
            return cls.__name__, repr(value)
        if (key := self._get_memo_key(value)) is not None:
            if key in self._memo:
                return {"again": self._memo[key][0]}
            self._memo[key] = len(self._memo), value
        return [cls.__name__, self._describe_contents(value)]

    def _describe_contents(self, value: Any) -> Any:
        if type(value) is list:
            return self.describe_value(tuple(value))
        if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return describe_array(value)
        if isinstance(value, CodeType):
            return get_code_signature(value), self.describe_value(value.co_consts)
        if isinstance(value, Definition):
            return self._describe_versioned(value) if self._is_versioned(value) else self._describe_definition(value)
        for wrapper_type, unwrap in self.unwrappers.items():
            if isinstance(value, wrapper_type):
                return self.describe_value(unwrap(value))
        return self._describe_object(value)

    def _describe_definition(self, definition: Definition) -> Any:
        if isinstance(definition, ModuleType):
            return self.describe_value(self._select_members(definition))
        if isinstance(definition, type):
            members = self._select_members(definition)
            return self._get_class_label(definition), self.describe_value((definition.__bases__, members))
        global_variables = list(self._describe_globals(definition))
        contents = definition.__code__, definition.__defaults__, *self._select_function_variables(definition)
        return self.describe_value(contents), global_variables, self._describe_indirect_references(definition)

    @abstractmethod
    def _get_memo_key(self, value: Any) -> Hashable | None:
        """The key under which a second visit yields a back-reference. None describes the value at every visit."""

    @abstractmethod
    def _get_sort_key(self, item: Any) -> Any:
        """The key that orders the items of a set."""

    @abstractmethod
    def _is_versioned(self, definition: Definition) -> bool:
        """Whether a definition is identified by its name and its package's version, instead of by its content."""

    @abstractmethod
    def _describe_versioned(self, definition: Definition) -> Any: ...

    @abstractmethod
    def _get_class_label(self, cls: type) -> Any:
        """What identifies a class, apart from its bases and members."""

    @abstractmethod
    def _select_members(self, owner: ModuleType | type) -> tuple[tuple[str, Any], ...]:
        """The items of ``vars(owner)`` to follow."""

    @abstractmethod
    def _describe_globals(self, function: FunctionType) -> Iterable[tuple[str, Any]]:
        """The name and the description of each global variable that the function may read."""

    @abstractmethod
    def _select_function_variables(self, function: FunctionType) -> tuple[Any, ...]:
        """The keyword defaults, attributes and closure variables to follow."""

    @abstractmethod
    def _describe_indirect_references(self, function: FunctionType) -> Any:
        """The code that a call may run although no variable of the function references it."""

    @abstractmethod
    def _describe_object(self, value: Any) -> Any:
        """An instance of any type that this class doesn't traverse."""
