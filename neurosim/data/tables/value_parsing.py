"""Parses a column of text, indexed by line, as numbers or dates in the one format that fits all of its cells."""

import contextlib
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array

MISSING = r"nan?|n/a|null|none|#\w+/?\w*[!?]?"
#: The grammar of a number for each decimal mark.
DIGITS = {
    ".": r"[-+]?(?:(?:\d+|[1-9]\d{0,2}(?:[,' ]\d{3})+)(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?",
    ",": r"[-+]?(?:(?:\d+|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d+)?|,\d+)(?:e[-+]?\d+)?",
}
_UNIT = r" ?[%°][a-z]?| [a-zμ]{1,4}(?:/[a-z]+)?"
NUMBER = rf"[-(]?(?:[$€£¥] ?\(?)?(?:{DIGITS['.']}|{DIGITS[',']}|\+?inf|true|false)(?: ?[$€£¥]|{_UNIT})?[-)]?"
CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_MONTH, _WEEKDAY = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*", r"(mon|tue|wed|thu|fri|sat|sun)\w*,? "
DATE = (
    rf"(?:{_WEEKDAY})?(?:\d+(?:\. ?\d\d?\. ?|年\d\d?月)\d+[.日]?|\d+(?:[-/]\d+){{1,2}}|\d{{4}}[- ]{_MONTH}"
    rf"|(?:\d\w*[-/. ]*)?{_MONTH}[-/., ]+\d+(?:\w\w)?"
    r"(?:(?:[-/]|,? )\d+)?|\d{4}[- ]?[qmw]\d\d?|q\d[-/ ]?\d{4}|\d{8}(?=t| \d+:))(?:(?:t|,? +(?=\d+:))\d[-+\w:. ]*)?"
)
#: Group 1 is the end of a clock time, and groups 2 and 3 are the hours and minutes of the offset from UTC.
OFFSET = r"(?im)(:\d\d(?:\.\d+)?(?: ?[ap]m)?) ?(?=[-+zug])(?:z|utc|gmt)?(?:([-+]\d\d?):?(\d\d)?)?$"
#: These reduce a date to fields between single spaces, so that few formats cover all separators.
_SUBSTITUTIONS: dict[str, Any] = {
    rf"^{_WEEKDAY}|(?<=\d)(st|nd|rd|th|t$)": "",
    _MONTH: r" \1 ",
    r"q([1-4])": lambda match: f" {('jan', 'apr', 'jul', 'oct')[int(match[1]) - 1]} ",
    r"w(\d\d?)$": r" w\1 1",
    r"^(\d{4})m?(\d\d)(\d\d)?\b": r"\1 \2 \3",
    r"[-/.,_ 年月日]+": " ",
}
_FORMATS = [f"{day} {year}" for year in ("%Y", "%y") for day in ("%d %m", "%m %d", "%d %b", "%b %d", "%b")]
_FORMATS += ["%m %Y", "%Y %m %d", "%Y %b %d", "%Y %m", "%Y %b", "%Y", "%G w%V %u", "%y %m %d"]


def normalize_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("−", "-").replace("’", "'").lower()


def has_format(pattern: str, cell: str) -> bool:
    return bool(re.fullmatch(pattern, normalize_text(cell)))


def make_cell_error(column: "pd.Series[str]", row: Any, problem: str) -> BadValueError:
    cell = column.iloc[row]
    message = f"{cell!r:.60} {problem}" if cell else "the cell is empty" + "".join(problem.partition(";")[1:])
    hint = "" if row or "ambiguous" in problem else f". If this line is not data, give header_lines={column.index[0]}"
    return BadValueError(f"line {column.index[row]}, column {column.name!r}: {message}{hint}")


