"""The names and cells of a table in a file."""

import csv
import dataclasses
import io
import itertools
import re
import statistics
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from neurosim.core.util.errors import BadValueError, suggest_name
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import lookup_option, validate_int
from neurosim.data.tables import dialect_detection as detection
from neurosim.data.tables import file_formats
from neurosim.data.tables.dialect_detection import COMMENT, NO_DELIMITER, TITLE, TOTAL, Row, is_value, normalize_name
from neurosim.data.tables.value_parsing import MISSING, find_decimal_mark, make_cell_error, parse_numbers

_PLAIN_NUMBERS = re.compile(r"(?i)(?:[-+.,e\d]|nan?)*+")
_DELIMITERS = {";": ";", "\t": "\t", ",": ",", "|": "|", " ": " ", "tab": "\t", "space": " ", "none": NO_DELIMITER}
#: Before 3.1, pandas rounds floats correctly only on request, and may give a time the offset of another row.
_IS_OLD_PANDAS = bool(re.match(r"2\.|3\.0\.", pd.__version__))
_EXACT_FLOATS = {"float_precision": "round_trip"} if _IS_OLD_PANDAS else {}


@dataclasses.dataclass
class TableFile:
    """`cells` is indexed by line and column number, and `head` is its first rows as text.

    The `expected` column names identify the header. The other fields are the options of the readers in `tables`.
    """

    path: Path
    expected: Collection[str]
    delimiter: str | None = None
    decimal: str | None = None
    quotes: bool | None = None
    header_lines: int | None = None
    sheet: str | None = None
    _mask: tuple[bool, ...] = dataclasses.field(default=(), init=False)  # Which columns hold values.
    _content: bytes | None = dataclasses.field(default=None, init=False)  # None if it is read from `path`.

    def __post_init__(self) -> None:
        self._mark = "." if self.decimal is None else lookup_option("decimal", self.decimal, {".": ".", ",": ","})
        self.sample: list[Row] = []
        self.may_be_one_column = False
        expected = set(map(normalize_name, self.expected))
        if self.path.suffix.lower() in file_formats.PARQUET_SUFFIXES:
            self.names, self.cells = file_formats.read_parquet(self.path)
            self.head = self.cells.iloc[:100].apply(file_formats.format_column)
            return
        if self.path.suffix.lower() in file_formats.WORKBOOK_SUFFIXES:
            self._content, self.delimiter = file_formats.read_sheet(self.path, self.sheet, expected), ","
        elif not self.path.is_file() or self.path.suffix in (".gz", ".bz2"):
            self._content = file_formats.read_bytes(self.path)
        with self._open_file() as file:
            start = file.read(2**15) + b"".join(itertools.islice(file, 12))
        start = start.removesuffix(b"\n") if len(start) % 2 else start  # An even length is valid in every encoding.
        self._detect_layout(file_formats.decode_lines(start), expected)
        self.head, self._skipped_count = self._make_frame(self.sample), self._first_line - 1
        frame = None if re.search(rb"\r[^\n]", start) else self._parse_with_pandas()  # It counts lines by LF.
        self.cells = self._parse_irregular_file() if frame is None else frame
        self.head, self._lines = self.head.iloc[: len(self.cells)], self.cells.index

    def _open_file(self) -> BinaryIO:
        with file_formats.translate_errors(self.path):
            return self.path.open("rb") if self._content is None else io.BytesIO(self._content)

    def _detect_layout(self, lines: list[str], expected: set[str]) -> None:
        skipped_count = validate_int("header_lines", self.header_lines or 0)
        content_lines = [number for number, line in enumerate(lines, 1) if line.strip() and not COMMENT.match(line)]
        lines = lines[: max([number for number in content_lines if number > skipped_count][:100], default=1)]
        table_lines = detection.remove_prose(lines)
        ranked = detection.rank_delimiters(table_lines[max(skipped_count - 1, 0) :], self.quotes is not False)
        ranked = ranked[1:] if self.decimal == "," and ranked[0] == "," and ranked[1:] else ranked
        declared = self.delimiter or "".join(re.findall(r'^"?sep=([;,|\t])', lines[0]))
        self._delimiter = lookup_option("delimiter", declared, _DELIMITERS) if declared else ranked[0]
        rows = [row for row in self._split_rows(lines) if not row.is_comment and row.line > skipped_count]
        if not (masks := [row.mask for row in reversed(rows) if row.cells and table_lines[row.line - 1]]):
            raise BadValueError("it has no rows of numbers" if content_lines else "it is empty, or is not text")
        self._mask = statistics.mode(list(filter(any, masks)) or masks)
        has_header_lines = self.header_lines is not None
        self._first_line = (
            skipped_count + 1 if has_header_lines else detection.find_first_line(rows, self._mask, expected)
        )
        self.sample = data = [row for row in rows if row.line >= self._first_line and row.cells]
        if not data:
            raise BadValueError("it has no rows of numbers")
        self.preamble = [row for row in self._split_rows(lines) if row.line < self._first_line and row.cells]
        # A note below the data would widen the range of header widths, so that a title could fit.
        data_without_notes = [data[0], *(row for row in data[1:] if table_lines[row.line - 1])]
        header = detection.find_header(self.preamble, data_without_notes, self._delimiter, expected)
        width = statistics.mode(row.width for row in reversed(data))
        self.names = list(header or ()) or [""] * max(len(row.cells) for row in data if row.width <= width)
        self.may_be_one_column = not (header or declared or self.decimal) and ranked == [",", NO_DELIMITER]
        mark = self.decimal or find_decimal_mark(cell for row in data for cell in row.cells)
        self._mark = mark or ("," if self._delimiter == ";" else ".")

    def _split_rows(self, lines: list[str]) -> Iterator[Row]:
        """Raises an error where a comment or a quoted cell may hide a row."""
        for row in detection.split_rows(lines, self._delimiter, self.quotes is not False):
            is_label = row.is_comment and re.match(r"#\S|%.*[,;\t]\S", row.text) and self._mask[:1] == (False,)
            if is_label and len(row.cells) == len(self._mask) > 1 and all(itertools.compress(row.mask, self._mask)):
                problem = "may be a row or a comment; put its first cell in quotes, or start it with # and a space"
                raise BadValueError(f"line {row.line} {problem}")
            for line, text in enumerate(row.text.split("\n")[1:], row.line + 1):
                cells = [cell.strip(' "') for cell in text.split(self._delimiter.strip(" ") or None)]
                values = filter(None, itertools.compress(cells, row.mask))
                is_row = len(cells) >= row.width and any(map(is_value, cells)) and all(map(is_value, values))
                if is_row and (not self.quotes or row.text.count('"') % 2):
                    raise BadValueError(
                        f"a quotation mark from line {row.line} on is not closed before line {line}, which is "
                        "ambiguous: it is a row with quotes=False, or part of a cell with quotes=True"
                    )
            yield row

    def _read_csv(self, **options: Any) -> pd.DataFrame:
        options |= {"sep": self._delimiter.replace(" ", r"\s+"), "decimal": self._mark, **_EXACT_FLOATS}
        options |= {"quoting": csv.QUOTE_NONE if self.quotes is False else 0, "skiprows": self._skipped_count}
        options["skipinitialspace"] = any(f"{self._delimiter} " in row.text for row in self.sample)  # It is slower.
        source = self.path if self._content is None else self._open_file()  # pandas parses only a path in parallel.
        return pd.read_csv(source, header=None, keep_default_na=False, **options)

    def _read_chunks(self) -> Iterator[bytes]:
        with self._open_file() as file:
            list(itertools.islice(file, self._skipped_count))
            yield from iter(lambda: file.read(2**18) + file.readline(), b"")

    def _parse_with_pandas(self) -> pd.DataFrame | None:
        """The cells with inferred dtypes, if each line is one complete row."""
        dates = [index for index, cell in enumerate(self.sample[0].cells) if re.match(r"\d{4}-\d\d-\d\d", cell)]
        # pandas ends a number at a NUL byte, and parses "now" and "today" as dates.
        unsafe_tokens, line_count, tail = [b"\0", b"\n#", *([b"now", b"today"] if dates else [])], 0, b""
        for chunk in self._read_chunks():
            if any(token[-1:] in chunk and token in chunk for token in unsafe_tokens):
                return None
            line_count += int(np.count_nonzero(np.frombuffer(tail := chunk, np.uint8) == ord("\n")))
        numbers = [
            index for index in self.head if index not in dates and _PLAIN_NUMBERS.fullmatch("".join(self.head[index]))
        ]
        dtypes = dict.fromkeys({*self.head} - {*numbers, *dates}, str)
        missing = {index: ["", "NaN", "nan", "NA"] for index in numbers}
        try:
            with warnings.catch_warnings(action="ignore"):
                frame = self._read_csv(dtype=dtypes, na_values=missing, parse_dates=dates, date_format="ISO8601")
        except (ValueError, OverflowError):
            return None
        first, last = frame.iloc[:, 0], frame.iloc[:, -1]
        if last.hasnans or (last.dtype.kind == "O" and last.eq("").any()):  # pandas pads a short row.
            body = b"".join(self._read_chunks())
            if b'"' in body or body.count(self._delimiter.encode()) != frame.size - len(frame):
                return None
        if (
            frame.shape != (line_count + 1 - tail[len(tail.rstrip()) :].count(b"\n"), len(self.names))
            or (first.dtype.kind == "O" and any(first.astype(str).str.startswith(mark).any() for mark in "#%`"))
            or any(pattern.fullmatch(str(first.iloc[-1])) for pattern in (TOTAL, TITLE, re.compile("nan|")))
            or any(frame[index].hasnans or (_IS_OLD_PANDAS and hasattr(frame[index].dtype, "tz")) for index in dates)
        ):
            return None
        return frame.set_axis(pd.RangeIndex(self._first_line, self._first_line + len(frame)))

    def _parse_irregular_file(self) -> pd.DataFrame:
        """Removes comments, blank lines and the footer for pandas. If that is not enough, each row is split here."""
        with self._open_file() as file:
            width, lines = len(self.names), file_formats.decode_lines(file.read())
        offset = max(len(lines) - 50, self._first_line - 1)
        tail = [row for row in detection.split_rows(lines[offset:], self._delimiter, False) if not row.is_comment]
        end = offset + max((row.line for row in detection.remove_footer(tail, self._mask)), default=0)
        is_kept = np.array([line[:2] != "# " and (width == 1 or line != "") for line in lines])
        is_kept[: self._first_line - 1] = is_kept[end:] = False
        self._content, self._skipped_count = "\n".join(itertools.compress(lines, is_kept.tolist())).encode(), 0
        if (frame := self._parse_with_pandas()) is not None and len(frame) == is_kept.sum():
            return frame.set_axis(np.flatnonzero(is_kept) + 1)
        body = [row for row in self._split_rows(lines) if row.line >= self._first_line and not row.is_comment]
        body = [row for row in detection.remove_footer(body, self._mask) if row.width or width == 1]
        if not body:
            raise BadValueError("it has no rows of numbers")
        for row in body:
            if len(row.cells) > width or 0 < row.width < width:
                counts = f"{max(len(row.cells), min(row.width, width))} cells, but the "
                counts += f"{'header has' if any(self.names) else 'other rows have'} {width}"
                raise BadValueError(f"line {row.line} has {counts}: {row.text!r:.60}. See delimiter= and header_lines=")
        return self._make_frame(body)

    def _make_frame(self, rows: list[Row]) -> pd.DataFrame:
        padding = ("",) * len(self.names)
        cells = [(row.cells + padding)[: len(padding)] for row in rows]
        return pd.DataFrame(cells, [row.line for row in rows], dtype=object)

    def find_column(self, name: str | int, *, is_required: bool = True) -> Any:
        """The index for a name, or for a number from 1. Exact matches come first, so a table can have both t and T."""
        for normalize in str, normalize_name:
            matches = [
                index
                for index, header_name in enumerate(self.names)
                if header_name and normalize(header_name) == normalize(name)
            ]
            if len(matches) > 1:
                raise BadValueError(f"{len(matches)} columns are called {name!r}")
            if matches:
                return matches[0]
        if is_required and not (str(name).isdecimal() and 1 <= int(name) <= len(self.names)):
            hint = suggest_name(name, self.names) if any(self.names) else "It has no header; see header_lines="
            raise BadValueError(f"it has no column {name!r}. {hint}")
        return int(name) - 1 if is_required else None

    def get_text(self, index: int) -> "pd.Series[str]":
        """A column as it is written in the file."""
        column = self.cells[index] if self.sample else file_formats.format_column(self.cells[index])
        if pd.api.types.infer_dtype(column) != "string" or column.hasnans:
            text = self._read_csv(usecols=[index], dtype=str)[index]
            column = text.iloc[self._lines.get_indexer(column.index)].set_axis(column.index)
        return column.str.strip().rename(self.names[index] or index + 1)

    def get_numbers(self, index: int, dtype: DTypeLike | None = None, *, gaps: bool | None = None) -> Array:
        """Finite numbers. With `gaps`, a missing value is NaN. None is for readers without that option."""
        dtype, values = None if dtype is None else np.dtype(dtype), self.cells[index].to_numpy()
        with np.errstate(all="ignore"):
            if values.dtype.kind in "iuf":
                cast = values.astype(dtype or values.dtype, copy=False)
                is_float = dtype is not None and dtype.kind == "f"
                is_exact = is_float or values.dtype.kind != "f" or abs(values).max() < 2**53
                if is_exact and (~np.isinf(cast) if gaps else np.isfinite(cast) if is_float else cast == values).all():
                    return cast
            text = self.get_text(index)
            missing = text.str.fullmatch(rf"(?i){MISSING}|[-.?]{{0,3}}").to_numpy(bool) & (gaps is not None)
            if missing.any() and not gaps:
                raise make_cell_error(text, missing.argmax(), "is a missing value; to allow that, give gaps=True")
            try:
                values = parse_numbers(text.mask(missing, "0"), dtype, self.decimal or ".,", self._mark)
            except BadValueError as error:  # A cell of another column may show the decimal mark.
                is_ambiguous = "is ambiguous" in str(error) and self.sample
                if not (mark := is_ambiguous and find_decimal_mark(itertools.chain(*map(self.get_text, self.cells)))):
                    raise
                values = parse_numbers(text.mask(missing, "0"), dtype, mark, mark)
        return np.where(missing, np.nan, values) if gaps else values
