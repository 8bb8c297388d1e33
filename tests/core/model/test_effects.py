"""The analysis of which fields a step writes. It compiles nothing."""

import numpy as np
import pytest
import scipy.sparse

import neurosim as ns
from neurosim.core.compiler import Compiler
from neurosim.core.model.binding import bind_component
from neurosim.core.model.effects import Effect, find_effects

ACCUMULATE, OVERWRITE = Effect.ACCUMULATE, Effect.OVERWRITE


class Subcomponent(ns.Component):
    def __init__(self):
        self.c = np.zeros(2)

    def clear_values(self):
        self.c[:] = 0


def add_into(target, values):
    target += values


@ns.kernel
def fill_row(row, target):
    target[row] = 0


def get_first_row(values):
    return values[0]


def clear_part(owner):
    owner.child.clear_values()


class Base(ns.Component):
    def __init__(self):
        self.a, self.b, self.n, self.child = np.zeros((2, 2)), np.zeros((2, 2)), 0.0, Subcomponent()
        self.sparse, self.rng, self.function = scipy.sparse.eye_array(2).tocsr(), np.random.default_rng(0), add_into

    @property
    def row(self):
        return self.a[0]

    def write_through_super(self):
        self.n = 1.0


class Cases(Base):
    def read_fields(self):
        local = self.a @ np.tanh(self.b.T) + self.sparse @ self.row + self.a.sum() + self.rng.normal(self.b) * self.n
        local[:] = self.a.dot(self.b)[self.a.shape[0] - len(self.child.c)]

    def augment_fields(self):
        self.a[0, 0] *= 2
        self.n += 1
        self.b %= 2

    def write_aliases(self):
        first, second = self.a.reshape(-1), self.b
        for row in second:
            row -= 1
        first[0] = 0

    def call_helpers(self):
        self.function(self.a, self.b)
        ns.spread(fill_row, 2, self.child.c)

    def write_returned_view(self):
        get_first_row(self.b)[0] = 0
        self.row[0] += 1

    def pass_self(self):
        clear_part(self)

    def write_through_super(self):
        super().write_through_super()

    def write_output_arguments(self):
        np.add(self.child.c, 1, self.a)
        np.exp(self.child.c, out=self.b)

    def call_mutators(self):
        self.a.fill(0)
        self.rng.shuffle(self.b)
        self.sparse.data[0] = 0

    def write_through_list(self):
        arrays = [np.zeros(2)]
        arrays[0] = self.child.c
        arrays[0][0] = 0

    def write_through_closure(self):
        def get_array():
            return self.a

        get_array()[0] = 0

    def write_through_list_operators(self):
        arrays = [self.a] * 2
        arrays += [self.b]
        arrays.copy()[0][0] = 0

    def write_through_conversions(self):
        np.array(self.a, copy=False)[0] = 0
        self.b.astype(float, copy=False)[0] = 0
        np.float64(self.child.c)[0] = 0

    def write_through_other_arguments(self):
        self.rng.random(None, np.float64, self.a)
        max([self.b], key=len)[0] = 0
        self.child.c.view(np.int64)[:] *= 0


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("read_fields", {}),
        ("augment_fields", {"a": ACCUMULATE, "n": ACCUMULATE, "b": OVERWRITE}),
        ("write_aliases", {"a": OVERWRITE, "b": ACCUMULATE}),
        ("call_helpers", {"a": ACCUMULATE, "child.c": OVERWRITE}),
        ("write_returned_view", {"a": ACCUMULATE, "b": OVERWRITE}),
        ("pass_self", {"child.c": OVERWRITE}),
        ("write_through_super", {"n": OVERWRITE}),
        ("write_output_arguments", {"a": OVERWRITE, "b": OVERWRITE}),
        ("call_mutators", {"a": OVERWRITE, "b": OVERWRITE, "sparse": OVERWRITE}),
        ("write_through_list", {"child.c": OVERWRITE}),
        ("write_through_closure", {"a": OVERWRITE}),
        ("write_through_list_operators", {"a": OVERWRITE, "b": OVERWRITE}),
        ("write_through_conversions", {"a": OVERWRITE, "b": OVERWRITE, "child.c": OVERWRITE}),
        ("write_through_other_arguments", {"a": OVERWRITE, "b": OVERWRITE, "child.c": OVERWRITE}),
    ],
)
def test_each_way_of_writing_is_found(method, expected):
    assert find_effects(bind_component(Cases()).layout, (method,), Compiler()) == expected


@pytest.mark.parametrize("filename", ["<string>", __file__])
def test_a_method_without_matching_source_may_overwrite_everything(filename):
    namespace = {}
    exec(compile("def step(self): pass", filename, "exec"), namespace)
    component = type("Generated", (Subcomponent,), {"step": namespace["step"]})()
    assert find_effects(bind_component(component).layout, ("step",), Compiler()) == {
        "c": OVERWRITE,
        "learning": OVERWRITE,
    }


def test_declared_accumulators_cover_only_the_declaring_class():
    class Declaring(Subcomponent):
        _accumulators = ("c",)

    class Derived(Declaring):
        def step(self):
            self.c[0] = 0

    effects = [
        find_effects(bind_component(Derived()).layout, (method,), Compiler()) for method in ("clear_values", "step")
    ]
    assert effects == [{"c": ACCUMULATE}, {"c": OVERWRITE}]
