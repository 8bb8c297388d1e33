"""The explicit SIMD operations."""

import numpy as np
import pytest

import neurosim as ns
from neurosim.cells import ConstantSource
from neurosim.core.compiler.simd.bits import add_where, load_as, popcount
from neurosim.core.compiler.simd.vectors import add_adjacent_lanes, compare_ge_mask, load, splat, store


@ns.kernel(checked=False)
def extract_third_bit(values, out):
    store(out, 0, len(out), (load(values, 0, len(values)) >> splat(values, 2)) & splat(values, 1))


def test_vectors_shift_and_mask_like_numpy():
    values, out = np.arange(200, 256, dtype=np.uint8), np.zeros(56, np.uint8)
    extract_third_bit(values, out)
    assert (out == values >> 2 & 1).all()


@ns.kernel(checked=False)
def find_large_lanes(values):
    return compare_ge_mask(load(values, 0, len(values)), splat(values, 200))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_comparing_vectors_gives_a_bit_per_lane(dtype):
    assert find_large_lanes(np.array([199, 200, 0, 255], dtype)) == 0b1010


class Sink(ns.Component, compiled=False):
    u: ns.Input

    def __init__(self):
        self.u = np.zeros(3, np.uint8)


def test_integers_are_copied_and_their_sum_is_still_checked():
    net = ns.Network()
    sink = net.add("sink", Sink())
    for name in "ab":
        net.add(name, ConstantSource([0, 1, 200], dtype=np.uint8))
    net.connect("a.x", "sink.u")
    sim = ns.Scheduler(net)
    sim.run(2)
    assert sink.u.tolist() == [0, 1, 200]
    net.connect("b.x", "sink.u")
    with pytest.raises(ValueError, match="can't hold"):
        sim.step()


@ns.kernel(checked=False)
def add_pairs(values, out):
    store(out, 0, len(out), add_adjacent_lanes(load(values, 0, len(out)), load(values, len(out), len(out))))


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_add_adjacent_lanes_sums_each_pair(dtype):
    out = np.zeros(64 // np.dtype(dtype).itemsize, dtype)
    values = np.arange(2 * len(out), dtype=dtype) ** 2
    add_pairs(values, out)
    assert (out == values[::2] + values[1::2]).all()


@ns.kernel(checked=False)
def load_widened(source, count, out):
    store(out, 0, len(out), load_as(out, source, 1, count))


@ns.kernel(checked=False)
def add_to_selected_lanes(word, values):
    store(values, 0, 32, add_where(word, load(values, 0, 32), splat(values, 100)))
    return popcount(word)


@pytest.mark.parametrize("dtype", [np.int32, np.float64])
def test_a_narrow_load_keeps_signs_and_stops_at_its_count(dtype):
    out = np.ones(8, dtype)
    load_widened(np.array([9, -128, 127, -1, 5, 5], np.int8), 3, out)
    assert out.tolist() == [-128, 127, -1, 0, 0, 0, 0, 0]


def test_the_bits_of_a_word_select_lanes():
    values = np.zeros(32, np.int16)
    assert add_to_selected_lanes(np.uint32(2**31 + 5), values) == 3
    assert np.flatnonzero(values == 100).tolist() == [0, 2, 31]
