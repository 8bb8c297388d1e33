"""The container: a zip file of ``.npy`` arrays and one JSON manifest, which ``numpy.load`` can open too."""

import json
import math
import os
import struct
import zipfile
import zlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from neurosim.core.model import storage
from neurosim.core.util.atomic_write import write_atomically
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array

_MANIFEST_NAME = "manifest.json"
_FILE_KIND = "neurosim checkpoint"
_FORMAT_VERSION = 1
#: Smaller arrays share one zip member per dtype, since the overhead of a member equals that of this many bytes.
_MIN_MEMBER_BYTES = 2**14
#: Small enough to still be in the CPU cache when its checksum is computed.
_CHUNK_BYTES = 2**19


class IncompatibleCheckpointError(BadValueError):
    """The file is intact, but this process can't load it."""


def _view_bytes(array: Array) -> Array:
    return (array if array.flags.c_contiguous else array.T).reshape(-1).view(np.uint8)


class ArchiveWriter:
    def __init__(self) -> None:
        self._members: dict[str, Array] = {}
        self._pooled_bytes: dict[np.dtype[Any], list[bytes]] = defaultdict(list)
        self._pool_sizes: Counter[np.dtype[Any]] = Counter()
        self._pool_names = {dtype: dtype.name for dtype in storage.DTYPES}

    def add_array(self, array: Array) -> tuple[str, int | None, tuple[int, ...]]:
        """Return the member's name, the offset in it or None if `array` is the entire member, and the shape."""
        dtype = array.dtype
        if array.nbytes >= _MIN_MEMBER_BYTES or dtype not in self._pool_names:
            self._members[name := f"array{len(self._members)}"] = array if array.flags.forc else array.copy()
            return name, None, array.shape
        self._pooled_bytes[dtype].append(array.tobytes())
        offset = self._pool_sizes[dtype]
        self._pool_sizes[dtype] = offset + array.size
        return self._pool_names[dtype], offset, array.shape

    def write_file(self, path: str | os.PathLike[str], manifest: dict[str, Any]) -> None:
        text = json.dumps(
            {"kind": _FILE_KIND, "format": _FORMAT_VERSION, **manifest}, separators=(",", ":"), allow_nan=False
        )
        pools = {
            self._pool_names[dtype]: np.frombuffer(b"".join(chunks), dtype)
            for dtype, chunks in self._pooled_bytes.items()
        }
        # Syncing to the disk doubles the time, so it is done only where a power failure could destroy an older file.
        with (
            write_atomically(path, durable=Path(path).exists()) as temporary_path,
            zipfile.ZipFile(temporary_path, "w") as archive,
        ):
            archive.writestr(zipfile.ZipInfo(_MANIFEST_NAME), text)
            for name, array in {**pools, **self._members}.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array_header_1_0(member, npy.header_data_from_array_1_0(array))
                    data = _view_bytes(array).data
                    for start in range(0, len(data), _CHUNK_BYTES):
                        member.write(data[start : start + _CHUNK_BYTES])


class ArchiveReader:
    def __init__(self, file: BinaryIO) -> None:
        if file.read(2) != b"PK":
            raise IncompatibleCheckpointError("it is not a neurosim checkpoint" if file.tell() else "it is empty")
        self._file, self._archive = file, zipfile.ZipFile(file)
        names = self._archive.namelist()
        self.manifest: Any = json.loads(self._archive.read(_MANIFEST_NAME)) if _MANIFEST_NAME in names else None
        if not isinstance(self.manifest, dict) or self.manifest.get("kind") != _FILE_KIND:
            raise IncompatibleCheckpointError("it is a zip file, but not a neurosim checkpoint")
        if self.manifest["format"] != _FORMAT_VERSION:
            raise IncompatibleCheckpointError(
                f"it has format {self.manifest['format']}, from neurosim {self.manifest.get('neurosim')}, and this "
                f"version reads format {_FORMAT_VERSION}. Load it with a newer neurosim."
            )
        self._pools: dict[str, Array] = {}

    def check_memory(self) -> None:
        size = sum(info.file_size for info in self._archive.infolist())
        check_available_memory("the checkpoint", size, "Load it on a machine with more memory.")

    def read_array(self, name: str, offset: int | None, shape: list[int]) -> Array:
        """Return a new array, with the alignment that a field requires."""
        if offset is None:
            return self._read_member(name).reshape(shape)
        if name not in self._pools:
            self._pools[name] = self._read_member(name)
        values = self._pools[name][offset : offset + math.prod(shape)].reshape(shape)
        return storage.copy_array(values, values.dtype)

    def _read_member(self, name: str) -> Array:
        info = self._archive.getinfo(f"{name}.npy")
        with self._archive.open(info) as member:
            if npy.read_magic(member) != (1, 0):
                raise ValueError(f"{name} is not an array of version 1.0")
            shape, is_fortran, dtype = npy.read_array_header_1_0(member)
            header_size = member.tell()
            if dtype.hasobject or header_size + math.prod(shape) * dtype.itemsize != info.file_size:
                raise ValueError(f"{name} is not the array that its header describes")
            array = storage.allocate_aligned_array(shape[::-1] if is_fortran else shape, dtype)
            if info.compress_type == zipfile.ZIP_STORED:
                self._read_uncompressed(info, header_size, _view_bytes(array).data)
            elif member.readinto(_view_bytes(array).data) != array.nbytes:  # type: ignore[attr-defined]
                raise EOFError(name)
        array = array if dtype.isnative else array.astype(dtype.newbyteorder("="))
        return array.T if is_fortran else array

    def _read_uncompressed(self, info: zipfile.ZipInfo, header_size: int, data: memoryview) -> None:
        """Read an uncompressed member directly into `data`. zipfile would copy every byte twice."""
        self._file.seek(info.header_offset + 26)  # The lengths of the two fields that end a member's local header.
        self._file.seek(sum(struct.unpack("<HH", self._file.read(4))), os.SEEK_CUR)
        checksum = zlib.crc32(self._file.read(header_size))
        for start in range(0, len(data), _CHUNK_BYTES):
            chunk = data[start : start + _CHUNK_BYTES]
            checksum = zlib.crc32(chunk[: self._file.readinto(chunk)], checksum)  # type: ignore[attr-defined]
        if checksum != info.CRC:
            raise zipfile.BadZipFile(f"the checksum of {info.filename} is wrong")
