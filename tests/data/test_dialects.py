"""Delimiters, encodings, headers, footers, quotes and file formats."""

import os
import sys
import threading

import numpy as np
import pandas as pd
import pytest

import neurosim as ns
from neurosim.data.tables import read_matrix, read_series, read_table

TIMES = pd.date_range("2024-02-11", periods=4, freq="7h", name="time")
FRAME = pd.DataFrame({"id": [2**53 - 1, 7, 8, 9], "load": [0.1, -1234.567, 1e-30, 4.0]}, TIMES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("step,loss\n1,1e-3\n2,2e-3\n", [[1, 1e-3], [2, 2e-3]]),
        ("day,hour\n1,05\n2,10\n", [[1, 5], [2, 10]]),
        ("value\n1,5\n2,5\n", [[1.5], [2.5]]),
        ("value\n1 234\n2 345\n", [[1234], [2345]]),
        ("sep=,\nload\n1.5\n2.5\n", [[1.5], [2.5]]),
        ("Sensor name,x\nSensor 1,5\nSensor 2,6\n", [[5], [6]]),
        ("a;b\n1.234;0.5\n", [[1.234, 0.5]]),
        ("a\tb\n1.234\t0,5\n", [[1234, 0.5]]),
        ("a,b\n$1.50,5%\n-$2,7%\n", [[1.5, 5], [-2, 7]]),
        ("a;b\n1.200,5 €;12 kg\n2 €;3 kg\n", [[1200.5, 12], [2, 3]]),
        ("a,b\r\r\n1,2\r\r\n", [[1, 2]]),
        ("```csv\na,b\n1,2\n```\n", [[1, 2]]),
        ("% two columns\n1 2\n3 4\n", [[1, 2], [3, 4]]),
        ("a,b,c\n,-,-\n1,2,3\n", [[1, 2, 3]]),
        ("name,x\na,1\nb,2\nTotal,3\n", [[1], [2]]),
        ("| a | b |\n|:---|---:|\n| 1 | 2 |\n", [[1, 2]]),
        ("   a  b\n0  5  6\n1  7  9\n", [[5, 6], [7, 9]]),
        (",0,1,2,3\n0,5,6,7,9\n", [[5, 6, 7, 9]]),
        ("0,1,2,3\n4,5,6,7\n", [[0, 1, 2, 3], [4, 5, 6, 7]]),
    ],
)
def test_the_one_dialect_that_fits_is_used(write_file, text, expected):
    assert read_matrix(write_file(text)).tolist() == expected


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1,05\n2,10\n", {"delimiter": ","}, [[1, 5], [2, 10]]),
        ("1,05\n2,10\n", {"decimal": ","}, [[1.05], [2.1]]),
        ("1,5\n2,25\n", {"delimiter": ","}, [[1, 5], [2, 25]]),
        ("1,5\n2,25\n", {"decimal": ","}, [[1.5], [2.25]]),
        ("0,1,2,3\n5,0,0,7\n", {"header_lines": 1}, [[5, 0, 0, 7]]),
        ("0,1,2,3\n5,0,0,7\n", {"header_lines": 0}, [[0, 1, 2, 3], [5, 0, 0, 7]]),
        ("   0  1  2  3\n0  5  0  0  7\n1  6  0  0  8\n", {"header_lines": 1}, [[5, 0, 0, 7], [6, 0, 0, 8]]),
        ("Country,1960,1961\nChad,1.5,2.5\nPeru,3,5\n", {"header_lines": 1}, [[1.5, 2.5], [3, 5]]),
        ("0\n50.1\n54.8\n", {"header_lines": 1}, [[50.1], [54.8]]),
        ("0\n50.1\n54.8\n", {"header_lines": 0}, [[0], [50.1], [54.8]]),
        ("value\n1,234\n", {"decimal": "."}, [[1234]]),
    ],
)
def test_an_ambiguity_error_names_the_option_that_resolves_it(write_file, text, options, expected):
    with pytest.raises(ns.NeurosimError, match=f"ambiguous.*{next(iter(options))}="):
        read_matrix(write_file(text))
    assert read_matrix(write_file(text), **options).tolist() == expected


def test_a_requested_name_identifies_a_header_of_years(write_file):
    assert read_table(write_file("Country,1960,1961\nChad,1.5,2.5\n"), "1961")["1961"].tolist() == [2.5]


