"""Rejects an allocation that exceeds the free memory, before it is attempted."""

from pathlib import Path

from neurosim.core.util.cgroups import iter_free_bytes
from neurosim.core.util.errors import InsufficientMemoryError


def get_free_memory(mount: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The free memory in bytes. In a container or a batch job, a control group may allow far less than the machine."""
    import psutil

    return min([int(psutil.virtual_memory().available), *iter_free_bytes(mount, membership)])


def check_available_memory(description: str, byte_count: float, hint: str) -> None:
    """Raise if `byte_count` exceeds the free memory. The message starts with `description` and ends with `hint`."""
    if byte_count < 2**27:  # Small allocations skip the import and the system call.
        return
    if byte_count > (free_bytes := get_free_memory()):
        raise InsufficientMemoryError(
            f"{description} needs {byte_count / 1e9:,.1f} GB, but {free_bytes / 1e9:,.1f} GB are free. {hint}"
        )
