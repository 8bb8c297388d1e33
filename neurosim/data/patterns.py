"""Binary patterns from arrays, tables, ``.npy`` files and images."""

import math
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.compiler import choose_chunk_count, get_chunk_bounds, kernel, spread
from neurosim.core.util.errors import BadValueError, FileError, MissingFileError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import format_subscript, validate_finite_array, validate_float, validate_shape

File = str | os.PathLike[str]
#: The dtype of the spins that are returned to users. In int8, ``x @ y`` would overflow silently.
SPIN_DTYPE = np.int32
_KERNEL_DTYPES = {np.dtype(code): np.dtype(code) for code in ("i1", "u1", "i4", "i8", "f4", "f8")} | {
    np.dtype(bool): np.dtype("i1")
}
#: Formats that Pillow can't read are included, so that such a file raises an error instead of being skipped.
_IMAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jfif", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".tga", ".ico"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".xbm", ".heic", ".heif", ".svg"),
}


def convert_mask_to_spins(is_up: Array) -> Array:
    """Turn booleans that the caller owns into int8 ±1, in place."""
    spins = is_up.view(np.int8)
    spins += spins
    spins -= 1
    return spins


@kernel(checked=False)
def _convert_chunk(chunk_index: int, chunk_count: int, values: Array, spins: Array, violations: Array) -> None:
    """Also sets flags for whether any value is neither 1 nor −1, and whether any is neither 1 nor 0."""
    first, last = get_chunk_bounds(chunk_index, chunk_count, len(values))
    is_not_signed = is_not_binary = False
    for i in range(np.uintp(first), np.uintp(last)):
        is_up = values[i] == 1
        spins[i] = 1 if is_up else -1
        is_not_signed |= not (is_up | (values[i] == -1))
        is_not_binary |= not (is_up | (values[i] == 0))
    violations[chunk_index] = is_not_signed + 2 * is_not_binary


@kernel(checked=False)
def _convert_to_spins(values: Array, spins: Array) -> bool:
    chunk_count = choose_chunk_count(len(values), 0.05 * values.itemsize)
    violations, combined_flags = np.empty(chunk_count, np.int64), 0
    spread(_convert_chunk, chunk_count, chunk_count, values, spins, violations)
    for chunk_index in range(chunk_count):
        combined_flags |= violations[chunk_index]
    return combined_flags != 3


def to_spins(name: str, values: ArrayLike, describe_index: Callable[[tuple[int, ...]], str] | None = None) -> Array:
    """A new int8 array of ±1, from ±1, 0/1 or booleans. `describe_index` locates a value in an error."""
    array = (
        values if type(values) is np.ndarray and values.dtype in _KERNEL_DTYPES else validate_finite_array(name, values)
    )
    if array.dtype not in _KERNEL_DTYPES:
        array = validate_finite_array(name, array, np.float64)
    spins, flat = np.empty(array.shape or 1, np.int8), array.ravel().view(_KERNEL_DTYPES[array.dtype])
    flat.flags.writeable = False  # One array type, so that the kernel is compiled once.
    if not _convert_to_spins(flat, spins.reshape(-1)):
        validate_finite_array(name, array)
        low = -1 if np.count_nonzero(array == -1) >= np.count_nonzero(array == 0) else 0
        index = tuple(map(int, np.unravel_index(np.argmax((array != 1) & (array != low)), array.shape)))
        location = describe_index(index) if describe_index else name + format_subscript(index)
        raise BadValueError(f"{location} is {array[index]:g}, but the values must be all −1 and +1, or all 0 and 1")
    return spins


