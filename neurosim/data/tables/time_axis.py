"""Finds the time of each row of a table, and the order of the rows."""

import contextlib
import re
from typing import Any

import numpy as np
import pandas as pd

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.data.tables.dialect_detection import normalize_name
from neurosim.data.tables.table_file import TableFile
from neurosim.data.tables.value_parsing import CLOCK, DATE, NUMBER, has_format, make_cell_error, parse_dates

TIME_NAMES = ("timestamp", "datetime", "date", "time", "ts", "unix", "t", "tick", "step", "index", "year")
_ABBREVIATIONS = {"yr": "year", "mo": "month", "dy": "day", "hr": "hour", "hh": "hour"}
#: For each unit of time, the names of the columns that may subdivide it.
_SUBUNITS = {"year": "month quarter week", "month": "day", "day": "hour", "hour": "minute", "minute": "second"}
#: The prefix of each unit's value in the text of a time.
_PREFIXES = {"quarter": " q", "week": " w", "minute": ":", "second": ":"}
#: Dates that are also numbers: 202103130100 and 03.2021.
_NUMERIC_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d){0,2})?|(0?[1-9]|1[0-2])\.(19|20)\d\d"
_TIME_OF_DAY = r"(?<!\d)(?!0?0:00(?::00)?$)\d\d?:\d\d|\d{10}"


def _expand_name(name: str) -> str:
    return _ABBREVIATIONS.get(normalize_name(name), normalize_name(name))


def _holds_numeric_dates(cells: "pd.Series[str]") -> bool:
    """Rates such as 1.2015 and 1.2016 are not dates, since their month never changes."""
    return all(has_format(_NUMERIC_DATE, cell) for cell in cells) and len({cell.split(".")[0] for cell in cells}) > 1


def find_time_columns(table: TableFile, value_column: int | None) -> list[int]:
    """A column of dates or of a known name, and its subdivisions; or else a first column that is a counter."""
    names = {index: _expand_name(name) for index, name in enumerate(table.names) if index != value_column}
    head = {index: table.head[index].iloc[:20] for index in names if len(table.names) > 1}
    dated = [index for index in head if any(has_format(DATE, cell) for cell in head[index])]
    dated += [index for index in head if _holds_numeric_dates(head[index])]
    named = [index for name in TIME_NAMES for index in head if names[index] == name]
    if columns := ([index for index in named if index in dated] or dated or named)[:1]:
        unit = "day" if columns[0] in dated else names[columns[0]]
        unit = "" if head[columns[0]].str.contains(_TIME_OF_DAY).any() else unit
        while subunit_columns := [
            index for name in _SUBUNITS.get(unit, "").split() for index in head if names[index] == name
        ]:
            columns, unit = [*columns, subunit_columns[0]], names[subunit_columns[0]]
        return columns + [index for index in head if unit == "day" and re.match(CLOCK, head[index].iloc[0])][:1]
    pattern = rf"{NUMBER}|-?\d+[.,]\d\S*"  # Beside values such as 1.5D+00, the counter must not become the series.
    numeric = [index for index in table.head if any(has_format(pattern, cell) for cell in table.head[index])]
    if 0 in head and numeric[:1] == [0] and numeric[1:]:
        with contextlib.suppress(BadValueError):
            steps = np.diff(table.get_numbers(0, float))
            return [0] if (steps > 0).all() and (not names[0] or np.allclose(steps, steps[:1])) else []
    return []


def _join_time_columns(table: TableFile, columns: list[int]) -> "pd.Series[str]":
    text = table.get_text(columns[0])
    for index in columns[1:]:
        name, cells = _expand_name(table.names[index]), table.get_text(index).str.lstrip("QqWw")
        if name in ("hour", "minute", "second") and ":" not in cells.iloc[0]:
            cells = cells.str.zfill(2) + (":00" if name == "hour" and index == columns[-1] else "")
        text = (text.str.removesuffix(" 00:00:00") + _PREFIXES.get(name, " ") + cells).rename(text.name)
    return text


