"""Every point starts from the same state, whichever reachable object the previous point has modified."""

import array
import collections
import csv
import functools
import io
import itertools
import queue
import random
import sys
import types
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import SGDRegressor

import neurosim as ns
from tests.components import Counter, Relay, make_network, make_scheduler


def collect_values(function, jobs=1, repeats=3):
    results = ns.sweep(lambda rng: {"y": function()}, {}, repeats=repeats, jobs=jobs, errors="raise")
    return results.y.values.tolist()


@pytest.mark.parametrize("jobs", [1, 2])
def test_topology_changes_are_undone(jobs):
    net = make_network(source=Counter(), inner=make_network(target=Relay()), unused=Relay())
    net.connect("source.x", "unused.u", delay=1)

    def connect_and_run(weight, rng):
        net.connect("source.x", "inner.target.u", weight)
        net["inner"].add("extra", Counter())
        net.remove("unused")
        ns.Scheduler(net, compiled=False).step()
        return {"y": net["inner.target"].x[0]}

    assert ns.sweep(connect_and_run, {"weight": [1, 2, 3]}, jobs=jobs).y.values.ravel().tolist() == [1, 2, 3]
    assert (list(net), len(net.connections)) == (["source", "inner.target", "unused"], 1)


@pytest.mark.parametrize("jobs", [1, 2])
def test_delay_lines_are_restored_after_topology_changes(jobs):
    net = make_network(source=Counter(), target=Relay())
    net.connect("source.x", "target.u", delay=2)
    sim = ns.Scheduler(net)
    sim.run(5)

    def step_and_modify_network():
        sim.step()
        value = net["target"].x[0]
        net.remove("source")
        net.add("other", Counter())
        sim.run(2)
        return value

    assert collect_values(step_and_modify_network, jobs) == [4, 4, 4]
    assert step_and_modify_network() == 4


class PythonStateComponent(ns.Component, compiled=False):
    """It has no get_state, and so no snapshot."""

    def __init__(self):
        self.entries, self.numbers, self.x = [], iter(range(9)), np.zeros(1)

    def step(self):
        self.entries.append(next(self.numbers))
        self.x += 1
        return len(self.entries) + self.entries[-1] + self.x[0]


class RandomSubclass(random.Random):
    pass


def append_and_count(items):
    items.append(1)
    return len(items)


def add_axis(values):
    values.resize((1, *values.shape), refcheck=False)
    return values.ndim


#: For each type of state: a constructor, and a function that modifies the state and returns a value from it.
STATE_CASES = {
    "list iterator": (lambda: iter([1, 2]), sum),
    "nested iterators": (lambda: zip(map(abs, [-1, -2]), enumerate("ab"), strict=True), lambda it: next(it)[0]),
    "iterator in a tuple": (lambda: (0, (iter(range(9)),)), lambda pair: next(pair[1][0])),
    "iterator in a partial": (lambda: functools.partial(next, iter(range(9))), lambda call: call()),
    "iterator's method": (lambda: iter(range(9)).__next__, lambda call: call()),
    "iterator in an object": (lambda: types.SimpleNamespace(items=[iter(range(9))]), lambda o: next(o.items[0])),
    "aliased iterator": (lambda: [iter(range(9))] * 2, lambda pair: next(pair[0]) + next(pair[1])),
    "random.Random": (lambda: random.Random(0), lambda rng: rng.random()),
    "subclass of a C class": (lambda: RandomSubclass(0), lambda rng: rng.random()),
    "RandomState": (lambda: np.random.RandomState(0), lambda rng: rng.rand()),
    "bit generator": (lambda: np.random.PCG64(0), lambda bits: bits.random_raw() % 1000),
    "estimator": (lambda: SGDRegressor(random_state=0), lambda model: model.partial_fit([[1.0]], [2.0]).coef_[0]),
    "StringIO": (lambda: io.StringIO("1\n2\n"), lambda file: int(file.readline())),
    "bytearray": (bytearray, append_and_count),
    "array.array": (lambda: array.array("i"), append_and_count),
    "UserList": (collections.UserList, append_and_count),
    "list in a table": (lambda: pd.DataFrame({"a": [[]]}), lambda table: append_and_count(table.a[0])),
    "array's shape": (lambda: np.zeros(2), add_axis),
    "component without get_state": (PythonStateComponent, lambda component: component.step()),
    "cached list": (lambda: functools.cache(list), lambda get_list: append_and_count(get_list())),
    "cached iterator": (lambda: functools.cache(lambda: iter(range(9))), lambda get_iterator: next(get_iterator())),
}
if sys.version_info < (3, 14):  # Later versions can't copy the iterators of itertools.
    STATE_CASES["itertools.count"] = itertools.count, next


