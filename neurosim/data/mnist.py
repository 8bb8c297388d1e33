"""MNIST's handwritten digits: a bundled sample, IDX or CSV files, or a verified download.

The data set is by Yann LeCun, Corinna Cortes and Christopher Burges. See ``mnist_sample.txt`` for its licence.
"""

import dataclasses
import hashlib
import io
import math
import os
import re
import zipfile
import zlib
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from neurosim.core.util.atomic_write import write_atomically
from neurosim.core.util.errors import BadValueError, FileError, MissingFileError, NeurosimError
from neurosim.core.util.type_aliases import Array
from neurosim.data.datasets.idx import read_idx

__all__ = ["CREDIT", "URL", "Digits", "download", "load", "read", "read_idx", "sample"]

Directory = str | os.PathLike[str]

CREDIT = "MNIST is by Yann LeCun, Corinna Cortes and Christopher Burges."
URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
#: The checksums of the decompressed files, since mirrors compress them differently.
SHA256 = {
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
_IDX_NAME = re.compile(
    r"(?:[^.]+[-_])?(train|t10k|test)[-_.](images|labels)(?:[-_.]idx\d?)?(?:[-_.]ubyte)?(?: ?\(\d+\))?(?:\.gz)?"
)
_TABLE_NAME = re.compile(r".*\.(csv|tsv|txt|xlsx|parquet|pq)(\.gz|\.bz2)?")
_LABEL_NAMES = "label", "class", "target", "digit", "y"
_KERAS_KEYS = "x_train", "y_train", "x_test", "y_test"


@dataclasses.dataclass(frozen=True)
class Digits:
    """A training set and a test set of labelled images.

    Attributes
    ----------
    train_images, test_images
        Shape (count, rows, columns), as uint8 with 0 for the background.
    train_labels, test_labels
        Shape (count,), as int64.
    description
        A sentence that describes the data, for a report.
    official
        Whether these are exactly the 70,000 digits of MNIST.
    """

    train_images: Array = dataclasses.field(repr=False)
    train_labels: Array = dataclasses.field(repr=False)
    test_images: Array = dataclasses.field(repr=False)
    test_labels: Array = dataclasses.field(repr=False)
    description: str
    official: bool = False


def load(folder: Directory | None = None, *, full: bool = False, **options: Any) -> Digits:
    """The digits in `folder` if there is one; otherwise the full set or the bundled sample.

    Parameters
    ----------
    folder, options
        As for `read`.
    full
        Without `folder`: whether to use all 70,000 digits, which are downloaded once, instead of `sample`.
    """
    if folder is not None:
        return read(folder, **options)
    return read(download()) if full else sample()


def sample() -> Digits:
    """The first 8,000 training digits and every fifth test digit, which are bundled with the package."""
    description = f"The bundled sample of MNIST: 8,000 training and 2,000 test digits. {CREDIT}"
    with (resources.files(__package__) / "mnist_sample.npz").open("rb") as file, np.load(file) as arrays:
        return Digits(**arrays, description=description)


def read(folder: Directory, **options: Any) -> Digits:
    """Read MNIST, or a data set with the same layout, as `Digits`.

    Parameters
    ----------
    folder
        A directory with the four IDX files, up to two levels below it; the file ``mnist.npz`` that Keras downloads; a
        table with a label and a square image in each row; or a directory with such tables for training and testing.
        Without a labelled test table, the last seventh of the rows is the test set, as in MNIST.
    options
        For tables, as for `neurosim.data.tables.read_table`.
    """
    paths: list[Path] = []
    if (source_path := Path(folder).expanduser()).suffix.lower() == ".npz" and not source_path.is_dir():
        names, arrays = [f"{key} in {source_path}" for key in _KERAS_KEYS], _read_keras(source_path)
    elif paths := _find_tables(source_path):
        names, arrays = [str(path) for path in (paths[0], paths[0], paths[-1], paths[-1])], _read_tables(paths, options)
    else:
        names = [str(path) for path in _find_idx_files(source_path)]
        arrays = [read_idx(name) for name in names]
    for index in 0, 2:
        images, labels = arrays[index : index + 2]
        if images.ndim != 3 or images.dtype != np.uint8 or not (images.size or (index and paths)):
            raise BadValueError(f"{names[index]} must hold images of bytes, not {images.dtype} of shape {images.shape}")
        if labels.shape != images.shape[:1] or labels.dtype.kind not in "iu":
            raise BadValueError(
                f"{names[index + 1]} must hold an integer for each of {len(images):,} images, "
                f"not {labels.dtype} of shape {labels.shape}"
            )
    train, train_labels, test, test_labels = arrays
    if train.shape[1:] != test.shape[1:]:
        raise BadValueError(f"the training images are {train.shape[1:]} pixels, but the test images {test.shape[1:]}")
    official = all(
        _compute_checksum(array) == checksum for array, checksum in zip(arrays, SHA256.values(), strict=True)
    )
    counts = f"{len(train):,} training and {len(test):,} test"
    description = f"All of MNIST: {counts} digits. {CREDIT}" if official else f"{counts} images from {folder}."
    return Digits(train, train_labels.astype(np.int64), test, test_labels.astype(np.int64), description, official)


def download(folder: Directory | None = None, *, url: str = URL) -> Path:
    """Fetch the IDX files that `folder` lacks (11 MB in all), verify their checksums, and return the directory.

    Parameters
    ----------
    folder
        By default a directory in the user's cache.
    url
        The directory on a mirror that holds the four gzipped files.
    """
    import pooch

    target = Path(pooch.os_cache("neurosim-data") / "mnist" if folder is None else folder).expanduser()
    for name, checksum in SHA256.items():
        path, file_url = target / f"{name}.gz", f"{url.rstrip('/')}/{name}.gz"
        if _has_checksum(path, checksum):
            continue
        if folder is not None and path.exists():  # Fashion-MNIST, for one, uses the same names.
            raise FileError(f"{path} is not the MNIST file of that name. Remove it, or choose another directory.")
        content = io.BytesIO()
        try:
            pooch.HTTPDownloader(timeout=30)(file_url, content, None)
        except OSError as error:
            raise FileError(f"can't fetch {file_url} ({error}). Pass the directory of a local copy instead.") from None
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content.getvalue())
            if not _has_checksum(temporary_path, checksum):
                raise BadValueError(f"the download from {file_url} fails its checksum, so it was discarded")
    return target


