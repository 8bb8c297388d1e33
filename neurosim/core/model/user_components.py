"""Finds the component classes that the user's code has defined."""

import sys

from neurosim.core.model.component import Component
from neurosim.core.util.user_modules import is_user_module


def find_user_components(base: type[Component] = Component) -> list[type[Component]]:
    """Every component class that the user's code has defined."""
    subclasses = [cls for child in base.__subclasses__() for cls in (child, *find_user_components(child))]
    return [cls for cls in dict.fromkeys(subclasses) if is_user_module(cls.__module__)]


def find_loadable_components() -> list[type[Component]]:
    """The user's component classes that a checkpoint can load by name, even in code that never refers to them."""
    loadable = (c for c in find_user_components() if getattr(sys.modules.get(c.__module__), c.__qualname__, None) is c)
    return sorted(loadable, key=lambda cls: (cls.__module__, cls.__qualname__))
