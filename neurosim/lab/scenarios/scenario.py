"""The interface of a scenario module, and how a scenario is found and run."""

from __future__ import annotations

import ast
import atexit
import dataclasses
import gc
import importlib
import importlib.util
import pkgutil
import sys
import tempfile
import time
from pathlib import Path
from types import ModuleType
from typing import Any

from neurosim.core.graph.network import Network
from neurosim.core.util.errors import (
    BadValueError,
    FileError,
    InvalidTypeError,
    MissingFileError,
    UnknownNameError,
    suggest_name,
)
from neurosim.core.util.validation import validate_int
from neurosim.lab.reports.figures import use_report_style
from neurosim.lab.reports.report import Report

_BUILT_IN_PACKAGE = "neurosim.scenarios"


# The fields' docstrings are the help texts of the command's options.
@dataclasses.dataclass
class Options:
    """The options of every scenario. A scenario's ``Config`` is a dataclass that extends it."""

    out: Path = Path("results")
    """The output directory. The report is written to a subdirectory with the scenario's name."""
    seed: int = 0
    """The seed of all random numbers."""
    full: bool = False
    """Run at the published size, instead of quickly and offline."""
    data: Path | None = None
    """The file or directory to read, instead of bundled or generated data."""


def create_output_directory(directory: Path) -> None:
    """Create `directory` and check that it is writable, so that an experiment fails before it runs and not after."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise FileError(f"can't write to {directory}: {error.strerror}. Choose another directory with --out.") from None


def list_built_in_names() -> list[str]:
    modules = pkgutil.iter_modules(importlib.import_module(_BUILT_IN_PACKAGE).__path__)
    return sorted(module.name for module in modules if not module.name.startswith("_"))


def read_built_in_summary(name: str) -> str:
    """Read the first line of a built-in scenario's docstring from its source. Importing them all takes a second."""
    spec: Any = importlib.util.find_spec(f"{_BUILT_IN_PACKAGE}.{name}")
    return (ast.get_docstring(ast.parse(spec.loader.get_source(spec.name))) or "").partition("\n")[0]


def import_script(path: Path) -> ModuleType:
    """Import a file with its directory first on ``sys.path``, as ``python FILE`` has it, but not as ``__main__``."""
    if not path.is_file():
        raise MissingFileError(f"there is no file {path}")
    sys.path.insert(0, str(path.resolve().parent))
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_scenario"
    spec: Any = importlib.util.spec_from_file_location(name, path.resolve())
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Scenario:
    """A module that defines an experiment.

    Parameters
    ----------
    module : module
        It must define ``run(config) -> Report``, and its docstring describes the experiment. It may define:

        - ``Config``, a dataclass that extends `Options`;
        - ``build(config) -> Network``, which ``neurosim debug`` calls;
        - ``DATA``, the name of its data set's subdirectory in the ``--data`` directory of ``neurosim run all``.
          ``DATA = None`` declares that it reads no data, so that ``--data`` is an error.

    Attributes
    ----------
    name : str
        The module's file name, without its suffix.
    config_type : type
        The module's ``Config``, or `Options` if it has none.
    """

    def __init__(self, module: ModuleType) -> None:
        self.module = module
        self.name = Path(module.__file__ or module.__name__).stem
        self.config_type: Any = getattr(module, "Config", Options)
        self.data_set: str | None = getattr(module, "DATA", None)
        self.description = (module.__doc__ or "").strip()
        if not callable(getattr(module, "run", None)):
            raise InvalidTypeError(
                f"{self.name} is not a scenario: it needs a function run(config) that returns a Report"
            )
        if not (isinstance(self.config_type, type) and issubclass(self.config_type, Options)):
            raise InvalidTypeError(f"{self.name}.Config must be a subclass of neurosim.lab.Options")
        if "__dataclass_fields__" not in vars(self.config_type):
            raise InvalidTypeError(f"{self.name}.Config needs the decorator @dataclasses.dataclass")

    @classmethod
    def find(cls, name: str | Path) -> Scenario:
        """Import a scenario.

        Parameters
        ----------
        name : str or Path
            The name of a built-in scenario, or the path of a ``.py`` file.
        """
        if str(name).endswith(".py"):
            return cls(import_script(Path(name)))
        if name not in list_built_in_names():
            raise UnknownNameError(f"there is no scenario {str(name)!r}. {suggest_name(name, list_built_in_names())}")
        return cls(importlib.import_module(f"{_BUILT_IN_PACKAGE}.{name}"))

    @property
    def summary(self) -> str:
        """The first line of the module's docstring."""
        return self.description.partition("\n")[0]

    def data_in(self, folder: Path | None) -> Path | None:
        """Return the directory ``folder / DATA`` if it exists, and otherwise None.

        Parameters
        ----------
        folder : Path or None
            A directory with a subdirectory for each data set.
        """
        return folder / self.data_set if folder and self.data_set and (folder / self.data_set).is_dir() else None

    def is_quick(self, config: Options) -> bool:
        """Whether a run with `config` is a reduced version of a published experiment.

        That is false with ``config.full``, and with ``config.data`` for a scenario that names no data set in ``DATA``.
        """
        return not config.full and (config.data is None or self.data_set is not None)

    def build(self, config: Options) -> Network:
        """Return the network that the module's ``build`` creates for `config`."""
        network = self.module.build(config) if hasattr(self.module, "build") else None
        if not isinstance(network, Network):
            raise InvalidTypeError(f"{self.name} needs a function build(config) that returns a Network")
        return network

    def measure(self, config: Options) -> Report:
        """Run the experiment with `config`, and return its report without writing it."""
        validate_int("seed", config.seed)
        if config.data is not None and not getattr(self.module, "DATA", True):
            raise BadValueError(f"{self.name} reads no data, so it takes no --data")
        if config.data is not None and not Path(config.data).exists():
            raise MissingFileError(f"there is no file or directory {config.data}")
        with use_report_style():
            report = self.module.run(config)
        if not isinstance(report, Report):
            raise InvalidTypeError(f"{self.name}.run must return a Report, not {type(report).__name__}")
        return report

    def run(self, config: Options) -> Report:
        """Run the experiment with `config`, write its report, and return it.

        The figures, CSV files, ``report.html`` and ``results.json`` are written to ``config.out / name``.
        """
        from neurosim.lab.reports.report_writer import RunInfo, write_report  # It imports jinja2.

        output_directory = Path(config.out) / self.name
        create_output_directory(output_directory)
        start_time = time.perf_counter()
        report = self.measure(config)
        elapsed_seconds = time.perf_counter() - start_time
        info = RunInfo(self.name, self.description, dataclasses.asdict(config), self.is_quick(config), elapsed_seconds)
        write_report(output_directory, report, info)
        return report


def tune_garbage_collector(scenario: Scenario, config: Options) -> None:
    """Collect less often, and not at exit. Call it only in a process whose sole purpose is to run scenarios.

    Garbage collection takes 8% of a first run, and 0.5 s at exit. Only quick runs of built-in scenarios are tuned: a
    full run's garbage is too large to keep, and that of a user's scenario may include files that are not yet flushed.
    """
    if scenario.module.__package__ == _BUILT_IN_PACKAGE and not config.full:
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
