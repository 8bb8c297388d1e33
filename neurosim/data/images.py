"""Preprocessing of grey images of shape (count, rows, columns). Bytes are scaled to [0, 1]; results are float32."""

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.compiler import choose_chunk_count, get_chunk_bounds, kernel, spread
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_finite_array, validate_int

#: The value at which a normalised block is clipped, before it is normalised again.
_MAX_BIN_VALUE = 0.2


def _to_float_images(images: ArrayLike, *, copy: bool | None = None) -> Array:
    values = validate_finite_array("images", images)
    if values.ndim != 3 or not values.shape[1] * values.shape[2]:
        raise BadValueError(f"images must have shape (count, rows, columns), not {values.shape}")
    if values.dtype == np.uint8:
        return np.divide(values, np.float32(255), order="C")
    return np.array(
        values if values.dtype == np.float32 else validate_finite_array("images", values, np.float32),
        order="C",
        copy=copy,
    )


def intensities(images: ArrayLike) -> Array:
    """A float32 copy of `images`, which have shape (count, rows, columns), with bytes scaled to [0, 1]."""
    return _to_float_images(images, copy=True)


@kernel(checked=False, fastmath=True)
def _compute_moments(image: Array) -> tuple[float, float, float]:
    """The centroid, and the slant cov(r, c) / var(r)."""
    mass = r1 = c1 = rr = rc = 0.0
    for r in range(image.shape[0]):
        row_mass = row_moment = 0.0
        for c in range(image.shape[1]):
            row_mass, row_moment = row_mass + image[r, c], row_moment + c * np.float64(image[r, c])
        mass, r1, c1 = mass + row_mass, r1 + r * row_mass, c1 + row_moment
        rr, rc = rr + r * r * row_mass, rc + r * row_moment
    if mass == 0:
        return 0.0, 0.0, 0.0
    r0, c0 = r1 / mass, c1 / mass
    variance = rr / mass - r0 * r0
    return r0, c0, (rc / mass - r0 * c0) / variance if variance > 1e-9 else 0.0


@kernel(checked=False)
def _deskew_chunk(chunk_index: int, chunk_count: int, images: Array, out: Array) -> None:
    rows, columns = images.shape[1:]
    for n in range(*get_chunk_bounds(chunk_index, chunk_count, len(images))):
        r0, c0, slant = _compute_moments(images[n])
        for r in range(rows):
            y, x = r - (rows - 1) / 2 + r0, c0 - (columns - 1) / 2 + slant * (r - (rows - 1) / 2)
            top, left = int(np.floor(y)), int(np.floor(x))
            # A row is shifted as a whole, so its pixels share their four bilinear weights.
            for i in range(max(top, 0), min(top + 2, rows)):
                for shift in range(left, left + 2):
                    weight = (1 - abs(y - i)) * (1 - abs(x - shift))
                    for c in range(max(0, -shift), min(columns, columns - shift)):
                        out[n, r, np.uintp(c)] += weight * images[n, i, np.uintp(c + shift)]


@kernel(checked=False)
def _deskew_images(images: Array, out: Array) -> None:
    chunk_count = choose_chunk_count(len(images), 3.0 * images.shape[1] * images.shape[2])
    spread(_deskew_chunk, chunk_count, chunk_count, images, out)


def deskew(images: ArrayLike) -> Array:
    """Each image with its centroid moved to the centre and its slant removed by a shear.

    out[r, c] = image[r₀ + Δr, c₀ + Δc + α·Δr], interpolated bilinearly. (r₀, c₀) is the centroid, (Δr, Δc) is the
    offset of (r, c) from the centre, and α = cov(r, c) / var(r).

    Parameters
    ----------
    images
        Shape (count, rows, columns), non-negative, with a background of 0.
    """
    values = _to_float_images(images)
    if values.min(initial=0) < 0:
        raise BadValueError(f"deskew needs intensities of 0 or more, but the minimum of images is {values.min()}")
    out = np.zeros(values.shape, np.float32)
    _deskew_images(values, out)
    return out


@kernel(checked=False, inline=True)
def _compute_octant_angle(y: float, x: float) -> float:
    """arctan2(y, x) in eighths of a turn, within 1e-10, and exact at integers. NumPy's does not vectorise."""
    low, high = min(abs(x), abs(y)), max(abs(x), abs(y))
    is_near_diagonal = low > 0.41421356 * high  # Beyond tan(π/8), measure from the diagonal.
    z = (low - high if is_near_diagonal else low) / max(low + high if is_near_diagonal else high, 1e-300)
    series = 0.0
    for k in range(21, 0, -2):
        series = 1 / k - z * z * series
    angle = is_near_diagonal + 4 / np.pi * z * series
    angle = 2 - angle if abs(y) > abs(x) else angle
    angle = 4 - angle if x < 0 else angle
    return -angle if y < 0 else angle


