import dataclasses

import numpy as np
import pytest
from neurosim.scenarios import together

import neurosim as ns
from neurosim import lab

SHORT_CONFIG = together.Config(showings=30)


def record_predictions(sim, ticks):
    return sim.run(ticks, record="readout.x")["readout.x"].values


def test_every_component_adds_accuracy():
    report = lab.Scenario(together).measure(together.Config(seed=3))
    assert report.holds and len(report.claims) == 4


def test_a_prediction_uses_neither_the_image_nor_the_label_that_it_predicts():
    stream = together.make_stream(SHORT_CONFIG)
    labels, images = stream.labels.copy(), stream.images.copy()
    labels[100] = (labels[100] + 1) % 10
    images[100] = stream.clean[labels[100]].ravel()
    changed = dataclasses.replace(stream, labels=labels, images=images)
    a, b = (record_predictions(ns.Scheduler(together.build_variant(s, 0)), 102) for s in (stream, changed))
    assert (a != b).any(axis=1).nonzero()[0].tolist() == [101]


def test_the_graph_continues_from_a_checkpoint(tmp_path):
    sim = ns.Scheduler(together.build(SHORT_CONFIG))
    sim.run(101)
    sim.save(tmp_path / "together.npz")
    np.testing.assert_array_equal(
        record_predictions(ns.load(tmp_path / "together.npz"), 200), record_predictions(sim, 200)
    )


@pytest.mark.parametrize("setting", [{"noise": 0.7}, {"showings": 0}])
def test_a_setting_out_of_range_is_rejected_by_name(setting):
    with pytest.raises(ValueError, match=f"--{next(iter(setting))}"):
        together.build(together.Config(**setting))
