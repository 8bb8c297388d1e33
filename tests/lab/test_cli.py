"""The scenario interface and the command line, on a user's script."""

import json
import subprocess
import sys

import pytest

import neurosim as ns
from neurosim import lab
from neurosim.lab import cli

SCRIPT = '''"""Relaxation of <b>one</b> cell."""
import dataclasses
import neurosim as ns
from neurosim import lab
from neurosim.cells import RateCells

@dataclasses.dataclass
class Config(lab.Options):
    rate: float = 0.5
    """The leak."""

def build(config):
    net = ns.Network()
    net.add("cell", RateCells(rate=config.rate, bias=1.0, activation="identity"))
    return net

def run(config):
    trace = ns.Scheduler(build(config)).run(3, record="cell.x")["cell.x"]
    report = lab.Report("<script>alert(1)</script>")
    final = report.metric("final", trace[-1, 0])
    report.claim("[red]it</red> settles", final, source="theory", near=0.875, within=1e-9)
    figure, ax = lab.subplots()
    ax.plot(trace)
    report.figure("trace", figure, "x & t")
    report.table([{"tick": 1, "x": trace.values[0, 0]}])
    return report

if __name__ == "__main__":
    lab.script()
'''


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "relax.py").write_text(SCRIPT)
    return "relax.py"


def test_run_writes_results_figure_and_self_contained_page(script, tmp_path, capsys):
    assert cli.main(["run", script, "--out", "out", "--seed", "4"]) == 0
    results = json.loads((tmp_path / "out/relax/results.json").read_text())
    assert results.pop("versions")["neurosim"] == ns.__version__
    claim = {"name": "[red]it</red> settles", "source": "theory", "expected": "0.875 ± 1e-09", "measured": 0.875}
    assert results == {
        "scenario": "relax",
        "config": {"out": "out", "seed": 4, "full": False, "data": None, "rate": 0.5},
        "metrics": {"final": 0.875},
        "claims": [{**claim, "holds": True}],
    }
    page = (tmp_path / "out/relax/report.html").read_text(encoding="utf-8")
    assert "<script>" not in page
    assert "<b>" not in page
    assert "quick run" in page
    assert 'src="data:image/png' in page
    assert (tmp_path / "out/relax/trace.png").read_bytes().startswith(b"\x89PNG")
    assert "[red]it</red> settles" in capsys.readouterr().out


def test_script_exits_with_status_1_if_a_claim_fails(script, tmp_path):
    process = subprocess.run([sys.executable, script, "--rate", "0.1"], capture_output=True, encoding="utf-8")
    assert (process.returncode, "FAILS" in process.stdout) == (1, True)
    assert not json.loads((tmp_path / "results/relax/results.json").read_text())["claims"][0]["holds"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rnu"], "Did you mean 'run'"),
        (["run"], "name a scenario"),
        (["run", "nothing"], "no scenario 'nothing'"),
        (["run", "nothing.py"], "no file nothing.py"),
        (["run", "relax.py", "--rate", "7"], "relax.py, line 14"),
        (["run", "relax.py", "--data", "missing"], "no file or directory missing"),
        (["run", "relax.py", "--out", "relax.py"], "can't write to"),
        (["run", "all", "--data", "."], "holds the data sets"),
    ],
)
def test_usage_error_prints_a_message_without_traceback(script, arguments, message, capsys):
    assert cli.main(arguments) == 2
    error_output = capsys.readouterr().err
    assert message in error_output
    assert "Traceback" not in error_output


def test_list_prints_the_summary_of_each_built_in_scenario(capsys):
    assert cli.main(["list"]) == 0
    summaries = dict(line.strip().split(maxsplit=1) for line in capsys.readouterr().out.splitlines()[1:])
    assert summaries == {name: lab.Scenario.find(name).summary for name in cli.list_built_in_names()}


def test_user_data_is_not_a_quick_run_and_is_rejected_if_data_is_none(script, tmp_path, capsys):
    for name, declaration, is_quick in ("own", "", False), ("published", "DATA = 'mnist'", True):
        (tmp_path / f"{name}.py").write_text(f"{SCRIPT}\n{declaration}")
        assert cli.main(["run", f"{name}.py", "--data", script]) == 0
        assert ("quick run" in (tmp_path / "results" / name / "report.html").read_text("utf-8")) == is_quick
        assert ("quick run" in capsys.readouterr().err) == is_quick
    (tmp_path / "no_data.py").write_text(f"{SCRIPT}\nDATA = None")
    assert cli.main(["run", "no_data.py", "--data", script]) == 2
    assert "reads no data" in capsys.readouterr().err