@pytest.mark.filterwarnings("ignore:Pickle, copy, and deepcopy support:DeprecationWarning")
@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("state_type", STATE_CASES)
def test_each_point_and_the_caller_see_the_initial_state(state_type, jobs):
    create, mutate = STATE_CASES[state_type]
    state, expected = create(), mutate(create())
    assert collect_values(lambda: mutate(state), jobs, repeats=4) == [expected] * 4
    assert mutate(state) == expected


def test_a_cached_value_is_computed_once(tmp_path):
    @functools.cache
    def load_weights():
        with (tmp_path / "calls").open("a") as file:
            file.write("x")
        return np.ones(2)

    assert collect_values(lambda: np.add(load_weights(), 1, out=load_weights()).sum()) == [4, 4, 4]
    assert (tmp_path / "calls").read_text() == "x"


def test_input_file_is_rewound_and_output_file_is_not(tmp_path):
    (tmp_path / "input").write_text("1\n2\n3\n")
    with (tmp_path / "input").open() as source, (tmp_path / "log").open("w+") as log:
        assert collect_values(lambda: log.write("x") * int(next(source))) == [1, 1, 1]
        assert source.read() == "1\n2\n3\n"
    assert (tmp_path / "log").read_text() == "xxx"


@pytest.mark.parametrize("wrap", [iter, enumerate, csv.reader, lambda items: functools.partial(map, str, items)])
def test_advancing_a_generator_is_an_error_that_leaves_it_unchanged(wrap):
    generator = (str(i) for i in range(9))
    wrapped = wrap(generator)
    with pytest.raises(ns.SweepError, match=r"neither copied nor\s+rewound.*Create it inside the function"):
        collect_values(lambda: len(next(wrapped() if callable(wrapped) else wrapped)))
    assert collect_values(lambda: int(wrapped is None)) == [0, 0, 0]
    assert next(generator) == "0"


def test_advancing_a_scheduler_without_a_snapshot_is_an_error():
    sim = make_scheduler(PythonStateComponent())
    with pytest.raises(ns.SweepError, match=r"can't be restored for the next point.*get_state"):
        collect_values(lambda: sim.step() or 0)


def test_new_global_is_deleted_and_imported_module_is_restored(tmp_path, monkeypatch):
    (tmp_path / "imported_in_body.py").write_text("items = []")
    monkeypatch.syspath_prepend(tmp_path)

    def count_calls():
        global created_by_point
        import imported_in_body

        created_by_point = globals().get("created_by_point", 0) + 1
        return created_by_point + append_and_count(imported_in_body.items)

    try:
        assert collect_values(count_calls) == [2, 2, 2]
    finally:
        sys.modules.pop("imported_in_body")


def test_closure_state_of_a_grid_value_is_restored():
    items, get_cached_items = [], functools.cache(list)
    grid = {"get_items": [lambda: items, get_cached_items]}
    results = ns.sweep(lambda get_items, rng: {"y": append_and_count(get_items())}, grid, repeats=2, jobs=1)
    assert (results.y == 1).all()


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_global_random_generators_are_not_rewound(jobs):
    draws = random.random, np.random.random_sample
    assert len(np.unique(collect_values(lambda: [draw() for draw in draws], jobs, repeats=6))) == 12


def test_objects_for_communication_between_threads_stay_shared():
    messages = queue.Queue()
    collect_values(lambda: messages.put(1) or 0)
    assert messages.qsize() == 3


def test_an_interrupt_leaves_the_callers_objects_unchanged():
    numbers, items = iter(range(9)), []

    def mutate_and_interrupt():
        items.append(next(numbers))
        raise KeyboardInterrupt

    with warnings.catch_warnings(action="error"), pytest.raises(KeyboardInterrupt):
        collect_values(mutate_and_interrupt)
    assert (next(numbers), items) == (0, [])
