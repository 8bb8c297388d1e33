import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray
from matplotlib.figure import Figure
from PIL import Image

import neurosim as ns
from neurosim import plot
from neurosim.cells import ConstantSource
from neurosim.plot.series import Series, get_image_shape

rng = np.random.default_rng(0)


@pytest.fixture
def ax():
    return Figure().subplots()


def make_variable(values, name="a.x", every=1):
    dims = ["tick", *(f"d{i}" for i in range(values.ndim - 1))]
    return xarray.DataArray(values, {"tick": every * np.arange(1, len(values) + 1)}, dims, name)


def test_lines_use_trace_ticks_and_report_subsampling(ax):
    values = rng.normal(size=(5, 40))
    assert plot.line(make_variable(values, every=10), ax) is ax
    assert ax.lines[0].get_xdata().tolist() == [10, 20, 30, 40, 50]
    assert (ax.lines[-1].get_ydata() == values[:, -1]).all()
    assert "12 of 40" in ax.get_xlabel()


def test_a_pooled_heatmap_keeps_a_single_spike(ax):
    values = np.zeros((100_000, 3))
    values[54_321, 1] = -7
    plot.heatmap(values, ax)
    assert ax.collections[0].get_array().min() == -7
    assert ax.collections[0].get_clim() == (-7, 7)
    assert "pooled" in ax.get_xlabel()


def test_a_raster_marks_the_active_elements(ax):
    plot.raster(make_variable(np.array([[0, 1, 0], [0, 0, 0], [1, 0, 1]], bool)), ax)
    assert ax.collections[0].get_offsets().tolist() == [[1, 1], [3, 0], [3, 2]]


def test_an_image_shows_one_tick_or_a_strip(ax):
    data = make_variable(np.arange(48.0).reshape(3, 16))
    assert (plot.image(data, ax, tick=2).images[-1].get_array() == np.arange(16, 32).reshape(4, 4)).all()
    assert plot.image(data.sel(tick=3), ax, shape=(2, 8)).images[-1].get_array()[1, 0] == 40
    strip = plot.image(data, ax, tick=[1, 3]).images[-1].get_array()
    assert (strip.shape, strip[0, 5]) == ((4, 9), 32)


@pytest.mark.parametrize(
    ("values", "view"),
    [
        (rng.normal(size=(9, 3)), "line"),
        (rng.normal(size=(9, 100)), "heatmap"),
        (rng.random((9, 100)) < 0.05, "raster"),
        (rng.choice([-1, 1], (9, 784)), "image"),
        (rng.normal(size=(9, 8, 6)), "image"),
    ],
)
def test_default_view_depends_on_the_values(values, view):
    assert Series.from_data(values).view == view
    plt.close(plot.show(values).figure)


def test_images_are_square_if_the_size_allows():
    shapes = [(784,), (1, 784), (5, 784), (100, 100), (12,), (3, 8, 6), ()]
    assert list(map(get_image_shape, shapes)) == [(28, 28)] * 3 + [(100, 100), (3, 4), (8, 6), (1, 1)]


@pytest.mark.parametrize("view", ["image", "line"])
def test_an_animation_has_a_frame_per_tick_and_names_stay_text(view, ax, tmp_path):
    ax.figure.set_dpi(30)
    data = make_variable(rng.normal(size=(3, 9)), name=r"$\nonsense$.x")
    plot.animate(data, ax, view=view).save(tmp_path / "run.gif", writer="pillow")
    with Image.open(tmp_path / "run.gif") as gif:
        assert gif.n_frames == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ax: plot.line(np.zeros((0, 3)), ax), "nothing to plot"),
        (lambda ax: plot.line(["a"], ax), "only numbers"),
        (lambda ax: plot.show(np.ones(3), ax, view="heat map"), "Did you mean 'heatmap'"),
        (lambda ax: plot.image(np.ones((2, 10)), ax, shape=(3, 3)), "can't be shown"),
        (lambda ax: plot.image(np.ones((2, 9)), ax, tick=5), "outside the recording"),
    ],
)
def test_invalid_input_raises_with_the_cause(call, message, ax):
    with pytest.raises(ns.NeurosimError, match=message):
        call(ax)


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("shape", [(10, 40), (10, 25), (7, 1)])
def test_a_lattice_is_drawn_at_its_labels_in_any_order_and_with_missing_nodes(ax, shape, as_text):
    expected, labels = rng.normal(size=shape), list(np.ndindex(shape))
    net = ns.Network()
    for index in rng.permutation(len(labels)):
        if labels[index] == (3, 1):
            expected[3, 1] = np.nan
        else:
            net.add(str(labels[index]), ConstantSource(expected[labels[index]]), label=labels[index])
    trace = ns.Scheduler(net).run(2, record="*.x")
    trace = trace.assign_coords(node=[str(label) for label in trace.node.values]) if as_text else trace
    np.testing.assert_array_equal(plot.image(trace["*.x"], ax).images[0].get_array().filled(np.nan), expected)
    plot.animate(trace, ax, view="image").to_jshtml()
    np.testing.assert_array_equal(ax.images[-1].get_array().filled(np.nan), expected)
