import collections
import copy
import datetime
import functools
import json
import os
import pickle
import sys
import threading
import types
import zipfile
import zoneinfo
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from neurosim.cells import Function, NoiseSource, RateCells, SequenceSource
from tests.components import Leaky, make_network, make_scheduler
from tests.core.io import checkpoint_fixtures
from tests.core.io.checkpoint_fixtures import RECORD


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


def save_and_load(model, path, **options):
    ns.save(model, path)
    return ns.load(path, **options)


def edit_checkpoint(path, edit):
    """Call `edit(manifest, arrays)` on a checkpoint, and write the result with valid checksums."""
    with np.load(path) as file:
        arrays = dict(file)
    manifest = json.loads(arrays.pop("manifest.json"))
    edit(manifest, arrays)
    np.savez_compressed(path, **arrays)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))


@pytest.mark.parametrize("options", [{}, {"compiled": False}, {"order": "random", "rng": 3}])
@pytest.mark.parametrize(("ticks", "stages"), [(0, 0), (1, 0), (7, 0), (4, 3)])
def test_a_loaded_run_continues_and_resets_bit_for_bit(path, options, ticks, stages):
    sim = ns.Scheduler(checkpoint_fixtures.build_network(), **options)
    sim.run(ticks)
    for _ in range(stages):
        sim.step_stage()
    loaded = save_and_load(save_and_load(sim, path), path)
    assert (repr(loaded), str(loaded.schedule)) == (repr(sim), str(sim.schedule))
    assert loaded.next_stage == sim.next_stage
    xr.testing.assert_identical(loaded.run(9, record=RECORD), sim.run(9, record=RECORD))
    loaded.reset()
    reference = ns.Scheduler(checkpoint_fixtures.build_network(), **options)
    xr.testing.assert_identical(loaded.run(9, record=RECORD), reference.run(9, record=RECORD))


def test_agents_keep_their_neighbours(path):
    class Averager(ns.Component):
        others: ns.Neighbours
        x: ns.Output

        def __init__(self, x):
            self.x = float(x)

        def step(self):
            self.x = (self.x + (self.others * self.others_weights).sum()) / 4

    net = make_network(a=Averager(1), b=Averager(2), c=Averager(3))
    net.connect("a.x", "b.others", 0.5, "auto", name="edge")
    net.connect("c.x", "b.others")
    net.connect("b.x", "a.others", delay="auto")
    sim = ns.Scheduler(net, compiled=False)
    sim.run(2)
    loaded = save_and_load(sim, path)
    sim.network["edge"].weights = loaded.network["edge"].weights = 2.0
    xr.testing.assert_identical(loaded.run(3, record="*.x"), sim.run(3, record="*.x"))


def test_a_format_1_file_loads_and_continues(monkeypatch):
    # The module that the file names, so that its classes are found by name, as a user's are.
    module = types.ModuleType("tests.storage.zoo")
    vars(module).update({name.rpartition(".")[2]: cls for name, cls in checkpoint_fixtures.STORED_CLASSES.items()})
    monkeypatch.setitem(sys.modules, module.__name__, module)
    loaded = ns.load(Path(__file__).with_name("format1.npz"))
    reference = ns.Scheduler(checkpoint_fixtures.build_network())
    reference.run(5)
    xr.testing.assert_allclose(loaded.run(9, record=RECORD), reference.run(9, record=RECORD), rtol=1e-12)
    loaded.reset()
    assert loaded.network["pair.left"].dice.rolls == 0


def test_a_new_process_continues_once_it_has_imported_the_class(run_script, tmp_path):
    (tmp_path / "user_models.py").write_text(Path(checkpoint_fixtures.__file__).read_text())
    run = "print(sim.run(9, record=user_models.RECORD)['cells.x'].values.tobytes().hex())"
    first = run_script(
        "import user_models, neurosim as ns; sim = ns.Scheduler(user_models.build_network()); "
        "sim.run(5); sim.save('r'); " + run
    )
    second = run_script(f"""
        import sys, neurosim as ns
        try:
            ns.load('r')
        except ns.NeurosimError as error:
            assert 'user_models.' in str(error) and 'import it first' in str(error)
            assert 'user_models' not in sys.modules
            import user_models
            sim = ns.load('r')
        {run}""")
    assert first == second


def test_a_component_is_saved_with_its_nested_scheduler(path):
    model = Leaky(2)
    model.inner = ns.Scheduler(checkpoint_fixtures.build_network())
    model.inner.run(3)
    model.graph = model.inner.network
    loaded = save_and_load(model, path)
    assert loaded.graph is loaded.inner.network
    assert loaded.graph["pair.left"].dice is loaded.graph["pair.right"].dice
    assert not loaded.graph["pair.left"].steps.flags.writeable
    xr.testing.assert_identical(loaded.inner.run(4, record=RECORD), model.inner.run(4, record=RECORD))


class Circuit(ns.Network):
    def __init__(self, gain):
        super().__init__()
        self.gain, self.cell = gain, self.add("cell", Leaky(1))