@pytest.mark.parametrize(
    "header",
    ["Price,load,volume\nTicker,ABC,ABC\nDate,,", 'TIMESTAMP,load,volume\nTS,kW,Deg C\n"","Avg","Avg"'],
)
def test_further_header_rows_of_pandas_and_loggers_are_skipped(write_file, header):
    path = write_file(f"{header}\n2021-03-13,1.5,7\n2021-03-14,2.5,8\n")
    assert read_series(path, "load").tolist() == [1.5, 2.5]


@pytest.mark.parametrize(
    ("text", "line"),
    [("a,ERR\nb,1.5\nc,2.5\n", 1), ("site,x,y\na,low,high\nb,1.5,2\n", 2), ("name,x\na,1\n% share,2\nb,3\n", 3)],
)
def test_a_labelled_row_is_not_skipped_as_a_header_or_comment(write_file, text, line):
    with pytest.raises(ns.NeurosimError, match=f"line {line}"):
        read_matrix(write_file(text))


def test_line_numbers_count_comments_and_blank_lines(write_file):
    path = write_file("x,y\n" + "1,2\n" * 200 + "# restart\n\n3,4\n")
    assert read_table(path, "x").x.tail(2).to_dict() == {201: 1, 204: 3}


def test_a_late_cell_of_another_column_shows_the_decimal_mark(write_file):
    assert read_table(write_file("a\tb\n" + "1,234\t1\n" * 200 + "1,234\t0,5\n"), "a").a.unique() == [1.234]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("row_count", [1, 20_000])
def test_encodings(write_file, encoding, row_count):
    text = "Température °C\tsite\r\n" + "1.5\ta\r\n" * row_count + "2.5 €\tZürich\r\n"
    series = read_series(write_file(("\ufeff" * (encoding == "utf-16-be") + text).encode(encoding)))
    assert series.name == "Température °C"
    assert series.tolist() == [1.5] * row_count + [2.5]


@pytest.mark.parametrize(
    "text",
    [
        '"V1" "V2" "V3"\n"1" 0 1 2\n"2" 1 0 0\n"3" 2 0 0\n',
        "a\tb\tc\na\t0\t1\t2\nb\t1\t0\t0\nc\t2\t0\t0\n",
        "cell,AA,BB,CC\nAA,0,1,2\nBB,1,0,0\nCC,2,0,0\n",
        ",1,2,3\n1,0,1,2\n2,1,0,0\n3,2,0,0\n",
    ],
)
def test_row_labels_are_not_part_of_a_matrix(write_file, text):
    assert read_matrix(write_file(text)).tolist() == [[0, 1, 2], [1, 0, 0], [2, 0, 0]]


@pytest.mark.parametrize(
    "header",
    ["timestamp,load\ndatetime,float\nT,", "when,load\ndatetime,float", "Details,Values\nwhen,load", "when,load\n,kW"],
)
def test_the_names_are_found_among_several_header_rows(write_file, header):
    series = read_series(write_file(f"{header}\n2021-03-13,1.5\n2021-03-14,2.5\n"))
    assert (series.name, series.tolist()) == ("load", [1.5, 2.5])


@pytest.mark.parametrize("footer", ["\nDaily values in Exampleton, 2021", "Source: our office", "Total,4", ",\n,"])
def test_a_footer_is_not_data(write_file, footer):
    assert read_series(write_file(f"date,x\n2021-03-13,1.5\n2021-03-14,2.5\n{footer}\n")).tolist() == [1.5, 2.5]


def test_a_wide_footer_does_not_make_a_title_the_header(write_file):
    table = "when load\n2000-01-01 1.5\n2000-01-02 2.5\n2000-01-03 3.5"
    series = read_series(write_file(f"Results of run 3\n\n{table}\n\nSource: the weather office, 2024"))
    assert (series.name, series.tolist()) == ("load", [1.5, 2.5, 3.5])


@pytest.mark.parametrize("row", ["ERR,3", "\nERR,3", "2021-03-15", "2021-03-15,see the notes", "now,3"])
def test_a_damaged_last_row_is_not_a_footer(write_file, row):
    with pytest.raises(ns.NeurosimError, match=r"line [45]"):
        read_series(write_file(f"date,x\n2021-03-13,1.5\n2021-03-14,2.5\n{row}\n"))


