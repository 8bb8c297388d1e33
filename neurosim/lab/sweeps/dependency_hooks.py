"""Intercepts a point's accesses to files and environment variables, and reports them to its `DependencyRecorder`.

Python's audit hooks report every file that Python code opens. A library written in C opens files without an audit
event, so these count as read too, unless the point is seen to write them: every existing file whose path is passed to
``os.fspath``, as in h5py, or is on a command line, and the candidate files that the caller names. So does a file whose
existence, size or times the user's code queries, which raises no audit event either.
"""

import contextlib
import importlib.util
import os
import re
import sys
import threading
import urllib.parse
import urllib.request
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from neurosim.core.util import atomic_write
from neurosim.core.util.user_modules import is_user_module
from neurosim.lab.sweeps.dependencies import Dependencies, DependencyRecorder
from neurosim.lab.sweeps.dependency_states import get_file_signature

_AUDIT_EVENTS = frozenset(
    {"open", "sqlite3.connect", "subprocess.Popen"}
    | {f"os.{name}" for name in ("rename", "remove", "mkdir", "listdir", "scandir", "system", "fspath")}
)
#: The modules that read source code in order to import or display it. The fingerprint covers that code.
_SOURCE_READER_MODULES = ("importlib", "_frozen_importlib", "zipimport", "linecache", "tokenize")
#: The modules whose directory listings and database connections are not inputs of a point.
_IGNORED_CALLER_MODULES = (atomic_write.__name__, f"{__package__}.store", *_SOURCE_READER_MODULES)
#: The modules that read an environment variable or a file's status on behalf of their caller.
_DELEGATING_MODULES = (
    *("os", "posixpath", "ntpath", "genericpath", "collections.abc", "_collections_abc"),
    *("pathlib", "pathlib._abc", "pathlib._local"),
)
_original_fspath, _original_stat, _OriginalEnvironment = os.fspath, os.stat, type(os.environ)


class _ThreadState(threading.local):
    #: It is set while a recorder's own code runs, whose file operations are not part of the point.
    is_suspended = False

    def __init__(self) -> None:
        self.recorders: list[DependencyRecorder] = []


class _RecorderRegistry:
    """The active recorders. The functions of ``os`` are patched while there are any."""

    def __init__(self) -> None:
        self.recorders: list[DependencyRecorder] = []
        self.thread_state = _ThreadState()
        self._lock = threading.Lock()
        self._has_audit_hook = False

    def add_recorder(self, recorder: DependencyRecorder) -> None:
        with self._lock:
            if not self._has_audit_hook:  # A hook can't be removed, so it is added only for a sweep with a store.
                sys.addaudithook(_on_audit_event)
                self._has_audit_hook = True
            self.recorders.append(recorder)
            self.thread_state.recorders.append(recorder)
            os.fspath, os.stat, os.environ.__class__ = _record_fspath, _record_stat, _RecordingEnvironment

    def remove_recorder(self, recorder: DependencyRecorder) -> None:
        with self._lock:
            self.recorders.remove(recorder)
            self.thread_state.recorders.remove(recorder)
            if not self.recorders:
                os.fspath, os.stat, os.environ.__class__ = _original_fspath, _original_stat, _OriginalEnvironment

    def get_thread_recorders(self) -> list[DependencyRecorder]:
        """A thread without recorders, such as Zarr's I/O thread, may be working for any point, and gets them all."""
        return list(self.thread_state.recorders or self.recorders)

    @contextlib.contextmanager
    def suspend_recording(self) -> Iterator[list[DependencyRecorder]]:
        """Yield this thread's recorders, or none if recording is suspended already."""
        state = self.thread_state
        was_suspended, state.is_suspended = state.is_suspended, True
        try:
            yield [] if was_suspended else self.get_thread_recorders()
        finally:
            state.is_suspended = was_suspended


#: There is one for the process, as there is one ``os`` module and one list of audit hooks.
_registry = _RecorderRegistry()


class RecordingScope:
    """A context manager that activates `recorder`. Its value holds the block's dependencies once it has ended."""

    def __init__(self, recorder: DependencyRecorder, candidate_files: Iterable[str] = ()) -> None:
        self._recorder = recorder
        self._candidate_files = candidate_files

    def __enter__(self) -> Dependencies:
        for path in self._candidate_files:
            with _registry.suspend_recording():
                self._recorder.add_read(path, is_confirmed=False)
        _registry.add_recorder(self._recorder)
        return self._recorder.states

    def __exit__(self, *_: object) -> None:
        _registry.remove_recorder(self._recorder)
        if self._recorder.has_uncollected_states:
            with _registry.suspend_recording():
                self._recorder.collect_states()


def record_nested_dependencies() -> contextlib.AbstractContextManager[Dependencies]:
    """Record a block inside a point separately too, if the point is being recorded."""
    if not (recorders := _registry.get_thread_recorders()):
        return contextlib.nullcontext({})
    return RecordingScope(DependencyRecorder(recorders[-1].reader, tracks_imports=recorders[-1].tracks_imports))


