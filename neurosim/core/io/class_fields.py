"""Detects that a class has changed its fields since a checkpoint was saved, without running its constructor."""

import dataclasses
import functools
import inspect
import itertools
from collections.abc import Iterable, Mapping
from types import FunctionType
from typing import Any

from neurosim.core.io.archive import IncompatibleCheckpointError
from neurosim.core.io.migrations import FieldMigration
from neurosim.core.model.annotations import Role
from neurosim.core.model.component import Component
from neurosim.core.util.introspection import get_instructions, get_referenced_names


def _get_definitions(cls: type, name: str) -> list[FunctionType]:
    """Return every definition of the method or property setter `name` in `cls` and its bases, except `Component`."""
    members = (vars(base)[name] for base in cls.__mro__ if name in vars(base) and base is not Component)
    functions = (inspect.unwrap(member) if callable(member) else getattr(member, "fset", None) for member in members)
    return [function for function in functions if isinstance(function, FunctionType)]


@functools.lru_cache(4096)
def _find_stored_attributes(method: FunctionType) -> frozenset[str]:
    """Return the attributes of ``self`` that the bytecode of `method` assigns."""
    return frozenset(
        store.argval
        for load, store in itertools.pairwise(get_instructions(method.__code__))
        if store.opname == "STORE_ATTR"
        and (load.argval[-1:] if isinstance(load.argval, tuple) else (load.argval,)) == method.__code__.co_varnames[:1]
    )


def _find_assigned_fields(cls: type, *method_names: str) -> set[str]:
    """Return the attributes of ``self`` that these methods assign, directly or through other methods."""
    seen, pending, assigned = set(method_names), list(method_names), set[str]()
    while pending:
        for method in _get_definitions(cls, pending.pop()):
            assigned |= _find_stored_attributes(method)
            pending += (new_names := get_referenced_names(method.__code__) - seen)
            seen |= new_names
    return {name for name in assigned if not isinstance(getattr(cls, name, None), property)}


def describe_fields(cls: type) -> dict[str, Any]:
    """Return the keys ``fields`` and, for a component, ``roles`` of the manifest's entry for `cls`."""
    if issubclass(cls, Component):
        roles = {name: role.value for name, role in cls.__schema__.roles.items()}
        return {"roles": roles, "fields": sorted(_find_assigned_fields(cls, "__init__"))}
    if dataclasses.is_dataclass(cls):
        return {"fields": sorted(field.name for field in dataclasses.fields(cls))}
    return {"fields": sorted(getattr(cls, "_fields", None) or _find_assigned_fields(cls, "__init__"))}


def _get_ports(entry: Mapping[str, Any]) -> set[tuple[str, str]]:
    port_roles = Role.INPUT.value, Role.OUTPUT.value
    return {(name, role) for name, role in entry.get("roles", {}).items() if role in port_roles}


def check_stored_fields(
    cls: type, stored_entry: Mapping[str, Any], stored_names: Iterable[str], migration: FieldMigration
) -> None:
    """Raise if `cls` needs a field that the file lacks, has dropped one that it holds, or has changed its ports.

    `stored_entry` is the result of `describe_fields` in the file, and `stored_names` are the fields of one instance.
    """
    current_entry = describe_fields(cls)
    current_fields = set(current_entry["fields"])
    instance_fields = set(migration.get_current_names(stored_names).values())
    class_fields = set(migration.get_current_names(stored_entry["fields"]).values())
    if added := current_fields - class_fields - instance_fields - migration.added_names:
        added -= _find_assigned_fields(cls, "prepare")
    if dropped := (class_fields & instance_fields) - current_fields:
        dropped -= _find_assigned_fields(cls, *dir(cls))
    changed = {name for name, _ in _get_ports(current_entry) ^ _get_ports(stored_entry)} - added - dropped
    changes = {"it now has": added, "it no longer has": dropped, "it has changed the role of": changed}
    if details := [f"{text} {', '.join(map(repr, sorted(names)))}" for text, names in changes.items() if names]:
        raise IncompatibleCheckpointError(
            f"{cls.__name__} has changed its fields since the file was saved: {'; '.join(details)}. "
            "Load it with the class as it was."
        )