def test_a_subclass_of_network_keeps_its_attributes(path):
    for duplicate in save_and_load(Circuit(3), path), copy.deepcopy(Circuit(3)), pickle.loads(pickle.dumps(Circuit(3))):
        assert (type(duplicate), duplicate.gain, duplicate.cell) == (Circuit, 3, duplicate["cell"])


HASHABLE = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.complex_numbers()
    | st.dates() | st.fractions()
    | st.sampled_from([np.float32(0.1), np.uint64(2**63), np.tanh])
    | st.sampled_from([checkpoint_fixtures.Sign.UP, checkpoint_fixtures.Gain(2)]),
    lambda inner: st.tuples(inner, inner),
)  # fmt: skip


@given(st.recursive(HASHABLE, lambda inner: st.lists(inner) | st.dictionaries(HASHABLE, inner), max_leaves=8))
def test_python_values_round_trip(tmp_path_factory, value):
    assert repr(save_and_load([value], tmp_path_factory.mktemp("values") / "v")) == repr([value])


def test_containers_keep_their_type_and_identity(path):
    shared, rng = [datetime.timedelta(1, 2)], np.random.default_rng(0)
    shared.append(shared)
    rng.spawn(2)
    values = [collections.defaultdict(list, a=[1]), collections.Counter("aab"), {3}, np.array(["a", "bc"]), np.float32]
    large_array = np.arange(9000.0).reshape(90, 100)
    first, second, loaded, duplicate, *arrays = save_and_load(
        [shared, shared, values, rng, large_array.T, large_array[::2], large_array.astype(">f4")], path
    )
    assert first is second is first[1]
    assert repr(loaded) == repr(values)
    assert duplicate.spawn(1)[0].random() == rng.spawn(1)[0].random()
    for array, original in zip(arrays, [large_array.T, large_array[::2], large_array], strict=True):
        np.testing.assert_array_equal(array, original)


def test_weights_are_stored_once_in_their_logical_form(path):
    net, weights = make_network(a=Leaky(3000), b=Leaky(2)), np.random.default_rng(0).random((2, 3000))
    net.connect("a.x", "b.u", weights)
    net.connect("a.x", "b.u", 2 * weights, name="named")
    sim = ns.Scheduler(net)
    sim.run(2)
    sim.save(path)
    with np.load(path, allow_pickle=False) as file:
        matrices = [file[name] for name in file if np.ndim(file[name]) == 2]
    assert sorted(matrix.tolist() for matrix in matrices) == [weights.tolist(), (2 * weights).tolist()]


def test_a_lambda_is_passed_in_with_using(path):
    first, second = (lambda u: u + 1), (lambda u: u + 2)
    ns.Scheduler(make_network(f=Function(first), g=Function(second))).save(path)
    with pytest.raises(ValueError, match=r"f.function is .*<lambda>.*using=\{'f.function': ...\}"):
        ns.load(path, using=[first])
    sim = ns.load(path, using={"f.function": first, "g.function": second})
    sim.step()
    assert (sim.network["f"].x, sim.network["g"].x) == (1, 2)


@pytest.mark.parametrize(
    ("module", "name", "message"),
    [
        ("os", "system", "not on the allow-list"),
        ("numpy", "load", "not on the allow-list"),
        ("subprocess", "Popen", "not on the allow-list"),
        (__name__, "os.system", "not on the allow-list"),
        ("neurosim.core.link.dispatch_table", "call_method", "not on the allow-list"),
        ("neurosim.__main__", "main", "this version of neurosim lacks"),
        ("this", "s", "not been imported"),
    ],
)
def test_a_file_cannot_name_callables_outside_the_allow_list(path, module, name, message):
    ns.save(Function(np.sin), path)
    edit_checkpoint(path, lambda manifest, _: manifest["names"][0].update(module=module, name=name))
    with pytest.raises(ValueError, match=message):
        ns.load(path)
    assert not {"this", "neurosim.__main__"} & set(sys.modules)


def test_a_partial_round_trips_and_the_allow_list_applies_to_its_function(path):
    loaded = save_and_load(Function(functools.partial(np.round, decimals=1)), path).function
    assert (loaded.func, loaded.keywords) == (np.round, {"decimals": 1})
    with pytest.raises(ValueError, match="not on the allow-list"):
        save_and_load(Function(functools.partial(os.getenv, "HOME")), path)
    assert ns.load(path, using=[os.getenv, loaded]).function.args == ("HOME",)


def test_a_datetime_keeps_its_time_zone(path):
    timestamp = datetime.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin"))
    loaded = save_and_load(timestamp, path)
    assert (loaded.tzinfo, loaded.fold, str(loaded)) == (timestamp.tzinfo, 1, str(timestamp))


def test_an_empty_constant_does_not_make_other_empty_fields_read_only(path):
    class Sparse(ns.Component):
        fixed: ns.Constant

        def __init__(self):
            self.fixed, self.free = np.zeros(0), np.zeros(0)

    loaded = save_and_load(Sparse(), path, using=[Sparse])
    assert (loaded.fixed.flags.writeable, loaded.free.flags.writeable) == (False, True)


