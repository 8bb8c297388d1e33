"""Atomic file writes: the target has either its previous content or all of the new content."""

import contextlib
import os
import platform
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from neurosim.core.util.errors import FileError

_RETRY_TIMEOUT_SECONDS = 10.0
#: A temporary file that has not been modified for this long is orphaned, even if its process can't be checked.
_ORPHAN_AGE_SECONDS = 600.0
_HOST_ID = f"{zlib.crc32(platform.node().encode()):08x}"
#: Matches a temporary file's name up to the target's name. Version 0.1.0 wrote no host and no process ID.
_TEMPORARY_PREFIX = re.compile(r"\.(?:(?P<host>[0-9a-f]{8})-(?P<pid>[0-9]{1,10})-)?[0-9a-f]{12}-")
#: The temporary files that this process is writing. Module state, since their names identify only the process.
_active_names: set[str] = set()


@contextlib.contextmanager
def write_atomically(path: str | os.PathLike[str], *, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path for a file or a directory, which is renamed to `path` if the block succeeds.

    The temporary files that killed writers of `path` have left are removed first, to free their disk space.
    With `durable`, the file and the rename are flushed to the disk, so that they survive a power failure.
    """
    target = Path(path).resolve()
    temporary_path = target.with_name(f".{_HOST_ID}-{os.getpid()}-{uuid.uuid4().hex[:12]}-{target.name}")
    try:
        _active_names.add(temporary_path.name)
        target.parent.mkdir(parents=True, exist_ok=True)
        remove_orphans(target.parent, target.name)
        yield temporary_path
        if durable:
            sync_file(temporary_path)
        retry_while_locked(lambda: temporary_path.replace(target))
        if durable:
            sync_directory(target.parent)
    except BaseException as error:
        _remove_path(temporary_path)
        if isinstance(error, OSError):
            raise FileError(f"can't write {path}: {error.strerror or error}") from error
        raise
    finally:
        _active_names.discard(temporary_path.name)


def retry_while_locked(operation: Callable[[], object]) -> None:
    """Call `operation`, retrying on PermissionError with exponential backoff.

    Windows denies renaming or deleting a file while another program, such as a virus scanner, has it open.
    """
    delay, total_delay = 0.01, 0.0
    while total_delay < _RETRY_TIMEOUT_SECONDS:
        with contextlib.suppress(PermissionError):
            operation()
            return
        time.sleep(delay)
        total_delay += delay
        delay = min(2 * delay, 0.5)
    operation()


def sync_file(path: Path) -> None:
    """Flush a file's content to the disk."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def sync_directory(path: Path) -> None:
    """Flush a directory's entries to the disk. Windows and some network file systems have no such operation."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_orphans(directory: Path, target_name: str = "") -> None:
    """Delete the temporary files of killed writers in `directory`: those for `target_name`, or by default all."""
    with contextlib.suppress(OSError):  # A directory can be writable without being readable.
        for name in os.listdir(directory):  # noqa: PTH208 - iterdir() is ten times slower in a large directory.
            if name.endswith(target_name) and (prefix := _TEMPORARY_PREFIX.match(name)):
                if target_name in ("", name[prefix.end() :]) and _is_orphaned(directory / name, prefix):
                    _remove_path(directory / name)


def _is_orphaned(path: Path, prefix: re.Match[str]) -> bool:
    import psutil

    if path.name in _active_names:
        return False
    if prefix["pid"] is None:
        return True
    try:
        if prefix["host"] == _HOST_ID:
            pid = int(prefix["pid"])
            # A restarted container gives its process the same ID again.
            if pid == os.getpid() or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        return time.time() - path.stat().st_mtime > _ORPHAN_AGE_SECONDS
    except (psutil.Error, OSError) as error:
        return isinstance(error, psutil.NoSuchProcess)


def _remove_path(path: Path) -> None:
    with contextlib.suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
