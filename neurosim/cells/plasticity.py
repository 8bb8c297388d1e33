"""Plasticity rules: spike-timing-dependent plasticity, and Oja's rule for rate cells."""

from typing import Annotated, Any, Self

import numpy as np

from neurosim.cells.connectivity import compute_offsets
from neurosim.cells.fixed_step import FixedStepComponent
from neurosim.cells.spiking import SPIKE_DTYPE
from neurosim.cells.synapses import EventSynapses
from neurosim.core.compiler import kernel
from neurosim.core.graph.network import Network
from neurosim.core.model.annotations import Constant, Input, NonNegative, Output, Positive, Range, Role, Unchecked
from neurosim.core.model.component import Component
from neurosim.core.model.constraints import check_fields
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import (
    check_shape,
    spawn_generator,
    validate_finite_array,
    validate_float,
    validate_int,
)

#: Keeps a trace finite when a new dt is hundreds of time constants, over which the trace decays to 0 anyway.
_MAX_EXPONENT = 600.0
_INVALID_WEIGHT = "an entry of weights is outside [w_min, w_max], or is NaN or infinite"


@kernel(checked=False)
def _are_within(values: Array, low: float, high: float) -> bool:
    valid_count = 0
    for i in range(len(values)):
        valid_count += (low <= values[i]) & (values[i] <= high)
    return valid_count == len(values)


class STDPSynapses(EventSynapses, FixedStepComponent):
    """`Synapses` in which every pair of spikes, with Δt = t_post − t_arrival, changes the weight by

        +a_plus · exp(−Δt / tau_plus) if Δt ≥ 0, and −a_minus · exp(Δt / tau_minus) if Δt < 0,

    within [w_min, w_max] (Song, Miller and Abbott 2000). A spike that arrives in the tick in which its target fires
    has contributed to that spike, so Δt = 0 potentiates. The input `post` takes the targets' spikes, with no delay.

    Parameters
    ----------
    weights, delay
        As for `Synapses`: a (target, source) matrix of initial weights, and the delays in ticks.
    a_plus, a_minus, w_min, w_max
        In the unit of the weights, which is mV if the targets are `LIFCells`.
    tau_plus, tau_minus
        In ms.
    dt
        The time step in ms. By default it follows the scheduler.
    """

    post: Input
    tau_plus: Positive
    tau_minus: Positive
    w_max: Annotated[Any, Range("w_min")]
    incoming: Constant
    incoming_bundles: Constant
    incoming_starts: Constant
    pre_trace: Unchecked
    weights: Unchecked  # To avoid a scan in every tick, each weight is checked when a spike reaches its synapse.
    __event_inputs__ = ("pre", "post")

    def __init__(
        self,
        weights: Any,
        *,
        delay: Any = 0,
        a_plus: float = 0.005,
        a_minus: float = 0.00525,
        tau_plus: float = 20.0,
        tau_minus: float = 20.0,
        w_min: float = 0.0,
        w_max: float = 1.0,
        dt: float | None = None,
    ) -> None:
        super().__init__(weights, delay)
        self.a_plus, self.a_minus = validate_float("a_plus", a_plus), validate_float("a_minus", a_minus)
        self.tau_plus, self.tau_minus = validate_float("tau_plus", tau_plus), validate_float("tau_minus", tau_minus)
        self.w_min, self.w_max, self.dt = validate_float("w_min", w_min), validate_float("w_max", w_max), dt
        if not len(self.weights):
            raise BadValueError("weights has no synapse; to start at weight 0, store zeros in a sparse matrix")
        bundle_count, outputs = len(self.starts) - 1, len(self.x)
        self.incoming = np.argsort(self.targets, kind="stable")
        self.incoming_bundles = np.repeat(np.arange(bundle_count), np.diff(self.starts))[self.incoming]
        self.incoming_starts = compute_offsets(self.targets, outputs)
        self.post, self.post_trace = np.zeros(outputs, SPIKE_DTYPE), np.zeros(outputs)
        # There may be as many bundles as synapses, so each trace is decayed only when it is needed.
        self.pre_trace, self.last_arrival = np.zeros(bundle_count), np.zeros(bundle_count, np.int64)
        self.prepare()
        check_fields(self)
        if len(out_of_range := self.weights[(self.weights < self.w_min) | (self.weights > self.w_max)]):
            raise BadValueError(
                f"the weight {out_of_range[0]} is outside [w_min, w_max] = [{self.w_min}, {self.w_max}]"
            )

    def prepare(self) -> None:
        super().prepare()
        validate_finite_array("weights", self.weights)
        for name in "post", "post_trace":
            check_shape(name, getattr(self, name), self.x.shape)

    def wire(self, network: Network, name: str, source: str, target: str) -> Self:
        """As for `Synapses`, and also from ``target.spikes`` to `post`."""
        super().wire(network, name, source, target)
        network.connect(f"{target}.spikes", f"{name}.post")
        return self

    def _list_endpoints(self, source: str, target: str) -> list[tuple[str, Role, Array]]:
        return [*super()._list_endpoints(source, target), (f"{target}.spikes", Role.OUTPUT, self.post)]

    def _convert_state(self, dt: float) -> None:
        """Decay the traces up to the next step, except for the `dt` by which that step will decay them."""
        pre_elapsed = (self.now + 1 - self.last_arrival) * self.dt
        self.pre_trace *= np.exp(np.minimum((dt - pre_elapsed) / self.tau_plus, _MAX_EXPONENT))
        self.post_trace *= np.exp(min((dt - self.dt) / self.tau_minus, _MAX_EXPONENT))
        self.last_arrival[:] = self.now

    def reset(self) -> None:
        super().reset()
        self.pre_trace[:] = 0
        self.post_trace[:] = 0

    def step(self) -> None:
        super().step()
        # The trace must also decay while learning is off. Subnormal numbers are slow, so tiny values become 0.
        self.post_trace *= np.exp(-self.dt / self.tau_minus) * (np.abs(self.post_trace) > 1e-200)

    def _deliver_spikes(self, bundle: int, count: float) -> None:
        if not _are_within(self.weights[self.starts[bundle] : self.starts[bundle + 1]], self.w_min, self.w_max):
            self.now -= 1  # The step's other effects are idempotent, so it can then be repeated.
            raise ValueError(_INVALID_WEIGHT)
        super()._deliver_spikes(bundle, count)

    def _compute_pre_trace(self, bundle: int) -> float:
        return self.pre_trace[bundle] * np.exp((self.last_arrival[bundle] - self.now) * (self.dt / self.tau_plus))

    def _update_weight(self, synapse: int, amount: float) -> None:
        old, low, high = self.weights[synapse], self.w_min, self.w_max
        if not ((low <= old) & (old <= high) & np.isfinite(amount)):
            raise ValueError("an entry of weights is outside [w_min, w_max], or it or its change is NaN or infinite")
        self.weights[synapse] = min(max(old + amount, low), high)

    def learn(self) -> None:
        for k in range(len(self.delays)):
            cells, counts = self._get_arrivals(k)
            for i in range(len(cells)):
                bundle, count = int(cells[i]) * len(self.delays) + k, np.float64(counts[i])
                for synapse in range(self.starts[bundle], self.starts[bundle + 1]):
                    self._update_weight(synapse, -self.a_minus * count * self.post_trace[self.targets[synapse]])
                self.pre_trace[bundle] = self._compute_pre_trace(bundle) + count
                self.last_arrival[bundle] = self.now
        for cell in range(len(self.post)):
            if self.post[cell]:
                count = np.float64(self.post[cell])
                for k in range(self.incoming_starts[cell], self.incoming_starts[cell + 1]):
                    self._update_weight(
                        self.incoming[k], self.a_plus * count * self._compute_pre_trace(self.incoming_bundles[k])
                    )
                self.post_trace[cell] += count


