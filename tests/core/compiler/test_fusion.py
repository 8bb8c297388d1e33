"""An array expression has the value that it had at its own line, wherever its loop runs."""

import numpy as np
import pytest

import neurosim as ns
from tests.components import make_scheduler


class DeferredExpressions(ns.Component):
    def __init__(self):
        self.u, self.y, self.z = np.ones(1), np.ones(1), np.ones(1)
        self.geometric_sum, self.position = np.zeros(1), np.zeros(1)
        self.after_property, self.after_method = np.zeros(1), np.zeros(1)

    @property
    def incremented_y(self):
        self.y += 1
        return self.y

    def increment_z(self):
        self.z += 1
        return 2.0

    def step(self):
        gain = 1.0
        for _ in range(3):
            term = self.u * gain
            gain *= 0.5
            self.geometric_sum += term

        v, w = np.ones(1), np.zeros(1)
        for _ in range(10):
            dv = -w * 0.1
            dw = v * 0.1
            v = v + dv
            w = w + dw
        self.position[:] = v

        self.after_property[:] = self.y * 2 + self.incremented_y
        self.after_method[:] = self.z * 2 + self.increment_z()


@pytest.mark.parametrize("compiled", [True, False])
def test_expression_reads_its_operands_before_they_change(compiled):
    make_scheduler(component := DeferredExpressions(), compiled=compiled).step()
    assert component.geometric_sum == 1.75
    assert component.position == pytest.approx(((1 + 0.1j) ** 10).real, rel=1e-14)
    assert component.after_property == 4
    assert component.after_method == 4
