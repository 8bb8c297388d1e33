"""Saves finished points in an SQLite database, whose transactions are atomic under a kill or a full disk.

A row of ``points`` has a JSON header in ``layout`` and the first bytes of its arrays in ``data``. The other bytes are
in ``chunks``, since SQLite limits the size of a row. The header starts with a checksum of the keys, of the rest of the
header and of all the bytes. Version 0.1.0 wrote only the list of variables as the header, and no chunks.
"""

import contextlib
import functools
import hashlib
import json
import math
import os
import sqlite3
import uuid
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from neurosim.core.util.atomic_write import retry_while_locked, write_atomically
from neurosim.core.util.errors import FileError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.lab.sweeps.points import Result, Variable

T = TypeVar("T")
DATABASE_NAME = "points.sqlite"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS points (code BLOB, point BLOB, layout TEXT, data BLOB, PRIMARY KEY (code, point));
CREATE TABLE IF NOT EXISTS chunks (code BLOB, point BLOB, start INTEGER, data BLOB, PRIMARY KEY (code, point, start));
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT);
"""
_CHUNK_BYTES = 2**26
_CHECKSUM_LENGTH = 64
_MAGIC = b"SQLite format 3\0"
#: The errors that the file's content can cause, as opposed to a full disk, a lock or a failing device.
_CORRUPTION_CODES = {
    getattr(sqlite3, f"SQLITE_{name}") for name in ("CORRUPT", "NOTADB", "ERROR", "CONSTRAINT", "TOOBIG")
}


def _compute_checksum(*buffers: bytes | bytearray) -> bytes:
    checksum = hashlib.sha256()
    for buffer in buffers:
        checksum.update(buffer)
    return checksum.hexdigest().encode()


@functools.lru_cache(1)  # Consecutive points usually have the same header.
def _format_header(variables: tuple[Any, ...], dependencies: tuple[tuple[str, str], ...]) -> str:
    return json.dumps([[(name, dtype.str, shape, dims) for name, dtype, shape, dims in variables], dict(dependencies)])


def _insert_results(database: sqlite3.Connection, code_digest: bytes, results: Iterable[tuple[bytes, Result]]) -> None:
    for point_key, result in results:
        variables = tuple([(name, values.dtype, values.shape, dims) for name, (values, dims) in result.items()])
        header = _format_header(variables, tuple((result.dependencies or {}).items()))
        data = b"".join([values.tobytes() for values, _ in result.values()])
        layout = _compute_checksum(code_digest + point_key + header.encode(), data).decode() + header
        database.execute(
            "REPLACE INTO points VALUES (?, ?, ?, ?)", (code_digest, point_key, layout, data[:_CHUNK_BYTES])
        )
        for start in range(_CHUNK_BYTES, len(data), _CHUNK_BYTES):
            row = code_digest, point_key, start, data[start : start + _CHUNK_BYTES]
            database.execute("REPLACE INTO chunks VALUES (?, ?, ?, ?)", row)


def _decode_row(
    database: sqlite3.Connection, code_digest: bytes, point_key: bytes, layout: bytes, data: Any
) -> Result | None:
    """Return None if the row is corrupt. A row of version 0.1.0 has no checksum, and its dependencies are None."""
    try:
        is_legacy = layout.startswith(b"[")
        checksum, header = layout[:_CHECKSUM_LENGTH], layout[_CHECKSUM_LENGTH:]
        variables, dependencies = (json.loads(layout), None) if is_legacy else json.loads(header)
        byte_count = sum(np.dtype(dtype).itemsize * math.prod(shape) for _, dtype, shape, _ in variables)
        query = "SELECT data FROM chunks WHERE code = ? AND point = ? AND start = ?"
        data = bytearray(memoryview(data))
        while len(data) < byte_count:
            if not (row := database.execute(query, (code_digest, point_key, len(data))).fetchone()) or not row[0]:
                return None
            check_available_memory("a stored result", 2 * len(row[0]), "Read the store on a machine with more memory.")
            data += row[0]
        if not is_legacy and checksum != _compute_checksum(code_digest, point_key, header, data):
            return None
        result, offset = Result(), 0
        result.dependencies = dependencies
        for name, dtype, shape, dims in variables:
            values = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
            result[name] = Variable(values, tuple(dims))
            offset += values.nbytes
    except (ValueError, TypeError, AttributeError, SyntaxError):
        return None
    return result


def _connect_database(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=60, check_same_thread=False)
    database.text_factory = bytes  # Corrupt text need not be valid UTF-8.
    return database


def _iter_recoverable_rows(database: sqlite3.Connection) -> Iterator[Any]:
    """Yield the rows before the first corrupt page, and then those after the last."""
    for order in "ASC", "DESC":
        with contextlib.suppress(sqlite3.Error, UnicodeError):
            yield from database.execute(f"SELECT code, point, layout, data FROM points ORDER BY rowid {order}")
            return


class Store:
    """A directory that any number of sweeps can share. A result's key is (code digest, point key)."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.path = Path(directory).absolute() / DATABASE_NAME
        self._database: sqlite3.Connection | None = None
        self._run_transaction(lambda _: None)

    def _run_transaction(self, operation: Callable[[sqlite3.Connection], T]) -> T:
        """If the database turns out to be corrupt, it is rebuilt and the operation is repeated."""
        try:
            try:
                with self._get_connection() as database:
                    return operation(database)
            except (sqlite3.Error, UnicodeError) as error:
                if not self._is_corruption(error):
                    raise
                self._rebuild_database(error)
            with self._get_connection() as database:
                return operation(database)
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            raise FileError(f"can't use the store {self.path}: {cause}. Its contents are unchanged.") from None

    def _get_connection(self) -> sqlite3.Connection:
        if self._database is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._database = _connect_database(self.path)
            self._database.executescript(_SCHEMA)
        return self._database

    def _is_corruption(self, error: Exception) -> bool:
        """A file whose header differs from SQLite's in more than two bytes is not a store, and is never replaced."""
        error_code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if error_code not in {*_CORRUPTION_CODES, sqlite3.SQLITE_READONLY}:
            return False
        self.close()
        with self.path.open("rb") as file:
            header = file.read(20).ljust(20, b"\0")
        if error_code == sqlite3.SQLITE_READONLY:  # Apart from permissions, an unknown write version causes this.
            return header[18] > 2
        return sum(actual != expected for actual, expected in zip(header, _MAGIC, strict=False)) <= 2

    def _rebuild_database(self, cause: Exception) -> None:
        backup_path = self.path.with_name(f"damaged-{uuid.uuid4().hex[:8]}.sqlite")
        retry_while_locked(lambda: self.path.replace(backup_path))
        with contextlib.closing(_connect_database(backup_path)) as corrupt_database, self._get_connection() as database:
            for code_digest, point_key, layout, data in _iter_recoverable_rows(corrupt_database):
                with contextlib.suppress(sqlite3.DatabaseError):
                    if (result := _decode_row(corrupt_database, code_digest, point_key, layout, data)) is None:
                        continue
                    if result.dependencies is None:
                        database.execute(
                            "REPLACE INTO points VALUES (?, ?, ?, ?)", (code_digest, point_key, layout, data)
                        )
                    else:
                        _insert_results(database, code_digest, [(point_key, result)])
        message = f"{self.path} was damaged ({cause}), and has been rebuilt from its intact points."
        warnings.warn(f"{message} The old file is {backup_path.name}.", RuntimeWarning, stacklevel=1)

    def get_entropy(self, default: int | None = None) -> int | None:
        """Return the seed of the sweeps with ``rng=None``, which lets them resume. If there is none, save `default`.

        Among concurrent sweeps, the first transaction wins. The file ``seed`` holds a copy with a checksum, in case
        the database is corrupted.
        """

        def select_entropy(database: sqlite3.Connection) -> int | None:
            if default is not None:
                database.execute("INSERT OR IGNORE INTO settings VALUES ('entropy', ?)", (str(default),))
            row = database.execute("SELECT value FROM settings WHERE name = 'entropy'").fetchone()
            return int(row[0]) if row and isinstance(row[0], bytes) and row[0].isdigit() else default

        path = self.path.with_name("seed")
        with contextlib.suppress(OSError, ValueError):
            digits, checksum = path.read_bytes().split()
            if checksum == _compute_checksum(digits):
                return int(digits)
        if (entropy := self._run_transaction(select_entropy)) is not None and default is not None:
            with write_atomically(path, durable=True) as temporary_path:
                temporary_path.write_bytes(b"%d %s\n" % (entropy, _compute_checksum(b"%d" % entropy)))
        return entropy

    def list_code_digests(self) -> list[bytes]:
        """Return the digests of the code versions that have results, in the order of their last writes."""
        query = "SELECT code FROM points GROUP BY code ORDER BY max(rowid)"
        return self._run_transaction(lambda database: [code_digest for (code_digest,) in database.execute(query)])

    def read_results(self, code_digest: bytes, point_keys: Container[bytes]) -> dict[bytes, Result]:
        """Return the intact results for `code_digest` and any of `point_keys`."""

        def select_results(database: sqlite3.Connection) -> dict[bytes, Result]:
            rows = database.execute("SELECT point, layout, data FROM points WHERE code = ?", (code_digest,))
            decoded = {row[0]: _decode_row(database, code_digest, *row) for row in rows if row[0] in point_keys}
            # Overwriting a corrupt row would not repair a corrupt index.
            if None in decoded.values() and database.execute("PRAGMA integrity_check(1)").fetchone() != (b"ok",):
                raise sqlite3.DatabaseError("its integrity check has failed")
            return {point_key: result for point_key, result in decoded.items() if result is not None}

        return self._run_transaction(select_results)

    def write_results(self, code_digest: bytes, results: Mapping[bytes, Result]) -> None:
        self._run_transaction(lambda database: _insert_results(database, code_digest, results.items()))

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None
