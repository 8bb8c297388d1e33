"""The stored state of `Reservoir`: its ports, and its weight matrices in packed form."""

from typing import Any

import numpy as np

from neurosim.core.model.annotations import Input, Output
from neurosim.core.model.component import Component
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.validation import check_shape
from neurosim.reservoirs.packed_matrix import PackedMatrix
from neurosim.reservoirs.spectrum import spectral_radius as compute_spectral_radius
from neurosim.reservoirs.validation import validate_common_dtype
from neurosim.reservoirs.weights import scale_to_radius


class ReservoirState(Component, checked=False):
    """Keeps W, W_in and W_fb in the form that the kernels need, and the ports at the matching lengths."""

    u: Input
    feedback: Input
    x: Output
    features: Output

    def __init__(self, W: Any, W_in: Any, W_fb: Any, batch_shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.packed_weights = PackedMatrix("weights", W, dtype)
        self.packed_input_weights = PackedMatrix("input_weights", W_in, dtype)
        self.packed_feedback_weights = PackedMatrix("feedback", W_fb, dtype)
        size, input_count = W_in.shape
        self.u, self.feedback, self.x, self.features = (
            np.zeros((*batch_shape, length), dtype) for length in (input_count, W_fb.shape[1], size, size + input_count)
        )
        self.drive = np.zeros(size, dtype)

    @property
    def spectral_radius(self) -> float:
        """The spectral radius of W. Assigning to it scales W."""
        return compute_spectral_radius(self.weights)

    @spectral_radius.setter
    def spectral_radius(self, radius: float) -> None:
        self.weights = scale_to_radius(self.weights, radius)

    @property
    def weights(self) -> Any:
        """W, of shape (size, size)."""
        return self.packed_weights.unpack_matrix()

    @weights.setter
    def weights(self, matrix: Any) -> None:
        self.packed_weights = self._pack_weights("weights", matrix, column_count=self.x.shape[-1])

    @property
    def input_weights(self) -> Any:
        """W_in, of shape (size, inputs)."""
        return self.packed_input_weights.unpack_matrix()

    @input_weights.setter
    def input_weights(self, matrix: Any) -> None:
        self.packed_input_weights = self._pack_weights("input_weights", matrix)
        self._resize_ports()

    @property
    def feedback_weights(self) -> Any:
        """W_fb, of shape (size, feedback)."""
        return self.packed_feedback_weights.unpack_matrix()

    @feedback_weights.setter
    def feedback_weights(self, matrix: Any) -> None:
        self.packed_feedback_weights = self._pack_weights("feedback_weights", matrix)
        self._resize_ports()

    def _pack_weights(self, name: str, matrix: Any, column_count: int | None = None) -> PackedMatrix:
        """Pack a matrix that must have a row for each neuron and, optionally, `column_count` columns."""
        packed = PackedMatrix(name, matrix, self.x.dtype)
        packed.check_layout(name, (self.x.shape[-1], column_count or packed.column_count), self.x.dtype)
        return packed

    def _resize_ports(self) -> None:
        """Replace with zeros each port whose length does not match the matrices."""
        *batch_shape, size = self.x.shape
        input_count, feedback_count = self.packed_input_weights.column_count, self.packed_feedback_weights.column_count
        for name, length in ("u", input_count), ("feedback", feedback_count), ("features", size + input_count):
            if getattr(self, name).shape[-1] != length:
                setattr(self, name, np.zeros((*batch_shape, length)))

    def _check_shapes(self, *per_neuron_names: str) -> None:
        """Reject every shape and dtype with which the unchecked loops would overrun an array.

        `per_neuron_names` are further fields that must have the shape (size,).
        """
        vector_names = *per_neuron_names, "drive"
        dtype = validate_common_dtype(self, "x", "u", "feedback", "features", *vector_names)
        if self.x.ndim not in (1, 2) or not self.x.size:
            raise BadValueError(f"x must have shape (neurons,) or (batch, neurons), not {self.x.shape}")
        *batch_shape, size = self.x.shape
        for name, packed in ("u", self.packed_input_weights), ("feedback", self.packed_feedback_weights):
            check_shape(name, getattr(self, name), (*batch_shape, packed.column_count))
            packed.check_layout(f"the matrix for {name}", (size, packed.column_count), dtype)
        self.packed_weights.check_layout("weights", (size, size), dtype)
        check_shape("features", self.features, (*batch_shape, size + self.u.shape[-1]))
        for name in vector_names:
            check_shape(name, getattr(self, name), (size,))
