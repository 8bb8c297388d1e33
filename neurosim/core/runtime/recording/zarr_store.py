"""The directory of a streamed trace: how its files are written, and how its variables are named."""

import asyncio
import contextlib
import functools
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from urllib.parse import unquote

from zarr.core.buffer import Buffer
from zarr.storage import LocalStore

from neurosim.core.util.atomic_write import remove_orphans, retry_while_locked, write_atomically

#: Matches what Windows forbids in a directory's name: some characters, and a device's name before the first dot.
_WINDOWS_FORBIDDEN = re.compile(r'(?i)[%*?"<>|:\x00-\x1f]|^(?=(?:con|prn|aux|nul|com\d|lpt\d) *\.).')
_IS_WINDOWS = os.name == "nt"
#: Matches what a file system may case-fold or normalise, and the escape character.
_AMBIGUOUS = re.compile(r"[%A-Z\x80-\U0010ffff]")


class AtomicStore(LocalStore):
    """Writes each file with `write_atomically`, which retries a denied rename and, if `durable`, syncs to the disk."""

    durable = False
    _deferred_keys: list[str] | None = None

    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(self._write_file, key, value)

    def set_sync(self, key: str, value: Buffer) -> None:
        self._write_file(key, value)

    async def delete(self, key: str) -> None:
        self.delete_sync(key)

    def delete_sync(self, key: str) -> None:
        if self._deferred_keys is None:
            retry_while_locked(functools.partial((self.root / key).unlink, missing_ok=True))
        else:
            self._deferred_keys.append(key)

    def _write_file(self, key: str, value: Buffer) -> None:
        with write_atomically(self.root / key, durable=self.durable) as temporary_path:
            temporary_path.write_bytes(value.as_numpy_array().data)

    @contextlib.contextmanager
    def defer_deletions(self) -> Iterator[None]:
        """Defer all deletions until the context exits without an error."""
        self._deferred_keys = keys = list[str]()
        try:
            yield
        finally:
            self._deferred_keys = None
        for key in keys:
            self.delete_sync(key)

    def remove_orphans(self) -> None:
        """Delete the temporary files that a killed run has left."""
        for directory in self.root, *filter(os.path.isdir, self.root.iterdir()):
            remove_orphans(directory)


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFD", name).upper().casefold()


def _escape_match(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode())


def choose_directory_names(names: Collection[str]) -> dict[str, str]:
    """Return, for each variable of a new store, the name of its directory, percent-encoded where necessary.

    Names that differ only in case are encoded on every platform, since a store may be copied to another.
    """
    counts = Counter(map(_fold_name, names))
    has_collision = len(counts) < len(names)
    directory_names = {}
    for name in names:
        patterns = [_WINDOWS_FORBIDDEN] * _IS_WINDOWS
        if counts[_fold_name(name)] > 1 or (has_collision and "%" in name):
            patterns.append(_AMBIGUOUS)
        indices = {match.start(): match for pattern in patterns for match in pattern.finditer(name)}
        directory_names[name] = "".join(_escape_match(indices[i]) if i in indices else c for i, c in enumerate(name))
    return directory_names


def match_directory_names(names: Collection[str], existing: Collection[str]) -> dict[str, str]:
    """Return each variable's directory among `existing`, which another platform or version may have named."""
    unencoded, encoded = {name: name for name in names}, choose_directory_names(names)
    for candidate in unencoded, encoded:
        if set(candidate.values()) == set(existing):
            return candidate
    decoded = {unquote(directory_name): directory_name for directory_name in existing}
    return {name: decoded.get(name, name) for name in names}