def find_decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark, if some cells are numbers only with it, and none are numbers only with the other."""
    text = "\n".join(cells)
    marks = [a for a, b in (".,", ",.") if re.search(rf"(?m)^(?={DIGITS[a]}$)(?!{DIGITS[b]}$)", text)]
    return marks[0] if len(marks) == 1 else None


def _convert_syntax(column: "pd.Series[str]", marks: str, default_mark: str) -> list[str]:
    """The cells in Python's syntax. Each substitution is a single pass over the joined cells."""
    text = normalize_text("\n".join([*column.tolist(), ""])).replace("true", "1").replace("false", "0")
    if (unit := re.match(rf".*\d(({_UNIT})\n)", text)) and text.count(unit[1]) == len(column):
        text = text.replace(unit[1], "\n")
    if symbol := next((symbol for symbol in "$€£¥" if symbol in text), None):
        text = re.sub(rf" ?[{symbol}] ?", "", text)
    text = re.sub(r"(?m)^(?:\((.+)\)|(.*\d)-)$", r"-\1\2", text) if "(" in text or "-\n" in text else text
    mismatches = {mark: re.search(rf"(?m)^(?!{DIGITS[mark]}$).*\n", text) for mark in marks}
    if not (fitting := [mark for mark in marks if not mismatches[mark]]):
        last = max(filter(None, mismatches.values()), key=re.Match.start)
        expected_type = "finite number" if re.match(r"[-+]?(nan|inf)", last[0]) else "number"
        detail = " in the format of the other rows" * has_format(NUMBER, last[0][:-1]) * (expected_type == "number")
        raise make_cell_error(column, text.count("\n", 0, last.start()), f"is not a {expected_type}{detail}")
    mark, group = ".," if (fitting[0] if len(fitting) == 1 else default_mark) == "." else ",."
    if len(fitting) > 1 and group in text:
        cell = text.split("\n")[row := text.count("\n", 0, text.index(group))]
        interpretations = f"{cell.replace(group, '.')} with decimal={group!r}, or {cell.replace(group, '')}"
        raise make_cell_error(column, row, f"is ambiguous: it is {interpretations} with decimal={mark!r}")
    return text.replace(group, "").replace("'", "").replace(" ", "").replace(mark, ".").split()


def parse_numbers(column: "pd.Series[str]", dtype: np.dtype[Any] | None, marks: str, default_mark: str) -> Array:
    """Finite numbers. Without a `dtype`, they are integers if all cells are, or if floats would lose digits."""
    cells = _convert_syntax(column, marks, default_mark)
    for integer_dtype in (np.int64, np.uint64) if dtype is None else (dtype,) * (dtype.kind in "iu"):
        with contextlib.suppress(ValueError, OverflowError):
            return np.array(cells, integer_dtype)
    if dtype is not None and dtype.kind in "iu":
        for row, number in enumerate(exact := list(map(Decimal, cells))):
            if not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
                raise make_cell_error(column, row, f"does not fit in {dtype}")
            if number % 1 or ("e" in cells[row] and abs(number) >= 2**53):
                raise make_cell_error(column, row, "is not an integer" if number % 1 else "has been rounded")
        return np.array(list(map(int, exact)), dtype)
    values = (floats := np.array(cells, float)).astype(dtype or float)
    if not (valid := np.isfinite(values) if values.dtype.kind == "f" else values == floats).all():
        raise make_cell_error(column, valid.argmin(), f"does not fit in {values.dtype}")
    if dtype is None and (
        rows := [row for row in np.flatnonzero(abs(values) >= 2**53).tolist() if "e" not in cells[row]]
    ):
        with contextlib.suppress(BadValueError):
            return parse_numbers(column, np.dtype(np.int64 if values.max() < 2**63 else np.uint64), marks, default_mark)
        for row in (row for row in rows if Decimal(cells[row]) != float(values[row])):
            raise make_cell_error(column, row, "would lose digits as a float, but not all cells are 64-bit integers")
    return values


def _split_clocks(text: str) -> tuple[Any, Any]:
    """For each line, the text of its date, and its time of day, which may be 24:00."""
    text = re.sub(r"(:\d\d),(?=\d)", r"\1.", text) if "," in text else text
    if re.match(compact := r"(?m)^(\d{8}|\d{4}-\d\d-\d\d)[t _]?(\d\d?)(\d\d)?(\d\d)?$", text):
        text = re.sub(compact, lambda match: "{} {}:{}:{}".format(*match.groups("00")), text)
    groups = np.array(re.findall(rf"(?m)^(?:([^:\n]*)(?<!\d)({CLOCK}))?(.*)$", text), object)
    codes, clocks = pd.factorize(groups[:, 1])
    fields = pd.Series(clocks).str.extract(r"(\d+):(\d+):?([\d.]+)? ?([ap])?")
    hour, minute, second = fields[[0, 1, 2]].astype(float).fillna(0).to_numpy().T
    seconds = 3600 * np.where(fields[3].isna(), hour, hour % 12 + 12 * fields[3].eq("p")) + 60 * minute + second
    seconds[(seconds > 86400) | (minute > 59) | (second >= 61)] = np.nan
    return groups[:, 0] + groups[:, 2], pd.to_timedelta((1e6 * seconds).round(), "us")[codes]


