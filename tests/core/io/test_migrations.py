"""The migration table, and the names under which built-in classes are stored. Nothing here compiles."""

import dataclasses
import enum
import importlib
import inspect
import json
import pkgutil
import re
from typing import NamedTuple

import numpy as np
import pytest

import neurosim as ns
from neurosim.cells import RateCells
from neurosim.core.compiler import Elementwise
from neurosim.core.graph.connection import Weights
from neurosim.core.io import migrations
from neurosim.core.io.built_in_names import find_defining_module, get_public_module, get_stored_module
from neurosim.core.io.class_fields import describe_fields
from neurosim.core.io.symbols import is_trusted
from neurosim.core.runtime.state.component_state import ComponentState
from tests.core.io.test_checkpoints import edit_checkpoint

TABLE = migrations.read_revisions()
NEXT_REVISION = max(TABLE) + 1


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


@pytest.fixture
def add_revisions(monkeypatch):
    """Extends the table, so that a file saved before the call is out of date."""

    def extend_table(*revisions):
        monkeypatch.setattr(migrations, "read_revisions", lambda: TABLE | dict(enumerate(revisions, NEXT_REVISION)))

    return extend_table


def make_revision(cls, **row):
    return {"fields": {f"{cls.__module__}.{cls.__qualname__}": row}}


def read_manifest(path):
    with np.load(path) as file:
        return json.loads(file["manifest.json"])


class OldCell(ns.Component, compiled=False):
    def __init__(self):
        self.total, self.rate, self.unused = np.array([1.0, 2.0]), 0.5, np.ones(3)


class Cell(ns.Component, compiled=False):
    def __init__(self):
        self.sum, self.rate, self.step_count, self.buffer, self.mode = np.zeros(2), 1.0, 0, np.zeros((0, 3)), "slow"


CELL_ROW = {
    "remove": ["unused"],
    "rename": {"total": "sum"},
    "add": {"step_count": 7, "buffer": {"shape": [0, 3], "dtype": "float32"}, "mode": "fast", "rate": 9.0},
}


class OldUserCell(OldCell):
    def __init__(self):
        super().__init__()
        self.gain = 3.0


class UserCell(Cell):
    def __init__(self):
        super().__init__()
        self.gain = 0.0


def assert_migrated(fields):
    assert fields["sum"].tolist() == [1, 2]
    assert (fields["rate"], fields["step_count"], fields["mode"]) == (0.5, 7, "fast")
    assert type(fields["mode"]) is str
    assert (fields["buffer"].shape, fields["buffer"].dtype) == ((0, 3), np.float32)
    assert not {"total", "unused"} & fields.keys()


@pytest.mark.parametrize(("old_class", "new_class"), [(OldCell, Cell), (OldUserCell, UserCell)])
def test_fields_of_a_component_and_its_subclasses_are_migrated(path, add_revisions, old_class, new_class):
    ns.save(old_class(), path)
    using = {old_class.__name__: new_class}
    with pytest.raises(ValueError, match="has changed its fields"):
        ns.load(path, using=using)
    add_revisions(make_revision(Cell, **CELL_ROW))
    loaded = ns.load(path, using=using)
    assert_migrated(vars(loaded))
    assert type(vars(loaded)["step_count"]) is np.ndarray
    assert getattr(loaded, "gain", None) == getattr(old_class(), "gain", None)


def test_a_revision_is_not_applied_to_a_file_that_has_it(path, add_revisions):
    add_revisions(make_revision(OldCell, rename={"total": "rate", "rate": "total"}))
    ns.save(OldCell(), path)
    assert read_manifest(path)["revision"] == NEXT_REVISION
    assert ns.load(path).rate == 0.5
    edit_checkpoint(path, lambda manifest, _: manifest.pop("revision"))
    assert ns.load(path).rate.tolist() == [1, 2]


