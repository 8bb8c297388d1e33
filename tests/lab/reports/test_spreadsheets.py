"""Text in a CSV file is never evaluated as a formula."""

import csv
import dataclasses
import io
import types
from pathlib import Path

import numpy as np
import pandas as pd

from neurosim import lab
from neurosim.lab.reports.spreadsheets import format_csv


def test_text_is_escaped_in_every_column_dtype_and_numbers_are_not():
    table = pd.DataFrame(
        {
            "=header": ["=1+1", "\t@x", "a\r=1"],
            "category": pd.Categorical(["+a", "b", None]),
            "mixed": [Path("=a"), -1, None],
            -2: np.float32([-0.1, 1, np.nan]),
        },
        index=[0, 0, 1],
    )
    original = table.copy()
    assert list(csv.reader(io.StringIO(format_csv(table), newline=""))) == [
        ["'=header", "category", "mixed", "-2"],
        ["'=1+1", "'+a", "'=a", "-0.1"],
        ["'\t@x", "b", "-1", "1.0"],
        ["a\r=1", "", "", ""],
    ]
    pd.testing.assert_frame_equal(table, original)


def test_report_csv_contains_no_formula(tmp_path):
    def run(config):
        (report := lab.Report("Formulas")).csv("table", pd.DataFrame({"=1+1": ["=2+2"]}))
        return report

    module = types.ModuleType("formulas")
    vars(module).update(run=run, __file__="formulas.py")
    lab.Scenario(module).run(dataclasses.replace(lab.Options(), out=tmp_path))
    assert (tmp_path / "formulas/table.csv").read_text().split() == ["'=1+1", "'=2+2"]