def add_dependencies(states: Dependencies) -> None:
    """Add dependencies that were recorded earlier to the running point."""
    for recorder in _registry.get_thread_recorders() if states else ():
        recorder.add_states(states)


def _on_open(recorder: DependencyRecorder, caller_module: str, path: str, _: Any, flags: int) -> None:
    if caller_module.startswith(_SOURCE_READER_MODULES) and path.endswith((".py", ".pyc")):
        if recorder.tracks_imports:
            source_path = importlib.util.source_from_cache(path) if path.endswith(".pyc") else path
            recorder.add_read(source_path, is_confirmed=False)
    elif flags & (os.O_TRUNC | os.O_EXCL) or (flags & os.O_CREAT and not Path(path).exists()):
        recorder.add_write(path, replaces_content=not flags & os.O_APPEND)
    elif flags & os.O_WRONLY:
        recorder.add_write(path, replaces_content=False)
    else:
        recorder.add_read(path, is_confirmed=True)


def _on_connect(recorder: DependencyRecorder, database: str) -> None:
    if database.startswith("file:"):
        database = urllib.request.url2pathname(urllib.parse.urlsplit(database).path)
    if database not in ("", ":memory:"):
        for path in database, f"{database}-wal":
            recorder.add_read(path, is_confirmed=True)


def _on_command(recorder: DependencyRecorder, arguments: Iterable[Any], working_directory: Any) -> None:
    for argument in map(os.fsdecode, arguments):
        for token in {argument, *re.split(r"""[\s=<;|&'"]+""", argument), *re.split("""['"]""", argument)}:
            recorder.add_read(str(Path(os.fsdecode(working_directory or ""), token)), is_confirmed=False)


def _dispatch_event(recorder: DependencyRecorder, caller_module: str, event: str, arguments: tuple[Any, ...]) -> None:
    if event == "subprocess.Popen":
        _, command, working_directory, _ = arguments
        _on_command(
            recorder, [command] if isinstance(command, str | bytes | os.PathLike) else command, working_directory
        )
        return
    target = arguments[1 if event == "os.rename" else 0]
    if isinstance(target, int):  # A file descriptor. Opening it was a separate event.
        return
    path = "." if target is None else os.fsdecode(target)
    if event == "os.rename":
        recorder.add_read(os.fsdecode(arguments[0]), is_confirmed=False)
        recorder.add_write(path, replaces_content=True)
    elif event == "os.remove" or (event == "os.mkdir" and not Path(path).exists()):
        recorder.add_write(path, replaces_content=event == "os.mkdir")
    elif event == "open":
        _on_open(recorder, caller_module, path, *arguments[1:])
    elif event == "os.system":
        _on_command(recorder, [path], None)
    elif caller_module.startswith(_IGNORED_CALLER_MODULES):
        pass
    elif event == "sqlite3.connect":
        _on_connect(recorder, path)
    elif event in ("os.listdir", "os.scandir"):
        recorder.add_listing(path)
    elif event == "os.fspath" and not path.endswith(".py"):
        recorder.add_read(path, is_confirmed=False)


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _AUDIT_EVENTS and _registry.recorders and not _registry.thread_state.is_suspended:
        frame = sys._getframe().f_back  # noqa: SLF001
        caller_module = str(frame.f_globals.get("__name__")) if frame else ""
        with _registry.suspend_recording() as recorders:
            for recorder in recorders:
                # For an invalid path, the operation itself raises the proper error.
                with contextlib.suppress(OSError, ValueError, TypeError):
                    _dispatch_event(recorder, caller_module, event, arguments)


def _record_fspath(path: Any) -> Any:
    _on_audit_event("os.fspath", (text := _original_fspath(path),))
    return text


def _is_called_by_user() -> bool:
    """Whether the user's code called this function's caller. Most queries by libraries don't affect results."""
    frame: Any = sys._getframe(2)  # noqa: SLF001
    while frame.f_back and frame.f_globals.get("__name__") in _DELEGATING_MODULES:
        frame = frame.f_back
    return is_user_module(frame.f_globals.get("__name__") or "")


def _record_stat(path: Any, **options: Any) -> os.stat_result:
    if not (_registry.thread_state.is_suspended or isinstance(path, int) or options.get("dir_fd")):
        with _registry.suspend_recording() as recorders, contextlib.suppress(OSError, ValueError, TypeError):
            for recorder in recorders if _is_called_by_user() else ():
                text = os.fsdecode(path)
                recorder.add_read(text, is_confirmed=get_file_signature(text) is None)
    return _original_stat(path, **options)


# shutil looks up os.stat in these sets to find out which options it supports.
for _functions in os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks:
    if _original_stat in _functions:
        _functions.add(_record_stat)


class _RecordingEnvironment(_OriginalEnvironment):  # type: ignore[misc, valid-type]
    def __getitem__(self, name: str) -> Any:
        if isinstance(name, str) and _is_called_by_user():
            with _registry.suspend_recording() as recorders:
                for recorder in recorders:
                    recorder.add_environment_variable(name)
        return super().__getitem__(name)