def save_with_initial_state(component, path, codes):
    """Save `component` with a "state" object that has the field codes `codes`, as a scheduler's file has."""
    ns.save(component, path)

    def append_state(manifest, _):
        manifest["objects"].append(["state", manifest["root"], codes, None])
        manifest["root"] = ["object", len(manifest["objects"]) - 1]

    edit_checkpoint(path, append_state)


SAME_CODES = {"total": ["same"], "rate": ["same"], "unused": ["same"]}


@pytest.mark.parametrize(
    "rows",
    [
        [CELL_ROW],
        [
            {"rename": {"total": "interim", "unused": "obsolete"}, "add": {"count": 7}},
            {**CELL_ROW, "remove": ["obsolete"], "rename": {"interim": "sum", "count": "step_count"}},
        ],
    ],
)
def test_an_initial_state_is_migrated_through_each_revision(path, add_revisions, rows):
    save_with_initial_state(OldCell(), path, SAME_CODES)
    add_revisions(*(make_revision(Cell, **row) for row in rows))
    state = ns.load(path, using={"OldCell": Cell})
    assert type(state) is ComponentState
    assert_migrated(state.fields)
    assert_migrated(vars(state.component))
    assert not np.shares_memory(state.fields["sum"], state.component.sum)


def test_a_converter_is_applied_once_to_an_unchanged_initial_state(path, add_revisions, monkeypatch):
    def scale_total(fields):
        fields["total"] = fields["total"] * fields["unused"].sum()

    save_with_initial_state(OldCell(), path, SAME_CODES)
    monkeypatch.setitem(migrations._CONVERTERS, "scale_total", scale_total)
    add_revisions(make_revision(Cell, convert="scale_total", **CELL_ROW))
    state = ns.load(path, using={"OldCell": Cell})
    assert state.fields["sum"].tolist() == state.component.sum.tolist() == [3, 6]


def test_a_rename_does_not_overwrite_a_field_of_a_subclass(path, add_revisions):
    ns.save(OldUserCell(), path)
    add_revisions(make_revision(Cell, **{**CELL_ROW, "rename": {"total": "sum", "rate": "gain"}}))
    with pytest.raises(ValueError, match="UserCell has a field 'gain', which is also the current name"):
        ns.load(path, using={"OldUserCell": UserCell})


class OldSettings:
    def __init__(self):
        self.size, self.unused = 4, None


class Settings:
    def __init__(self):
        self.count, self.is_enabled = 0, False


class OldSettingsTuple(NamedTuple):
    unused: None = None
    size: int = 4


class SettingsTuple(NamedTuple):
    count: int
    is_enabled: bool


class OldSettingsNetwork(ns.Network):
    def __init__(self):
        super().__init__()
        self.size, self.unused = 4, None


class SettingsNetwork(ns.Network):
    pass


@pytest.mark.parametrize(
    ("old_class", "new_class"),
    [(OldSettings, Settings), (OldSettingsTuple, SettingsTuple), (OldSettingsNetwork, SettingsNetwork)],
)
def test_attributes_of_other_objects_are_migrated(path, add_revisions, old_class, new_class):
    ns.save(old_class(), path)
    add_revisions(make_revision(new_class, remove=["unused"], rename={"size": "count"}, add={"is_enabled": True}))
    loaded = ns.load(path, using={old_class.__name__: new_class})
    assert (type(loaded), loaded.count) == (new_class, 4)
    assert loaded.is_enabled is True
    assert not hasattr(loaded, "size") and not hasattr(loaded, "unused")


class StreamBase(ns.Component, compiled=False):
    def get_state(self):
        return None

    def set_state(self, state):
        pass


class OldStream(StreamBase):
    def __init__(self):
        self.handle, self.lock = iter(()), iter(())


class Stream(StreamBase):
    def __init__(self):
        self.source = None


