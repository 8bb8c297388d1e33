"""Hypothesis strategies. Each size parameter takes an integer or a strategy of integers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.typing import DTypeLike

from neurosim.cells import RateCells
from neurosim.core.graph.network import Network
from neurosim.core.model.annotations import Role
from neurosim.core.model.component import Component, get_port_names, get_raw_fields
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_float_dtype, validate_int

Size = int | st.SearchStrategy[int]
_SMALL_SIZES, _MEDIUM_SIZES = st.integers(1, 5), st.integers(2, 32)


def _draw_size(draw: st.DrawFn, name: str, size: Size, minimum: int = 1) -> int:
    return validate_int(name, draw(size) if isinstance(size, st.SearchStrategy) else size, minimum)


@st.composite
def spin_patterns(draw: st.DrawFn, count: Size = _SMALL_SIZES, size: Size = _MEDIUM_SIZES) -> Array:
    """An int8 array of −1 and +1, of shape (count, size)."""
    count, size = _draw_size(draw, "count", count), _draw_size(draw, "size", size)
    byte_count = -(-count * size // 8)
    bits = np.unpackbits(np.frombuffer(draw(st.binary(min_size=byte_count, max_size=byte_count)), np.uint8))
    return 1 - 2 * bits[: count * size].reshape(count, size).astype(np.int8)


@st.composite
def sparse_patterns(draw: st.DrawFn, count: Size = _SMALL_SIZES, size: Size = 64, active: Size = 4) -> Array:
    """A uint8 array of shape (count, size), with exactly `active` ones in each row."""
    patterns = np.zeros((_draw_size(draw, "count", count), size := _draw_size(draw, "size", size)), np.uint8)
    if (active := _draw_size(draw, "active", active, 0)) > size:
        raise BadValueError(f"active={active} exceeds size={size}")
    for row in patterns:
        row[draw(st.lists(st.integers(0, size - 1), min_size=active, max_size=active, unique=True))] = 1
    return patterns


@st.composite
def signals(
    draw: st.DrawFn,
    ticks: Size = _MEDIUM_SIZES,
    size: Size = _SMALL_SIZES,
    *,
    bound: float = 1.0,
    dtype: DTypeLike = np.float64,
) -> Array:
    """An array of shape (ticks, size): piecewise constant signals, sine waves, or uniform noise.

    Parameters
    ----------
    ticks, size
        The numbers of rows and columns.
    bound
        The largest magnitude of a value.
    dtype
        A floating-point dtype.
    """
    shape, dtype = (_draw_size(draw, "ticks", ticks), _draw_size(draw, "size", size)), validate_float_dtype(dtype)
    waveform = draw(st.sampled_from(["plateaus", "waves", "noise"]))
    if waveform == "plateaus":
        values = draw(arrays(np.float64, shape, elements=st.floats(-1, 1)))
    else:
        rng = np.random.default_rng(draw(st.integers(0, 2**32)))
        phases = np.outer(np.arange(shape[0]), rng.random(shape[1])) + rng.uniform(0, 2 * np.pi, shape[1])
        values = np.sin(phases) if waveform == "waves" else rng.uniform(-1, 1, shape)
    return (bound * values).astype(dtype)


def _make_rate_cells(size: int) -> Component:
    return RateCells(size, rate=0.5, bias=0.25)


@st.composite
def networks(
    draw: st.DrawFn,
    component: Callable[[int], Component] = _make_rate_cells,
    count: Size = _SMALL_SIZES,
    size: Size = _SMALL_SIZES,
    *,
    max_delay: int = 3,
    max_every: int = 1,
) -> Network:
    """A valid network of components ``component(size)`` named n0, n1 and so on, added in any order.

    Connections join any output to any input, with dense, sparse or scalar weights. Every cycle has a delay.

    Parameters
    ----------
    component
        Returns a new component of the given size.
    count, size
        The number of components, and the size of each.
    max_delay, max_every
        The largest ``delay=`` of a connection and the largest ``every=`` of a component, in ticks.
    """
    network, rng = Network(), np.random.default_rng(draw(st.integers(0, 2**32)))
    components = [component(_draw_size(draw, "size", size)) for _ in range(_draw_size(draw, "count", count))]
    for i in draw(st.permutations(range(len(components)))):
        network.add(f"n{i}", components[i], every=draw(st.integers(1, validate_int("max_every", max_every, 1))))
    outputs, inputs = (
        [(i, port) for i, node in enumerate(components) for port in get_port_names(node, role)]
        for role in (Role.OUTPUT, Role.INPUT)
    )
    pairs = st.tuples(
        st.sampled_from(outputs), st.sampled_from(inputs), st.integers(0, validate_int("max_delay", max_delay))
    )
    for (i, source), (j, target), delay in (
        draw(st.lists(pairs, max_size=3 * len(components))) if outputs and inputs else ()
    ):
        source_shape, target_shape = (
            np.shape(get_raw_fields(components[k])[port]) or (1,) for k, port in ((i, source), (j, target))
        )
        delay = delay or int(i >= j)
        if source_shape[:-1] != target_shape[:-1] or delay > max_delay:
            continue
        weight_format = draw(st.sampled_from(["scalar"] * (source_shape == target_shape) + ["dense", "sparse"]))
        weights: Any = (
            rng.normal()
            if weight_format == "scalar"
            else rng.normal(size=(target_shape[-1], source_shape[-1])) / source_shape[-1] ** 0.5
        )
        if weight_format == "sparse":
            weights = scipy.sparse.csr_array(weights * (rng.random(weights.shape) < 0.5))
        network.connect(f"n{i}.{source}", f"n{j}.{target}", weights, delay)
    return network
