"""The objects that a sweep restores in place after each point."""

import dataclasses
import sys
import types

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

import neurosim as ns
from neurosim.reservoirs.estimators import ESNRegressor
from neurosim.tracking import Tracker
from tests.components import Counter, make_scheduler

CALL_COUNT = 0


@pytest.mark.parametrize("jobs", [1, 2])
def test_components_schedulers_and_generators_are_restored(jobs):
    model, sim, shared = Counter(), make_scheduler(Counter(), compiled=False), np.random.default_rng(0)

    def modify_state(rng):
        model.step()
        sim.run(3)
        return {"observed": [model.x[0], sim.tick, sim.network["a"].x[0], shared.random()]}

    first = np.random.default_rng(0).random()
    assert ns.sweep(modify_state, {}, repeats=5, jobs=jobs).observed.values.tolist() == [[1, 3, 3, first]] * 5
    assert (model.x, sim.tick, shared.random()) == (0, 0, first)


@pytest.mark.parametrize("jobs", [1, 2])
def test_variables_arrays_and_containers_are_restored(jobs):
    class Settings:
        rate = 8

    weights, options, history, count = np.ones(3), {"rate": 8}, [], 0
    settings_object, namespace = Settings(), types.SimpleNamespace(rate=8)
    matrix = scipy.sparse.eye_array(2, format="csr")

    def modify_state(rng, buffer=np.zeros(1)):  # noqa: B008
        global CALL_COUNT
        nonlocal count
        CALL_COUNT += 1
        count += 1
        options["rate"] /= 2
        settings_object.rate /= 2
        namespace.rate /= 2
        weights[:] *= 2
        matrix.data *= 3
        buffer += 1
        history.append(0)
        rates = options["rate"], settings_object.rate, namespace.rate
        return {"observed": [CALL_COUNT, count, *rates, weights[0], matrix.sum(), buffer[0], len(history)]}

    assert (
        ns.sweep(modify_state, {}, repeats=5, jobs=jobs).observed.values.tolist() == [[1, 1, 4, 4, 4, 2, 6, 1, 1]] * 5
    )
    assert (CALL_COUNT, count, options, history, settings_object.rate, weights.sum()) == (0, 0, {"rate": 8}, [], 8, 3)


@pytest.mark.parametrize("jobs", [1, 2])
def test_tables_and_graphs_are_restored(jobs):
    table, column = pd.DataFrame({"a": [1.0, 2.0], "b": [3, 4]}), pd.Series([1, 2], name="kept")
    data, graph = xr.Dataset({"v": ("i", [1.0, 2.0])}, {"i": [5, 6]}), nx.path_graph(4)
    array, originals = data.v.copy(), (table.copy(), column.copy(), data.copy(deep=True))

    def modify_state(rng):
        table.loc[0, "a"] += 1
        table[f"c{table.shape[1]}"] = 0
        table.loc[len(table)] = 9
        column.iloc[1] *= 2
        column.name += "!"
        data["v"] += 1
        data[f"w{len(data)}"] = data.v
        array[0] += 5
        graph.remove_node(max(graph))
        graph.edges[0, 1]["weight"] = graph.edges[0, 1].get("weight", 1) * 2
        observed = table.a[0], *table.shape, column.sum(), len(column.name), data.v.sum(), len(data), array.sum()
        return {"observed": [*observed, graph.size("weight")]}

    assert (
        ns.sweep(modify_state, {}, repeats=5, jobs=jobs).observed.values.tolist() == [[2, 3, 3, 5, 5, 5, 2, 8, 3]] * 5
    )
    assert all(current.equals(original) for current, original in zip((table, column, data), originals, strict=True))
    assert nx.utils.graphs_equal(graph, nx.path_graph(4))


@pytest.mark.parametrize("jobs", [1, 2])
def test_class_and_module_attributes_are_restored(jobs, monkeypatch):
    class InstanceCounter(ns.Component):
        instance_count = 0

    @dataclasses.dataclass(slots=True)
    class Settings:
        rate: int = 8

    monkeypatch.setitem(sys.modules, "settings_module", settings_module := types.ModuleType("settings_module"))
    settings_module.gain, model, settings = 1, InstanceCounter(), Settings()

    def modify_state(rng):
        type(model).instance_count += 1
        Settings.extra = getattr(Settings, "extra", 0) + 1
        settings.rate //= 2
        settings_module.gain *= 3
        return {"observed": [model.instance_count, Settings.extra, settings.rate, settings_module.gain]}

    assert ns.sweep(modify_state, {}, repeats=5, jobs=jobs).observed.values.tolist() == [[1, 1, 4, 3]] * 5
    assert (InstanceCounter.instance_count, hasattr(Settings, "extra"), settings.rate, settings_module.gain) == (
        0,
        False,
        8,
        1,
    )


@pytest.mark.parametrize("jobs", [1, 2])
def test_trackers_estimators_and_seed_sequences_are_restored(jobs):
    tracker, estimator, shared = Tracker(radius=1, rng=0), ESNRegressor(size=8), np.random.default_rng(0)
    stage = tracker.filter

    def modify_state(rng):
        tracker.radius *= 2
        tracker.filter.hidden += (1,)
        estimator.set_params(size=estimator.size + 1)
        return {"observed": [tracker.radius, len(tracker.filter.hidden), estimator.size, shared.spawn(1)[0].random()]}

    expected = [2, len(stage.hidden) + 1, 9, np.random.default_rng(0).spawn(1)[0].random()]
    assert ns.sweep(modify_state, {}, repeats=5, jobs=jobs).observed.values.tolist() == [expected] * 5
    assert (tracker.radius, tracker.filter, estimator.size) == (1, stage, 8)


@pytest.mark.parametrize("jobs", [1, 2])
def test_array_and_container_subclasses_are_restored(jobs):
    class Options(dict):
        def update(self, *_):
            raise NotImplementedError

    options, masked, lists = Options(rate=8), np.ma.array([1, 2, 4], mask=False), scipy.sparse.lil_array((1, 9))
    records = np.rec.fromrecords([(1,)], names="a")

    def modify_state(rng):
        options["rate"] /= 2
        masked[0] += 1
        masked[masked.argmax()] = np.ma.masked
        lists[0, lists.nnz] = 1
        records.a[0] += 1
        modify_state.call_count = getattr(modify_state, "call_count", 0) + 1
        return {"observed": [options["rate"], masked.sum(), lists.nnz, records.a[0], modify_state.call_count]}

    assert ns.sweep(modify_state, {}, repeats=5, jobs=jobs).observed.values.tolist() == [[4, 4, 1, 2, 1]] * 5
    assert (options, masked.tolist(), lists.nnz) == ({"rate": 8}, [1, 2, 4], 0)