def test_the_name_of_an_unsaved_attribute_is_migrated(path, add_revisions):
    ns.save(OldStream(), path)
    add_revisions(make_revision(Stream, remove=["lock"], rename={"handle": "source"}))
    with pytest.raises(ValueError, match="source could not be saved"):
        ns.load(path, using={"OldStream": Stream})
    assert ns.load(path, using={"OldStream": Stream, "source": "text"}).source == "text"


@pytest.mark.parametrize("member", ["", ".step"])
def test_a_renamed_class_is_found_through_each_revision(path, add_revisions, member):
    expected = RateCells.step if member else RateCells
    ns.save(expected, path)
    edit_checkpoint(
        path, lambda manifest, _: manifest["names"][0].update(module="neurosim.spins.old", name=f"First{member}")
    )
    with pytest.raises(ValueError, match=r"First.*this version of neurosim lacks"):
        ns.load(path)
    add_revisions(
        {"names": {"neurosim.spins.First": "neurosim.layers.Second"}},
        {"names": {"neurosim.layers.Second": "neurosim.cells.RateCells"}},
    )
    assert ns.load(path) is expected


@pytest.mark.parametrize(
    ("revision", "message"),
    [
        (NEXT_REVISION, rf"revision {NEXT_REVISION} .* up to {max(TABLE)}\. Upgrade neurosim"),
        ("2", "damaged.*revision"),
        (-1, "damaged.*revision"),
    ],
)
def test_a_later_or_malformed_revision_is_rejected(path, revision, message):
    ns.save(OldCell(), path)
    edit_checkpoint(path, lambda manifest, _: manifest.update(revision=revision))
    with pytest.raises(ValueError, match=message):
        ns.load(path)


@pytest.mark.parametrize(
    ("scenario", "added_names"),
    [("esn_series", ["sheet", "where", "gaps"]), ("hopfield", ["delimiter", "shape", "threshold"])],
)
def test_a_scenario_configuration_of_the_release_gets_the_defaults_of_later_options(path, scenario, added_names):
    def remove_added_fields(manifest, _):
        del manifest["revision"]
        _, name_index, codes = manifest["objects"][manifest["root"][1]]
        for name in added_names:
            del codes[name]
        manifest["names"][name_index]["fields"] = sorted(codes)

    config = importlib.import_module(f"neurosim.scenarios.{scenario}").Config(seed=7)
    ns.save(config, path)
    edit_checkpoint(path, remove_added_fields)
    assert vars(ns.load(path)) == vars(config)


def find_built_in(stored_name):
    module, _, name = stored_name.rpartition(".")
    defining_module = find_defining_module(module, name)
    assert defining_module and get_public_module(defining_module) == module, f"{stored_name} doesn't exist"
    return getattr(importlib.import_module(defining_module), name)


def iter_subclasses(cls):
    yield cls
    for subclass in cls.__subclasses__():
        yield from iter_subclasses(subclass)


def mentions_field(cls, name):
    """Whether `cls` or a built-in base or subclass has the field. Its source also shows fields that are set lazily,
    and those whose name comes from an f-string such as f"prefix_{port}".
    """
    classes = [other for other in {*cls.__mro__, *iter_subclasses(cls)} if other.__module__.startswith("neurosim.")]
    pattern = rf"""(\bself\.|["']){name}\b|f["']{name.rpartition("_")[0]}_{{"""
    return name in describe_fields(cls)["fields"] or any(re.search(pattern, inspect.getsource(c)) for c in classes)


def test_the_table_is_numbered_consecutively_and_has_only_known_keys():
    assert list(TABLE) == list(range(1, NEXT_REVISION))
    for revision in TABLE.values():
        assert revision.keys() <= {"names", "fields"}
        for row in revision.get("fields", {}).values():
            assert row.keys() <= {"convert", "remove", "rename", "add", "add_defaults"}
            assert row.get("convert") in (None, *migrations._CONVERTERS)