def read_times(table: TableFile, columns: list[int], dates: bool, dayfirst: Any, date_format: Any) -> tuple[Any, Any]:
    """Each row's local time, and its time in UTC if the file has offsets. Labels in no known format give None twice."""
    cells, head = table.cells[columns[0]], table.head[columns[0]]
    if len(columns) == 1 and not date_format:
        if cells.dtype.kind == "M" and not cells.hasnans:
            times = pd.DatetimeIndex(cells).as_unit("us")
            return times.tz_localize(None), times.tz and times.tz_convert(None)
        if has_format(f"(?!{DATE}$){NUMBER}", head.iloc[0]) and not _holds_numeric_dates(head):
            numbers = pd.Index(table.get_numbers(columns[0]))
            if not dates:
                return numbers, None
            for unit, minimum in ("s", 1e8), ("ms", 1e11), ("us", 1e14), ("ns", 1e17):
                if minimum <= numbers.min() and numbers.max() <= 90 * minimum:
                    return pd.to_datetime(numbers, unit=unit).as_unit("us"), None
    times, offsets = parse_dates(text := _join_time_columns(table, columns), dayfirst, date_format)
    if not (dates or date_format) and 2 * times.isna().sum() > len(times):
        return None, None
    if times.hasnans:
        problem = "is not a date in the format of the other rows" if times.notna().any() else "is not a date"
        raise make_cell_error(text, times.isna().argmax(), f"{problem}; see date_format= and time=")
    return times, None if offsets is None else times - offsets


def _count_conflicts(times: Array) -> int:
    """How many rows repeat a time, or would be sorted between the rows of another long run of ordered times."""
    times = times[:: -1 if 2 * np.count_nonzero(times[1:] < times[:-1]) > len(times) else 1]
    runs = np.r_[0, np.cumsum(times[1:] < times[:-1])]
    switches = np.count_nonzero(np.diff(runs[times.argsort(kind="stable")])) - runs[-1]
    return int(max(len(times) - len(pd.unique(times)), switches // 2 * (5 * runs[-1] + 5 <= len(times))))


def check_single_series(table: TableFile, times: Array, excluded: list[int], *, is_parsed: bool) -> None:
    """Raises an error if a column separates the conflicting rows, or if over a tenth of parsed times conflict."""
    conflict_count, separators = _count_conflicts(times), []
    for index in (index for index in table.cells if index not in excluded and conflict_count > 1):
        groups = table.cells.groupby(index).indices.values() if 2 * table.cells[index].nunique() <= len(times) else ()
        if groups and 2 * conflict_count >= len(times) - max(map(len, groups)):
            if (remaining := sum(_count_conflicts(times[rows]) for rows in groups)) < conflict_count:
                separators.append((10 * remaining > conflict_count, len(groups), index))
    problem, remedy = "its times repeat or restart", "name all columns of the time with time="
    if separators:
        column = table.get_text(min(separators)[2])
        raise BadValueError(
            f"{problem}, since the column {column.name!r} separates several series, {column.unique()[:10].tolist()}; "
            f"choose one with where={{{column.name!r}: {column.iloc[0]!r}}}, or {remedy}"
        )
    if is_parsed and (conflict_count > max(2, len(times) / 10) or 2 * conflict_count >= max(4, len(times))):
        raise BadValueError(f"{problem}, and no column separates the series; {remedy}, or give time=[] for file order")


def is_end_of_summer_time(times: "pd.Index[Any]") -> bool:
    """Whether local times ascend except where an hour of the night repeats."""
    if not isinstance(times, pd.DatetimeIndex):
        return False
    steps = np.diff(times) / np.timedelta64(1, "h")
    padded, is_backward = np.pad(steps, 1, constant_values=np.inf), steps < 0
    adjacent = np.minimum(padded[:-2], padded[2:])[is_backward]  # Two swapped rows have a long step on either side.
    is_regular = (steps[is_backward] > -1) & (np.maximum(steps[is_backward] + 1, adjacent) < 2 * np.median(steps))
    is_at_night = np.isin(times.hour[1:][is_backward], (23, 0, 1, 2, 3))
    return bool(0 < is_backward.sum() <= times.year.nunique() and all(is_regular & is_at_night))
