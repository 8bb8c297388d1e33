"""The disk cache of machine code: one file per key and signature, so that processes never contend."""

import contextlib
import functools
import os
import pickle
import warnings
import zlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys

from neurosim.core.compiler.cache_key import compute_key
from neurosim.core.util.atomic_write import write_atomically

MAX_CACHE_BYTES = 2**30
#: How many functions this process has "compiled" and how many it has "loaded" from the disk.
statistics: Counter[str] = Counter()


class OutdatedCodeError(Exception):
    """A dispatcher has to compile for new argument types, but a global has changed since it was created."""


def get_cache_directory() -> Path:
    return Path(os.environ.get("NEUROSIM_CACHE") or platformdirs.user_cache_dir("neurosim")) / "code"


@functools.cache
def _evict_files(directory: Path) -> None:
    """Once per process, delete the least recently written files that exceed `MAX_CACHE_BYTES`."""
    total_bytes = 0
    with contextlib.suppress(OSError):  # Another process may be evicting too.
        entries = [(path.stat(), path) for path in directory.glob("*.nbc")]
        for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            total_bytes += stat.st_size
            if total_bytes > MAX_CACHE_BYTES:
                path.unlink()


@functools.cache
def _warn_unwritable(directory: Path, reason: str | None) -> None:
    hint = "Set NEUROSIM_CACHE to a writable directory, or every process will recompile it."
    warnings.warn(f"Compiled code can't be cached in {directory} ({reason}). {hint}", RuntimeWarning, stacklevel=1)


class DiskCache(caching.NullCache):
    """Replaces a dispatcher's own cache.

    It needs `compute_current_key` because a signature may be compiled after a global has changed since `key`.
    """

    def __init__(self, key: str, compute_current_key: Callable[[], str]) -> None:
        self.key, self.compute_current_key = key, compute_current_key

    def require_current_key(self) -> None:
        # A key that differs at each computation would never become current.
        if (key := self.compute_current_key()) != self.key and key == self.compute_current_key():
            raise OutdatedCodeError

    def _get_path(self, argument_types: Any, codegen: Any) -> Path:
        name = compute_key((self.key, list(map(str, argument_types)), codegen.magic_tuple()))
        return get_cache_directory() / f"{name}.nbc"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)  # Loading needs only the runtime; numba's full start-up costs 0.3 s.
        try:
            compressed = self._get_path(sig, target_context.codegen()).read_bytes()
            payload = pickle.loads(zlib.decompress(compressed))  # The checksum turns a corrupt file into a miss.
        except (OSError, zlib.error, ImportError, AttributeError):
            return None
        if tuple(payload[3].args) != tuple(sig):  # Two enums or named tuples can have the same name.
            return None
        result = compiler.CompileResult._rebuild(target_context, *payload)
        result.library._reload_init.update(result.reload_init)  # So that callers also start the thread pool.
        statistics["loaded"] += 1
        return result

    def save_overload(self, sig: Any, data: Any) -> None:
        statistics["compiled"] += 1
        if data.lifted or data.library.has_dynamic_globals:  # Such code holds addresses of this process.
            return
        if self.compute_current_key() != self.key:
            return
        path = self._get_path(sig, data.codegen)
        try:
            with write_atomically(path) as temporary_path:
                _evict_files(path.parent)
                temporary_path.write_bytes(zlib.compress(serialize.dumps(data._reduce()), 1))
        except OSError as error:
            _warn_unwritable(path.parent, getattr(error.__cause__, "strerror", None))