def test_every_renamed_class_resolves_to_an_existing_one():
    for number, revision in TABLE.items():
        for old_name in revision.get("names", {}):
            module, _, name = old_name.rpartition(".")
            assert get_public_module(module) == module, f"{old_name} names an internal module"
            find_built_in(".".join(migrations.Migration(number - 1).get_current_symbol(module, name)))


def test_every_row_names_an_existing_class_and_existing_fields():
    for number, revision in TABLE.items():
        for stored_name, row in revision.get("fields", {}).items():
            cls = find_built_in(stored_name)
            new_names = [*row.get("rename", {}).values(), *row.get("add", ()), *row.get("add_defaults", ())]
            current_names = migrations.Migration(number).get_field_migration(cls).get_current_names(new_names)
            assert not [name for name in current_names.values() if not mentions_field(cls, name)], stored_name


@pytest.fixture(scope="module")
def definitions():
    """Every top-level class and function of neurosim, as (module, name, value)."""
    names = (info.name for info in pkgutil.walk_packages(ns.__path__, "neurosim.") if "__" not in info.name)
    return [
        (module, name, value)
        for module in names
        for name, value in vars(importlib.import_module(module)).items()
        if callable(value) and getattr(value, "__module__", None) == module and getattr(value, "__name__", "") == name
    ]


@pytest.fixture(scope="module")
def storable_definitions(definitions):
    """The classes that a file may name, and the functions that a public module exports."""

    def is_exported(module, name, value):
        return name[0] != "_" and vars(importlib.import_module(get_public_module(module))).get(name) is value

    return [
        (module, name, value)
        for module, name, value in definitions
        if is_trusted(value, as_callable=True)
        and (isinstance(value, type) or ".core." in module or is_exported(module, name, value))
    ]


def test_stored_names_are_unique_within_their_public_module(storable_definitions):
    assert len(storable_definitions) > 100
    assert not [
        f"{module}.{name}"
        for module, name, _ in storable_definitions
        if get_stored_module(module, name) != get_public_module(module)
    ]


def test_an_ambiguous_name_is_stored_with_its_defining_module(path, monkeypatch):
    modules = [importlib.import_module(f"neurosim.cells.{name}") for name in ("fixed_step", "synapses")]
    classes = [type("Duplicate", (), {"__module__": module.__name__}) for module in modules]
    for module, cls in zip(modules, classes, strict=True):
        monkeypatch.setattr(module, "Duplicate", cls, raising=False)
    ns.save(classes, path)
    assert ns.load(path) == classes


def test_every_storable_name_loads_in_a_process_that_imported_only_neurosim(storable_definitions, run_script, path):
    ns.save([value for _, _, value in storable_definitions], path)
    modules = {entry["module"] for entry in read_manifest(path)["names"]}
    assert {get_public_module(module) for module in modules} == modules
    output = run_script(f"""
        import neurosim
        for value in neurosim.load({str(path)!r}):
            print(value.__module__, value.__name__)""")
    assert output.strip().splitlines() == [f"{module} {name}" for module, name, _ in storable_definitions]


@pytest.mark.parametrize("as_callable", [False, True])
def test_the_allow_list_excludes_the_engine_and_the_packages_that_write_files(definitions, as_callable):
    allowed = {
        value
        for module, _, value in definitions
        if re.match(r"neurosim\.(core|data|debug|lab|plot|testing)\b", module)
        and is_trusted(value, as_callable=as_callable)
    }
    functions = {value for value in allowed if not isinstance(value, type)}
    assert functions and all(isinstance(function, Elementwise) for function in functions)
    classes = {cls for cls in allowed - functions if not issubclass(cls, enum.Enum)}
    assert {cls for cls in classes if ".core." in cls.__module__} == {ns.Network, Weights}
    for cls in (cls for cls in classes if not issubclass(cls, ns.Component | ns.Network)):
        assert not as_callable and (dataclasses.is_dataclass(cls) or issubclass(cls, tuple))
