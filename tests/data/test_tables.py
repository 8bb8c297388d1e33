import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import neurosim as ns
from neurosim.data.tables import read_matrix, read_series, read_table

ID = 671044522095935489
HITS = {"particle_id": np.int64, "x": np.float64}


@pytest.mark.parametrize(
    "text",
    [
        f"particle_id,x\n{ID},-1234.5\n7,0.25\n",
        f"\ufeffparticle_id,x\r\n{ID},-1234.5\r\n\r\n7,0.25\r\n,\r\n",
        f"Hits of run 3;\nExported;2024-01-31\n\nParticle ID;X\n{ID};-1.234,5\n7;0,25\n;\n",
        f'sep=,\n"x","note","particle_id"\n"-1,234.5","a, b","{ID}"\n0.25,,7\n',
        f"# particle_id x\n {ID}   −1234.5\n# a remark\n 7\t0.25\n",
        f"particle_id\tx\n-\tmm\n{ID}.0\t-1234,5\t\n7.0\t0,25\t\n",
        f"particle_id, x,\n{ID}, (1234.5),\n7, 0.25\n",
    ],
)
def test_every_dialect_gives_the_same_table(write_file, text):
    table = read_table(write_file(text), HITS, optional=["absent"])
    assert table.to_dict("list") == {"particle_id": [ID, 7], "x": [-1234.5, 0.25]}
    assert list(table.dtypes) == [np.int64, np.float64]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("particle_id,x\n1,2\n\n3,oops\n", r"table.csv: line 4, column 'x': 'oops' is not a number"),
        ("particle_id,x\n1,\n3,4\n", "line 2, column 'x': the cell is empty"),
        ("particle_id,x\n1,2\n#N/A,4\n", "line 3, column 'particle_id'"),
        ("particle_id,x\n1,2\n3,inf\n", "line 3.*not a finite number"),
        ("particle_id,x\n1.5,2\n", "not an integer"),
        (f"particle_id,x\n{2**63},2\n", "does not fit in int64"),
        ("particle_id,x\n6.71045E+17,2\n", "has been rounded"),
        ('particle_id,x\n1,"1,234"\n', "ambiguous.*decimal="),
        ("particle_id;x\n1;1.234\n", "ambiguous.*decimal="),
        ("particle,x\n1,2\n", "no column 'particle_id'. Did you mean 'particle'"),
        ("particle_id,x,x\n1,2,3\n", "2 columns are called 'x'"),
        ("particle_id,x\n1,2,5\n3,4,5\n", "line 2 has 3 cells, but the header has 2"),
        ("particle_id,x\n", "no rows"),
        ("\n", "empty"),
        ("particle_id,x\n1,2\n,\n3,4\n", "line 3, column 'particle_id': the cell is empty"),
        ("particle_id,x\n?,?\n3,4\n", "line 2, column 'particle_id'"),
        ("particle_id,x\nERR,ERR\n3,4\n", "line 2, column 'particle_id'"),
        (bytes(range(256)), "table.csv"),
    ],
)
def test_the_error_locates_and_describes_invalid_content(write_file, text, message):
    with pytest.raises(ns.NeurosimError, match=message):
        read_table(write_file(text), HITS)


def test_an_unclosed_quote_or_a_comment_like_label_drops_no_row(write_file):
    with pytest.raises(ValueError, match="from line 3 on is not closed"):
        read_table(write_file('x,note\n1,a\n2,"b\n3,c\n'), ["x"])
    with pytest.raises(ValueError, match="line 2 may be a row or a comment"):
        read_table(write_file("name,x\n#1,5\nb,6\n"), ["x"])
    assert read_table(write_file('name,x\n"#1",5\n# a,7\nb,6\n'), ["x"]).x.tolist() == [5, 6]


def test_compressed_missing_and_truncated_files(write_file, tmp_path):
    compressed = gzip.compress(f"particle_id,x\n{ID},1\n".encode())
    assert read_table(write_file(compressed, "hits.csv.gz"), HITS).particle_id.tolist() == [ID]
    with pytest.raises(OSError, match=r"can't read .*cut\.gz"):
        read_table(write_file(compressed[:-9], "cut.gz"), HITS)
    with pytest.raises(FileNotFoundError, match="there is no file"):
        read_table(tmp_path / "none.csv", HITS)


