import numpy as np
from neurosim.scenarios import hopfield

from neurosim import lab


def test_the_crossing_ignores_noise_far_from_it():
    assert hopfield.find_half_crossing([0, 1, 2, 3, 4, 5], [0.9, 1, 0.75, 0.25, 0, 0.1]) == 2.5


def test_the_claims_hold_and_user_patterns_are_reported(tmp_path):
    np.savetxt(tmp_path / "mine.txt", [[1, 1, 1, 1, 1], [1, 1, 1, 1, 0], [1, 1, 1, 0, 1]])
    report = lab.Scenario(hopfield).measure(hopfield.Config(seed=3, patterns=tmp_path / "mine.txt"))
    assert report.holds and report.metrics["own_patterns_stable"] == 1
    assert any("these are not: 2, 3." in block.text for block in report.blocks)
