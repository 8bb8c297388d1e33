"""A pytest plugin under which check_component only logs the classes that it receives."""

import os
from pathlib import Path

import neurosim as ns
import neurosim.testing
from neurosim.core.model.component import iter_subcomponents


def log_classes(factory, **_):
    instance = factory()
    components = [instance[name] for name in instance] if isinstance(instance, ns.Network) else [instance]
    classes = {type(subcomponent) for component in components for _, subcomponent in iter_subcomponents(component)}
    with Path(os.environ["CHECKED_CLASSES_PATH"]).open("a") as log_file:
        log_file.writelines(f"{cls.__module__}.{cls.__qualname__}\n" for cls in classes)


neurosim.testing.check_component = log_classes
