"""The disk cache is never stale, and a second process compiles nothing."""

import collections
import dataclasses
import enum
import os
import subprocess
import sys
import textwrap
import types

import numpy as np
import pytest

import neurosim as ns
from neurosim.core.compiler import statistics
from neurosim.core.compiler.cache_key import DependencyWalker, compute_key
from tests.components import make_network, make_scheduler

SCRIPT = """
    import enum, numba, numpy as np, neurosim as ns
    import helpers
    from neurosim.core.compiler import statistics

    class Mode(enum.Enum):
        ON = 1

    class Cell(ns.Component, checked=False):
        def __init__(self):
            self.x, self.mode, self.rng = np.zeros(2), Mode.ON, np.random.default_rng(0)

        def step(self):
            if self.mode == Mode.ON:
                helpers.fill_array(self.x)

    net = ns.Network()
    cell = net.add("a", Cell())
    ns.Scheduler(net).step()
    print(cell.x[1], statistics["compiled"] > 0)
"""
HELPERS = """
import numba
GAIN = {}
def get_gain():
    return GAIN {}
def fill_array(x):
    for i in numba.prange(len(x)):
        x[i] = get_gain()
"""


def test_edits_in_another_file_are_seen_and_nothing_else_is_compiled(run_script, tmp_path):
    def run_with_helpers(*source):
        (tmp_path / "helpers.py").write_text(HELPERS.format(*source))
        return run_script(SCRIPT, NEUROSIM_CACHE=str(tmp_path / "cache"))

    assert run_with_helpers(2.0, "") == "2.0 True"
    assert run_with_helpers(2.0, "") == "2.0 False"
    assert run_with_helpers(3.0, "") == "3.0 True"
    assert run_with_helpers(3.0, "+ 1") == "4.0 True"
    for index, path in enumerate((tmp_path / "cache/code").iterdir()):
        path.write_bytes(path.read_bytes()[: 100 * index])
    assert run_with_helpers(3.0, "+ 1") == "4.0 True"


def test_eight_processes_can_start_on_a_cold_cache(run_script, tmp_path):
    (tmp_path / "helpers.py").write_text(HELPERS.format(2.0, "").replace("numba.prange", "range"))
    (tmp_path / "many.py").write_text(textwrap.dedent(SCRIPT))
    env = {**os.environ, "NEUROSIM_CACHE": str(tmp_path / "cache")}
    workers = [
        subprocess.Popen([sys.executable, tmp_path / "many.py"], env=env, stdout=subprocess.PIPE) for _ in range(8)
    ]
    assert [worker.communicate(timeout=300)[0].split()[0] for worker in workers] == [b"2.0"] * 8
    assert run_script(SCRIPT, NEUROSIM_CACHE=env["NEUROSIM_CACHE"]) == "2.0 False"


def test_compilation_succeeds_if_the_cache_is_unwritable(run_script, tmp_path):
    (tmp_path / "file").touch()
    source = "import neurosim as ns; print(ns.kernel(lambda a: a + 1)(1))"
    assert run_script(source, NEUROSIM_CACHE=str(tmp_path / "file")) == "2"


def test_a_new_scheduler_sees_a_changed_global_as_in_a_notebook():
    cell = {"ns": ns, "np": np, "GAIN": 1.0}
    exec("class Cell(ns.Component):\n def __init__(self): self.x = 0.0\n def step(self): self.x += GAIN", cell)
    component = cell["Cell"]()
    make_scheduler(component).step()
    cell["GAIN"] = 10.0
    make_scheduler(component).step()
    assert component.x == 11


def test_classes_from_one_factory_do_not_share_code():
    def make_adder(amount):
        class Adder(ns.Component):
            def __init__(self):
                self.x = 0.0

            def step(self):
                self.x += amount

        return Adder()

    components = [make_adder(1.0), make_adder(2.0)]
    for component in components:
        make_scheduler(component).step()
    assert [component.x for component in components] == [1, 2]


@pytest.fixture
def parameters(monkeypatch):
    """A user's module."""
    module = types.ModuleType("user_parameters")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


