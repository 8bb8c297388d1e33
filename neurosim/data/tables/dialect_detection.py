"""Splits lines into rows, and infers from the first ones the delimiter, the header and the first row of data."""

import csv
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from neurosim.core.util.errors import BadValueError
from neurosim.data.tables.value_parsing import CLOCK, DATE, MISSING, NUMBER, has_format, normalize_text

#: The delimiter of a file with a single column. A space stands for any run of white space.
NO_DELIMITER = "\x1f"
_DELIMITERS = f";\t,| {NO_DELIMITER}"
#: Markdown's fences and rules are comments. A spreadsheet's #N/A, or its ### for a narrow cell, is not a comment.
COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?]|#+[,;\t])|%(?![\w,;\t])|```|\|[ :]*---[-:| ]*$|\"?sep=.\"?)[#% ]*")
TITLE, TOTAL = re.compile(r"[^\W\d].*(:| .* ).*"), re.compile(r"(?i)(grand )?(totals?|sum):?")
#: Matches a cell that replaces a number: a bound or a typo, punctuation, or an error code.
_INVALID_VALUE = re.compile(
    r"[-+<>=~≈≤≥ ]*[.,]?\d[\d.,]* ?[^\s/]{0,3}|\S+ -?\d+[.,]\d+|[^\w%°]{0,3}|(?i:err\d*|missing|invalid)|ERROR"
)
_UNIT = re.compile(
    r"[(\[].*[)\]]|[-=]{4,}|%|°.*|([kMGmµμunpcd]?([smglLVAWKNJCFTΩ]|Hz|h?Pa|Wh|eV|bar|mol|rad)[23²³]?|1)(/\w+)?"
    r"|(?i:h|min|sec|deg\w*|ppm|dB|UTC|USD|EUR|units?|percent|avg|max|smp|tot|(float|int|str|string|bool|double)\d*)"
    r"|(?i:date|datetime)"
)
is_value = functools.lru_cache(4096)(functools.partial(has_format, f"{DATE}|{CLOCK}|{NUMBER}|{MISSING}"))


class Row(NamedTuple):
    line: int
    text: str
    cells: tuple[str, ...]  # Excludes trailing empty cells.
    width: int  # Includes them. It is 0 for a blank line.
    is_comment: bool

    @property
    def mask(self) -> tuple[bool, ...]:
        """For each cell, whether it is a number, a date, a time or a missing value."""
        return tuple(map(is_value, self.cells))


def normalize_name(name: object) -> str:
    return re.sub(r"[\W_]+", "", normalize_text(str(name)).casefold())


def split_rows(lines: list[str], delimiter: str, quotes: bool) -> Iterator[Row]:
    source = (line[comment.end() :] if (comment := COMMENT.match(line)) else line for line in lines)
    source = (line.replace("\t", " ").strip() for line in source) if delimiter == " " else source
    reader = csv.reader(
        map("{}\n".format, source), delimiter=delimiter, skipinitialspace=True, quotechar='"' if quotes else None
    )
    start = 0
    try:
        for fields in reader:
            cells = [field.strip().replace("\n", " ") for field in fields]
            text = "\n".join(lines[start : reader.line_num])
            while cells and not cells[-1]:
                cells.pop()
            yield Row(start + 1, text, tuple(cells), len(fields) * bool(text.strip(" \xa0")), bool(COMMENT.match(text)))
            start = reader.line_num
    except csv.Error:
        raise BadValueError(f"a quotation mark from line {start + 1} on is not closed; give quotes=False") from None


def remove_prose(lines: list[str]) -> list[str]:
    """Paragraphs of titles or notes become blank lines, so that in a short file they don't outnumber the data."""
    blocks = [list(block) for _, block in itertools.groupby(lines, lambda line: bool(line.strip(" ,;\t")))]
    largest = max(blocks, key=lambda block: sum(bool(line.strip(" ,;\t")) for line in block))
    is_prose = [block is not largest and all(map(TITLE.fullmatch, block)) for block in blocks]
    return ["" if is_blanked else line for block, is_blanked in zip(blocks, is_prose, strict=True) for line in block]


