"""The times of a series, the order of its rows, and files that hold several series."""

import numpy as np
import pandas as pd
import pytest

import neurosim as ns
from neurosim.data.tables import read_series

HOURS = pd.date_range("2021-03-13", periods=60, freq="h")
MONTHS = pd.date_range("2015-01-01", periods=30, freq="MS")
QUARTERS = pd.date_range("2010-01-01", periods=9, freq="QS")


def join_rows(header, rows):
    return "\n".join([header, *rows])


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("header", "times", "format_time"),
    [
        ("date", pd.date_range("1967-01-31", periods=48, freq="ME"), "{:%m/%d/%y}".format),
        ("date", pd.date_range("1930-01-13", periods=90, freq="366D"), "{:%d-%b-%y}".format),
        ("date", MONTHS, "{:%m.%Y}".format),
        ("period", MONTHS, "{0.month}.{0.year}".format),
        ("Month", MONTHS, "{:%b-%y}".format),
        ("period", MONTHS, "{:%YM%m}".format),
        ("quarter", QUARTERS, "{0.year}-Q{0.quarter}".format),
        ("quarter", QUARTERS, "Q{0.quarter} {0.year}".format),
        ("week", pd.date_range("2020-12-07", periods=9, freq="7D"), "{:%G-W%V}".format),
        ("timestamp", HOURS, "{:%Y%m%d%H%M}".format),
        ("timestamp", HOURS, "{:%Y%m%dT%H%M%S}".format),
        ("timestamp", HOURS, "{:%a %b %d %H:%M:%S %Y}".format),
        ("timestamp", HOURS, lambda time: f"{time - pd.Timedelta('1h'):%Y-%m-%d} {time.hour or 24:02}:00"),
        ("date,hour", HOURS, "{0:%Y-%m-%d},{0.hour}".format),
        ("Hour,Date", HOURS, "{0:%H:%M},{0:%d.%m.%Y}".format),
        ("timestamp,hour", HOURS, "{0},{0.hour}".format),
        ("Dátum", MONTHS, "{:%Y. %m. %d.}".format),
        ("Datum", MONTHS, "{0.day}. {0.month}. {0.year}".format),
        ("日期", MONTHS, "{0.year}年{0.month}月{0.day}日".format),
        ("Year,Label", MONTHS, "{:%Y,%Y %b}".format),
        ("station,MESS_DATUM", HOURS, "44,{:%Y%m%d%H}".format),
        ("YEAR,MO,DY,HR", HOURS, "{0.year},{0.month},{0.day},{0.hour}".format),
        ("year,month", MONTHS, "{0.year},{0.month}".format),
        ("month,year", MONTHS, "{:%B,%Y}".format),
        ("year,quarter", QUARTERS, "{0.year},{0.quarter}".format),
        ("year,month,day,hour,minute", HOURS + pd.Timedelta("5min"), "{0:%Y,%m,%d},{0.hour},{0.minute}".format),
    ],
)
def test_every_time_format_is_parsed(write_file, header, times, format_time, step):
    rows = [f"{format_time(time)},{index}.5" for index, time in enumerate(times)][::step]
    for dates in False, True:
        series = read_series(write_file(join_rows(f"{header},value", rows)), dates=dates)
        assert list(series.index) == list(times)
        assert series.tolist() == [index + 0.5 for index in range(len(times))]


def test_row_labels_are_not_the_series(write_file):
    assert read_series(write_file('"","date","x"\n"1",2021-03-14,5\n"2",2021-03-13,7\n')).tolist() == [7, 5]
    with pytest.raises(ns.NeurosimError, match="no column of numbers"):
        read_series(write_file("0 1.5D+00\n1 2.5D+00\n2 3.5D+00\n"))


def test_years_may_descend_while_months_ascend(write_file):
    rows = [f"{year},{month},{12 * (year - 2020) + month}" for year in (2022, 2021, 2020) for month in range(1, 13)]
    assert read_series(write_file(join_rows("year,month,load", rows))).tolist() == list(range(1, 37))


@pytest.mark.parametrize(
    "labels", [["1-11", "1-12", "2-01"], ["Jan-30", "Jan-31", "Feb-01"], ["23:00", "23:30", "00:00"]]
)
def test_unparsed_times_stay_in_file_order(write_file, labels):
    path = write_file(join_rows("time,sales", (f"{label},{index}.5" for index, label in enumerate(labels))))
    assert read_series(path).to_dict() == {0: 0.5, 1: 1.5, 2: 2.5}
    with pytest.raises(ns.NeurosimError, match=r"line 2.*is not a date.*date_format="):
        read_series(path, dates=True)