def define_cell(expression, **variables):
    """The globals of a script with a class Cell, whose step assigns `expression` to x."""
    source = f"""
        def read_gain(module):
            return module.gain

        class Cell(ns.Component):
            gain = 1.0

            def __init__(self):
                self.x, self.tau, self.unused, self.attribute = 0.0, 7.0, np.zeros(1), "gain"

            def step(self):
                self.tau *= 1
                self.x = {expression}

            def scale_value(self, value):
                return value * ({expression})
    """
    namespace = {"ns": ns, "np": np, **variables}
    exec(textwrap.dedent(source), namespace)
    return namespace


def test_two_instances_use_one_value_of_a_changed_global():
    script = define_cell("GAIN", GAIN=1.0)
    first, second = script["Cell"](), script["Cell"]()
    net = make_network(first=first, second=second)
    scheduler = ns.Scheduler(net)
    script["GAIN"] = 10.0
    net.add("unrelated", define_cell("GAIN", GAIN=1.0)["Cell"]())
    scheduler.step()
    assert (first.x, second.x) == (1, 1)
    second.unused = np.zeros((1, 1))
    scheduler.step()
    assert (first.x, second.x) == (10, 10)


def test_a_variable_with_the_name_of_a_field_causes_no_compilation(parameters):
    script = define_cell("self.tau + parameters.gain", parameters=parameters)
    parameters.gain, counts = 1.0, []
    for tau in 1.0, 2.0:
        script["tau"] = parameters.tau = tau
        make_scheduler(script["Cell"]()).step()
        counts.append(statistics.total())
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    "expression",
    ["self.tau - 7 + tau", "read_gain(parameters)", "getattr(parameters, 'gain')", "getattr(self, self.attribute)"],
)
def test_a_changed_value_is_seen_however_it_is_read(expression, parameters):
    script = define_cell(expression, parameters=parameters)
    for value in 1.0, 2.0:
        script["tau"] = parameters.gain = script["Cell"].gain = value
        make_scheduler(cell := script["Cell"]()).step()
        assert cell.x == value


@pytest.mark.parametrize("source", ["ns.compiled(Cell().scale_value)", "ns.kernel(lambda value: value * GAIN)"])
def test_code_for_new_argument_types_is_not_cached_under_an_old_value(source):
    script = define_cell("GAIN", GAIN=2.0)
    scale = eval(source, script)
    assert scale(np.ones(1)) == 2
    script["GAIN"] = 3.0
    assert (scale(1.0), scale(np.ones(1))) == (3, 3)
    script["GAIN"] = 2.0
    assert eval(source, script)(1.0) == 2


class Mode(enum.Enum):
    OFF, ON = 0, 1


@dataclasses.dataclass(frozen=True)
class Settings:
    gain: float


Pair = collections.namedtuple("Pair", "first second")
SwappedPair = collections.namedtuple("Pair", "second first")


def make_subclass(gain):
    return type("Derived", (type("Base", (), {"gain": gain}),), {})


def compute_reader_key(value):
    """The key of a function that reads the attribute gain of `value`."""
    return compute_key(DependencyWalker().describe_completely(lambda: value.gain))


@pytest.mark.parametrize(
    "make_value",
    [
        float,
        np.float32,
        lambda number: (number, "text"),
        lambda number: frozenset({number, "text"}),
        lambda number: np.full(3, number)[::2],
        lambda number: np.zeros(1, [np.int32, np.float32][number]),
        lambda number: slice(number, None),
        lambda number: [Pair, SwappedPair][number](1, 2),
        Mode,
        Settings,
        make_subclass,
        lambda number: make_subclass(property(lambda self: number)),
        lambda number: make_subclass(staticmethod(lambda default=number: default)),
        lambda number: lambda *, keyword=number: keyword,
        lambda number: ns.kernel(checked=bool(number))(lambda: 0),
        lambda number: ns.elementwise(lambda x: x + number),
        lambda number: [np.sin, np.cos][number],
    ],
)
def test_equal_constants_have_one_key_and_different_constants_do_not(make_value):
    assert compute_reader_key(make_value(0)) == compute_reader_key(make_value(0)) != compute_reader_key(make_value(1))


def test_the_key_is_independent_of_aliasing_and_of_unread_members():
    array, cls = np.zeros(2), make_subclass(1.0)
    assert compute_reader_key((array, array)) == compute_reader_key((array, array.copy()))
    cls.unread = 2.0
    assert compute_reader_key(cls) == compute_reader_key(make_subclass(1.0))
