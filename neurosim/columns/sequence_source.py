"""A source of sequences, with resets between them and perturbations within."""

import enum
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from neurosim.columns.compiled_component import CompiledStepComponent
from neurosim.columns.parameter_types import CountOrZero, Proportion
from neurosim.columns.patterns import validate_indices
from neurosim.core.model.annotations import Constant, Output
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import lookup_option, spawn_generator, validate_int

_END = -1


class Perturbation(enum.IntEnum):
    """The values of `SequencePlayer.perturbation`."""

    NONE, SUBSTITUTE, ADD, SKIP = range(4)


_NONE, _SUBSTITUTE, _ADD, _SKIP = map(int, Perturbation)
_KINDS = {"substitute": _SUBSTITUTE, "add": _ADD, "skip": _SKIP}


def _validate_patterns(name: str, patterns: Any, size: int) -> list[Array]:
    if isinstance(patterns, np.ndarray) and patterns.ndim == 2:
        rows = list(validate_indices(name, patterns, size))
    else:
        rows = [validate_indices(f"{name}[{i}]", pattern, size) for i, pattern in enumerate(patterns)]
    if not rows or any(row.ndim != 1 for row in rows):
        raise BadValueError(f"{name} must be one or more patterns, each a list of indices")
    return rows


class SequencePlayer(CompiledStepComponent):
    """Outputs one pattern `x` per tick from `sequences`, with random perturbations.

    Connect `first` to the ``reset`` inputs downstream. Before each pattern, with probability `rate`, one of `kinds`
    occurs:

    - "substitute" outputs a random pattern instead;
    - "add" outputs a random pattern, and then retries the same pattern;
    - "skip" outputs the next pattern instead, or ends the sequence if there is none.

    Parameters
    ----------
    sequences
        Lists of patterns, each a list of indices below `size`; or an array of shape (count, length, active).
    size
        The number of bits in `x`.
    order
        Select the sequences "in turn", or at "random" with replacement.
    rate, kinds
        The probability of a perturbation, and the names of those from which it is drawn uniformly.
    strangers
        Draw the random patterns from the "other" sequences, or from "all".
    substitutions
        Substitute exactly this many random positions in each sequence, or all of a shorter one.
    rng
        A seed or a NumPy generator.

    Attributes
    ----------
    target, position, perturbation
        The index of the sequence, the number of its ticks before this one, and this tick's `Perturbation`.
    first, last
        True on the first and on the last tick of a sequence.
    finished
        True on the last tick of a round of ``len(sequences)`` sequences: ``run(until="player.finished")`` plays one.
    """

    x: Output
    target: Output
    position: Output
    perturbation: Output
    first: Output
    last: Output
    finished: Output
    rate: Proportion
    substitutions: CountOrZero
    _indices: Constant
    _pattern_starts: Constant
    _sequence_starts: Constant
    _kinds: Constant

    _node_name = "player"
    _option_values: ClassVar = {"order": ("in turn", "random"), "strangers": ("other", "all")}

    def __init__(
        self,
        sequences: Array | Iterable[Sequence[ArrayLike]],
        size: int = 2048,
        *,
        order: Literal["in turn", "random"] = "in turn",
        rate: float = 0.0,
        kinds: str | Iterable[str] = ("substitute", "add", "skip"),
        strangers: Literal["other", "all"] = "other",
        substitutions: int = 0,
        rng: Seed = None,
    ) -> None:
        size = validate_int("size", size, 1)
        validated = [_validate_patterns(f"sequences[{i}]", patterns, size) for i, patterns in enumerate(sequences)]
        if not validated:
            raise BadValueError("sequences is empty")
        rows = [row for patterns in validated for row in patterns]
        self._indices, self._pattern_starts = np.concatenate(rows), np.cumsum([0, *map(len, rows)])
        self._sequence_starts = np.cumsum([0, *map(len, validated)])
        self.order, self.rate, self.strangers, self.substitutions = order, rate, strangers, substitutions
        self.kinds, self.rng, self.x = kinds, spawn_generator(rng), np.zeros(size, np.uint8)
        self.reset()
        self.prepare()

    @property
    def kinds(self) -> Any:
        """The perturbations that `rate` chooses among. It can be assigned one name or several."""
        return tuple(name for name, kind in _KINDS.items() if kind in self._kinds)

    @kinds.setter
    def kinds(self, names: str | Iterable[str]) -> None:
        kinds = {lookup_option("kinds", name, _KINDS) for name in ([names] if isinstance(names, str) else names)}
        if not kinds:
            raise BadValueError("kinds is empty; for no perturbations, set rate=0")
        self._kinds = np.array(sorted(kinds))

    def prepare(self) -> None:
        self._validate_settings()

    def _validate_settings(self) -> None:
        if self.rate == 1 and len(self._kinds) == 1 and self._kinds[0] == _ADD:
            raise BadValueError("with rate=1 and only the kind 'add', a sequence would never end")
        draws_patterns = self.substitutions > 0 or (self.rate > 0 and self._kinds[0] != _SKIP)
        if draws_patterns and self.strangers == "other" and len(self._sequence_starts) == 2:
            raise BadValueError("there is no other sequence to draw strangers from; set strangers='all'")

    def reset(self) -> None:
        """Restart at the beginning of a round."""
        self.x[:] = 0
        self.target, self.position, self.perturbation = -1, 0, _NONE
        self.first, self.last, self.finished = False, False, False
        self._played_count = self._cursor = self._remaining_substitutions = 0
        self._next_pattern, self._next_perturbation = _END, _NONE

    def step(self) -> None:
        self._validate_settings()
        self.first = self._next_pattern == _END
        self.position += 1
        if self.first:
            self._start_sequence()
        self.x[:] = 0
        starts = self._pattern_starts
        for index in self._indices[starts[self._next_pattern] : starts[self._next_pattern + 1]]:
            self.x[index] = 1
        self.perturbation = self._next_perturbation
        self._select_next_pattern()  # One tick ahead, because a skip may make this tick the last.
        self.last = self._next_pattern == _END
        self.finished = self.last and self._played_count % (len(self._sequence_starts) - 1) == 0

    def _draw_index(self, count: int) -> int:
        return int(self.rng.random() * count)

    def _start_sequence(self) -> None:
        sequence_count = len(self._sequence_starts) - 1
        self.target = (
            self._draw_index(sequence_count) if self.order == "random" else self._played_count % sequence_count
        )
        self._cursor, self.position = int(self._sequence_starts[self.target]), 0
        self._remaining_substitutions = self.substitutions
        self._played_count += 1
        self._select_next_pattern()
        # A sequence's only pattern can't be skipped: every tick outputs a pattern.
        if self._next_pattern == _END:
            self._next_pattern, self._next_perturbation = int(self._sequence_starts[self.target]), _NONE

    def _select_next_pattern(self) -> None:
        """Select the next pattern of the current sequence, and its perturbation."""
        start, end = int(self._sequence_starts[self.target]), int(self._sequence_starts[self.target + 1])
        perturbation = _NONE
        # Every set of positions is equally likely.
        if self._remaining_substitutions and self._draw_index(end - self._cursor) < self._remaining_substitutions:
            perturbation = _SUBSTITUTE
            self._remaining_substitutions -= 1
        elif self.rate and self.rng.random() < self.rate:
            perturbation = int(self._kinds[self._draw_index(len(self._kinds))])
        self._cursor += 1 if perturbation == _SKIP else 0
        self._next_pattern, self._next_perturbation = self._cursor if self._cursor < end else _END, perturbation
        if self._next_pattern != _END and perturbation in (_SUBSTITUTE, _ADD):
            excluded_count = end - start if self.strangers == "other" else 0
            random_index = self._draw_index(len(self._pattern_starts) - 1 - excluded_count)
            self._next_pattern = random_index if random_index < start else random_index + excluded_count
        self._cursor += 0 if perturbation == _ADD else 1
