"""Spins packed into words, where a dot product is N − 2 · popcount(a XOR b)."""

import numpy as np

from neurosim.core.compiler import choose_chunk_count, get_chunk_bounds, kernel, spread
from neurosim.core.compiler.simd.bits import add_where, load_as, popcount
from neurosim.core.compiler.simd.vectors import get_lane_count, load, splat, store
from neurosim.core.util.type_aliases import Array
from neurosim.data.patterns import convert_mask_to_spins
from neurosim.spins.state_kernels import INT16, UINT32, pack_word, pad_size, reinterpret_array


def count_words(size: int) -> int:
    return pad_size(size) // 64


@kernel(checked=False)
def pack_states(states: Array) -> Array:
    """Pack int8 spins of shape (count, N) into uint64 words of shape (words, count)."""
    bits = np.empty((pad_size(states.shape[1]) // 64, len(states)), np.uint64)
    for k in range(len(states)):
        for w in range(len(bits)):
            bits[w, k] = pack_word(states[k], w)
    return bits


def unpack_states(bits: Array, size: int) -> Array:
    """The inverse of `pack_states`."""
    state_bytes = ~np.ascontiguousarray(bits.T).view(np.uint8)
    return convert_mask_to_spins(np.unpackbits(state_bytes, axis=1, count=size, bitorder="little"))


@kernel(checked=False)
def compute_products(bits: Array, size: int, s: Array, out: Array) -> None:
    """out[μ] ← the dot product of `s` with packed pattern μ. `out` may be longer than the pattern count."""
    words, pattern_count = bits.shape
    unrolled_words = words - words % 4
    for start in range(0, pattern_count, 2048):  # A block of sums stays in the first-level cache.
        first, last = np.uintp(start), np.uintp(min(start + 2048, pattern_count))
        for k in range(first, last):
            out[k] = size
        for w in range(0, unrolled_words, 4):
            a, b, c, d = pack_word(s, w), pack_word(s, w + 1), pack_word(s, w + 2), pack_word(s, w + 3)
            for k in range(first, last):
                mismatches = popcount(bits[w, k] ^ a) + popcount(bits[w + 1, k] ^ b)
                out[k] -= 2 * np.int32(mismatches + popcount(bits[w + 2, k] ^ c) + popcount(bits[w + 3, k] ^ d))
        for w in range(unrolled_words, words):
            a = pack_word(s, w)
            for k in range(first, last):
                out[k] -= 2 * np.int32(popcount(bits[w, k] ^ a))


@kernel(checked=False)
def compute_overlaps_chunk(
    chunk_index: int, chunk_count: int, bits: Array, states: Array, overlaps: Array, nearest: Array
) -> None:
    """For one chunk of `states`, write x·s/N for every pattern x, and the index of the first pattern that maximises it.

    `overlaps` or `nearest` is skipped if it has no rows.
    """
    n, m = states.shape[1], np.empty(bits.shape[1], np.int32)
    first, last = get_chunk_bounds(chunk_index, chunk_count, len(states))
    for row in range(first, last):
        compute_products(bits, n, reinterpret_array(states, row * n, n, states), m)
        if len(overlaps):
            for mu in range(len(m)):
                overlaps[row, mu] = m[mu] / n
        if len(nearest):
            best_key = np.int64(-(2**63))
            for mu in range(len(m)):  # The key orders by product, then by lowest index. One maximum vectorises.
                best_key = max(best_key, (np.int64(m[mu]) << 32) - mu)
            nearest[row] = -best_key & (2**32 - 1)


@kernel(checked=False)
def compute_overlaps(bits: Array, states: Array, overlaps: Array, nearest: Array) -> None:
    """Run `compute_overlaps_chunk` on all the states."""
    chunk_count = choose_chunk_count(len(states), 20 + bits.size / 16)
    spread(compute_overlaps_chunk, chunk_count, chunk_count, bits, states, overlaps, nearest)


@kernel(checked=False, inline=True)
def _subtract_negative_sites(
    half_words: Array, pattern_count: int, w: int, first: int, last: int, sums: Array, h: Array
) -> None:
    """In words w to w + 3, subtract 2·mᵤ from h wherever pattern μ is −1. Σ|mᵤ| must fit in an int16."""
    last_word, row_length = len(h) // 64 - 1, 2 * pattern_count
    p = reinterpret_array(half_words, w * row_length, row_length, half_words)
    q = reinterpret_array(half_words, min(w + 1, last_word) * row_length, row_length, half_words)
    r = reinterpret_array(half_words, min(w + 2, last_word) * row_length, row_length, half_words)
    t = reinterpret_array(half_words, min(w + 3, last_word) * row_length, row_length, half_words)
    p0 = p1 = q0 = q1 = r0 = r1 = t0 = t1 = splat(sums, 0)
    for mu in range(np.uintp(first), np.uintp(last)):
        weight, low, high = splat(sums, sums[np.uintp(256) + mu]), mu + mu, mu + mu + np.uintp(1)
        p0, p1 = add_where(p[low], p0, weight), add_where(p[high], p1, weight)
        q0, q1 = add_where(q[low], q0, weight), add_where(q[high], q1, weight)
        r0, r1 = add_where(r[low], r0, weight), add_where(r[high], r1, weight)
        t0, t1 = add_where(t[low], t0, weight), add_where(t[high], t1, weight)
    for k, vector in enumerate((p0, p1, q0, q1, r0, r1, t0, t1)):
        store(sums, 32 * k, 32, vector)
    for j in range(64 * w, min(64 * w + 256, len(h)), get_lane_count(h)):
        negative_sums = load_as(h, sums, j - 64 * w, get_lane_count(h))
        store(h, j, get_lane_count(h), load(h, j, get_lane_count(h)) - negative_sums - negative_sums)


def get_hebb_scratch_size(pattern_count: int) -> int:
    """The number of int32 scratch entries that `compute_hebb_fields` needs, rounded up to full vectors."""
    return pad_size(128 + pattern_count)


@kernel(checked=False)
def compute_hebb_fields(bits: Array, size: int, m: Array, s: Array, h: Array, scratch: Array) -> None:
    """h ← N·J·s = Xᵀm − P·s, where m = X·s, computed from the packed patterns.

    It accumulates in int16, which has twice the lanes of int32, over each range of patterns that can't overflow it.
    """
    pattern_count, half_words = bits.shape[1], reinterpret_array(bits, 0, 2 * bits.size, UINT32)
    sums = reinterpret_array(scratch, 0, 256 + pattern_count, INT16)  # The sums of a block, and then m.
    total = magnitude_sum = 0
    for mu in range(pattern_count):
        total, magnitude_sum = total + m[mu], magnitude_sum + abs(m[mu])
        sums[256 + mu] = np.int32(m[mu])
    for j in range(0, len(h), get_lane_count(h)):
        spins = load_as(h, s, j, get_lane_count(h))
        fields = (splat(h, total) * spins - splat(h, pattern_count)) * spins  # It is 0 in the padding.
        store(h, j, get_lane_count(h), fields)
    first = 0
    while first < pattern_count:
        last = pattern_count if magnitude_sum <= 32767 else first
        capacity = 32767
        while last < pattern_count and abs(m[last]) <= capacity:
            capacity -= abs(int(m[last]))
            last += 1
        if last == first:  # This product alone exceeds the int16 range.
            for j in range(size):
                h[j] -= 2 * m[first] * np.int64((bits[j // 64, first] >> np.uint64(j % 64)) & np.uint64(1))
        else:
            for w in range(0, len(bits), 4):
                _subtract_negative_sites(half_words, pattern_count, w, first, last, sums, h)
        first = max(last, first + 1)


@kernel(checked=False)
def pack_by_site(patterns: Array) -> Array:
    """Set bit μ % 32 of word [μ // 32, i] where pattern μ is −1 at site i. It is zero-padded to full blocks."""
    bits = np.zeros(((len(patterns) + 127) // 128 * 4, (patterns.shape[1] + 63) // 64 * 64), np.uint32)
    for mu in range(len(patterns)):
        row, pattern, bit = bits[mu // 32], patterns[mu], np.uint32(1 << (mu % 32))
        for i in range(len(pattern)):
            row[i] |= bit if pattern[i] < 0 else np.uint32(0)
    return bits


@kernel(checked=False, inline=True)
def _count_mismatches(a: np.uint32, b: np.uint32) -> int:
    return int(popcount(np.uint32(a ^ b)))


@kernel(checked=False)
def _add_outer_products_chunk(
    chunk_index: int, sites: Array, pattern_count: int, previous: Array, out: Array, limit: int, in_range: Array
) -> None:
    n = len(out)
    sums = np.empty(sites.shape[1], np.int32)
    for i in range(*get_chunk_bounds(chunk_index, len(in_range), n)):
        for w in range(0, len(sites), 4):
            a, b, c, d = sites[w, i], sites[w + 1, i], sites[w + 2, i], sites[w + 3, i]
            for j in range(len(sums)):
                mismatches = _count_mismatches(sites[w, j], a) + _count_mismatches(sites[w + 1, j], b)
                mismatches += _count_mismatches(sites[w + 2, j], c) + _count_mismatches(sites[w + 3, j], d)
                sums[j] = (sums[j] if w else pattern_count) - 2 * mismatches
        if len(previous):
            for j in range(n):
                sums[j] += np.int32(previous[i, j])
        sums[i] = 0
        overflow, target = np.int32(0), out[i]
        for j in range(n):
            overflow = np.int32(overflow | (limit - sums[j]) | (limit + sums[j]))  # Negative on overflow.
            target[j] = sums[j]
        if overflow < 0:
            in_range[chunk_index] = False
            return
    in_range[chunk_index] = True


@kernel(checked=False)
def add_outer_products(sites: Array, pattern_count: int, previous: Array, out: Array, limit: int) -> Array:
    """out ← previous + XᵀX off the diagonal, for patterns from `pack_by_site`. An empty `previous` means zero.

    Each chunk of rows stops at the first entry beyond ±limit. Returns, for each chunk, whether all were in range.
    """
    in_range = np.empty(choose_chunk_count(len(out), sites.size / 32), np.bool_)
    spread(_add_outer_products_chunk, len(in_range), sites, pattern_count, previous, out, limit, in_range)
    return in_range