@pytest.mark.parametrize("first", [">100", "ERR", "?", "about 1.5", '""'])
def test_a_damaged_first_row_is_not_a_header(write_file, first):
    with pytest.raises(ns.NeurosimError, match=r"line 1.*header_lines=1"):
        read_series(write_file(f"{first}\n1.5\n2.5\n"))


def test_a_blank_line_in_a_single_column_is_a_missing_value(write_file):
    path = write_file("load\n1.5\n\n2.5\n\n")
    with pytest.raises(ns.NeurosimError, match=r"line 3.*empty.*gaps=True"):
        read_series(path)
    np.testing.assert_array_equal(read_series(path, gaps=True), [1.5, np.nan, 2.5])


@pytest.mark.parametrize("padding", [0, 200])
@pytest.mark.parametrize("rows", ['1,"a,0\n2,b",0\n3,c,0\n', '1,",0\n2,",0\n3,c,0\n'])
def test_two_stray_quotes_do_not_hide_a_row(write_file, rows, padding):
    path = write_file("x,note,y\n" + "0,a,0\n" * padding + rows)
    with pytest.raises(ns.NeurosimError, match=rf"line {padding + 2} .* line {padding + 3}.*quotes=False"):
        read_table(path, "x")
    assert read_table(path, "x", quotes=False).x.tolist()[padding:] == [1, 2, 3]
    assert read_table(path, "x", quotes=True).x.tolist()[padding:] == [1, 3]


@pytest.mark.parametrize(
    ("row", "message"), [("5", "has 1 cells"), ("5,6,7", "has 3 cells"), ("5,1\x002", "not a number"), (",", "empty")]
)
def test_a_bad_row_below_the_sample_is_reported(write_file, row, message):
    rows = [f"{index},0.5" for index in range(10, 300)]
    with pytest.raises(ns.NeurosimError, match=f"line 292.*{message}"):
        read_series(write_file("\n".join(["t,x", *rows, row, "400,1"])), gaps=True)


def test_rows_may_be_longer_than_the_sample(write_file):
    matrix = np.random.default_rng(0).integers(10**15, size=(3, 2500))
    text = "\n".join(",".join(map(str, row)) for row in [[f"column_number_{i}" for i in range(2500)], *matrix])
    np.testing.assert_array_equal(read_matrix(write_file(text), np.int64), matrix)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_text, args=["a,b\n1,2\n"], daemon=True).start()
    assert read_matrix(path).tolist() == [[1, 2]]


@pytest.mark.parametrize(("suffix", "engine"), [("xlsx", "openpyxl"), ("parquet", "pyarrow")])
def test_workbooks_and_parquet_files(tmp_path, suffix, engine):
    pytest.importorskip(engine)
    path, write = tmp_path / f"table.{suffix}", pd.DataFrame.to_excel if suffix == "xlsx" else pd.DataFrame.to_parquet
    write(FRAME, path)
    assert read_table(path, ["id", "Load"]).to_dict("list") == {"id": FRAME.id.tolist(), "Load": FRAME.load.tolist()}
    assert read_series(path, "load", dates=True).to_dict() == FRAME.load.to_dict()
    write(FRAME[["load"]].replace(4.0, np.nan), path)
    with pytest.raises(ns.NeurosimError, match=r"column 'load': the cell is empty"):
        read_series(path)
    assert read_series(path, gaps=True).isna().tolist() == [False, False, False, True]
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ns.NeurosimError, match=f"can't read .*{suffix}"):
        read_series(path)


def test_a_missing_engine_names_the_extra(tmp_path, monkeypatch):
    pytest.importorskip("openpyxl")
    FRAME.to_excel(path := tmp_path / "table.xlsx")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ns.NeurosimError, match=r"pip install '\.\[formats\]'"):
        read_table(path, "load")


def test_one_of_several_sheets_must_be_chosen(tmp_path):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame(["Measured in February"]).to_excel(book, sheet_name="notes", index=False, header=False)
        FRAME.to_excel(book, sheet_name="north")
        FRAME[["load"]].mul(2).to_excel(book, sheet_name="south", startrow=2, startcol=1)
    assert read_table(path, "id").id.tolist() == FRAME.id.tolist()
    with pytest.raises(ns.NeurosimError, match=r"\['north', 'south'\].*sheet="):
        read_series(path, "load")
    assert read_series(path, "load", sheet="south").to_dict() == FRAME.load.mul(2).to_dict()