class OjaCells(Component, fastmath=True):
    """x ← W·u, and then Wᵢ ← Wᵢ + learning_rate · xᵢ · (u − Σⱼ≤ᵢ xⱼ·Wⱼ).

    For the first cell this is Oja's rule (1982): on inputs of mean zero, its weights tend to the first principal
    component, with length 1. Further cells find the next components, in order (Sanger 1989). The rule is stable
    while learning_rate · |u|² stays well below 1.

    Parameters
    ----------
    inputs, outputs
        The lengths of u and x, with outputs ≤ inputs. W is the field `weights`, of shape (outputs, inputs).
    rng
        The seed of the initial weights, whose rows are random unit vectors.
    """

    u: Input
    x: Output
    learning_rate: NonNegative

    def __init__(self, inputs: int, outputs: int = 1, *, learning_rate: float = 0.001, rng: Seed = None) -> None:
        self.u, self.x = np.zeros(validate_int("inputs", inputs, 1)), np.zeros(validate_int("outputs", outputs, 1))
        if len(self.x) > len(self.u):
            raise BadValueError(f"outputs={outputs} exceeds the number of principal components, inputs={inputs}")
        weights = spawn_generator(rng).normal(size=(len(self.x), len(self.u)))
        self.weights = weights / np.linalg.norm(weights, axis=1, keepdims=True)
        self.learning_rate = validate_float("learning_rate", learning_rate)

    def prepare(self) -> None:
        check_shape("weights", self.weights, (*self.x.shape, *self.u.shape))

    def step(self) -> None:
        self.x[:] = self.weights @ self.u

    def learn(self) -> None:
        residual = self.u.copy()
        for i in range(len(self.x)):
            row = self.weights[i]
            residual -= self.x[i] * row
            row += self.learning_rate * self.x[i] * residual
