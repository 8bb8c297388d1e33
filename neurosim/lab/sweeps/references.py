"""Splits an object into the references that it holds and the functions that restore its state in place."""

import array
import collections
import contextlib
import functools
import gc
import io
import operator
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from neurosim.core.compiler.functions import Dispatcher, Elementwise, Kernel
from neurosim.core.graph.network import Network
from neurosim.core.graph.topology import get_user_attributes
from neurosim.core.io.codecs import CONTAINERS
from neurosim.core.model.component import Component, get_raw_fields, replace_field
from neurosim.core.model.storage import is_sparse
from neurosim.core.util.introspection import get_defining_module
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.user_modules import is_user_module
from neurosim.lab.sweeps.fingerprint import HEAP_TYPE, find_global_names, import_user_modules

_CONTAINER_TYPES = tuple(CONTAINERS.values())
#: The packages whose objects are the engine's internals. Any other object of neurosim is a model or data.
INTERNAL_PACKAGES = ("neurosim.core.", "neurosim.debug.", "neurosim.lab.sweeps.")
#: The modules of libraries' classes that keep all their data in attributes.
_ATTRIBUTE_ONLY_MODULES = ("networkx.classes.", "xarray.core.dataarray", "xarray.core.dataset", "xarray.core.variable")
_NAMESPACE_TYPES = (types.SimpleNamespace, threading.local)
_VIEW_TYPES: tuple[type, ...] = (types.MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
#: The sentinel for a variable or an attribute that is not assigned.
_UNASSIGNED = object()


class MutableReferences(NamedTuple):
    """Assignable references, such as a list's items. `assign` sets all of them, from a sequence like `values`."""

    values: Sequence[Any]
    assign: Callable[[Sequence[Any]], object]


class ImmutableReferences(NamedTuple):
    """The references of an immutable object, such as a tuple. `rebuild` creates one from a sequence like `values`."""

    values: Sequence[Any]
    rebuild: Callable[[Sequence[Any]], Any]


class ReadOnlyReferences(NamedTuple):
    """References that are traversed, but never assigned or rebuilt."""

    values: Iterable[Any]


class RawState(NamedTuple):
    """State that refers to no objects, such as an array's numbers."""

    restore: Callable[[], object]


StatePart = MutableReferences | ImmutableReferences | ReadOnlyReferences | RawState


def split_object(value: Any) -> list[StatePart] | None:
    """Return the parts of the current state of `value`, or None if only a full copy can preserve that state."""
    if isinstance(value, types.FunctionType):
        return list(_split_function(value))
    if isinstance(value, type | types.ModuleType):
        return list(_split_namespace(value))
    if isinstance(value, Component):
        remove, assign = functools.partial(delattr, value), functools.partial(replace_field, value)
        return [_capture_mapping(lambda: get_raw_fields(value), assign, remove), ReadOnlyReferences([type(value)])]
    if isinstance(value, Network):
        extras = _capture_mapping(
            functools.partial(get_user_attributes, value), vars(value).__setitem__, vars(value).__delitem__
        )
        return [extras, ReadOnlyReferences([type(value), *value.nodes.values(), *value.__topology__.connections])]
    if type(value) is types.CellType:
        return [_capture_cell(value)]
    if (parts := _split_content(value)) is None and not _has_only_attributes(value):
        return None
    if _has_only_attributes(value) or is_user_module(type(value).__module__) or isinstance(value, np.ma.MaskedArray):
        return [*(parts or ()), *_split_attributes(value)]
    return parts


def _has_only_attributes(value: Any) -> bool:
    """Whether all of an object's state is in its attributes, which it isn't if a base class is written in C."""
    module = type(value).__module__
    is_model = module.startswith("neurosim.") and not module.startswith(INTERNAL_PACKAGES)
    if not (is_model or is_sparse(value) or module.startswith(_ATTRIBUTE_ONLY_MODULES) or is_user_module(module)):
        return type(value) in _NAMESPACE_TYPES
    constructors = (vars(base).get("__new__") for base in type(value).__mro__[:-1] if base not in _NAMESPACE_TYPES)
    return not any(isinstance(constructor, types.BuiltinFunctionType) for constructor in constructors)


def _split_content(value: Any) -> list[StatePart] | None:
    cls = type(value)
    pandas = sys.modules.get("pandas")
    if isinstance(value, np.ndarray):
        return list(_split_array(value))
    if cls in _CONTAINER_TYPES or (isinstance(value, _CONTAINER_TYPES) and is_user_module(cls.__module__)):
        factories = [value.default_factory] if isinstance(value, collections.defaultdict) else []
        return [_capture_container(value), ReadOnlyReferences(factories)]
    if cls in (bytearray, array.array):
        return [RawState(functools.partial(value.__setitem__, slice(None), value[:]))]
    if isinstance(value, np.random.Generator):
        return [ReadOnlyReferences([value.bit_generator])]
    if isinstance(value, np.random.BitGenerator) and not is_library_singleton(value):
        return [RawState(functools.partial(setattr, value, "state", value.state)), ReadOnlyReferences([value.seed_seq])]
    if isinstance(value, np.random.SeedSequence):  # It counts its spawned children.
        return [RawState(functools.partial(cls.__init__, value, **value.state))]
    if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
        return list(_split_table(value, is_copy_on_write=int(pandas.__version__.partition(".")[0]) >= 3))
    if isinstance(value, io.IOBase) and not isinstance(value, io.StringIO | io.BytesIO):
        with contextlib.suppress(OSError):  # A pipe has no position.
            is_input = not value.closed and not value.writable()
            return [RawState(functools.partial(value.seek, value.tell()))] if is_input else []
        return None
    return _split_immutable(value)


def _split_immutable(value: Any) -> list[StatePart] | None:
    cls = type(value)
    if cls in (tuple, frozenset) or (isinstance(value, tuple) and hasattr(cls, "_fields")):
        base: Any = tuple if isinstance(value, tuple) else frozenset
        return [ImmutableReferences(list(value), functools.partial(base.__new__, cls))]
    if cls is functools.partial:
        items = [value.func, *value.args, *value.keywords.values()]
        return [ImmutableReferences(items, functools.partial(_rebuild_partial, list(value.keywords)))]
    if cls is types.MethodType:
        return [ImmutableReferences([value.__func__, value.__self__], lambda new: cls(*new))]
    if cls in (types.BuiltinMethodType, types.MethodWrapperType):
        return [ImmutableReferences([value.__self__], lambda new: getattr(new[0], value.__name__))]
    if cls in (staticmethod, classmethod):
        return [ImmutableReferences([value.__func__], lambda new: cls(*new))]
    if cls is property:
        return [ImmutableReferences([value.fget, value.fset, value.fdel], lambda new: cls(*new))]
    if isinstance(value, np.ufunc):
        return []
    if isinstance(value, Kernel | Elementwise | Dispatcher):
        return [ReadOnlyReferences([value.py_func])]
    if cls is memoryview or cls in _VIEW_TYPES:
        return [ReadOnlyReferences([value.obj] if cls is memoryview else gc.get_referents(value))]
    return None


def _rebuild_partial(keyword_names: list[str], items: Sequence[Any]) -> Any:
    """`items` are the function, the positional arguments, and the values of the keyword arguments."""
    keyword_offset = len(items) - len(keyword_names)
    keywords = dict(zip(keyword_names, items[keyword_offset:], strict=True))
    return functools.partial(items[0], *items[1:keyword_offset], **keywords)


def is_library_singleton(value: Any) -> bool:
    """Whether `value` is a library's process-wide object, such as ``os.environ`` or the global random generator."""
    return id(value) in _find_singleton_ids(type(value))  # type: ignore[arg-type]


@functools.lru_cache(1024)
def _find_singleton_ids(cls: type) -> frozenset[int]:
    members = () if is_user_module(cls.__module__) else getattr(sys.modules[cls.__module__], "__dict__", {}).values()
    return frozenset(id(member) for member in members if type(member) is cls)


def _split_array(value: Any) -> Iterator[StatePart]:
    is_file = isinstance(value, np.memmap) and value.mode not in ("c", None)
    if isinstance(value, np.ma.MaskedArray):  # The mask is one of its attributes.
        yield ReadOnlyReferences([value.data])
    elif value.dtype == object and value.flags.writeable:
        yield MutableReferences(list(value.flat), lambda new: np.copyto(value, _to_object_array(new, value.shape)))
    elif value.dtype == object:
        yield ReadOnlyReferences(value.flat)
    elif value.flags.writeable and not is_file:
        hint = "If no point changes it, set its flags.writeable to False."
        check_available_memory("the copy of an array that each point starts from", value.nbytes, hint)
        yield RawState(functools.partial(_restore_array, value, np.array(value)))


def _to_object_array(items: Sequence[Any], shape: tuple[int, ...]) -> Any:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _restore_array(value: Any, saved: Any) -> None:
    if value.shape != saved.shape:
        value.resize(saved.shape, refcheck=False)
    if not value.flags.writeable:
        value.flags.writeable = True
    np.copyto(value, saved)


def _split_table(table: Any, *, is_copy_on_write: bool) -> Iterator[StatePart]:
    saved = table.copy(deep=not is_copy_on_write)
    yield RawState(lambda: table.__setstate__(saved.copy(deep=not is_copy_on_write).__getstate__()))
    columns = [column for _, column in saved.items()] if saved.ndim == 2 else [saved]
    yield ReadOnlyReferences([cell for column in columns if column.dtype == object for cell in column])


def _is_identical(old: Sequence[Any], new: Sequence[Any]) -> bool:
    return len(old) == len(new) and all(map(operator.is_, old, new))


def _capture_container(container: Any) -> MutableReferences:
    """It calls the methods of the built-in base class, since a subclass may have overridden them."""
    cls: Any = next(base for base in type(container).__mro__ if base in _CONTAINER_TYPES)
    is_dict = isinstance(container, dict)

    def list_items() -> list[Any]:
        return [*cls.keys(container), *cls.values(container)] if is_dict else list(cls.__iter__(container))

    def assign_values(items: Sequence[Any]) -> None:
        if not (items or cls.__len__(container)) or _is_identical(list_items(), items):
            return
        cls.clear(container)
        if is_dict:
            for key, item in zip(items, items[len(items) // 2 :], strict=False):
                cls.__setitem__(container, key, item)
        else:
            (cls.update if isinstance(container, set) else cls.extend)(container, items)

    return MutableReferences(list_items(), assign_values)


def _capture_mapping(
    get_items: Callable[[], dict[str, Any]], assign_item: Callable[[str, Any], object], remove: Callable[[str], object]
) -> MutableReferences:
    names = list(saved := get_items())

    def assign_values(values: Sequence[Any]) -> None:
        current = get_items()
        for name in current.keys() - names:
            remove(name)
        for name, value in zip(names, values, strict=True):
            if current.get(name, _UNASSIGNED) is not value:
                assign_item(name, value)

    return MutableReferences(list(saved.values()), assign_values)


def _capture_descriptor(owner: Any, descriptor: Any) -> MutableReferences:
    def get_value() -> Any:
        with contextlib.suppress(AttributeError, ValueError):
            return descriptor.__get__(owner)
        return _UNASSIGNED

    def assign_values(values: Sequence[Any]) -> None:
        if get_value() is not values[0]:
            descriptor.__delete__(owner) if values[0] is _UNASSIGNED else descriptor.__set__(owner, values[0])

    return MutableReferences([get_value()], assign_values)


def _capture_cell(cell: types.CellType) -> MutableReferences:
    return _capture_descriptor(cell, vars(types.CellType)["cell_contents"])


def _split_attributes(value: Any) -> Iterator[StatePart]:
    yield ReadOnlyReferences([type(value)])
    if hasattr(value, "__dict__"):
        yield _capture_mapping(
            lambda: vars(value), lambda name, new: vars(value).update({name: new}), lambda name: vars(value).pop(name)
        )
    for base in (base for base in type(value).__mro__ if "__slots__" in vars(base)):
        slots = (member for member in vars(base).values() if isinstance(member, types.MemberDescriptorType))
        yield from (_capture_descriptor(value, slot) for slot in slots)


def _split_namespace(owner: type | types.ModuleType) -> Iterator[StatePart]:
    def get_items() -> dict[str, Any]:
        """Omit the attributes that Python assigns, such as a package's imported submodules."""
        items = (item for item in vars(owner).items() if not isinstance(item[1], types.ModuleType))
        return {name: value for name, value in items if not name.startswith("__") or callable(value)}

    is_assignable = isinstance(owner, types.ModuleType) or owner.__flags__ & HEAP_TYPE
    if is_assignable and is_user_module(get_defining_module(owner)):
        yield _capture_mapping(get_items, functools.partial(setattr, owner), functools.partial(delattr, owner))
        yield ReadOnlyReferences(owner.__bases__ if isinstance(owner, type) else ())
    if isinstance(owner, type) or is_user_module(owner.__name__) or vars(owner).get("__file__") is None:
        modules = (member for member in vars(owner).values() if isinstance(member, types.ModuleType))
        yield ReadOnlyReferences([module for module in modules if is_user_module(module.__name__)])


def _split_function(function: types.FunctionType) -> Iterator[StatePart]:
    if not is_user_module(get_defining_module(function)):
        # The result of a library's decorator or factory holds the user's function and settings in a closure.
        is_wrapper = is_user_module(function.__module__ or "") or "<locals>" in function.__qualname__
        yield ReadOnlyReferences(function.__closure__ or () if is_wrapper else ())
        return
    namespace, names = function.__globals__, find_global_names(function)
    yield _capture_mapping(
        lambda: {name: namespace[name] for name in names if name in namespace}, namespace.__setitem__, namespace.pop
    )
    yield ReadOnlyReferences([*(function.__closure__ or ()), function.__kwdefaults__, vars(function)])
    yield ReadOnlyReferences(import_user_modules(function))
    if function.__defaults__:
        yield _capture_descriptor(function, vars(types.FunctionType)["__defaults__"])