@pytest.mark.parametrize(
    "text",
    [
        "1,-1,1\n-1,-1,1\n",
        "+1 -1 +1\n-1  -1 +1",
        "Two patterns\n1;-1;1\n\n-1;-1;1",
        ",0,1,2\n0,1,-1,1\n1,-1,-1,1\n",
        ",1,-1,1,\n,-1,-1,1,\n",
        ",,a,b,c\n,0,1,-1,1\n,1,-1,-1,1\n",
    ],
)
def test_a_matrix_needs_no_header(write_file, text):
    assert read_matrix(write_file(text), np.int8).tolist() == [[1, -1, 1], [-1, -1, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,0\n1,0,1\n1,1,1\n", "line 1 has 2 cells, but the other rows have 3"),
        ("1 0 1\n1 0 1\n\n1 1\n", "line 4 has 2 cells"),
        ("1,0,1\n1,0,1,1\n1,1,1\n", "line 2 has 4 cells"),
        ("1,,1\n1,,0\n", "line 1, column 2"),
        ("a,b,c\n1,0,\n1,1,\n", "line 2, column 'c'"),
        ("a,b,c\n,1,0\n,1,1\n", "line 2, column 'a'"),
        ("1,l,1\n1,0,1\n1,1,1\n", "line 1, column 2: 'l' is not a number"),
    ],
)
def test_a_bad_row_of_a_matrix_is_never_dropped(write_file, text, message):
    with pytest.raises(ValueError, match=message):
        read_matrix(write_file(text))


@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.floats(allow_nan=False, allow_infinity=False)),
    st.sampled_from([",.", ";,", "\t.", "\t,", " .", " ,"]),
)
def test_floats_round_trip_exactly(tmp_path_factory, matrix, marks):
    path = tmp_path_factory.mktemp("floats") / "m.txt"
    path.write_text("\n".join(marks[0].join(f"{v:.17e}".replace(".", marks[1]) for v in row) for row in matrix))
    np.testing.assert_array_equal(read_matrix(path, decimal=marks[1]), matrix)


@pytest.mark.parametrize(
    "cell_format",
    ["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M", "%d %b %Y %H:%M", "%Y/%m/%d %H:%M",
     '"%B %d, %Y %H:%M"', "%Y-%m-%dT%H:%M:%S+05:30", "%d/%m/%Y,%H:%M", "epoch"],
)  # fmt: skip
@pytest.mark.parametrize("newest_first", [False, True])
def test_dates_read_the_same_in_every_format(write_file, cell_format, newest_first):
    times = pd.date_range("2024-02-11 13:00", periods=4, freq="20h")
    cells = [int(t.timestamp()) if cell_format == "epoch" else t.strftime(cell_format) for t in times]
    rows = [f"{cell},{i}.5" for i, cell in enumerate(cells)][:: -1 if newest_first else 1]
    header = "Date,Time,Load" if ",%H" in cell_format else "Timestamp,Load"
    series = read_series(write_file("\n".join([header, *rows])), dates=True)
    assert list(series.index) == list(times)
    assert series.tolist() == [0.5, 1.5, 2.5, 3.5]


def test_an_ambiguous_date_is_rejected(write_file):
    path = write_file("date,value\n01/02/2024,1\n01/03/2024,2\n")
    with pytest.raises(ValueError, match=r"line 2.*'01/02/2024' is ambiguous"):
        read_series(path)
    assert read_series(path, dayfirst=True).index.month.tolist() == [2, 3]
    with pytest.raises(ValueError, match=r"line 3.*not a date"):
        read_series(write_file("date,value\n13/02/2024,1\n02/14/2024,2\n"))


@pytest.mark.parametrize(
    "text",
    [
        "0.5\n-1.25\n3\n",
        "Load\n0,5\n-1,25\n3\n",
        "t,x\n0,0.5\n1,-1.25\n2,3\n",
        "0 0.5\n.1 -1.25\n.2 3",
        ",0\n0,.5\n1,-1.25\n2,3",
    ],
)
def test_a_series_needs_no_dates(write_file, text):
    assert read_series(write_file(text)).tolist() == [0.5, -1.25, 3]


