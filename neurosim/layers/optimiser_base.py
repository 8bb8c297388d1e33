"""The base class of the components that update other components' parameters in the learn phase."""

import hashlib
from collections.abc import Iterable
from typing import Annotated, ClassVar

import numpy as np

from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.model.annotations import Constant, NonNegative, Positive, Range, get_gradient_name
from neurosim.core.model.component import Component, get_raw_fields, replace_field
from neurosim.core.model.field_references import Fields
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_float, validate_int
from neurosim.layers.kernels.optimisers import sum_squares
from neurosim.layers.reachability import GradientCheck, GradientPaths
from neurosim.layers.schedules import Schedule, sample_schedule


def _hash_path(path: str) -> int:
    """63 bits of a digest, since a field can hold numbers but no text."""
    return int.from_bytes(hashlib.blake2b(path.encode(), digest_size=8).digest()) >> 1


class Optimiser(Component):
    """Calls ``update(parameter, gradient, which, scale)`` on each parameter whose owner is learning in this tick.

    Both arrays are flat. `scale` is the clipping factor of the gradient, and ``starts[which]`` is the parameter's
    offset in the arrays that ``moments`` names. A parameter keeps its moments when others are added or removed. The
    moments of a new, replaced or resized parameter start from zero.

    Parameters
    ----------
    parameters
        Paths, relative to the network that holds the optimiser. The owner of each needs a field ``grad_<name>``, and
        all must have the same dtype.
    learning_rate, weight_decay
        The base learning rate, and the decay coefficient that `update` applies.
    schedule, steps
        The factor on the learning rate over `steps` updates, after which it is constant: "linear" or "cosine" from 1 to
        0, a function of the completed fraction, or equally spaced factors, which are interpolated.
    warmup
        The number of initial updates over which the learning rate also rises linearly.
    clip
        The maximum norm of all gradients together. Above it they are scaled down by a common factor.

    Attributes
    ----------
    current_learning_rate, gradient_norm
        The learning rate of the last update, and its gradient norm before clipping.
    updates
        The number of updates so far.
    """

    factors: Annotated[Constant, Range(0)]
    starts: Constant
    #: The hash of each parameter's path, in the order of `starts`.
    _path_hashes: Constant
    learning_rate: NonNegative
    weight_decay: NonNegative
    steps: Positive
    warmup: NonNegative
    clip: NonNegative
    updates: NonNegative
    moments: ClassVar[tuple[str, ...]] = ()
    #: A parameter of a shared sub-object has several paths, and must be updated once.
    __has_distinct_targets__ = True

    def __init__(
        self,
        parameters: str | Iterable[str] = ("*.W", "*.b"),
        *,
        learning_rate: float,
        weight_decay: float = 0.0,
        schedule: Schedule | None = None,
        steps: int | None = None,
        warmup: int = 0,
        clip: float | None = None,
    ) -> None:
        self.learning_rate = validate_float("learning_rate", learning_rate)
        self.weight_decay = validate_float("weight_decay", weight_decay)
        self.parameters = Fields(*([parameters] if isinstance(parameters, str) else parameters))
        paths = self.parameters.paths
        self.gradients = Fields(*(f"{path}/{get_gradient_name(path.rpartition('.')[2])}" for path in paths))
        self.learning_flags = Fields(*(f"{path}/learning" for path in paths))
        self.factors = sample_schedule(schedule, steps)
        self.steps = 1 if steps is None else validate_int("steps", steps, 1)
        self.warmup = validate_int("warmup", warmup)
        self.clip = 0.0 if clip is None else validate_float("clip", clip, 0, exclude_low=True)
        self.updates, self.current_learning_rate, self.gradient_norm = 0, 0.0, 0.0
        self.starts, self._path_hashes = np.zeros(1, np.int64), np.zeros(0, np.int64)
        for name in self.moments:
            setattr(self, name, np.zeros(0))

    def prepare(self) -> None:
        for path, values, gradient in zip(self.parameters.targets, self.parameters, self.gradients, strict=True):
            if values.dtype.kind != "f" or not values.flags.writeable:
                raise BadValueError(f"{path} can't be trained: it must hold floats, and not be a Constant")
            if (gradient.size, gradient.dtype) != (values.size, values.dtype):
                raise BadValueError(f"the gradient of {path} must have its size and dtype")
        starts, dtype = np.cumsum([0, *map(len, self.parameters)]), self.parameters[0].dtype
        hashes = np.array([_hash_path(path) for path in self.parameters.relative_targets])
        old_indices = self._match_parameters(starts)
        is_unchanged = np.array_equal(starts, self.starts) and old_indices == {i: i for i in range(len(hashes))}
        for name in self.moments:
            old_moments = get_raw_fields(self)[name]
            if not (is_unchanged and (old_moments.shape, old_moments.dtype) == ((starts[-1],), dtype)):
                new_moments = np.zeros(starts[-1], dtype)
                for i, j in old_indices.items() if old_moments.shape == (self.starts[-1],) else ():
                    new_moments[starts[i] : starts[i + 1]] = old_moments[self.starts[j] : self.starts[j + 1]]
                replace_field(self, name, new_moments)
        if not is_unchanged:
            self.starts = starts
            self._reindex_parameters(old_indices)
        if not np.array_equal(hashes, self._path_hashes):
            self._path_hashes = hashes

    def _match_parameters(self, starts: Array) -> dict[int, int]:
        """By its new index, the old index of each parameter that keeps its moments."""
        paths = self.parameters.pop_previous_paths()
        old_sizes = np.diff(self.starts)
        sizes = np.diff(starts)
        if len(self._path_hashes) != len(old_sizes):  # Version 0.1.0 stored only the sizes.
            return {i: i for i in range(len(sizes))} if np.array_equal(sizes, old_sizes) else {}
        indices = {path_hash: j for j, path_hash in enumerate(self._path_hashes.tolist())}
        matches = ((i, indices.get(_hash_path(path))) for i, path in enumerate(paths) if path is not None)
        return {i: j for i, j in matches if j is not None and old_sizes[j] == sizes[i]}

    def _explain_stops(self, paths: GradientPaths) -> dict[int, str]:
        """For each parameter that no gradient reaches, by its index, where that gradient stops."""
        if all(map(paths.is_isolated, self.parameters.targets)):
            return {}  # As in a network without a loss, the user sets the gradients.
        parameters = enumerate(zip(self.parameters.targets, self.parameters, strict=True))
        return {i: message for i, (path, values) in parameters if len(values) and (message := paths.explain_stop(path))}

    def __create_learn_checks__(self, graph: FlatGraph) -> list[Component]:
        messages = self._explain_stops(GradientPaths(graph))
        return [GradientCheck(self, messages)] if messages else []

    def _reindex_parameters(self, old_indices: dict[int, int]) -> None:
        """Move any state that has one element per parameter, given the result of `_match_parameters`."""

    def _compute_rate_factor(self) -> float:
        last = len(self.factors) - 1
        position = min(self.updates / self.steps, 1.0) * last
        i = int(position)
        factor = self.factors[i] + (position - i) * (self.factors[min(i + 1, last)] - self.factors[i])
        return factor * min((self.updates + 1) / max(self.warmup, 1), 1.0)

    def update(self, parameter: Array, gradient: Array, which: int, scale: float) -> None:
        """Update one parameter in place, at the ``current_learning_rate``."""
        raise NotImplementedError("an Optimiser must define update(self, parameter, gradient, which, scale)")

    def learn(self) -> None:
        squared_norm = 0.0
        for i in range(len(self.parameters)):
            if self.learning_flags[i][0]:
                squared_norm += sum_squares(self.gradients[i])
        self.gradient_norm = np.sqrt(squared_norm)
        self.current_learning_rate = self.learning_rate * self._compute_rate_factor()
        scale = self.clip / self.gradient_norm if 0 < self.clip < self.gradient_norm else 1.0
        self.updates += 1
        for i in range(len(self.parameters)):
            if self.learning_flags[i][0]:
                self.update(self.parameters[i], self.gradients[i], i, scale)