def _read_keras(path: Path) -> list[Array]:
    if not path.is_file():
        raise MissingFileError(f"there is no file {path}")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return [np.ascontiguousarray(archive[key]) for key in _KERAS_KEYS]
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise BadValueError(f"can't read {', '.join(_KERAS_KEYS)} from {path}: {error}") from None


def _find_tables(path: Path) -> list[Path]:
    """`path` if it is a table. For a directory without IDX files, its training table and any test table."""
    if not path.is_dir():
        return [path] if _TABLE_NAME.fullmatch(path.name.lower()) else []
    if any(_IDX_NAME.fullmatch(file.name.lower()) for pattern in ("*", "*/*", "*/*/*") for file in path.glob(pattern)):
        return []
    tables = sorted(file for file in path.iterdir() if _TABLE_NAME.fullmatch(file.name.lower()))
    train, test = ([file for file in tables if split_name in file.name.lower()] for split_name in ("train", "test"))
    if len(train) > 1 or (train and len(test) > 1):
        raise BadValueError(f"{path} has several data sets, {[file.name for file in train + test]}; give one file")
    return train and train + test


def _read_table(path: Path, options: dict[str, Any]) -> tuple[Array, Array | None]:
    """The images, and the labels if there is a column of them."""
    from neurosim.data.tables.readers import open_table  # pandas is slow to import.

    # 256 is not a pixel value, so a first row that counts past it is a header.
    with open_table(path, [*_LABEL_NAMES, "256"], **options) as table:
        numbers = [list(map(int, re.findall(r"\d+", name))) for name in table.names]
        label = next(
            (index for name in _LABEL_NAMES if (index := table.find_column(name, is_required=False)) is not None), None
        )
        columns = [index for index, name in enumerate(table.names) if index != label and (name or not any(table.names))]
        if label is not None and any(numbers):  # Names such as pixel7 or 1x8 give the order of the pixels.
            columns = sorted((index for index in columns if numbers[index]), key=numbers.__getitem__)
        side = math.isqrt(len(columns))
        if label is None and len(columns) == side * side + 1:
            # The corner of an image is background, so a first column of zeros is a pixel and the label is last.
            is_last = not table.get_numbers(columns[0]).any() and table.get_numbers(columns[-1]).any()
            label = columns.pop(-1 if is_last else 0)
        if side < 8 or len(columns) != side * side:
            raise BadValueError(f"it has {len(table.names)} columns, not a label and a square image, such as 1 + 784")
        labels = None if label is None else table.get_numbers(label, np.int64)
        pixels = np.stack([table.get_numbers(index, np.uint8) for index in columns])
    return np.ascontiguousarray(pixels.T).reshape(-1, side, side), labels


def _read_tables(paths: list[Path], options: dict[str, Any]) -> list[Array]:
    (images, labels), *tests = (_read_table(path, options) for path in paths)
    if labels is None:
        raise BadValueError(f"{paths[0]} has images but no column of labels")
    if tests and tests[0][1] is not None:
        return [images, labels, tests[0][0], tests[0][1]]
    split = len(images) - len(images) // 7
    return [images[:split], labels[:split], images[split:], labels[split:]]


def _compute_checksum(array: Array) -> str:
    """The SHA-256 of the IDX file that holds these bytes."""
    digest = hashlib.sha256(np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes())
    digest.update(array.data)
    return digest.hexdigest()


def _has_checksum(path: Path, checksum: str) -> bool:
    try:
        return _compute_checksum(read_idx(path)) == checksum
    except NeurosimError:
        return False


def _find_idx_files(directory: Path) -> list[Path]:
    """The four files, from the shallowest level that has each."""
    if not directory.is_dir():
        raise MissingFileError(
            f"{directory} is not a directory. Pass one with MNIST's four IDX files, Keras's mnist.npz or a CSV file."
        )
    expected_names = {tuple(name.split("-")[:2]): name for name in SHA256}
    paths: dict[str, Path] = {}
    for pattern in "*", "*/*", "*/*/*":
        level_paths: dict[str, Path] = {}
        for path in sorted(directory.glob(pattern)):
            if (match := _IDX_NAME.fullmatch(path.name.lower())) and path.is_file():
                name = expected_names[match[1].replace("test", "t10k"), match[2]]
                other = level_paths.setdefault(name, path)
                if name not in paths and other != path and not np.array_equal(read_idx(other), read_idx(path)):
                    raise BadValueError(f"{other} and {path} differ. Pass a directory that holds only one data set.")
        paths = level_paths | paths
        if len(paths) == len(expected_names):
            return [paths[name] for name in SHA256]
    missing = ", ".join(name for name in SHA256 if name not in paths)
    raise MissingFileError(f"{directory} lacks {missing} (plain or .gz)")
