"""A table in any dialect is read back exactly, or raises an ambiguity error that the right options resolve."""

import csv
import dataclasses
import io

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

import neurosim as ns
from neurosim.data.tables import read_series, read_table

many_examples = settings(max_examples=4 * settings().max_examples)
NUMBER_FORMATS = ["{!r}", "{:.17e}", "{:.2f}", "{:.3f}", "{:,.2f}", "{:,.0f}", "{:.0f}", "${:,.2f}", "{:+.1f}"]
#: Each format, and the pandas frequencies that it can represent.
DATE_FORMATS = {
    f"{day}{clock}": ["D", "7D", "MS", *(["h", "15min", "29h"] if clock else [])]
    for day in ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d/%m/%y", "%m-%d-%y", "%d-%b-%y",
                "%d %b %Y", "%B %d, %Y", "%a, %d %b %Y", "%Y%m%d"]
    for clock in ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %H:%M:%S+02:00"]
} | {"%Y-%m-%dT%H:%M:%SZ": ["h"], "%Y%m%d%H%M": ["h", "15min"]}  # fmt: skip
DATE_FORMATS |= {month: ["MS", "QS"] for month in ["%Y-%m", "%m.%Y", "%m/%Y", "%b-%y", "%B %Y"]}


@dataclasses.dataclass
class Dialect:
    delimiter: str
    decimal: str
    quoting: int
    line_end: str
    encoding: str
    preamble: list
    footer: list

    def format_number(self, value, number_format):
        """The cell, and the value that it denotes."""
        cell = number_format.format(value)
        expected = float(cell.replace(",", "").replace("$", ""))
        return cell.translate(str.maketrans(".,", ",.")) if self.decimal == "," else cell, expected

    def write_rows(self, path, rows):
        text = io.StringIO()
        csv.writer(text, delimiter=self.delimiter, quoting=self.quoting, lineterminator="\n").writerows(rows)
        lines = [*self.preamble, *text.getvalue().splitlines(), *self.footer]
        path.write_bytes(self.line_end.join(lines).encode(self.encoding))


dialects = st.builds(
    Dialect,
    delimiter=st.sampled_from(",;\t| "),
    decimal=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    preamble=st.sampled_from([[], ["# logger 7, version 2.1"], ["Results of run 3", ""], ["Exported: 2024-01-31", ""]]),
    footer=st.sampled_from([[], [""], ["", ""], ["", "Source: the weather office, 2024"]]),
)
numbers = st.floats(-1e9, 1e9) | st.integers(-2000, 2000).map(float) | st.integers(0, 99_999).map(lambda n: n / 1000)


def read_or_resolve(read, **options):
    try:
        return read()
    except ns.NeurosimError as error:
        assert "ambiguous" in str(error)
        assert any(f"{name}=" in str(error) for name in options)
    return read(**options)


def is_default_reading_different(cells, dialect):
    """1.234 is a fraction, and so is 1,234 between semicolons, unless another cell shows the decimal mark."""
    group = "," if dialect.decimal == "." else "."
    return (group == ",") == (dialect.delimiter == ";") and any(group in cell for cell in cells)


@many_examples
@given(dialects, st.lists(st.sampled_from(NUMBER_FORMATS), min_size=1, max_size=4), st.booleans(), st.data())
def test_tables_round_trip(tmp_path_factory, dialect, formats, has_notes, data):
    path = tmp_path_factory.mktemp("round_trip") / "table.csv"
    names = ["Température", "load (kW)", "x", "n_cells"][: len(formats)]
    values = data.draw(st.lists(st.tuples(*[numbers] * len(formats)), min_size=1, max_size=12))
    pairs = [list(map(dialect.format_number, row, formats)) for row in values]
    rows = [[cell for cell, _ in row] for row in pairs]
    options = {"decimal": dialect.decimal} if is_default_reading_different(np.ravel(rows), dialect) else {}
    if has_notes:
        notes = st.sampled_from(
            ["-" if dialect.delimiter == " " else "", "ok", "a, b", 'a 5" nail', "see line 3; or 4"]
        )
        rows = [[*row, data.draw(notes)] for row in rows]
    dialect.write_rows(path, [[*names, *(["note"] if has_notes else [])], *rows])
    table = read_or_resolve(
        lambda **extra_options: read_table(path, names, **options | extra_options), decimal=dialect.decimal
    )
    assert table.to_numpy(float).tolist() == [[value for _, value in row] for row in pairs]


@many_examples
@given(dialects, st.sampled_from(list(DATE_FORMATS)), st.sampled_from(NUMBER_FORMATS), st.booleans(), st.data())
def test_series_round_trip(tmp_path_factory, dialect, date_format, number_format, is_descending, data):
    path = tmp_path_factory.mktemp("round_trip") / "series.csv"
    values = data.draw(st.lists(numbers, min_size=2, max_size=30))
    start = data.draw(st.dates(pd.Timestamp("1960-01-01").date(), pd.Timestamp("2024-01-01").date()))
    times = pd.date_range(start, periods=len(values), freq=data.draw(st.sampled_from(DATE_FORMATS[date_format])))
    cells, expected = zip(*(dialect.format_number(value, number_format) for value in values), strict=True)
    rows = list(zip(times.strftime(date_format), cells, strict=True))[:: -1 if is_descending else 1]
    dialect.write_rows(path, [data.draw(st.sampled_from([["date", "value"], ["when", "Débit"]])), *rows])
    options = {"decimal": dialect.decimal} if is_default_reading_different(cells, dialect) else {}
    series = read_or_resolve(
        lambda **extra_options: read_series(path, dates=True, **options | extra_options),
        decimal=dialect.decimal,
        dayfirst=date_format.startswith("%d"),
    )
    assert series.tolist() == list(expected)
    assert list(series.index) == list(times)
