"""A reservoir that models a spatial light modulator and a camera."""

from typing import Any, Literal

import numpy as np

from neurosim.core.compiler import cast_like, kernel
from neurosim.core.model.annotations import Constant
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape, lookup_option, validate_float
from neurosim.reservoirs.reservoir import Reservoir

PHASE_LEVELS, INTENSITY_LEVELS = 256, 1024


@kernel(checked=False)
def _quantise_over_range(values: Array, levels: int) -> None:
    """Round up to one of `levels` values that span the vector's own range."""
    low = values.min()
    spacing = (values.max() - low) / (levels - 1)
    if spacing > 0:
        for i in range(len(values)):
            values[i] = low + spacing * min(np.ceil((values[i] - low) / spacing), levels - 1)


@kernel(checked=False)
def _apply_range_response(h: Array, intensity: float, leak: Array) -> None:
    for b in range(h.shape[1]):
        response = h[:, b]
        _quantise_over_range(response, PHASE_LEVELS)
        for i in range(len(response)):
            response[i] = intensity * np.sin(response[i]) ** 2
        _quantise_over_range(response, INTENSITY_LEVELS)
        for i in range(len(response)):
            response[i] /= leak[i]  # This cancels the update's factor a, which this variant doesn't have.


@kernel(checked=False)
def _apply_table(h: Array, table: Array) -> None:
    for i in range(len(h)):
        h[i] = table[np.int64(np.rint(h[i] * cast_like(h, PHASE_LEVELS / np.pi))) & (PHASE_LEVELS - 1)]


class PhotonicReservoir(Reservoir, checked=False):
    """A `Reservoir` whose response is f(h) = Q₁₀(I₀ sin²(Q₈(h))), where Qₙ quantises to 2ⁿ levels.

    Parameters
    ----------
    size, inputs
        The lengths of x and u.
    intensity
        I₀, in (0, 1].
    quantiser
        "fixed" rounds the phase modulo π and the intensity within [0, 1], as a device would. "range" follows the
        ESN_MNIST project: each Q spans its vector's current range and rounds up, and x ← (1 − a) x + f(h) + ξ.
    options
        The other parameters of `Reservoir`, except `activation`.
    """

    table: Constant

    def __init__(
        self,
        size: int,
        *,
        inputs: int = 1,
        intensity: float = 1.0,
        quantiser: Literal["fixed", "range"] = "fixed",
        **options: Any,
    ) -> None:
        super().__init__(size, inputs=inputs, activation="identity", **options)
        self.quantiser, self.intensity = quantiser, intensity
        self.prepare()

    @property
    def intensity(self) -> float:
        """I₀."""
        return self._intensity

    @intensity.setter
    def intensity(self, value: float) -> None:
        self._intensity = validate_float("intensity", value, 0, 1, exclude_low=True)
        response = value * np.sin(np.arange(PHASE_LEVELS) * np.pi / PHASE_LEVELS) ** 2
        self.table = (np.rint(response * (INTENSITY_LEVELS - 1)) / (INTENSITY_LEVELS - 1)).astype(self.x.dtype)

    def prepare(self) -> None:
        super().prepare()
        lookup_option("quantiser", self.quantiser, dict.fromkeys(["fixed", "range"]))
        check_shape("table", self.table, (PHASE_LEVELS,))

    def modulate_drive(self, h: Array) -> None:
        if self.quantiser == "fixed":
            _apply_table(h.reshape(-1), self.table)
        else:
            _apply_range_response(h.reshape(len(h), -1), self._intensity, self.leak)
