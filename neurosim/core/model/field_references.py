"""References to the arrays of other components."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from neurosim.core.model import storage
from neurosim.core.model.component import Component, get_raw_fields
from neurosim.core.util.errors import BadValueError, InvalidTypeError, StateError
from neurosim.core.util.type_aliases import Array

#: By path: the component that owns a field, and the field's name.
Targets = dict[str, tuple[Component, str]]


class ArrayReference(NamedTuple):
    """The location of a flat array: `offset` elements past the address that is stored at `handle`."""

    handle: int
    offset: int
    size: int
    dtype: np.dtype[Any]
    owner: object  # Keeps both the handle and the data alive.


class ArrayReferenceList:
    """References to arrays of one dtype. In compiled code it is a sequence of flat arrays."""

    def __init__(self, references: Iterable[ArrayReference], dtype: np.dtype[Any] | None = None) -> None:
        self.references = list(references)
        self.dtype = self.references[0].dtype if dtype is None else dtype
        self.table = np.array([len(self.references), *(word for item in self.references for word in item[:3])], np.intp)

    if TYPE_CHECKING:

        def __len__(self) -> int: ...
        def __getitem__(self, index: int) -> Array: ...


def get_flat_array(value: Any) -> Array:
    """A flat view of a numeric field, or of the stored entries of a sparse matrix."""
    return (value.data if storage.is_sparse(value) else value).reshape(-1)


def _list_identities(targets: Targets) -> list[tuple[str, int, str]]:
    return [(path, id(owner), name) for path, (owner, name) in targets.items()]


class Fields:
    """A field that refers to other components' fields by path, as an optimiser refers to its parameters.

    The scheduler resolves the paths before it calls `Component.prepare`. From then on, in Python and in compiled code,
    ``len(fields)`` is the number of matches and ``fields[i]`` is a flat view of a match, of shape (size,), through
    which it can be modified. For a sparse matrix that is its stored entries. All the matches must have one dtype.

    Parameters
    ----------
    *paths : str
        One or more paths, relative to the network that contains the component, such as ``"dense.W"``. In a
        component's name, ``*`` matches any text. A suffix selects another field of the same owner: ``"*.W/grad_W"``
        is the field ``grad_W`` for each match of ``"*.W"``, in the same order. ``"*.W/learning"`` is also False in
        the ticks that the owner skips because of its period, ``every``.
    """

    def __init__(self, *paths: str) -> None:
        if not paths or not all(isinstance(path, str) for path in paths):
            raise InvalidTypeError(f"Fields takes one or more paths, such as 'dense.W', not {paths!r}")
        self.paths = paths
        self._targets: Targets | None = None
        self._previous_targets: Targets | None = None

    @property
    def targets(self) -> Targets:
        """(component, field name) for each matched field, by its full path."""
        if self._targets is None:
            raise StateError(
                f"{self!r} is unresolved until a Scheduler links the network; use it in prepare() or later"
            )
        return self._targets

    def resolve(self, targets: Targets, scope: str = "") -> None:
        """Set `targets`; the scheduler calls this. `scope` is the path prefix of the component's network."""
        # A binding stays valid as long as `_targets` is the same object, so it is replaced only if it differs.
        if _list_identities(targets) != _list_identities(self._targets or {}):
            self._targets = targets
            self._target_list = list(targets.values())
        self.relative_targets = {path.removeprefix(scope): target for path, target in targets.items()}
        if self._previous_targets is None:
            self._previous_targets = self.relative_targets
        if len({array.dtype for array in self}) > 1:
            dtypes = ", ".join(f"{path} is {array.dtype}" for path, array in zip(targets, self, strict=True))
            raise BadValueError(f"{self!r} must share one dtype, but {dtypes}")

    def pop_previous_paths(self) -> list[str | None]:
        """For each target, its relative path at the previous call, or None if that field was not a target then."""
        paths = {(id(owner), name): path for path, (owner, name) in (self._previous_targets or {}).items()}
        self._previous_targets = self.relative_targets
        return [paths.get((id(owner), name)) for owner, name in self.targets.values()]

    def clear_previous_targets(self) -> None:
        """Make `pop_previous_paths` report the next targets as unchanged, for a snapshot that is restored by path."""
        self._previous_targets = None

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> Array:
        owner, name = self._target_list[range(len(self))[index]]
        return get_flat_array(get_raw_fields(owner)[name])

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"Fields({', '.join(map(repr, self.paths))})"