def rank_delimiters(lines: list[str], quotes: bool) -> list[str]:
    """The delimiters that fit best, in order of preference."""
    scores: dict[str, tuple[float, ...]] = {}
    for delimiter in filter(f"{''.join(lines)}{NO_DELIMITER}".__contains__, _DELIMITERS):
        rows = [row for row in split_rows(lines, delimiter, quotes) if not row.is_comment]
        if not (data := [row for row in rows if (row.width > 1 or delimiter == NO_DELIMITER) and any(row.mask)]):
            scores[delimiter] = 0, sum(row.width > 1 for row in rows)
            continue
        widths = range(min(len(row.cells) for row in data), max(row.width for row in data) + 1)
        above = itertools.takewhile(lambda row: row.cells, reversed(rows[: rows.index(data[0])]))
        headers = [row.text for row in above if len(row.cells) in widths and not any(row.mask)]
        headers = [text for text in headers if not set(text) & set(_DELIMITERS.split(delimiter)[0].replace(" ", ""))]
        has_header = any(widths.stop > 2 or not TITLE.fullmatch(text) for text in headers)
        is_majority = 2 * len(data) > sum(bool(re.search(r"\d", row.text)) for row in rows)
        cells = [cell for row in data for cell in row.cells if re.search(r"\d", cell)]
        scores[delimiter] = 1 + is_majority, has_header, sum(map(is_value, cells)) / max(len(cells), 1), len(data)
    return [delimiter for delimiter, score in scores.items() if score == max(scores.values())]


def _is_data(row: Row, above: list[Row], mask: tuple[bool, ...]) -> bool:
    """Whether a row just above regular data is data too. `mask` marks the columns of values."""
    headers = [other for other in above if len(other.cells) >= len(mask) and not any(other.mask)]
    if any(row.mask):  # "Exported on,2024-01-31" may precede a table that has no header.
        return bool(headers) or all(row.mask) or len(row.cells) >= min(len(mask), 3)
    cells = list(filter(None, itertools.compress(row.cells, mask)))
    checked = cells or row.cells
    if row.width >= len(mask) and (row.cells or '"' in row.text) and all(map(_INVALID_VALUE.fullmatch, checked)):
        return set(row.cells) != {"", "-"}  # That is a row of units, with dashes for dimensionless columns.
    if not row.width and above and re.match(r"\w+ \w", above[-1].text):
        return False  # A blank line below a title.
    has_header = bool(headers) and (len(mask) > 1 or (headers[-1] is above[-1] and not TITLE.fullmatch(above[-1].text)))
    is_second_header = mask[0] and len(set(cells)) > 1 and not any(map(_INVALID_VALUE.fullmatch, cells))
    return has_header and not is_second_header and not any(map(_UNIT.fullmatch, cells))


def _has_numeric_names(row: Row, below: list[Row]) -> bool:
    """Whether a first row may be a header of years, or of column numbers as pandas writes for unnamed columns."""
    names, following = (
        np.array([float(cell) for cell in other.cells if cell.isdecimal()]) for other in (row, below[0])
    )
    if not 0 < len(names) == sum(row.mask) or (np.diff(names) != 1).any():
        return False
    if len(names) > 1 and len(following) == len(names) and (np.diff(following) == 1).all():
        return False
    has_fractions = all(re.search(r"\d[.,]\d", cell) for other in below for cell in other.cells)
    return bool(len(names) > 3 or has_fractions if names[0] == 0 else len(names) > 1 and 1800 < names[0] < 2100)