def test_a_built_in_class_is_found_after_it_has_moved_within_its_package(path):
    ns.save(RateCells(2), path)
    edit_checkpoint(path, lambda manifest, _: manifest["names"][-1].update(module="neurosim.cells.elsewhere"))
    assert type(ns.load(path)) is RateCells


def test_a_library_function_loads_when_it_is_passed_in(path):
    assert save_and_load(Function(os.getenv), path, using=[os.getenv]).function is os.getenv


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("self.x, self.rate, self.bias = 0.0, 1, 2", "it now has 'bias'"),
        ("self.x = 0.0", "it no longer has 'rate'"),
        ("self.x, self.rate = 0.0, 1\n    rate: ns.Input", "changed the role of 'rate'"),
    ],
)
def test_a_class_whose_fields_have_changed_is_rejected(path, body, message):
    def define_class(body):
        exec(f"class Cell(ns.Component):\n    x: ns.Output\n    def __init__(self): {body}", namespace := {"ns": ns})
        return namespace["Cell"]

    ns.save(define_class("self.x, self.rate = 0.0, 1")(), path)
    assert ns.load(path, using=[define_class("self.rate = 5; self.x = 1.0")]).rate == 1
    with pytest.raises(ValueError, match=f"Cell has changed its fields.*{message}"):
        ns.load(path, using=[define_class(body)])


def test_unsupported_state_raises_and_keeps_the_old_file(path):
    class UndeclaredState(ns.Component, compiled=False):
        def __init__(self):
            self.items = []

    sim = make_scheduler(Leaky(1))
    sim.save(path)
    with pytest.raises(RuntimeError, match=r"a.items is a list.*get_state"):
        make_scheduler(UndeclaredState()).save(path)
    sim.network["a"].lock = threading.Lock()
    with pytest.raises(RuntimeError, match=r"can't save a.lock"):
        sim.save(path)
    assert not hasattr(ns.load(path).network["a"], "lock")
    assert list(path.parent.iterdir()) == [path]


def test_an_unsupported_attribute_outside_get_state_is_passed_in_with_using(path):
    component, lock = checkpoint_fixtures.PythonStateComponent(np.random.default_rng(0)), threading.Lock()
    component.handles = [component.settings, Leaky(1), lock]
    with pytest.raises(ValueError, match="handles could not be saved"):
        save_and_load(component, path)
    assert ns.load(path, using={"handles": [lock]}).handles == [lock]


def test_truncation_and_bit_flips_are_detected(path):
    ns.save(cells := NoiseSource(2100, rng=0), path)
    cells.x[:] = 0
    original_bytes, rng = path.read_bytes(), np.random.default_rng(0)
    for length in rng.integers(2, len(original_bytes), 30):
        path.write_bytes(original_bytes[:length])
        with pytest.raises(ValueError, match=r"run\.npz: it is damaged or truncated"):
            ns.load(path)
    for offset in [*range(0, 1500, 7), *range(len(original_bytes) - 400, len(original_bytes)), 9000]:
        path.write_bytes(
            original_bytes[:offset]
            + bytes([original_bytes[offset] ^ 1 << rng.integers(8)])
            + original_bytes[offset + 1 :]
        )
        try:
            loaded = ns.load(path)
        except ns.NeurosimError:
            continue
        # Some bytes of a zip file, such as its timestamps, don't affect the content.
        assert (loaded.std, loaded.x.any(), loaded.rng.bit_generator.state) == (1, False, cells.rng.bit_generator.state)


def test_foreign_missing_and_newer_files_have_specific_errors(path):
    with pytest.raises(FileNotFoundError, match="there is no file"):
        ns.load(path)
    for write in lambda: np.savez(path, a=[1]), lambda: path.write_text("a,b"):
        write()
        with pytest.raises(ValueError, match="not a neurosim checkpoint"):
            ns.load(path)
    ns.save(Leaky(1), path)
    edit_checkpoint(path, lambda manifest, _: manifest.update(format=2, neurosim="9.0"))
    with pytest.raises(ValueError, match=r"format 2, from neurosim 9\.0.*newer"):
        ns.load(path)


@pytest.mark.parametrize(
    ("member", "message"), [("int32", "sparse matrix is malformed"), ("int64", "order is malformed")]
)
def test_corrupt_indices_are_rejected_at_load(path, member, message):
    net = make_network(a=RateCells(3), b=RateCells(3))
    net.connect("a.x", "b.u", scipy.sparse.csr_array(np.eye(3)))
    ns.Scheduler(net, order="random").save(path)
    edit_checkpoint(path, lambda _, arrays: arrays[member].__setitem__(-1 if member == "int64" else 1, 10**6))
    with pytest.raises(ValueError, match=message):
        ns.load(path)


def test_corrupt_shapes_are_rejected_at_load(path):
    def truncate_field(manifest, _):
        next(entry for entry in manifest["objects"] if entry[0] == "component")[3]["x"][3] = [1]

    make_scheduler(SequenceSource(np.ones((2, 3)))).save(path)
    edit_checkpoint(path, truncate_field)
    with pytest.raises(ValueError, match=r"can't load.*values has shape"):
        ns.load(path)
