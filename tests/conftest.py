import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

matplotlib.use("Agg")
# numba retains millions of objects. With the default thresholds, rescanning them takes a tenth of a cold run.
gc.set_threshold(50_000, 10, 50)

# A first example may compile, so there is no deadline.
settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=500, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture
def data_directory():
    """The directory that NEUROSIM_DATA names, with the full data sets in mnist/ and trackml/."""
    if not (directory := os.environ.get("NEUROSIM_DATA")):
        pytest.skip("NEUROSIM_DATA is not set")
    return Path(directory)


@pytest.fixture
def run_script(tmp_path):
    """Runs source text as a script in a fresh process, in tmp_path, and returns what it printed."""

    def run_source(source, **environment):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source))
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **environment}
        process = subprocess.run(
            [sys.executable, script], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300
        )
        assert process.returncode == 0, process.stderr
        return process.stdout.strip()

    return run_source
