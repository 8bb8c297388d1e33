"""Gets and sets any attribute of a component by its path, not only its numeric fields."""

from typing import Any

from neurosim.core.graph.network import Network
from neurosim.core.model.component import Component, get_raw_fields
from neurosim.core.model.constraints import check_fields
from neurosim.core.runtime.engine import Engine
from neurosim.core.util.errors import InvalidTypeError, UnknownNameError, suggest_name
from neurosim.debug.inspection.derived_values import copy_field_values


def list_child_names(owner: Any) -> list[str]:
    """Return the public names that may follow the path of `owner`."""
    if isinstance(owner, Network):
        return [*owner.nodes, *owner.__topology__.connections.named]
    if not isinstance(owner, Component):
        return []
    properties = [name for name in dir(type(owner)) if isinstance(getattr(type(owner), name), property)]
    return [name for name in (*get_raw_fields(owner), *properties) if not name.startswith("_")]


def _get_child(owner: Any, name: str, owner_path: str) -> Any:
    if isinstance(owner, Network) and name in owner:
        return owner[name]
    if isinstance(owner, Component) and (name in get_raw_fields(owner) or hasattr(type(owner), name)):
        return getattr(owner, name)
    noun = "component" if isinstance(owner, Network) else "field"
    hint = suggest_name(name, list_child_names(owner))
    raise UnknownNameError(f"{owner_path or 'the network'} has no {noun} {name!r}. {hint}")


def get_attribute(engine: Engine, path: str) -> Any:
    """Return the object at `path`, or for a pattern a stacked copy of its matches."""
    if not isinstance(path, str):
        raise InvalidTypeError(f"path must be a string such as 'a.x', not {type(path).__name__}")
    if "*" in path:
        return copy_field_values(engine.graph, path)
    value, names = engine.network, path.split(".")
    for depth, name in enumerate(names):
        value = _get_child(value, name, ".".join(names[:depth]))
    return value


def set_attribute(engine: Engine, path: str, value: Any) -> None:
    """Assign to the attribute at `path`, or to each match of a pattern, and validate the network."""
    get_attribute(engine, path)  # Raises if the path doesn't exist.
    for match in engine.graph.match_fields(path) if "*" in path else [path]:
        owner_path, _, name = match.rpartition(".")
        if not isinstance(owner := get_attribute(engine, owner_path) if owner_path else None, Component):
            raise InvalidTypeError(f"{path} is a component, not a field; assign to one of its fields")
        setattr(owner, name, value)
        owner.prepare()
        check_fields(owner)
    engine.ensure_linked()
