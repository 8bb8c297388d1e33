"""The rules for assigning to a component's attributes from Python."""

import difflib
import enum
import functools
import inspect
import threading
from typing import Any

import numpy as np

from neurosim.core.compiler import find_used_names, format_rebinding_error, format_truncation_error
from neurosim.core.model import storage
from neurosim.core.model.annotations import Role
from neurosim.core.model.schema import PHASES, HasSchema
from neurosim.core.util.errors import BadValueError, InvalidTypeError, UnknownFieldError
from neurosim.core.util.introspection import get_instructions, iter_code_objects
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_finite_array


class _InterpretedStepState(threading.local):
    #: True while a method of a compiled class is interpreted. Assignments then follow the rules of compiled code.
    is_active = False


#: Module state, because an assignment to any component must see it and `__setattr__` has no access to the scheduler.
interpreted_step = _InterpretedStepState()


def to_field_storage(cls: type[HasSchema], name: str, value: Any, dtype: np.dtype[Any] | None = None) -> Any:
    """Copy numbers, arrays and sparse matrices into field storage. Any other value is returned as it is."""
    role = cls.__schema__.roles.get(name)
    is_constant = role is Role.CONSTANT
    if (array := storage.to_numeric_array(value, allow_sequences=role is not None)) is not None:
        value = storage.copy_array(array, array.dtype if dtype is None else dtype, constant=is_constant)
    elif storage.is_sparse(value):
        value = storage.copy_matrix(value, constant=is_constant)
    else:
        return value
    if is_constant:  # The finite check of a run skips constants.
        validate_finite_array(f"{cls.__name__}.{name}", value.data if array is None else value)
    return value


def _convert_enum_member(cls: type[HasSchema], name: str, value: Any) -> Any:
    """An IntEnum member is an option, unless a compiled step assigns the field: then it is stored as its integer."""
    is_member = isinstance(value, enum.IntEnum) and cls.__schema__.is_compiled
    return value.value if is_member and (interpreted_step.is_active or is_assigned_by_step(cls, name)) else value


def convert_new_attribute(cls: type[HasSchema], name: str, value: Any) -> Any:
    """The value to store for an attribute that is new, or whose old value does not constrain the new one."""
    if interpreted_step.is_active and cls.__schema__.is_compiled:
        raise InvalidTypeError(
            f"{cls.__name__} can't set self.{name} while stepping; only numbers and arrays can change"
        )
    return to_field_storage(cls, name, _convert_enum_member(cls, name, value))


@functools.lru_cache(4096)
def is_assigned_by_step(cls: type[HasSchema], name: str) -> bool:
    """Whether the methods that a tick calls on `cls` have a statement that assigns an attribute called `name`."""
    reachable = find_used_names(cls, *PHASES).union(PHASES)
    methods = [vars(base)[method] for base in cls.__mro__ for method in reachable.intersection(vars(base))]
    codes = [code for method in methods if inspect.isfunction(method) for code in iter_code_objects(method.__code__)]
    return any(op.opname == "STORE_ATTR" and op.argval == name for op in get_instructions(*codes))


def reject_view(cls: type[HasSchema], fields: dict[str, Any], name: str, value: Any) -> None:
    """Raise if `value` is a view of another field, since copying it would silently break that aliasing."""
    if type(value) is np.ndarray and value.base is not None:
        for other_name, field in fields.items():
            if (
                other_name != name
                and type(field) is np.ndarray
                and field is not value
                and np.may_share_memory(field, value)
            ):
                raise BadValueError(
                    f"{cls.__name__}.{name} would be a view of {cls.__name__}.{other_name}, "
                    "but each field owns its memory. Make it a property to share the memory, or assign a .copy()."
                )


def convert_assignment(cls: type[HasSchema], name: str, old: Array, value: Any) -> Any:
    """The array to store when `value` is assigned to a numeric field. The dtype is kept if that is lossless."""
    role = cls.__schema__.roles.get(name)
    value = _convert_enum_member(cls, name, value)
    new = storage.to_numeric_array(value, allow_sequences=True)
    is_strict = interpreted_step.is_active and cls.__schema__.is_compiled
    if is_strict and (old.ndim or new is None or new.ndim):
        raise InvalidTypeError(f"{cls.__name__}: {format_rebinding_error(name)}")
    if new is None:
        must_be_numeric = role in (Role.INPUT, Role.OUTPUT) or name == "learning"
        if must_be_numeric or (isinstance(value, str) and cls.__schema__.is_compiled):
            raise InvalidTypeError(f"{cls.__name__}.{name} is a numeric field, so it can't be set to {value!r}")
        return to_field_storage(cls, name, value)
    dtype = old.dtype if storage.can_hold(old.dtype, new) else new.dtype
    if name == "learning" and (dtype != old.dtype or new.ndim):
        raise BadValueError(f"{cls.__name__}.learning must be True or False, not {value!r}")
    if is_strict and dtype != old.dtype:
        if storage.DTYPE_KIND_RANKS[dtype.kind] > storage.DTYPE_KIND_RANKS[old.dtype.kind]:
            raise InvalidTypeError(f"{cls.__name__}: {format_truncation_error(name, old.dtype, dtype)}")
        dtype, new = old.dtype, new.astype(old.dtype)  # A narrow integer wraps, as it does in NumPy and compiled code.
    if old.ndim == new.ndim == 0 and dtype == old.dtype:
        old[()] = new
        return old
    # A new array, not a copy into the old one, which the caller may still refer to as the previous value.
    return to_field_storage(cls, name, new if new.ndim else np.broadcast_to(new, old.shape), dtype)


def reject_misspelling(cls: type[HasSchema], fields: dict[str, Any], name: str) -> None:
    """Raise if no method reads the new attribute `name`, and it is a constructor parameter or resembles a field."""
    if name in fields or hasattr(cls, name) or name in cls.__schema__.roles:
        return
    constructors = (vars(base).get("__init__") for base in cls.__mro__)
    parameter_lists = (inspect.signature(init).parameters for init in constructors if inspect.isfunction(init))
    if any(name in names for names in parameter_lists) and name not in find_used_names(
        cls, *dir(cls), follow_getattr=False
    ):
        raise UnknownFieldError(
            f"{cls.__name__} reads {name!r} only in its constructor, so assigning it would have no effect. "
            "Create a new instance."
        )
    close_matches = difflib.get_close_matches(name, fields, 1, 0.75)
    if close_matches and name not in find_used_names(cls, *dir(cls), follow_getattr=False):
        raise UnknownFieldError(f"{cls.__name__} has no field {name!r}. Did you mean {close_matches[0]!r}?")