def test_a_series_among_several_must_be_named(write_file):
    path = write_file("a,b\n3,1\n1,2\n")
    with pytest.raises(ValueError, match=r"several columns of numbers \('a', 'b'\)"):
        read_series(path)
    assert read_series(path, "B").tolist() == [1, 2]
    with pytest.raises(ValueError, match="no column of dates"):
        read_series(path, "b", dates=True)


def test_a_gap_in_a_series_is_reported(write_file):
    with pytest.raises(ValueError, match="line 2, column 'value': the cell is empty"):
        read_series(write_file("timestamp,value\n2024-01-11 00:00,\n2024-01-12 01:00,1\n2024-01-13 01:00,2\n"))


@pytest.mark.parametrize("gap", ["", " ", "NaN", "nan", "NA", "#N/A", "null"])
@pytest.mark.parametrize(("delimiter", "mark"), [",.", ";,", "\t."])
def test_gaps_may_be_allowed(write_file, gap, delimiter, mark):
    def read_cells(*cells):
        rows = (f"2024-01-1{i} 00:00{delimiter}{cell}" for i, cell in enumerate(cells))
        return read_series(write_file("\n".join([f"when{delimiter}load", *rows])), gaps=True)

    actual = read_cells(gap, f"1{mark}5", 2, gap, 0, 4, 5, gap)
    np.testing.assert_array_equal(actual, [np.nan, 1.5, 2, np.nan, 0, 4, 5, np.nan])
    with pytest.raises(ValueError, match="line 4, column 'load': '2x' is not a number"):
        read_cells(1, gap, "2x", 3, 4)


def test_two_integers_separated_by_a_comma_are_ambiguous(write_file):
    path = write_file("1,5\n4,25\n5,5\n")
    with pytest.raises(ValueError, match=r"ambiguous.*delimiter=','.*decimal=','"):
        read_series(path)
    assert read_series(path, decimal=",").tolist() == [1.5, 4.25, 5.5]
    assert read_series(path, delimiter=",").to_dict() == {1: 5, 4: 25, 5: 5}


@pytest.mark.parametrize("first", ["NaN", "#N/A", "12.5x", "12 kg", ">100", "ERR", "?", "overflow", ""])
def test_a_damaged_first_value_is_not_dropped_as_a_header(tmp_path, first):
    (path := tmp_path / "series.csv").write_text(f"value\n{first}\n1.5\n2.5\n3.5\n")
    with pytest.raises(ValueError, match="line 2"):
        read_series(path)


@pytest.mark.parametrize("cell_format", ["{}", "{}.0"])
@pytest.mark.parametrize("large_integer", [ID, -ID, 2**64 - 1])
def test_an_untyped_column_keeps_the_digits_of_long_integers(write_file, large_integer, cell_format):
    assert read_table(write_file(f"id,x\n2.0,1\n{cell_format.format(large_integer)},1\n"), "id").id.tolist() == [
        2,
        large_integer,
    ]
    with pytest.raises(ValueError, match=r"line 3.*would lose digits"):
        read_table(write_file(f"id,x\n2.5,1\n{large_integer},1\n"), "id")
    assert read_table(write_file(f"id,x\n2.5,1\n1e30,1\n{2**70},1\n"), "id").id.tolist() == [2.5, 1e30, 2.0**70]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("gap", ["", "NaN"])
def test_a_column_may_start_with_many_gaps(write_file, delimiter, gap):
    times = pd.date_range("2024-01-01", periods=300, freq="h")
    rows = [f"{time}{delimiter}{gap if i < 250 else i}" for i, time in enumerate(times)]
    path = write_file("\n".join([f"when{delimiter}load", *rows]))
    np.testing.assert_array_equal(read_series(path, gaps=True), [np.nan] * 250 + list(range(250, 300)))
    with pytest.raises(ValueError, match="line 2, column 'load'"):
        read_series(path)