def find_first_line(rows: list[Row], mask: tuple[bool, ...], expected: set[str]) -> int:
    """The line of the first row of data. A row that may be damaged data counts, so that it is reported, not dropped."""
    rows = [row for row in rows if row.width or len(mask) == 1]
    regular, start = [index for index, row in enumerate(rows) if row.mask == mask], 0
    for index, row in enumerate(itertools.takewhile(lambda row: not any(row.mask[:1]), rows)):
        match_count = len(expected & set(map(normalize_name, row.cells)))
        if not start and index not in regular[1:] and match_count > (row.mask == mask or any(row.mask)):
            start = index + 1
    first = next((index for index in regular if index >= start), start)
    while first > start and _is_data(rows[first - 1], rows[: first - 1], mask):
        first -= 1
    if first == len(rows):
        raise BadValueError("it has no rows of numbers")
    row, below = rows[first], rows[first + 1 :]
    numbers = tuple(map(str, range(len(row.cells))))
    if below and any(below[0].cells[:1]) and row.cells in (("", *numbers[:-1]), ("", "1", "2", *numbers[3:])):
        return row.line + 1  # Column numbers above row labels.
    has_numeric_names = bool(below) and not first and _has_numeric_names(row, below)
    if has_numeric_names and not expected & set(row.cells):
        interpretations = f"data with header_lines=0, or a header with header_lines={row.line}"
        raise BadValueError(f"line {row.line}, {row.text!r:.60}, is ambiguous: it is {interpretations}")
    return row.line + has_numeric_names


def find_header(above: list[Row], data: list[Row], delimiter: str, expected: set[str]) -> Sequence[str] | None:
    """Of the rows above the data, the one with the most expected names, or else the last one of a fitting width."""
    scores: dict[int, tuple[int, ...]] = {}
    widths = range(min(len(row.cells) for row in data), max(row.width for row in data) + 1)
    for index, row in enumerate(above):
        match_count = len(expected & set(map(normalize_name, row.cells)))
        is_units = bool(scores) and all(_UNIT.fullmatch(cell) for cell in row.cells if cell.strip("-"))
        fits = max(len(other.cells) for other in data[:3]) <= len(row.cells) or row.line + 1 == data[0].line
        if match_count > 1 or (fits and len(row.cells) in widths and not (row.is_comment and any(row.mask))):
            scores[index] = not is_units, match_count, not row.is_comment, sum(map(bool, row.cells)), index
    if scores:
        return above[max(scores, key=scores.__getitem__)].cells
    if not above or (last := above[-1]).is_comment or last.line + 1 < data[0].line:
        return None
    start = int(data[0].cells[0] != "0" or not last.text[0].isspace())  # pandas' to_string indents the header.
    if start and any(last.mask):
        return None
    is_counter = delimiter in " \t" and all(row.cells[0] == str(number) for number, row in enumerate(data, start))
    if len(last.cells) + 1 == widths.start and (is_counter or not any(row.mask[0] for row in data)):
        return ["", *last.cells]  # R's write.table omits the name of the column of row labels.
    return last.cells if len(last.cells) > 1 and delimiter != " " else None


def remove_footer(rows: list[Row], mask: tuple[bool, ...]) -> list[Row]:
    """The rows without totals, notes and empty rows at the end. In a single column, "" is a missing value."""
    end = len(rows)
    for index in range(end - 1, 0, -1):
        label = next(filter(None, (row := rows[index]).cells), "")
        is_separated = not rows[index - 1].cells or row.width == 1 < len(mask)
        is_total = TOTAL.fullmatch(label) and any(mask) and sum(map(bool, row.cells)) <= sum(row.mask) + 1
        if is_total or (is_separated and TITLE.fullmatch(label) and row.mask != mask):
            end = index
        elif any(row.mask) or row.mask == mask or (label and row.width >= len(mask) and not TITLE.fullmatch(label)):
            break
    while end > 1 and not rows[end - 1].cells and not (len(mask) == 1 and '"' in rows[end - 1].text):
        end -= 1
    return rows[:end]
