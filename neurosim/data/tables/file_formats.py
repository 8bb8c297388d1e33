"""Loads a file's content through libraries: bytes, text, a worksheet or a Parquet table."""

import contextlib
import fileinput
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
import pandas as pd

from neurosim.core.util.errors import BadValueError, FileError, MissingFileError
from neurosim.core.util.validation import lookup_option
from neurosim.data.tables.dialect_detection import is_value, normalize_name

WORKBOOK_SUFFIXES, PARQUET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods"), (".parquet", ".pq")


@contextlib.contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    """Convert any exception to `FileError`. The libraries' errors for a corrupt file have no common base class."""
    try:
        yield
    except FileNotFoundError:
        raise MissingFileError(f"there is no file {path}") from None
    except ImportError as error:
        raise FileError(
            f"can't read {path}; for .xlsx and Parquet, run pip install '.[formats]' in neurosim's clone: {error}"
        ) from None
    except Exception as error:
        raise FileError(f"can't read {path}: {getattr(error, 'strerror', None) or error}") from None


def read_bytes(path: Path) -> bytes:
    with translate_errors(path), fileinput.hook_compressed(path, "rb") as file:
        return bytes(file.read())


def decode_lines(content: bytes) -> list[str]:
    """Of the encodings that can decode `content`, UTF-8 is preferred, since Windows-1252 decodes nearly anything."""
    matches = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100)
    text = str(max(matches, key=lambda match: match.encoding, default=""))
    return re.sub(r"\r\r*\n|\r", "\n", text).split("\n")


def read_sheet(path: Path, sheet: str | None, expected: set[str]) -> bytes:
    """A worksheet as CSV, with a blank line for an empty row. Without `sheet`, one sheet must fit best."""
    with translate_errors(path):
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    samples = {name: list(map(str, frame[:100].to_numpy().flat)) for name, frame in sheets.items()}
    scores = {
        name: (sum(map(is_value, cells)) > 1, bool(expected & set(map(normalize_name, cells))), bool(cells))
        for name, cells in samples.items()
    }
    best, *others = [sheet] if sheet else [name for name in sheets if scores[name] == max(scores.values())]
    if others:
        raise BadValueError(f"it is ambiguous which of the sheets {[best, *others]} to read; give sheet={best!r}")
    return re.sub(
        r'(?m)^(,+|"")(?=\r?$)', "", lookup_option("sheet", best, sheets).to_csv(header=False, index=False)
    ).encode()


def read_parquet(path: Path) -> tuple[list[str], pd.DataFrame]:
    """The names, and the columns numbered from 0 with rows from 1. An index is a column unless it only counts rows."""
    with translate_errors(path):
        frame = pd.read_parquet(path)
    if frame.empty:
        raise BadValueError("it has no rows")
    frame = frame.reset_index(drop=frame.index.dtype.kind == "i" and not frame.index.name, allow_duplicates=True)
    cells = frame.set_axis(range(frame.shape[1]), axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))
    return list(map(str, frame.columns)), cells


def format_column(column: "pd.Series[Any]") -> "pd.Series[str]":
    """A typed column as text, with an empty cell for a missing value."""
    return column.astype(object).map(str).astype(object).mask(column.isna(), "")
