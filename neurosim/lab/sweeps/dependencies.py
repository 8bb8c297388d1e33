"""Collects the files, directory listings and environment variables that a point reads.

`dependency_hooks` reports a point's operations to the recorder here, which decides which of them are dependencies.
"""

import os
import stat
import sys
from pathlib import Path

from neurosim.core.compiler import cache
from neurosim.core.util.user_modules import is_installed, is_user_module
from neurosim.lab.sweeps.dependency_states import CHANGED, FileSignature, StateReader, get_file_signature

#: Maps a key of `StateReader`, such as ``"file:/data/a.csv"``, to its state when a point read it.
Dependencies = dict[str, str]

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_IGNORED_DIRECTORIES = ("/proc/", "/sys/", "/dev/", f"{_PACKAGE_DIRECTORY}{os.sep}")
_CACHE_SUFFIXES = (".pyc", ".nbc", ".nbi")


class DependencyRecorder:
    """The dependencies of one point. `states` is complete after `collect_states`.

    A read is confirmed if the point is known to have attempted it. An unconfirmed read counts only if the file exists
    and the point doesn't write it. With `tracks_imports`, the source files of the user's modules count too.
    """

    def __init__(self, reader: StateReader, *, tracks_imports: bool = False) -> None:
        self.reader = reader
        self.tracks_imports = tracks_imports
        self.states: Dependencies = {}
        #: It is empty until the point first uses a path.
        self._working_directory = ""
        #: The signature of each file at its first read, or None if it didn't exist.
        self._signatures: dict[str, FileSignature | None] = {}
        self._confirmed_paths: set[str] = set()
        self._relative_paths: set[str] = set()
        self._written_paths: set[str] = set()
        #: The files and directories whose entire content comes from this point.
        self._created_paths: set[str] = set()

    def _resolve_path(self, raw_path: str) -> str | None:
        """Return the absolute path, or None if it can't be an input of the point."""
        self._working_directory = self._working_directory or str(Path.cwd())
        path = str(Path(raw_path).absolute())
        cache_directory = str(cache.get_cache_directory().absolute())
        if path.startswith((*_IGNORED_DIRECTORIES, cache_directory)) or path.endswith(_CACHE_SUFFIXES):
            return None
        if self._created_paths and not self._created_paths.isdisjoint((path, *map(str, Path(path).parents))):
            return None
        if not Path(raw_path).is_absolute():
            self._relative_paths.add(path)
        return None if is_installed.__wrapped__(path) else path

    def add_read(self, raw_path: str, *, is_confirmed: bool) -> None:
        if not is_confirmed and not os.path.isfile(raw_path):  # noqa: PTH113 - it raises no error for any string.
            return
        if (path := self._resolve_path(raw_path)) and (is_confirmed or path not in self._written_paths):
            if path not in self._signatures:
                self._signatures[path] = get_file_signature(path)
            if is_confirmed:
                self._confirmed_paths.add(path)

    def add_write(self, raw_path: str, *, replaces_content: bool) -> None:
        if path := self._resolve_path(raw_path):
            self._written_paths.add(path)
            if replaces_content:
                self._created_paths.add(path)
            # A failed read before a write is a cache miss, and the point has computed the content itself.
            if path not in self._confirmed_paths or self._signatures.get(path) is None:
                self._signatures.pop(path, None)

    def add_listing(self, raw_path: str) -> None:
        if (path := self._resolve_path(raw_path)) and (key := f"listing:{path}") not in self.states:
            self.states[key] = self.reader.read_state(key)

    def add_environment_variable(self, name: str) -> None:
        key = f"environment:{name}"
        self.add_states({key: self.reader.read_state(key)})

    def add_states(self, states: Dependencies) -> None:
        for key, state in states.items():
            if self.states.setdefault(key, state) != state:
                self.states[key] = CHANGED

    @property
    def has_uncollected_states(self) -> bool:
        return bool(self._working_directory) or self.tracks_imports

    def collect_states(self) -> None:
        """Add the states of the files that were read, at the end of the point."""
        if self.tracks_imports:  # A module that is imported already is not read again.
            for module in [module for name, module in list(sys.modules.items()) if is_user_module(name)]:
                self.add_read(vars(module).get("__file__") or "", is_confirmed=False)
        for path, signature in list(self._signatures.items()):
            if signature is None or stat.S_ISREG(signature.mode):
                self.add_states({f"file:{path}": self.reader.read_file_state(path, signature)})
        paths = [key.partition(":")[2] for key in self.states if key.startswith(("file:", "listing:"))]
        if any(path in self._relative_paths or Path(path).is_relative_to(self._working_directory) for path in paths):
            # In another working directory, the same code may read other files.
            self.add_states({"cwd:": self._working_directory})
