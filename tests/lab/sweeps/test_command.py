"""``neurosim sweep``."""

import csv
import sys

import pytest
import xarray as xr

from neurosim.lab.cli import main

SCENARIO = '''
"""A scenario to sweep."""
import dataclasses
from neurosim import lab

@dataclasses.dataclass
class Config(lab.Options):
    leak_rate: float = 1.0
    title: str = "plain"
    sizes: tuple[int, ...] = (1,)
    double: bool = False

def run(config):
    with open("calls", "a") as file:
        file.write("x")
    report = lab.Report("Swept")
    scale = float(config.data.read_text()) if config.data else 1
    value = report.metric("a/b", scale * (1 + config.double) * sum(config.sizes) / config.leak_rate)
    report.metric("leak_rate", config.leak_rate)
    report.claim("It is positive", value, source="theory", at_least=0)
    return report
'''


@pytest.fixture
def run_sweep_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "swept.py").write_text(SCENARIO)

    def run_command(*arguments):
        try:
            return main(["sweep", "swept.py", *arguments])
        finally:
            sys.modules.pop("swept")

    return run_command


def read_rows():
    with open("results/swept/sweep.csv", encoding="utf-8-sig") as file:  # noqa: PTH123
        return list(csv.DictReader(file))


def test_command_writes_netcdf_and_csv_with_escaped_formulas(run_sweep_command, capsys):
    axes = "--over", "leak-rate=-2,4", "--over", "title==1+1,b", "--over", "sizes=1 2,4"
    assert run_sweep_command(*axes, "--double", "--repeats", "2") == 0
    assert "hold at 8 of 16 points" in capsys.readouterr().out
    results = xr.load_dataset("results/swept/sweep.nc", engine="h5netcdf")
    assert results["a∕b"].sel(leak_rate=4, title="=1+1", sizes="(1, 2)").values.tolist() == [1.5, 1.5]
    assert len({row["seed"] for row in read_rows()}) == 16
    assert [read_rows()[0][name] for name in ("leak_rate", "title", "a/b", "holds")] == [
        "-2.0",
        "'=1+1",
        "-3.0",
        "False",
    ]


def test_points_are_reused_until_the_script_or_its_data_changes(run_sweep_command, tmp_path):
    arguments = "--over", "double=true,False", "--data", "scale.txt"
    (tmp_path / "scale.txt").write_text("3")
    assert run_sweep_command(*arguments) == run_sweep_command(*arguments) == 0
    assert ((tmp_path / "calls").read_text(), read_rows()[0]["a/b"]) == ("xx", "6.0")
    (tmp_path / "scale.txt").write_text("30")
    run_sweep_command(*arguments)
    assert read_rows()[0]["a/b"] == "60.0"
    (tmp_path / "swept.py").write_text(SCENARIO.replace("(1 + config", "(2 + config"))
    run_sweep_command(*arguments)
    assert read_rows()[0]["a/b"] == "90.0"


def test_help_lists_sweep_and_scenario_options(run_sweep_command, capsys):
    with pytest.raises(SystemExit, match="0"):
        run_sweep_command("--help")
    output = capsys.readouterr().out
    assert ("--over" in output, "--leak-rate" in output) == (True, True)


def test_failed_point_is_reported_and_the_others_are_written(run_sweep_command, capsys):
    assert run_sweep_command("--over", "leak_rate=0,2") == 2
    assert "leak_rate=0.0, repeat=0: ZeroDivisionError" in capsys.readouterr().err
    assert [(row["a/b"], row["failure"][:4]) for row in read_rows()] == [("", "Zero"), ("0.5", "")]
    assert read_rows()[1]["holds"] == "True" and read_rows()[1]["seed"].isdigit()


@pytest.mark.parametrize(("over", "message"), [("leak=1", "Did you mean 'leak_rate'"), ("title", "needs values")])
def test_invalid_over_argument_is_explained(run_sweep_command, capsys, over, message):
    assert run_sweep_command("--over", over) == 2
    assert message in capsys.readouterr().err
