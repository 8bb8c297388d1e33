"""The naming and calling conventions that all families share."""

import dataclasses
import importlib
import inspect

import pytest

import neurosim as ns
from neurosim.core.model.annotations import Role

FAMILIES = [
    importlib.import_module(f"neurosim.{name}")
    for name in ["cells", "columns", "reservoirs", "spins", "layers", "tracking"]
]
PUBLIC = {f"{family.__name__[9:]}.{name}": getattr(family, name) for family in FAMILIES for name in family.__all__}
PUBLIC = {name: value for name, value in PUBLIC.items() if callable(value) and not name.endswith("Error")}
CLASSES = {name: value for name, value in PUBLIC.items() if inspect.isclass(value)}
COMPONENTS = {name: cls for name, cls in CLASSES.items() if issubclass(cls, ns.Component)}
MAIN_PORTS = {
    Role.INPUT: {"u", "pre", "spikes", "rate", "active_columns", "active_cells"},
    Role.OUTPUT: {"x", "spikes", "active_columns", "active_cells", "union", "loss", "attractive"},
}
COMMON_PARAMETERS = {"rng", "dtype", "batch", "dt", "activation", "learning_rate", "ridge", "temperature"}


def get_public_methods(cls):
    names = (name for name in dir(cls) if name[0] != "_" and name not in ("step", "backward", "learn"))
    members = {name: getattr(cls, name) for name in names}
    return {name: m for name, m in members.items() if inspect.isfunction(m) and m.__module__.startswith("neurosim")}


@pytest.mark.parametrize("name", COMPONENTS)
def test_the_first_ports_have_the_common_names(name):
    for role, allowed in MAIN_PORTS.items():
        first = [port for port, port_role in COMPONENTS[name].__schema__.roles.items() if port_role is role][:1]
        assert set(first) <= allowed


def test_the_common_parameters_are_keyword_only():
    positional = [
        f"{name}({parameter.name})"
        for name, call in PUBLIC.items()
        for parameter in inspect.signature(call).parameters.values()
        if parameter.name in COMMON_PARAMETERS and parameter.kind is not parameter.KEYWORD_ONLY
    ]
    assert not positional


def test_results_are_frozen_and_are_not_tuples():
    assert not [name for name, cls in CLASSES.items() if issubclass(cls, tuple)]
    results = {name: cls for name, cls in CLASSES.items() if dataclasses.is_dataclass(cls)}
    assert results and not [name for name, cls in results.items() if not cls.__dataclass_params__.frozen]


def test_every_public_name_and_method_has_a_docstring():
    definitions = PUBLIC | {
        f"{name}.{key}": m for name, cls in CLASSES.items() for key, m in get_public_methods(cls).items()
    }
    assert not [name for name, value in definitions.items() if not inspect.getdoc(value)]
