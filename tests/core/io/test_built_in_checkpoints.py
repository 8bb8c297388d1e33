"""Checkpoints of every built-in class, written by earlier versions, continue as they did in those versions.

The schedulers in the files are in plain Python mode. HYPOTHESIS_PROFILE=thorough also continues them compiled.
"""

import functools
import importlib
import json
import os
import pkgutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import neurosim as ns
from neurosim import layers
from tests.core.io.built_ins.continuation import continue_case, get_class_key, read_array
from tests.core.io.built_ins.subclasses import USER_CLASSES

FIXTURE_DIRECTORY = Path(__file__).with_name("built_ins")
VERSIONS = sorted(path.name.partition(".")[0] for path in FIXTURE_DIRECTORY.glob("*.expected.npz"))
MODES = ["loaded", "saved_again", *(["compiled"] if os.environ.get("HYPOTHESIS_PROFILE") == "thorough" else [])]
ABSTRACT_CLASSES = {layers.Batched, layers.Layer, layers.Loss, layers.Optimiser}


def open_expected_results(version):
    # The header of a structured array lists all its field names.
    return np.load(FIXTURE_DIRECTORY / f"{version}.expected.npz", max_header_size=10**6)


def list_cases():
    for version in VERSIONS:
        with open_expected_results(version) as results:
            yield from ((version, case_name) for case_name in results)


def read_manifest(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("manifest.json"))


def write_compiled_copy(source_path, target_path):
    manifest = read_manifest(source_path)
    for tag, *details in manifest["objects"]:
        if tag == "scheduler":
            details[0]["compiled"] = True
    with zipfile.ZipFile(source_path) as source, zipfile.ZipFile(target_path, "w") as target:
        for name in source.namelist():
            target.writestr(name, json.dumps(manifest) if name == "manifest.json" else source.read(name))


@pytest.fixture(scope="module")
def prepare_checkpoint(tmp_path_factory):
    @functools.cache
    def prepare_file(version, mode):
        original_path = FIXTURE_DIRECTORY / f"{version}.npz"
        if mode == "loaded":
            return original_path
        copy_path = tmp_path_factory.mktemp(mode) / original_path.name
        if mode == "compiled":
            write_compiled_copy(original_path, copy_path)
        else:
            ns.save(ns.load(original_path, using=USER_CLASSES), copy_path)
        return copy_path

    return prepare_file


@pytest.fixture(scope="module")
def load_cases(prepare_checkpoint):
    """Loads each file once. The cases share no objects, so each test can modify its own."""
    return functools.cache(lambda version, mode: ns.load(prepare_checkpoint(version, mode), using=USER_CLASSES))


def assert_matches(actual, expected, path, tolerance):
    assert actual.shape == expected.shape, path
    if expected.dtype.kind == "f":
        assert actual.dtype == expected.dtype, path
        if not np.array_equal(actual, expected):
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=path)
    else:
        assert actual.tolist() == expected.tolist(), path


@pytest.mark.parametrize(("version", "case_name"), list(list_cases()))
@pytest.mark.parametrize("mode", MODES)
def test_a_case_continues_as_in_the_version_that_saved_it(load_cases, version, case_name, mode):
    with open_expected_results(version) as results:
        expected = results[case_name]
    # Rounding errors of float32 fields propagate to the float64 fields of the same case.
    uses_float32 = any(expected[path].dtype == np.float32 for path in expected.dtype.names)
    tolerance, compared_paths = 1e-4 if uses_float32 else 1e-9, []
    for phase, result in continue_case(load_cases(version, mode)[case_name]):
        for path in expected.dtype.names:
            if path.partition("/")[0] == phase:
                assert_matches(read_array({phase: result}, path), expected[path], path, tolerance)
                compared_paths.append(path)
    assert compared_paths == list(expected.dtype.names)


def test_every_exported_component_class_is_in_a_checkpoint(prepare_checkpoint):
    """For a new class, follow the instructions in built_ins/generate.py."""
    package_names = [module.name for module in pkgutil.iter_modules(ns.__path__, "neurosim.") if module.ispkg]
    packages = map(importlib.import_module, package_names)
    exported = [getattr(package, name) for package in packages for name in getattr(package, "__all__", ())]
    classes = {value for value in exported if isinstance(value, type) and issubclass(value, ns.Component)}
    assert classes > ABSTRACT_CLASSES
    # A file that this version has saved again has the current name of each class.
    manifests = [read_manifest(prepare_checkpoint(version, "saved_again")) for version in VERSIONS]
    stored = {get_class_key(entry["module"], entry["name"]) for manifest in manifests for entry in manifest["names"]}
    assert {get_class_key(cls.__module__, cls.__qualname__) for cls in classes - ABSTRACT_CLASSES} - stored == set()
