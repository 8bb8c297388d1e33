"""The command-line options of the scenarios that read tables."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import neurosim as ns
from neurosim import lab
from neurosim.data import mnist

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass
class TableOptions(lab.Options):
    delimiter: str | None = None
    """For a table that is ambiguous: its delimiter, which is , ; | tab, space or none."""
    decimal: str | None = None
    """For a table that is ambiguous: its decimal mark."""
    quotes: bool | None = None
    """For a table that is ambiguous: whether quotation marks enclose cells."""
    header_lines: int | None = None
    """For a table that is ambiguous: the number of lines above its first row of data."""
    sheet: str | None = None
    """The worksheet to read, if a workbook has several."""

    def get_table_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("delimiter", "decimal", "quotes", "header_lines", "sheet")}

    @contextlib.contextmanager
    def name_flags_in_errors(self) -> Iterator[None]:
        """Rewrites a reader's keyword arguments, such as ``where={'sensor': 'a'}``, as ``--where 'sensor' 'a'``."""

        def format_flag(match: re.Match[str]) -> str:
            words = [] if match[1] == "gaps" else re.findall(r"'.*?'|\w+", match[2])
            return " ".join([f"--{match[1].replace('_', '-')}", *words])

        try:
            yield
        except ns.NeurosimError as error:
            names = "|".join(field.name for field in dataclasses.fields(self))
            error.args = (re.sub(rf"(?<= )({names})=(\{{.*?\}}|\[\]|\(.*?\)|'.*?'|\w*)", format_flag, str(error)),)
            raise

    def load_digits(self, *, full: bool = False) -> mnist.Digits:
        with self.name_flags_in_errors():
            digits = mnist.load(self.data, full=full, **self.get_table_options())
        if not len(digits.test_images):
            raise lab.BadValueError(
                f"{self.data} has {len(digits.train_images)} digits, too few to hold out a test set"
            )
        return digits


@dataclasses.dataclass
class SeriesOptions(TableOptions):
    column: str | None = None
    """With --data: the name of the column of values, or its number from 1, if there are several."""
    time: tuple[str, ...] | None = None
    """With --data: the columns that make up the time, largest unit first. With none, rows stay in file order."""
    where: tuple[str, ...] = ()
    """With --data: pairs of a column and a value that select one of several series, as in --where sensor a."""
    dayfirst: bool | None = None
    """With --data: whether 01/02/2024 is in February, if the file doesn't show it."""
    date_format: str | None = None
    """With --data: the format of the dates, as for strptime, if it is not recognised."""

    def read_series(self, *, dates: bool, gaps: bool) -> "pd.Series[float]":
        from neurosim.data.tables import read_series  # pandas is slow to import.

        if len(self.where) % 2:
            raise lab.BadValueError(f"--where takes pairs of a column and a value, not {' '.join(self.where)}")
        options = self.get_table_options()
        options["where"] = dict(zip(self.where[::2], self.where[1::2], strict=True))
        options |= {"time": self.time, "dayfirst": self.dayfirst, "date_format": self.date_format}
        with self.name_flags_in_errors():
            return read_series(self.data or "", self.column, dates=dates, gaps=gaps, **options)