@kernel(checked=False)
def _compute_gradients(image: Array, magnitudes: Array, angles: Array) -> None:
    """Central differences, which are zero across the borders, as flat rows of magnitudes and octant angles."""
    rows, columns = image.shape
    for r in range(rows):
        offset = r * columns
        for c in range(columns):
            magnitudes[np.uintp(offset + c)] = (
                np.float64(image[r + 1, c]) - image[r - 1, c] if 0 < r < rows - 1 else 0.0
            )
        angles[offset] = angles[offset + columns - 1] = 0
        for c in range(columns - 2):
            angles[np.uintp(offset + c + 1)] = np.float64(image[r, np.uintp(c + 2)]) - image[r, c]
    for i in range(len(magnitudes)):
        dy, dx = magnitudes[i], angles[i]
        magnitudes[i], angles[i] = np.sqrt(dy * dy + dx * dx), _compute_octant_angle(dy, dx)


@kernel(checked=False)
def _accumulate_histograms(
    magnitudes: Array, angles: Array, cells: Array, scale: float, split: bool, histograms: Array
) -> None:
    bins = histograms.shape[1]
    for i in range(len(magnitudes)):
        if magnitudes[i]:
            bin_position = angles[i] * scale - 0.5 * split
            floor = np.floor(bin_position)
            upper_weight, low = (bin_position - floor) * split, int(floor)
            low += bins * ((low < 0) + (low < -bins) - (low >= bins))
            histograms[cells[i], np.uintp(low)] += magnitudes[i] * (1 - upper_weight)
            histograms[cells[i], np.uintp(low + 1 if low + 1 < bins else 0)] += magnitudes[i] * upper_weight


@kernel(checked=False, fastmath=True)
def _normalise_block(block: Array, limit: float) -> None:
    squares = 0.0
    for i in range(len(block)):
        squares += block[i] ** 2
    scale = 1 / np.sqrt(squares) if squares else 0.0
    for i in range(len(block)):
        block[i] = min(block[i] * scale, limit)


@kernel(checked=False)
def _compute_hog_chunk(
    chunk_index: int, chunk_count: int, images: Array, cells: Array, scale: float, split: bool, out: Array
) -> None:
    _, rows, columns, width = out.shape
    histograms, block = np.empty(((rows + 1) * (columns + 1) + 1, width // 4)), np.empty(width)
    magnitudes, angles = np.empty(len(cells)), np.empty(len(cells))
    flat, pair_width = histograms.reshape(-1), width // 2
    for n in range(*get_chunk_bounds(chunk_index, chunk_count, len(images))):
        for k in range(len(flat)):
            flat[k] = 0
        _compute_gradients(images[n], magnitudes, angles)
        _accumulate_histograms(magnitudes, angles, cells, scale, split, histograms)
        for r in range(rows):
            for c in range(columns):
                for cell_row in range(2):
                    start = ((r + cell_row) * (columns + 1) + c) * (width // 4)
                    for k in range(pair_width):
                        block[np.uintp(cell_row * pair_width + k)] = flat[np.uintp(start + k)]
                _normalise_block(block, _MAX_BIN_VALUE)
                _normalise_block(block, 1.0)
                for k in range(width):
                    out[n, r, c, k] = block[k]


@kernel(checked=False)
def _compute_hog(images: Array, cells: Array, scale: float, split: bool, out: Array) -> None:
    """`cells` has each pixel's cell, or one past the last. `scale` is the bins in an eighth of a turn."""
    chunk_count = choose_chunk_count(len(images), 6.0 * len(cells))
    spread(_compute_hog_chunk, chunk_count, chunk_count, images, cells, scale, split, out)


def hog(images: ArrayLike, cell: int = 4, bins: int = 9, *, signed: bool = False, split: bool = False) -> Array:
    """Histograms of oriented gradients (Dalal and Triggs, 2005), with shape (count, features).

    Gradient magnitudes are summed by direction in square cells of `cell` pixels; remaining pixels are dropped. Each
    overlapping block of 2 × 2 cells is then normalised, clipped at 0.2 and normalised again.

    Parameters
    ----------
    images
        Shape (count, rows, columns).
    cell, bins
        The side of a cell in pixels, and the number of directions in its histogram.
    signed
        Whether the bins span 360°, and not 180°.
    split
        Whether a gradient votes for the two nearest bins in proportion, and not for one.
    """
    values, cell, bins = _to_float_images(images), validate_int("cell", cell, 1), validate_int("bins", bins, 1)
    if 2 * cell > min(values.shape[1:]):
        raise BadValueError(f"images of {values.shape[1:]} pixels are too small for 2 × 2 cells with cell={cell}")
    shape = values.shape[1] // cell - 1, values.shape[2] // cell - 1, 4 * bins
    feature_count = shape[0] * shape[1] * shape[2]
    check_available_memory(
        f"HOG with {feature_count:,} features", 4 * len(values) * feature_count, "Pass fewer images in each call."
    )
    out = np.empty((len(values), *shape), np.float32)
    r, c = np.indices(values.shape[1:]).reshape(2, -1) // cell
    rows, columns = shape[0] + 1, shape[1] + 1
    cells = np.where((r < rows) & (c < columns), r * columns + c, rows * columns).astype(np.uintp)
    _compute_hog(values, cells, bins / (8 if signed else 4), bool(split), out)
    return out.reshape(len(values), feature_count)
