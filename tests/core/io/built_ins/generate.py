"""Writes a checkpoint of every built-in class, and the results of continuing it, with the installed neurosim.

    python tests/core/io/built_ins/generate.py NAME

writes NAME.npz and NAME.expected.npz beside this file. Later versions must open these files, so only the version that
wrote a pair may write it again: commit 7ac920b for ``release_0_1_0``, and commit 1d7e310 for ``commit_1d7e310``.
For a new class, add a case to cases.py and write a pair with a new name.
"""

import dataclasses
import enum
import importlib
import inspect
import json
import pkgutil
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import scipy.sparse
from cases import CASE_BUILDERS
from continuation import continue_case, get_class_key, read_array

import neurosim as ns
from neurosim.reservoirs.estimators import ESNClassifier, ESNRegressor

PACKAGES = [importlib.import_module(f"neurosim.{name}") for name in CASE_BUILDERS]
EXPORTED_VALUES = [getattr(package, name) for package in PACKAGES for name in getattr(package, "__all__", ())]
PUBLIC_CLASSES = {value for value in EXPORTED_VALUES if isinstance(value, type)} | {ESNClassifier, ESNRegressor}
#: Public attributes that are not ports, properties or constructor parameters, or that a class docstring may omit.
PUBLIC_ATTRIBUTES = {
    *("rng", "learning", "W", "a", "b", "weights", "intercept", "reservoir", "readout", "spins", "classes_"),
    *("chosen_ridge", "validation_errors", "filter", "embedding", "condenser"),
}
#: Classes that no user can save.
UNSTORABLE_CLASSES = {
    *("_Point", "_Call", "_CompiledCall"),  # They exist only inside a call of minimize.
    "GradientCheck",  # It belongs to the linked program, which is not saved.
    *("Event", "Reconstruction"),  # They hold data frames.
    "GradientError",
}


def list_public_attributes(value):
    """The attribute names that the API reference shows. Other names can change, so no result may depend on them."""
    cls, names = type(value), {"rng"}
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    if isinstance(value, ns.Scheduler):
        return ["tick", "network"]
    public_bases = [base for base in cls.__mro__ if base in PUBLIC_CLASSES]
    for base in public_bases:
        names |= PUBLIC_ATTRIBUTES | set(inspect.signature(base).parameters)
        names |= {name for name, member in inspect.getmembers(base) if isinstance(member, property)}
        attribute_section = (inspect.getdoc(base) or "").partition("Attributes\n----------\n")[2]
        names |= {name for line in re.findall(r"^\w.*", attribute_section, re.MULTILINE) for name in line.split(", ")}
    if cls.__name__ == "Weights":
        names.add("weights")
    if public_bases or cls.__module__.startswith("neurosim.scenarios"):
        annotations = (item for base in cls.__mro__ for item in inspect.get_annotations(base).items())
        names |= {name for name, kind in annotations if kind in (ns.Output, "Output", getattr(ns, "Event", "Event"))}
    return sorted(name for name in names if not name.startswith("_"))


def list_paths(value, path):
    """The paths, for `read_array`, of the arrays, numbers, strings and generators that are public in `value`."""
    if isinstance(value, np.ndarray | np.generic | int | float | str | enum.Enum | np.random.Generator):
        if np.asarray(value).dtype != object or isinstance(value, np.random.Generator):
            yield path
        return
    if scipy.sparse.issparse(value):
        yield path
        return
    if isinstance(value, ns.Network):
        members = {name: value[name] for name in [*value, *(c.name for c in value.connections if c.name)]}
    elif isinstance(value, dict | list | tuple):
        members = value if isinstance(value, dict) else dict(enumerate(value))
    else:
        members = {}
        for name in list_public_attributes(value):
            try:
                members[name] = getattr(value, name)
            except (AttributeError, ns.NeurosimError):  # Not every parameter is stored, or every property defined.
                continue
        if type(value).__name__ == "SpikeRecorder":
            yield from (f"{path}/events()/{name}" for name in ("cell", "time"))
    for key, member in members.items():
        yield from list_paths(member, f"{path}/{key}")


def record_continuation(case):
    """One structured scalar, whose field names are paths that start with the phase."""
    arrays = {}
    for phase, result in continue_case(case):
        arrays |= {path: read_array({phase: result}, path) for path in list_paths(result, phase)}
    return np.array(tuple(arrays.values()), [(path, array.dtype, array.shape) for path, array in arrays.items()])


def list_required_classes():
    """The public classes and the component classes, except for those that are only base classes."""
    modules = [
        importlib.import_module(module.name)
        for package in PACKAGES
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    ]
    classes = PUBLIC_CLASSES | {
        cls
        for module in modules
        for _, cls in inspect.getmembers(module, inspect.isclass)
        if issubclass(cls, ns.Component) and cls.__module__ == module.__name__
    }
    instantiated_bases = {"Reservoir", "Readout", "Matrix", "Wedges"}
    bases = {base for cls in classes for base in cls.__mro__[1:] if base.__name__ not in instantiated_bases}
    return {cls for cls in classes - bases if cls.__name__ not in UNSTORABLE_CLASSES}


def compress_archive(path):
    """Deflates the members without changing them. The synapse pools of a temporal memory are mostly zeros."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def write_fixture(name):
    cases = {f"{family}.{key}": case for family, build_cases in CASE_BUILDERS.items() for key, case in build_cases()}
    checkpoint_path = Path(__file__).with_name(f"{name}.npz")
    ns.save(cases, checkpoint_path)
    compress_archive(checkpoint_path)

    with zipfile.ZipFile(checkpoint_path) as archive:
        entries = json.loads(archive.read("manifest.json"))["names"]
    stored = {get_class_key(entry["module"], entry["name"]) for entry in entries}
    missing = {get_class_key(cls.__module__, cls.__qualname__) for cls in list_required_classes()} - stored
    assert not missing, f"cases.py has no instance of {sorted(missing)}"

    # The original objects continue, so that the expected results do not depend on the loader.
    expected = {key: record_continuation(case) for key, case in cases.items()}
    np.savez_compressed(checkpoint_path.with_suffix(".expected.npz"), **expected)


if __name__ == "__main__":
    write_fixture(sys.argv[1])
