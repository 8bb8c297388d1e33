"""The memory limits of Linux control groups, in versions 1 and 2."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

#: By controller, whose name is empty in version 2: the file with the limit, and the entries of ``memory.stat`` that
#: count against it. The page cache doesn't, since the kernel reclaims it.
_CONTROLLERS = {
    "": ("memory.max", ("anon", "shmem")),
    "memory": ("memory.limit_in_bytes", ("total_rss", "total_shmem")),
}


def _read_group(membership: Path, controller: str) -> PurePosixPath:
    """The process's group, relative to the root of the controller's hierarchy."""
    with contextlib.suppress(OSError):
        for line in membership.read_text("utf-8", "surrogateescape").splitlines():
            _, controllers, group = line.split(":", 2)
            if controller in controllers.split(","):
                return PurePosixPath(group.lstrip("/"))
    return PurePosixPath()


def iter_free_bytes(mount: Path, membership: Path) -> Iterator[int]:
    """Yield the memory limit minus the usage, in bytes, for the process's group and for each of its ancestors.

    `mount` is the directory of the hierarchies, and the file `membership` lists the groups. A container may have its
    group mounted as the root, and then only that directory exists.
    """
    for controller, (limit_file, usage_keys) in _CONTROLLERS.items():
        group = _read_group(membership, controller)
        for directory in (mount / controller / path for path in (group, *group.parents)):
            try:
                limit = int((directory / limit_file).read_bytes())
                usage = dict(line.split() for line in (directory / "memory.stat").read_text("ascii").splitlines())
            except (OSError, ValueError):  # No such group, or a limit of "max".
                continue
            yield max(0, limit - sum(int(usage.get(key, 0)) for key in usage_keys))
