"""Every component that neurosim exports goes through check_component in some test."""

import ast
import importlib
import inspect
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import neurosim as ns
from neurosim import cells, spins
from neurosim.testing import check_component

TESTS = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "factory",
    [
        lambda: cells.RateCells(5),
        lambda: cells.ConstantSource([1.0, 2.0]),
        lambda: cells.SequenceSource(np.arange(10.0).reshape(5, 2)),
        lambda: cells.NoiseSource(3, rng=1),
        lambda: cells.Function(np.tanh, 3),
    ],
)
def test_cells_meet_the_component_contract(factory):
    check_component(factory)


def test_spin_models_meet_the_component_contract():
    check_component(lambda: spins.Hopfield(16, rng=0).store(spins.random_patterns(2, 16, rng=0)))
    check_component(lambda: spins.Ising(1 - np.eye(4), rng=0))


def find_exported_components():
    packages = (module.name for module in pkgutil.iter_modules(ns.__path__, "neurosim.") if module.ispkg)
    values = (getattr(m, name) for m in map(importlib.import_module, packages) for name in getattr(m, "__all__", ()))
    return {value for value in values if isinstance(value, type) and issubclass(value, ns.Component)}


def iter_contract_tests():
    """The tests that call check_component, apart from those of check_component itself."""
    for file in sorted(TESTS.rglob("test_*.py")):
        for node in ast.parse(file.read_text("utf-8")).body if file.name != "test_check_component.py" else ():
            calls = (ast.unparse(call.func) for call in ast.walk(node) if isinstance(call, ast.Call))
            if isinstance(node, ast.FunctionDef) and any(name.endswith("check_component") for name in calls):
                yield f"{file}::{node.name}"


def test_every_exported_component_has_a_contract_test(tmp_path):
    """Those tests run again, with a stub that only logs the classes, so that pytest's workers share no state."""
    plugins = "-p", "tests.testing.coverage_plugin", "-p", "no:cacheprovider"
    command = [sys.executable, "-m", "pytest", *plugins, *iter_contract_tests()]
    environment = {**os.environ, "CHECKED_CLASSES_PATH": str(log_path := tmp_path / "checked_classes.txt")}
    process = subprocess.run(command, cwd=TESTS.parent, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
    checked, exported = set(log_path.read_text().split()), find_exported_components()
    assert len(exported) > 10
    # An abstract base class is covered by any checked subclass.
    bases = {cls for cls in exported if not hasattr(cls, "step") or "NotImplementedError" in inspect.getsource(cls)}
    passed = {cls for cls in exported if f"{cls.__module__}.{cls.__qualname__}" in checked}
    passed |= {base for base in bases if any(issubclass(cls, base) for cls in passed)}
    assert sorted(cls.__name__ for cls in exported - passed) == []
