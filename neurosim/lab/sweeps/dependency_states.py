"""Reads the state of a file, a directory listing or an environment variable, as a string that can be compared."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

#: The state of a dependency that changed while a point was using it. No current state equals it.
CHANGED = "changed"
_MISSING = "missing"
#: A larger file is identified by its size and times, since every worker would have to read all of it.
_MAX_HASHED_BYTES = 2**26


class FileSignature(NamedTuple):
    """On POSIX, every write changes `ctime_ns`, and no program can reset it."""

    mode: int
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int


def get_file_signature(path: str) -> FileSignature | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return FileSignature(status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _hash_text(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


class StateReader:
    """Reads states, and caches the hash of each version of a file."""

    def __init__(self) -> None:
        self._hashes: dict[tuple[str, FileSignature], str] = {}

    def read_state(self, key: str) -> str:
        """`key` is ``file:PATH``, ``listing:PATH``, ``environment:NAME`` or ``cwd:``."""
        key_type, _, name = key.partition(":")
        if key_type == "file":
            return self.read_file_state(name, get_file_signature(name))
        if key_type == "environment":  # As a hash, since the value may be a password.
            return _MISSING if (value := os.environ.get(name)) is None else _hash_text(value)
        if key_type == "cwd":
            return str(Path.cwd())
        try:
            return _hash_text("/".join(sorted({path.name for path in Path(name).iterdir()} - {"__pycache__"})))
        except OSError:
            return _MISSING

    def read_file_state(self, path: str, signature: FileSignature | None) -> str:
        """Return the state of the file's version with `signature`, or `CHANGED` if the file has changed since."""
        if signature is None:
            return _MISSING
        if signature.size > _MAX_HASHED_BYTES or not Path(path).is_file():
            return repr(signature[1:]) if get_file_signature(path) == signature else CHANGED
        if (path, signature) not in self._hashes:
            try:
                with Path(path).open("rb") as file:
                    self._hashes[path, signature] = hashlib.file_digest(file, "sha256").hexdigest()
            except OSError:
                return "unreadable"
        return self._hashes[path, signature] if get_file_signature(path) == signature else CHANGED


def read_states(keys: Iterable[str]) -> dict[str, str]:
    """Return the current state of each key. A file that changes while it is read is omitted."""
    reader = StateReader()
    return {key: state for key in keys if (state := reader.read_state(key)) != CHANGED}
