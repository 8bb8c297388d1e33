"""The IDX format, in which MNIST and similar data sets are published."""

import gzip
import math
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from neurosim.core.util.errors import BadValueError, FileError, MissingFileError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: str | os.PathLike[str]) -> Array:
    """Return the array in the IDX file `path`, which may be gzipped.

    Compression is detected from the content, since browsers decompress a file without renaming it.
    """
    try:
        with Path(path).open("rb") as file:
            stream: Any = file
            for _ in range(2):  # Some servers compress a gzipped file again.
                stream = gzip.GzipFile(None, "rb", fileobj=stream) if stream.peek(2).startswith(b"\x1f\x8b") else stream
            magic = stream.read(4)
            if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPES or not 1 <= magic[3] <= 32:
                raise BadValueError(f"{path} is not an IDX file: it begins with {magic + stream.read(28)!r}")
            if len(header := stream.read(4 * magic[3])) < 4 * magic[3]:
                raise BadValueError(f"{path} is truncated, inside its header")
            shape, dtype = tuple(np.frombuffer(header, ">u4").tolist()), np.dtype(_DTYPES[magic[2]])
            size = math.prod(shape) * dtype.itemsize
            check_available_memory(f"the array of shape {shape} in {path}", 2 * size, "Its header may be damaged.")
            content = stream.read(size + 1)
    except FileNotFoundError:
        raise MissingFileError(f"there is no file {path}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BadValueError(f"{path} is damaged or truncated: {error}") from None
    except OSError as error:
        raise FileError(f"can't read {path}: {error.strerror}") from None
    if len(content) != size:
        problem = "is truncated" if len(content) < size else "is too long"
        raise BadValueError(f"{path} {problem}: its header declares shape {shape}, which takes {size:,} bytes")
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="))
