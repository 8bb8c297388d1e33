"""Containers, batch jobs, notebooks, legacy encodings and numba's settings."""

import io
import sys
import types

import pytest
from rich.console import Console

from neurosim.core.util import memory_limits, progress
from neurosim.lab import cli
from neurosim.lab.scenarios import parallel_runner


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


V1_USAGE, V2_USAGE = "rss 1\ntotal_cache 500\ntotal_rss 300\ntotal_shmem 100\n", "anon 300\nfile 500\nshmem 100\n"
CGROUPS = {
    "v2 with a limit on an ancestor": {
        "membership": "0::/slurm/job/step\n",
        "slurm/job/step/memory.max": "max\n",
        "slurm/job/step/memory.stat": "anon 1\n",
        "slurm/job/memory.max": "1000\n",
        "slurm/job/memory.stat": V2_USAGE,
        "slurm/memory.max": "9000\n",
        "slurm/memory.stat": V2_USAGE,
    },
    "v1 nested": {
        "membership": "5:cpu,cpuacct:/other\n4:memory:/slurm/job:1\n0::/\n",
        "memory/slurm/job:1/memory.limit_in_bytes": "1000\n",
        "memory/slurm/job:1/memory.stat": V1_USAGE,
        "memory/memory.limit_in_bytes": "9223372036854771712\n",
        "memory/memory.stat": V1_USAGE,
    },
    "v1 with the container's group as the root": {
        "membership": "4:memory:/docker/abc\n",
        "memory/memory.limit_in_bytes": "1000\n",
        "memory/memory.stat": V1_USAGE,
    },
}


@pytest.mark.parametrize("name", CGROUPS)
def test_free_memory_respects_the_lowest_control_group_limit(name, tmp_path):
    write_files(tmp_path, CGROUPS[name])
    assert memory_limits.get_free_memory(tmp_path, tmp_path / "membership") == 600


def test_run_all_starts_only_the_jobs_that_fit_under_a_memory_limit(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setattr(memory_limits, "iter_free_bytes", lambda *paths: [2 * 10**9])
    assert parallel_runner.get_default_job_count() == 1


@pytest.mark.parametrize(("variable", "expected"), [("", "False 1 1"), ("3", "False 3 3")])
def test_the_default_thread_limit_is_the_cpu_quota(run_script, variable, expected):
    source = f"""
        import os, sys
        os.environ.pop("NUMBA_NUM_THREADS", None)
        if {variable!r}:
            os.environ["NUMBA_NUM_THREADS"] = {variable!r}
        import neurosim as ns
        print("joblib" in sys.modules, ns.kernel(lambda: ns.thread_count())(), ns.thread_count())
    """
    assert run_script(source, LOKY_MAX_CPU_COUNT="1") == expected


def test_disabling_numbas_jit_runs_steps_as_plain_python(run_script):
    source = """
        import numba, numpy as np, neurosim as ns

        @numba.njit
        def count_keys():
            return len({"a": 1, 2: "b"})

        class Cell(ns.Component):
            def __init__(self):
                self.x = 0.0

            def step(self):
                self.x += count_keys() + ns.kernel(lambda: np.ones(3).sum())()

        net = ns.Network()
        cell = net.add("a", Cell())
        ns.Scheduler(net).run(2)
        print(cell.x, numba.config.DISABLE_JIT)
    """
    assert run_script(source, NUMBA_DISABLE_JIT="1") == "10.0 1"


def test_the_command_prints_any_text_in_a_legacy_encoding(monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    monkeypatch.setattr(cli, "read_built_in_summary", lambda name: "τ ≥ 1 ± 2 猫")
    assert cli.main(["list"]) == 0
    stream.seek(0)
    assert r"tau >= 1 ± 2 \u732b" in stream.read()


@pytest.mark.filterwarnings("error")
def test_a_notebook_without_ipywidgets_gets_one_updating_output_for_each_run(monkeypatch):
    outputs = []

    def record_output(bars, display_id):
        outputs.append(frames := [])
        return types.SimpleNamespace(update=lambda bars: frames.append(bars._repr_mimebundle_((), ())["text/html"]))

    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=record_output))
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    notebook_display = progress._ProgressDisplay(Console(force_jupyter=True))
    monkeypatch.setattr(progress, "_get_display", lambda: notebook_display)
    for _ in range(2):
        with progress.ProgressBar("<b>ticks", 5, show=True) as bar:
            bar.advance(2)
            bar.advance(3)
    assert len(outputs) == 2
    assert "2/5" in outputs[1][0] and "5/5" in outputs[1][-1] and "&lt;b&gt;ticks" in outputs[1][-1]
