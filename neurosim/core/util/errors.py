"""The exception hierarchy. Each class also derives from the built-in exception that a caller would catch."""

import difflib
from collections.abc import Iterable
from typing import Any

_MAX_LISTED_CHOICES = 12


class NeurosimError(Exception):
    """Base class of the exceptions that neurosim defines.

    Each error also derives from the matching built-in exception, so ``except ValueError`` catches an invalid value,
    ``except TypeError`` an invalid type, and ``except OSError`` a file that can't be read or written.
    """


class BadValueError(NeurosimError, ValueError):
    """An argument, a shape or the content of a file is invalid."""


class InvalidTypeError(NeurosimError, TypeError):
    """An argument or an assigned value has the wrong type."""


class UnknownNameError(BadValueError, KeyError):
    """No component, field, option or scenario has the requested name."""

    __str__ = Exception.__str__  # KeyError would wrap the message in quotes.


class UnknownFieldError(NeurosimError, AttributeError):
    """An assignment would have no effect: its name is a misspelt field, or a parameter of the constructor only."""


class CycleError(BadValueError):
    """Connections without a delay form a cycle, so the components have no topological order.

    It is a ValueError. The message shows the cycle as a path, and a `Network.connect` call that would break it.
    """


class CompileError(InvalidTypeError):
    """A component's method or a kernel can't be compiled.

    It is a TypeError. The message shows the source line and the unsupported construct. A class that is declared
    with ``compiled=False`` may contain any Python.
    """


class BoundsError(NeurosimError, IndexError):
    """Compiled code used an index that is out of bounds."""


class StateError(NeurosimError, RuntimeError):
    """The operation is invalid in the object's current state."""


class InsufficientMemoryError(NeurosimError, MemoryError):
    """An allocation would exceed the free memory. It is raised before the allocation is attempted."""


class FileError(NeurosimError, OSError):
    """A file can't be read, written or downloaded."""


class MissingFileError(FileError, FileNotFoundError):
    """A file or directory does not exist."""


class NonFiniteError(BadValueError, FloatingPointError):
    """A field that is not annotated `Unchecked` contains NaN or infinity.

    It is both a ValueError and a FloatingPointError.

    Attributes
    ----------
    tick : int
        The value of ``sim.tick`` at the first occurrence.
    component : str
        The component's name in the network.
    field : str
        The field's name within the component.
    index : tuple of int
        The index of the first non-finite element, or () for a scalar field.
    """

    def __init__(
        self, message: str, tick: int = 0, component: str = "", field: str = "", index: tuple[int, ...] = ()
    ) -> None:
        super().__init__(message)
        self.tick = tick
        self.component = component
        self.field = field
        self.index = index


class SweepError(NeurosimError, RuntimeError):
    """One or more points of a sweep failed. It is a RuntimeError.

    Attributes
    ----------
    results : xarray.Dataset
        The sweep's result, with the values of all the points that succeeded.
    """

    def __init__(self, message: str, results: Any = None) -> None:
        super().__init__(message)
        self.results = results


class NeedsRoom(NeurosimError):
    """Raised by a step whose arrays have too little capacity.

    The scheduler catches it, calls `Component.grow` and restarts the step. Nothing is rolled back, so the step must
    raise it before it modifies any field.
    """


def suggest_name(name: object, choices: Iterable[str]) -> str:
    """The last sentence of an error about an unknown `name`: the closest of `choices`, or else a list of them."""
    choices = list(choices)
    if close_matches := difflib.get_close_matches(str(name), choices, 1):
        return f"Did you mean {close_matches[0]!r}?"
    if not choices:
        return "There are none."
    ending = ", ..." if len(choices) > _MAX_LISTED_CHOICES else "."
    return f"Choose from {', '.join(map(repr, choices[:_MAX_LISTED_CHOICES]))}{ending}"


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" + "s" * (count != 1)
