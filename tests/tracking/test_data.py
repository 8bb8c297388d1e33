"""The TrackML reader, on small files in the challenge's format, and the simulator's geometry."""

import gzip

import numpy as np
import pandas as pd
import pytest

import neurosim as ns
from neurosim.data.datasets.detector import BENDING, simulate_event
from neurosim.data.datasets.trackml import read_event

LARGE_ID = 671044522095935489
FILES = {
    "hits": "hit_id,x,y,z,volume_id,layer_id,module_id\n1,32,0,5,8,2,1\n2,0,50,600,9,2,1\n3,260,0,0,13,2,1\n",
    "cells": "hit_id,ch0,ch1,value\n2,7,7,0.3\n1,4,9,0.25\n1,5,11,0.5\n3,1,1,1\n",
    "truth": f"hit_id,particle_id,weight\n3,{LARGE_ID - 1},0\n2,0,0\n1,{LARGE_ID},0\n",
    "particles": f"particle_id,px,py,pz\n{LARGE_ID - 1},1,0,0\n{LARGE_ID},3,4,5\n",
}


def write_event_files(directory, suffix="csv", **changes):
    for part, text in (FILES | changes).items():
        if text is not None:
            path = directory / f"event000000007-{part}.{suffix}"
            path.write_bytes(gzip.compress(text.encode()) if suffix.endswith("gz") else text.encode())
    return directory


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "CSV"])
def test_the_challenge_files_are_joined_with_exact_ids(tmp_path, suffix):
    hits = read_event(write_event_files(tmp_path, suffix), 7)
    assert hits["particle_id"].tolist() == [LARGE_ID, 0]
    assert hits[["nu", "nv", "n_cells", "charge", "pt"]].to_numpy().tolist() == [[2, 3, 2, 0.75, 5], [1, 1, 1, 0.3, 0]]
    assert hits["eta"].tolist() == pytest.approx([np.arcsinh(1), 0])
    for name in "event000000007", f"event000000007-cells.{suffix}":
        pd.testing.assert_frame_equal(read_event(tmp_path / name), hits)
    assert read_event(tmp_path, 7, volumes=[13])["particle_id"].tolist() == [LARGE_ID - 1]
    hits.to_csv(tmp_path / f"event000000008-pixel.{suffix}", index=False)
    pd.testing.assert_frame_equal(read_event(tmp_path, 8), hits)


def test_truth_is_optional_but_must_be_complete(tmp_path):
    hits = read_event(write_event_files(tmp_path, truth=None, particles=None), 7)
    assert "particle_id" not in hits
    hits.assign(particle_id=1).to_csv(tmp_path / "table.csv")
    with pytest.raises(ValueError, match=r"table\.csv: it has no column 'pt'"):
        read_event(tmp_path / "table.csv")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hits": None}, r"no file .*event000000007-hits\.csv"),
        ({"cells": None}, r"no file .*event000000007-cells\.csv"),
        ({"particles": None}, r"no file .*event000000007-particles\.csv"),
        ({"cells": "hit_id,ch0,value\n1,1,1\n"}, r"cells\.csv: it has no column 'ch1'"),
        ({"truth": "hit_id,particle_id\n1,0\n"}, r"truth\.csv: it has no row for the hit_id 2"),
        ({"particles": "particle_id,px,py,pz\n5,1,1,1\n"}, f"no row for the particle_id {LARGE_ID}"),
        ({"hits": FILES["hits"] + "1,33,0,5,8,2,1\n"}, "line 5 repeats the hit_id 1"),
    ],
)
def test_missing_files_columns_and_rows_are_reported(tmp_path, changes, message):
    with pytest.raises(ns.NeurosimError, match=message):
        read_event(write_event_files(tmp_path, **changes), 7)


@pytest.mark.parametrize(("number", "count", "noise"), [(1, 2783, 0.0546), (21000, 66114, 0.0569)])
def test_real_events_have_the_expected_hit_and_noise_counts(data_directory, number, count, noise):
    hits = read_event(data_directory / "trackml", number)
    assert len(hits) == count
    assert (hits["particle_id"] == 0).mean() == pytest.approx(noise, abs=1e-4)


def test_without_blur_each_particle_follows_a_helix_from_the_beam_line():
    hits = simulate_event(300, noise=0, blur=0, rng=0)
    r, diameter = np.hypot(hits["x"], hits["y"]), 2 * hits["pt"] / BENDING
    azimuth_change, direction = np.arcsin(r / diameter), np.arctan2(hits["y"], hits["x"])
    vertex = hits["z"] - diameter * azimuth_change * np.sinh(hits["eta"])
    assert vertex.groupby(hits["particle_id"]).std().max() < 1e-6
    deviations = [np.sin(direction + sign * azimuth_change).groupby(hits["particle_id"]).std() for sign in (-1, 1)]
    assert np.minimum(*deviations).max() < 1e-9


def test_a_simulated_event_is_reproducible_and_has_the_requested_noise_fraction():
    hits = simulate_event(500, noise=0.2, rng=3)
    pd.testing.assert_frame_equal(hits, simulate_event(500, noise=0.2, rng=3))
    assert (hits["particle_id"] == 0).mean() == pytest.approx(0.2, abs=1e-3)
    assert hits.groupby(["volume_id", "layer_id"]).ngroups == 18
