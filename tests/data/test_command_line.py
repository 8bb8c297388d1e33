"""The readers' options on the command line of the scenarios."""

import dataclasses
import inspect
import shlex

import pytest

from neurosim import lab
from neurosim.data.tables import read_series
from neurosim.data.tables.table_file import TableFile
from neurosim.lab import cli
from neurosim.lab.terminal import parse_options

TWO_SENSORS = "t,sensor,value\n" + "".join(f"{t},{sensor},{t}.5\n" for sensor in "ab" for t in range(3))


@pytest.fixture
def get_error(write_file, tmp_path, capsys):
    def run_scenario(name, text, flag="--data"):
        assert cli.main(["run", name, flag, str(write_file(text)), "--out", str(tmp_path / "out")]) == 2
        return capsys.readouterr().err

    return run_scenario


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (TWO_SENSORS, "--where 'sensor' 'a'"),
        ("t,value\n0,0.5\n1,1.5\n0,2.5\n1,3.5\n", "--time"),
        ("date,value\n01/02/2024,1\n01/03/2024,2\n", "--dayfirst True"),
        ("value\n1,234\n", "--decimal ','"),
        ("1,5\n2,5\n", "--delimiter ','"),
        ("0\n1.5\n", "--header-lines 1"),
        ('value,note\n1,"a\n2,b"\n', "--quotes False"),
        ("value\n1\n\n2\n", "--gaps"),
    ],
)
def test_an_error_names_the_flag_that_resolves_it(get_error, tmp_path, text, flags):
    message = get_error("esn_series", text)
    assert flags in message
    assert "=" not in message.partition("table.csv")[2]
    assert ".py" not in message
    arguments = ["--data", str(tmp_path / "table.csv"), *shlex.split(flags)]
    config = parse_options(lab.Scenario.find("esn_series").config_type, arguments, "test")
    assert len(config.read_series(dates=False, gaps=config.gaps))


def test_hopfield_names_its_flag_for_patterns(get_error):
    assert "use --patterns" in get_error("hopfield", "1,0,1\n0,1,1\n")
    assert "give --shape 2" in get_error("hopfield", "1,0,\n0,1,\n", "--patterns")


@pytest.mark.parametrize("name", ["esn_series", "htm_anomaly", "hopfield", "esn_mnist", "together", "noise_filter"])
def test_every_option_of_a_reader_has_a_flag(name):
    expected = {field.name for field in dataclasses.fields(TableFile) if field.init} - {"path", "expected"}
    if name in ("esn_series", "htm_anomaly"):
        expected |= set(inspect.signature(read_series).parameters) - {"path", "dates", "gaps", "options"}
    assert expected <= {field.name for field in dataclasses.fields(lab.Scenario.find(name).config_type)}