def test_a_two_digit_year_may_come_first(write_file):
    path = write_file("date,x\n21-03-13,1\n21-03-14,2\n")
    with pytest.raises(ns.NeurosimError, match=r"2013-03-21 or 2021-03-13.*date_format="):
        read_series(path)
    assert read_series(path, date_format="%y-%m-%d").index.day.tolist() == [13, 14]
    assert read_series(path, dayfirst=True).index.year.tolist() == [2013, 2014]


def test_a_format_may_be_given(write_file):
    path = write_file("date,x\n2021/072T05Z,1\n2021/073T06Z,2\n")
    assert read_series(path, date_format="%Y/%jT%HZ").index[1] == pd.Timestamp("2021-03-14 06:00")
    with pytest.raises(ns.NeurosimError, match="date_format='%Q'"):
        read_series(path, date_format="%Q")


def test_columns_may_be_given_by_number(write_file):
    path = write_file("".join(f"{time:%Y;%m};{time.year}.042;  {index}.5; -1\n" for index, time in enumerate(MONTHS)))
    assert read_series(path, "4").tolist() == read_series(path, 4).tolist() == [index + 0.5 for index in range(30)]
    assert list(read_series(path, 4, time=[1, 2]).index) == list(MONTHS)
    with pytest.raises(ns.NeurosimError, match="no column 6"):
        read_series(path, 6)


@pytest.mark.parametrize("layout", ["blocks", "alternating", "shifted", "short", "shuffled"])
def test_several_series_are_not_interleaved(write_file, layout):
    other = {"shifted": HOURS + pd.Timedelta("10min"), "short": HOURS[:4]}.get(layout, HOURS)
    rows = [f"{time},on,a,{index}" for index, time in enumerate(HOURS)] + [f"{time},on,b,-1" for time in other]
    rows = {"alternating": sorted(rows), "shuffled": np.random.default_rng(0).permutation(rows)}.get(layout, rows)
    path = write_file(join_rows("timestamp,state,sensor,value", rows))
    with pytest.raises(ns.NeurosimError, match=r"'sensor' separates.*where=\{'sensor': '[ab]'\}"):
        read_series(path)
    assert read_series(path, where={"Sensor": "a"}).to_dict() == dict(zip(HOURS, range(60), strict=True))
    with pytest.raises(ns.NeurosimError, match=r"'sensor' has no 'c'"):
        read_series(path, where={"sensor": "c"})


def test_a_step_counter_that_restarts(write_file):
    rows = [(run, step, f"{run}.{step}") for run in (1, 2) for step in range(5)]
    path = write_file(join_rows("run,step,loss", (",".join(map(str, row)) for row in rows)))
    with pytest.raises(ns.NeurosimError, match="'run' separates"):
        read_series(path, "loss")
    assert read_series(path, where={"run": 2}).tolist() == [2.0, 2.1, 2.2, 2.3, 2.4]
    path = write_file(join_rows("step,loss", (f"{step},{loss}" for _, step, loss in rows)))
    with pytest.raises(ns.NeurosimError, match=r"no column separates.*time=\[\]"):
        read_series(path)
    assert read_series(path, "loss", time=[]).tolist() == [float(loss) for *_, loss in rows]


def test_a_few_repeated_times_are_one_series(write_file):
    times = HOURS.insert(10, HOURS[10]).insert(10, HOURS[10]).insert(40, HOURS[38])
    rows = (f"{time},{'ab'[index % 2]},{index}" for index, time in enumerate(times))
    assert read_series(write_file(join_rows("timestamp,flag,value", rows))).tolist() == list(range(63))


def test_the_series_of_the_numenta_benchmark(data_directory):
    if not (paths := sorted(data_directory.glob("nab/*.csv*"))):
        pytest.skip("NEUROSIM_DATA has no nab/")
    for path in paths:
        expected = pd.read_csv(path, dtype=str).sort_values("timestamp", kind="stable")
        series = read_series(path, dates=True)
        assert series.tolist() == list(map(float, expected["value"]))
        assert (series.index == pd.to_datetime(expected["timestamp"])).all()
