"""The readers of tables: delimited text, which may be compressed, ``.xlsx`` workbooks and Parquet files.

The dialect and each column's format are inferred from the file. If several interpretations fit and give different
results, the error shows them and names the option that selects one.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.data.tables import time_axis
from neurosim.data.tables.dialect_detection import is_value
from neurosim.data.tables.table_file import TableFile
from neurosim.data.tables.value_parsing import MISSING, NUMBER, has_format

__all__ = ["read_matrix", "read_series", "read_table"]

File = str | os.PathLike[str]
Columns = Mapping[str, DTypeLike | None] | Iterable[str]
_AMBIGUOUS_COMMA = "it is ambiguous: two columns with delimiter=',', or one with decimal=','"


@contextlib.contextmanager
def open_table(path: File, expected: Iterable[str] = (), **options: Any) -> Iterator[TableFile]:
    """Errors inside the block get the path as a prefix."""
    try:
        yield TableFile(Path(path).expanduser(), list(expected), **options)
    except BadValueError as error:
        raise BadValueError(f"{path}: {error}") from None


def _get_dtypes(columns: Columns) -> dict[str, DTypeLike | None]:
    names = [columns] if isinstance(columns, str) else columns
    return dict(names) if isinstance(names, Mapping) else dict.fromkeys(names)


def read_table(path: File, columns: Columns, optional: Columns = (), **options: Any) -> pd.DataFrame:
    """The named columns of finite numbers, under the names given here. The index is each row's line in the file.

    Parameters
    ----------
    path
        Delimited text, which may be compressed, an ``.xlsx`` workbook or a Parquet file.
    columns, optional
        Names, or a mapping of each name to its dtype. Case, spaces and punctuation in the header are ignored. Integers
        are exact in all 64 bits. An optional column that the file lacks is omitted.
    options
        These override what is inferred from the file:

        - ``delimiter``: ",", ";", "|", "tab", "space", or "none" for a single column;
        - ``decimal``: the decimal mark, "." or ",";
        - ``quotes``: whether quotation marks enclose cells;
        - ``header_lines``: the number of lines above the first row of data;
        - ``sheet``: the name of a workbook's worksheet.
    """
    required, dtypes = _get_dtypes(columns), _get_dtypes(columns) | _get_dtypes(optional)
    with open_table(path, [name for name in dtypes if isinstance(name, str)], **options) as table:
        indices = {name: table.find_column(name, is_required=name in required) for name in dtypes}
        arrays = {name: table.get_numbers(index, dtypes[name]) for name, index in indices.items() if index is not None}
        return pd.DataFrame(arrays, table.cells.index.rename("line"), copy=False)


def get_matrix(table: TableFile, dtype: DTypeLike) -> Array:
    """All columns but an empty left margin and the row labels."""
    cells, names = table.cells, table.names
    first = next(index for index, name in enumerate(names) if name or cells[index].ne("").any())
    labels = table.head[first]
    is_text = len(labels) > 1 and labels.is_unique and all(re.match(r"[^\W\d]", label) for label in labels)
    is_unnamed = any(names) and not names[first]
    first += first + 1 < len(names) and (is_unnamed or (is_text and not any(map(is_value, labels))))
    return np.stack([table.get_numbers(index, dtype) for index in range(first, len(names))], axis=1)


def read_matrix(path: File, dtype: DTypeLike = np.float64, **options: Any) -> Array:
    """A table that is all finite numbers, with shape (rows, columns). A header and row labels are skipped.

    Parameters
    ----------
    path, options
        As for `read_table`.
    dtype
        The dtype of the result. A cell that doesn't fit in it is an error.
    """
    with open_table(path, **options) as table:
        if table.may_be_one_column:
            raise BadValueError(_AMBIGUOUS_COMMA)
        return get_matrix(table, dtype)


def _find_value_column(table: TableFile, excluded: Sequence[int]) -> int:
    candidates = {}
    excluded = [*excluded, 0] if any(table.names) and not table.names[0] else excluded  # R's or pandas' row labels.
    for index in (index for index in table.cells if index not in excluded):
        cells = (str(cell).strip() for cell in table.cells[index])
        sample = list(itertools.islice((cell for cell in cells if not has_format(f"{MISSING}|[-.?]*", cell)), 100))
        if 2 * sum(has_format(NUMBER, cell) for cell in sample) >= len(sample) > 0:
            candidates[index] = repr(table.names[index] or index + 1)
    if len(candidates) != 1:
        ambiguity = f"several columns of numbers ({', '.join(candidates.values())}); choose one with column="
        raise BadValueError(f"it has {ambiguity if candidates else 'no column of numbers'}")
    return min(candidates)


def read_series(
    path: File,
    column: str | int | None = None,
    *,
    dates: bool = False,
    gaps: bool = False,
    time: str | Sequence[str | int] | None = None,
    where: Mapping[Any, object] | None = None,
    dayfirst: bool | None = None,
    date_format: str | None = None,
    **options: Any,
) -> "pd.Series[float]":
    """One column of finite floats in order of time, indexed by the file's times, or from 0 if it has none.

    Parameters
    ----------
    path, options
        As for `read_table`.
    column
        Its name, or its number from 1. By default it is the one called "value", or the only one other than the times.
    dates
        Whether the file must have dates. Unix times then count as dates.
    gaps
        Whether a missing value gives NaN instead of an error.
    time
        The columns that make up the time, largest unit first. With none, the rows stay in file order.
    where
        Selects one of several series by the text of other columns, as in ``{"sensor": "a"}``.
    dayfirst, date_format
        Whether 01/02/2024 is in February; or the dates' format, as for `datetime.datetime.strptime`.
    """
    expected = [str(column)] if column and not str(column).isdecimal() else ["value", *time_axis.TIME_NAMES]
    with open_table(path, expected, **options) as table:
        if table.may_be_one_column and column is None:
            raise BadValueError(_AMBIGUOUS_COMMA)
        keys = {table.find_column(name): str(key) for name, key in (where or {}).items()}
        for index, key in keys.items():
            if not (selected := (text := table.get_text(index)) == key).any():
                raise BadValueError(f"the column {text.name!r} has no {key!r}, but {text.unique()[:10].tolist()}")
            table.cells = table.cells[selected]
        value_column = table.find_column(column or "value", is_required=bool(column))
        names = [time] if isinstance(time, str | int) else time
        time_columns = (
            time_axis.find_time_columns(table, value_column) if names is None else list(map(table.find_column, names))
        )
        value_column = _find_value_column(table, [*time_columns, *keys]) if value_column is None else value_column
        series = pd.Series(
            table.get_numbers(value_column, float, gaps=gaps), name=table.names[value_column] or value_column + 1
        )
        if not time_columns:
            if dates:
                raise BadValueError("it has no column of dates; each row needs a timestamp and a value. See time=")
            return series
        times, utc = time_axis.read_times(table, time_columns, dates, dayfirst, date_format)
        if times is None:
            codes = table.cells.groupby(time_columns, sort=False).ngroup().to_numpy()
            time_axis.check_single_series(table, codes, [value_column, *time_columns], is_parsed=False)
            return series
        series, times = series.set_axis(times.rename("time")), times if utc is None else utc
        step = -1 if times[0] > times[-1] else 1
        series, times = series.iloc[::step], times[::step]
        if (times.values[1:] > times.values[:-1]).all() or (utc is None and time_axis.is_end_of_summer_time(times)):
            return series
        time_axis.check_single_series(table, times.values[::step], [value_column, *time_columns], is_parsed=True)
        return series.iloc[times.values.argsort(kind="stable")]