def read_patterns(
    path: File, *, shape: tuple[int, ...] | None = None, threshold: float | None = None, **options: Any
) -> Array:
    """Patterns of ±1, one for each index of the first axis.

    Parameters
    ----------
    path
        A table with a pattern in each row, a ``.npy`` file, an image, or a directory of images. Tables and arrays hold
        ±1, 0/1 or 0/255, and a row may be a bit string such as 01101.
    shape
        The shape of one pattern. Images are resized to it, and the rows of a table must have its size.
    threshold
        For images, as for `read_images`.
    options
        For a table, as for `neurosim.data.tables.read_matrix`.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise MissingFileError(f"there is no file or directory {path}")
    if path.is_dir() or path.suffix.lower() in _IMAGE_SUFFIXES:
        return read_images(path, shape=shape, threshold=threshold)
    if path.suffix.lower() == ".npy":
        values = _read_npy(path)
    else:
        from neurosim.data.tables.pattern_rows import read_pattern_rows  # pandas is slow to import.

        values = read_pattern_rows(path, shape is not None, options)
    if shape is not None:
        if math.prod(validate_shape("shape", shape)) != values[0].size:
            raise BadValueError(f"{path}: its patterns have {values[0].size} values, which does not fit shape={shape}")
        values = values.reshape(-1, *validate_shape("shape", shape))
    if values.dtype.kind in "iuf" and not np.isin(values, (-1, 1)).any():
        values = np.where(values == 255, 1, values)

    def describe_index(index: tuple[int, ...]) -> str:
        return f"{path}: row {index[0] + 1}, value {np.ravel_multi_index(index[1:], values.shape[1:]) + 1}"

    return to_spins(str(path), values, describe_index).astype(SPIN_DTYPE)


def _read_npy(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            values = np.lib.format.read_array(file)
    except (OSError, ValueError) as error:
        raise FileError(f"{path} is not a .npy file of one rectangular array of numbers: {error}") from None
    if not values.size:
        raise BadValueError(f"{path} is empty")
    return np.atleast_2d(values)


def find_image_files(path: File) -> list[Path]:
    """The images in a directory, in the order that `read_images` gives them: by name, with 2 before 10."""
    path = Path(path).expanduser()
    if not path.exists():
        raise MissingFileError(f"there is no file or directory {path}")
    if not path.is_dir():
        return [path]
    files = [
        f for f in path.iterdir() if f.suffix.lower() in _IMAGE_SUFFIXES and not f.name.startswith(".") and f.is_file()
    ]
    if not files:
        raise MissingFileError(
            f"{path} holds no images, such as .png or .jpg files; its subdirectories are not searched"
        )

    def get_sort_key(file: Path) -> tuple[list[int | str], str]:
        tokens = re.split(r"(\d+)", file.stem.casefold())
        return [int(token) if k % 2 else token for k, token in enumerate(tokens)], file.name

    return sorted(files, key=get_sort_key)


def read_images(path: File, *, shape: tuple[int, ...] | None = None, threshold: float | None = None) -> Array:
    """An image or a directory of them as ±1, with shape (images, rows, columns). Dark pixels are +1.

    Parameters
    ----------
    path
        A file, or a directory whose images are read in order of name, with 2 before 10. Each page of a TIFF stack, and
        each frame of an animation, is an image.
    shape
        Resize each image to (rows, columns). Without it, all must have the same size.
    threshold
        Pixels below this brightness, from 0 to 1, are dark. By default it is halfway between the image's darkest and
        brightest pixels. Transparent pixels count as white, or as black behind a drawing that is all white.
    """
    if shape is not None and len(validate_shape("shape", shape)) != 2:
        raise BadValueError(f"shape must be (rows, columns), not {shape}")
    if threshold is not None:
        validate_float("threshold", threshold, 0, 1)
    files, images = find_image_files(path), list[Array]()
    for file, brightness in ((image_file, page) for image_file in files for page in _iter_pages(image_file, shape)):
        if images and brightness.shape != images[0].shape:
            raise BadValueError(
                f"{file} has {brightness.shape} rows and columns, but {files[0].name} has {images[0].shape}; "
                "resize them to the same size, or give shape="
            )
        darkest, brightest = validate_finite_array(str(file), brightness).min(), brightness.max()
        middle = (darkest + brightest) / 2 if darkest < brightest else 0.5
        images.append(brightness < (middle if threshold is None else threshold))
    return convert_mask_to_spins(np.array(images)).astype(SPIN_DTYPE)


def _iter_pages(file: Path, shape: tuple[int, ...] | None) -> Iterator[Array]:
    from PIL import Image, ImageOps, ImageSequence

    try:
        with Image.open(file) as opened:
            # A camera's JPEG may carry previews as further frames.
            for page in [opened] if opened.format == "MPO" else ImageSequence.Iterator(opened):
                yield _compute_brightness(ImageOps.exif_transpose(page), shape)
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise FileError(f"can't read the image {file}: {error}. Save it again as PNG") from None


def _compute_brightness(image: Any, shape: tuple[int, ...] | None) -> Array:
    from PIL import Image

    white = 1 if image.mode == "F" else 65535 if image.mode.startswith("I") else 255
    if white == 255:
        rgba_image = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), rgba_image).convert("F")
        # A white drawing needs a black background.
        if image.getextrema()[0] > 250 and rgba_image.getchannel("A").getbbox():
            image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), rgba_image)
    image = image.convert("F")
    if shape is not None:
        image = image.resize(list(validate_shape("shape", shape)[::-1]), Image.Resampling.BOX)
    return np.asarray(image) / white
