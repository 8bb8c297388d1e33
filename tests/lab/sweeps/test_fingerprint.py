"""The digest changes with everything that could alter a result, and with nothing else."""

import importlib
import sys

import numpy as np
import pytest

from neurosim.lab.sweeps.fingerprint import compute_digest

HELPER = """
import functools, dataclasses, enum, numpy as np, numba, neurosim as ns
from neurosim.cells import RateCells
TABLE = {"a": [1, {"b", "c", "d"}]}
WEIGHTS = np.zeros(5000); WEIGHTS[2500] = 2
NET = ns.Network(); NET.add("a", RateCells(3, rate=0.25))
class Mode(enum.Enum): ONE = 4
class Base:
    def __call__(self): return self.inner + self.cached
    @property
    def inner(self): return 5
    @functools.cached_property
    def cached(self): return 6
    @classmethod
    def make(cls): return 7
@dataclasses.dataclass
class Model(Base):
    gain: float = 8
@functools.cache
def memo(): return 9
@ns.kernel
def fast(): return 10
@numba.njit
def jitted(): return 11
def factory(k): return lambda: k
closure, bound, part = factory(12), Model(13).__call__, functools.partial(max, 14)
vector = np.vectorize(lambda x, k=15: x)
def unrelated(): return 99
"""
LATE = "def late(): return 16\n"
MAIN = """
import helper
memo = 77  # Only an attribute has this name.
def function():
    from late import late
    return (helper.TABLE, helper.WEIGHTS, helper.NET, helper.Mode, helper.Model(), helper.memo(), helper.fast(),
            helper.jitted(), helper.closure(), helper.bound(), helper.part(), helper.vector(17), late())
"""


@pytest.fixture
def hash_sources(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def compute_digest_after_edit(old="", new="", main=MAIN):
        sources = {"helper": HELPER, "late": LATE, "main": main}
        assert not old or sum(text.count(old) for text in sources.values()) == 1
        for name, text in sources.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
        importlib.invalidate_caches()
        try:
            return compute_digest(importlib.import_module("main").function)
        finally:
            for name in sources:
                sys.modules.pop(name, None)

    return compute_digest_after_edit


@pytest.mark.parametrize(
    "text", ["[1", "] = 2", "0.25", "= 4", "n 5", "n 6", "n 7", "= 8", "n 9\n", *map(str, range(10, 18))]
)
def test_any_reachable_change_alters_the_digest(hash_sources, text):
    assert hash_sources(text, text.rstrip() + "1" + text[len(text.rstrip()) :]) != hash_sources()


def test_comments_and_unused_code_are_ignored_unless_the_module_escapes(hash_sources):
    assert hash_sources("99", "98") == hash_sources("TABLE =", "# A comment.\nTABLE =") == hash_sources()
    assert hash_sources("77", "78") == hash_sources()
    main = "import helper, inspect\ndef function(): return inspect.getmembers(helper)"
    assert hash_sources("99", "98", main) != hash_sources(main=main)


def test_the_digest_is_the_same_in_every_process(hash_sources, run_script):
    expected = hash_sources().hex()
    source = "import main; from neurosim.lab.sweeps.fingerprint import compute_fingerprint"
    source += "; print(compute_fingerprint(main.function).digest.hex())"
    assert run_script(source, PYTHONHASHSEED="1") == expected


def test_an_installed_package_is_identified_by_its_source(run_script, tmp_path):
    package = tmp_path / "site-packages/installed"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("__version__ = '1'\nfrom installed.inner import function")
    source = """
        import installed, pathlib
        from neurosim.lab.sweeps import fingerprint
        before = fingerprint.compute_fingerprint(installed.function).digest
        pathlib.Path(installed.inner.__file__).write_text("def function(): return 2")
        fingerprint._get_package_version.cache_clear()
        print(fingerprint.compute_fingerprint(installed.function).digest != before)
    """
    (package / "inner.py").write_text("def function(): return 1")
    assert run_script(source, PYTHONPATH=str(package.parent)) == "True"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, "fbf99e4441802bd1"),
        ((1, 2.5, "a", b"b", 1j), "96da3640eef5fecb"),
        ({"a": [1, {2, "b"}]}, "7ec6ce7a6fba0a40"),
        (np.arange(6.0).reshape(2, 3).T, "82b0cd611ebcf2ab"),
        ((np.float32(1), np.dtype("int8")), "3761baa443861bf1"),
        ([[1]] * 2, "3e9606496f7c60f1"),
        (range(3), "a4b2c793f0f23f4b"),
    ],
)
def test_the_digests_of_values_are_those_of_the_first_release(value, expected):
    """The keys and seeds of a stored sweep's points are derived from them."""
    assert compute_digest(value).hex().startswith(expected)