@pytest.mark.parametrize("end", [",", ",,", ";", "\t"])
@pytest.mark.parametrize("cells", [["load", 0.5, -1.25, 3], [0.5, -1.25, 3], ["load", 5, 10, 7]])
def test_a_single_column_may_have_trailing_delimiters(write_file, cells, end):
    assert read_series(write_file("".join(f"{cell}{end}\n" for cell in cells))).tolist() == cells[-3:]


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0], [3, 0, 4, 2, 1]])
def test_times_with_offsets_are_sorted_by_utc_and_returned_as_local_times(write_file, order):
    times = pd.date_range("2024-10-27 00:00", periods=5, freq="30min", tz="UTC").tz_convert("Europe/Berlin")
    series = read_series(write_file("\n".join(["time,load", *(f"{times[i].isoformat()},{i}" for i in order)])))
    assert series.tolist() == [0, 1, 2, 3, 4]
    assert list(series.index) == list(times.tz_localize(None))


def test_an_offset_is_not_assumed(write_file):
    assert read_series(write_file("t,x\n2024-01-01 00:00-0030,1\n2024-01-01 00:20Z,0\n")).tolist() == [0, 1]
    with pytest.raises(ValueError, match=r"line 3.*has no offset"):
        read_series(write_file("t,x\n2024-01-01 00:00+02:00,1\n2024-01-01 01:00,2\n"))
    with pytest.raises(ValueError, match=r"line 2.*has no offset"):
        read_series(write_file("t,x\n2024-01-01 00:00,1\n2024-01-01 05:00+02:00,2\n"))


@pytest.mark.parametrize("step", [1, -1])
def test_an_hour_that_repeats_keeps_its_order(write_file, step):
    rows = [f"2024-10-27 {time},{i}" for i, time in enumerate(["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"])]
    assert read_series(write_file("\n".join(["time,load", *rows[::step]]))).tolist() == list(range(6))


@pytest.mark.parametrize(
    "text",
    [
        "date,site,load\n2024-01-01,a,\n2024-01-02,a,2\n2024-01-03,a,3\n",
        "site,load\na,\nb,2\nc,3\n",
        "load\nabout 1.5\n2.5\n3.5\n",
        'load\n""\n2.5\n3.5\n',
        '2.5\n""\n3.5\n',
        "site,load\na,1\x005\nb,2\nc,3\n",
    ],
)
def test_a_row_with_a_missing_value_is_not_dropped(write_file, text):
    with pytest.raises(ValueError, match="line 2, column"):
        read_series(write_file(text))


def test_a_quoted_cell_may_hold_line_breaks(write_file):
    table = read_table(write_file('x,note,"y\n(m)"\n1,"a ""b""\n\n# c, 5",4\n2,5" nails,5\n3,d,6\n'), ["x", "y (m)"])
    assert table.reset_index().to_numpy().tolist() == [[3, 1, 4], [6, 2, 5], [7, 3, 6]]
    with pytest.raises(ValueError, match="from line 2 on is not closed"):
        read_table(write_file('x,note\n1,"a\n2,"b"\n3,c\n'), ["x"])


@pytest.mark.parametrize("day", ["2024-01-13", "1/13/2024", "13 Jan 2024", "13-Jan-24"])
def test_twelve_am_is_midnight(write_file, day):
    rows = (f"{day} {time},1" for time in ["01:00 am", "12:00 am", "12:00 PM", "1:00:00 pm"])
    assert read_series(write_file("\n".join(["time,load", *rows]))).index.hour.tolist() == [0, 1, 12, 13]


def test_a_short_row_is_not_a_gap(write_file):
    with pytest.raises(ValueError, match="line 3 has 1 cells"):
        read_series(write_file("time,load\n2024-01-01,\n2024-01-02\n2024-01-03,1\n2024-01-04,1\n"), gaps=True)


@pytest.mark.parametrize("interval", ["30min", "min", "15min", "h"])
def test_two_swapped_rows_are_not_detected_as_the_end_of_summer_time(write_file, interval):
    times = pd.date_range("2024-01-01", periods=9, freq=interval)
    rows = (f"{times[i]},{i}" for i in (0, 1, 2, 4, 3, 5, 6, 7, 8))
    assert read_series(write_file("\n".join(["time,load", *rows]))).tolist() == list(range(9))
