"""Saving a simulation or a model to one file, and loading it in any process."""

import contextlib
import os
import sys
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from neurosim.core.io.archive import ArchiveReader, IncompatibleCheckpointError
from neurosim.core.io.migrations import get_current_revision
from neurosim.core.io.reader import Phase, Reader
from neurosim.core.io.symbols import Using
from neurosim.core.io.writer import Writer
from neurosim.core.runtime.engine import CheckpointBackend, Engine
from neurosim.core.util.errors import BadValueError, FileError, InvalidTypeError, MissingFileError, StateError
from neurosim.core.util.garbage_collection import pause_collector

#: The exceptions that reading a corrupt file can raise.
_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, EOFError, OSError),
    *(LookupError, ValueError, TypeError, AttributeError, ArithmeticError, RuntimeError),
)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model and all its state to one file.

    The write is atomic: an existing file is unchanged until the new one is complete.

    Parameters
    ----------
    model
        A component, a network, a scheduler, or a container or simple object that holds some.
    path
        The file to write. It is a zip archive that ``numpy.load`` can open, so ``.npz`` is the usual suffix.
    """
    if isinstance(model, str | os.PathLike) or not isinstance(path, str | os.PathLike):
        raise InvalidTypeError("save takes the model first and then the path, as in save(model, 'model.npz')")
    with pause_collector():
        writer = Writer()
        root, version = writer.encode_root(model), sys.modules["neurosim"].__version__
        if writer.aborted_tick is not None and Path(path).exists():
            raise StateError(
                f"a second Ctrl-C has aborted the step from tick {writer.aborted_tick} halfway, so this state would "
                f"corrupt {path}. Load that checkpoint to resume, or save to a new path."
            )
        manifest = {
            "neurosim": version,
            "revision": get_current_revision(),
            "root": root,
            "names": writer.names,
            "objects": writer.objects,
        }
        writer.archive.write_file(path, manifest)


@contextlib.contextmanager
def _open_archive(path: str | os.PathLike[str]) -> Iterator[ArchiveReader]:
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except FileNotFoundError:
        raise MissingFileError(f"there is no file {path}") from None
    except OSError as error:
        raise FileError(f"can't read {path}: {error.strerror}") from None
    try:
        with file:
            yield ArchiveReader(file)
    except IncompatibleCheckpointError as error:
        raise BadValueError(f"can't load {path}: {error}") from None
    except _CORRUPTION_ERRORS as error:
        raise BadValueError(
            f"can't load {path}: it is damaged or truncated ({type(error).__name__}: {error})"
        ) from error


def load(path: str | os.PathLike[str], *, using: Using = ()) -> Any:
    """Return the model that `save` or `Scheduler.save` wrote, ready to continue bit for bit.

    Nothing outside neurosim is imported, so your own classes and functions must be imported or defined already.

    Parameters
    ----------
    path
        The checkpoint file.
    using
        The objects that can't be found by name, such as a lambda or a renamed class, and library functions that are
        not on the allow-list. It is a list of them, or a mapping to them from the names that the error gives.
    """
    with pause_collector():
        with _open_archive(path) as archive:
            archive.check_memory()
            reader = Reader(archive, using)
            model = reader.decode_value(archive.manifest["root"])
            reader.run_phases(Phase.STATES)
        try:  # The components' own methods run from here on, and their errors don't indicate a corrupt file.
            reader.run_phases(Phase.SCHEDULERS)
        except BadValueError as error:
            raise BadValueError(f"can't load {path}: {error}") from error
    return model


def read_saved_tick(path: str | os.PathLike[str]) -> int:
    """Return the tick of the scheduler in the checkpoint `path`."""
    with _open_archive(path) as archive:
        tag, *details = archive.manifest["objects"][archive.manifest["root"][1]]
        if tag != "scheduler":
            raise IncompatibleCheckpointError(f"it holds a {tag}, not a simulation")
        return int(details[0]["tick"])


Engine.checkpoint_backend = CheckpointBackend(save, read_saved_tick)
