"""``neurosim run all``, on small scripts that replace the built-in scenarios."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

from neurosim.lab import cli
from neurosim.lab.scenarios import run_all
from tests.lab.processes import is_terminated, wait_until

SCENARIO_SOURCE = '''"""Draws <numbers>."""
import os
import neurosim as ns
from neurosim import lab

def run(config):
    lab.status("halfway")
    print("a printed line")
    results = ns.sweep(lambda rng: {"y": rng.random(), "pid": os.getpid()}, {}, repeats=2, rng=config.seed, jobs=JOBS)
    report = lab.Report("Draws")
    report.claim("Its sweep stays in its process", (results.pid == os.getpid()).mean(), source="theory", at_least=1)
    report.metric("mean", results.y.mean())
    return report
'''


@pytest.fixture
def use_scenarios(tmp_path, monkeypatch):
    def write_scenarios(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.setattr(run_all, "list_built_in_names", lambda: [f"{name}.py" for name in sources])

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return write_scenarios


def test_parallel_run_matches_serial_run_and_groups_output_by_scenario(use_scenarios, tmp_path, capfd):
    def run_and_read_metrics(jobs):
        use_scenarios(**dict.fromkeys(["first", "second", "third"], SCENARIO_SOURCE.replace("JOBS", jobs)))
        assert cli.main(["run", "all", "--jobs", jobs, "--seed", "3", "--out", jobs]) == 0
        return {path.parent.name: json.loads(path.read_text())["metrics"] for path in tmp_path.glob(f"{jobs}/*/*.json")}

    parallel_metrics = run_and_read_metrics("2")
    out, err = capfd.readouterr()
    assert parallel_metrics == run_and_read_metrics("1")
    assert len(parallel_metrics) == 3
    for block in out.split("\n\n")[1:4]:
        assert f"Report: 2/{block.split()[1].rstrip(':')}/report.html" in block.replace("\\", "/")
    assert (err.count("a printed line"), "halfway" in err) == (3, False)


@pytest.mark.parametrize(
    ("jobs", "failing_statement", "expected_text"),
    [
        ("1", "raise OSError('<no disk>')", "&lt;no disk&gt;"),
        ("2", "raise OSError('<no disk>')", "&lt;no disk&gt;"),
        ("2", "import os; os._exit(3)", "its worker process terminated"),
    ],
)
def test_failing_scenario_does_not_stop_the_others_and_all_are_indexed(
    use_scenarios, tmp_path, jobs, failing_statement, expected_text
):
    working_source = SCENARIO_SOURCE.replace("JOBS", "1")
    use_scenarios(broken=f"def run(config):\n    {failing_statement}", one=working_source, two=working_source)
    assert cli.main(["run", "all", "--jobs", jobs]) == 2
    index = (tmp_path / "results/index.html").read_text("utf-8")
    assert (expected_text in index, index.count("1 of 1 hold"), "<numbers>" in index) == (True, 2, False)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("during_startup", [False, True])
def test_sigint_terminates_workers_without_traceback_and_indexes_finished_scenarios(
    use_scenarios, tmp_path, during_startup
):
    def are_workers_importing():
        workers = [child for child in psutil.Process(parent.pid).children() if "popen_loky" in str(child.cmdline())]
        return len(workers) == 2 and sum(workers[0].cpu_times()[:2]) > 0.05

    use_scenarios(
        short=SCENARIO_SOURCE.replace("JOBS", "1"), hanging="import time\ndef run(config):\n    time.sleep(600)"
    )
    source = (
        "from neurosim.lab import cli; from neurosim.lab.scenarios import run_all\n"
        "run_all.list_built_in_names = lambda: ['short.py', 'hanging.py']; exit(cli.main())"
    )
    command = [sys.executable, "-c", source, "run", "all", "--jobs", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8") as parent:
        if during_startup:
            wait_until(are_workers_importing, parent)
        else:
            assert any(line.startswith("Report:") for line in parent.stdout)
        children = psutil.Process(parent.pid).children()
        for process in (*children, parent):  # A terminal signals the whole process group.
            process.send_signal(signal.SIGINT)
        errors = parent.communicate(timeout=60)[1]
    assert (parent.returncode, errors.splitlines()[-1], "Traceback" in errors) == (130, "Interrupted.", False)
    wait_until(lambda: all(map(is_terminated, children)))
    assert during_startup or "interrupted after 1 of 2" in (tmp_path / "results/index.html").read_text("utf-8")