def _apply_format(cells: Any, date_format: str) -> Any:
    dates = pd.to_datetime(cells, format=date_format, errors="coerce").as_unit("us")
    if "%y" in date_format and not dates.hasnans:
        # Consecutive rows are under 50 years apart, and the last date is at most 20 years from now.
        years = np.unwrap(dates.year.to_numpy(), period=100)
        shifts = years - dates.year + (pd.Timestamp.now().year + 20 - years.max()) // 100 * 100
        for shift in set(shifts):
            dates = dates.where(shifts != shift, dates + pd.DateOffset(years=int(shift)))
    return dates


def parse_dates(column: "pd.Series[str]", dayfirst: bool | None, date_format: str | None) -> tuple[Any, Any]:
    """Local times, with NaT where the best format fails; and offsets from UTC, or None if the cells have none."""
    text, offsets = re.sub("now|today", "", normalize_text("\n".join(column.tolist()))), None  # pandas accepts these.
    if re.search(OFFSET, text):
        fields = pd.Series(text.split("\n")).str.extract(OFFSET)
        if fields[0].hasnans:
            raise make_cell_error(column, fields[0].isna().argmax(), "has no offset from UTC, but other rows have one")
        hours, minutes = fields[[1, 2]].astype(float).fillna(0).to_numpy().T
        text, offsets = re.sub(OFFSET, r"\1", text), pd.to_timedelta(60 * hours + np.copysign(minutes, hours), "min")
    if date_format:
        try:
            return _apply_format(text.upper().split("\n"), re.sub(" ?%[zZ]$|(?<=[MSf])Z$", "", date_format)), offsets
        except (ValueError, re.error) as error:
            raise BadValueError(f"can't use date_format={date_format!r}: {error}") from None
    days, clocks = _split_clocks(text)
    codes, days = pd.factorize(days)
    excluded = {True: ("%m %d", "%y"), False: ("%d %m", "%y"), None: ("%m %d",) * ("." in days[0])}[dayfirst]
    text = "\n".join(days)
    for pattern, replacement in _SUBSTITUTIONS.items():
        text = re.sub(pattern, replacement, text, flags=re.M)
    days = pd.Index(text.split("\n")).str.strip()
    formats = [
        candidate for candidate in _FORMATS if _apply_format(days[:: len(days) // 20 + 1], candidate).notna().any()
    ]
    dates_by_format = {
        candidate: _apply_format(days, candidate)
        for candidate in [*formats, "%Y"]
        if not candidate.startswith(excluded)
    }
    spans = {candidate: dates.max() - dates.min() for candidate, dates in dates_by_format.items() if not dates.hasnans}
    if "%b %y" in spans and len(set(np.sign(np.diff(dates_by_format["%b %y"].asi8)))) > 1:
        return pd.DatetimeIndex([pd.NaT] * len(column)), None  # Jan-31 and then Feb-01 are days without a year.
    if "%y %m %d" in spans and sum(span <= spans["%y %m %d"] for span in spans.values()) > 1:
        del spans["%y %m %d"]  # 13/03/21 and 14/03/21 are a day apart, not a year.
    best, *others = spans or [max(dates_by_format, key=lambda candidate: dates_by_format[candidate].notna().sum())]
    for other in (other for other in others if not dates_by_format[best].equals(dates_by_format[other])):
        row = (dates_by_format[best] != dates_by_format[other])[codes].argmax()
        choices = " or ".join(str(dates_by_format[candidate][codes[row]].date()) for candidate in (best, other))
        raise make_cell_error(
            column, row, f"is ambiguous: it is {choices}; give dayfirst=True, dayfirst=False or date_format="
        )
    return (dates_by_format[best][codes] + clocks).as_unit("us"), offsets
