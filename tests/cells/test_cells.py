import numpy as np
import pytest
import scipy.special

import neurosim as ns
from neurosim.cells import ConstantSource, Function, LIFCells, NoiseSource, PoissonSource, RateCells, SequenceSource
from tests.components import get_flat_values, make_network, make_scheduler


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("activation", "f"),
    [("tanh", np.tanh), ("logistic", scipy.special.expit), ("relu", lambda h: h * (h > 0)), (np.sin, np.sin)],
)
def test_rate_cells_converge_geometrically_to_their_drive(activation, f, dtype):
    cells = RateCells((2, 3), rate=[0.1, 0.5, 1], bias=0.25, activation=activation, dtype=dtype)
    cells.u = drive = np.linspace(-2, 2, 6).reshape(2, 3)
    make_scheduler(cells).run(5)
    assert cells.x.dtype == dtype
    np.testing.assert_allclose(
        cells.x, f(drive + 0.25) * (1 - np.array([0.9, 0.5, 0]) ** 5), rtol=30 * np.finfo(dtype).eps
    )


@pytest.mark.parametrize(
    "make_component",
    [
        lambda: RateCells(0),
        lambda: RateCells(2, rate=5),
        lambda: RateCells(2, bias=[1, 2, 3]),
        lambda: RateCells(2, activation="tahn"),
        lambda: RateCells(2, dtype=int),
        lambda: SequenceSource([]),
        lambda: SequenceSource([[1], [1, 2]]),
        lambda: SequenceSource([1], after="loop"),
        lambda: NoiseSource(std=-1),
        lambda: NoiseSource(rng="seed"),
        lambda: ConstantSource(np.nan),
        lambda: Function(3),
    ],
)
def test_invalid_arguments_are_rejected(make_component):
    with pytest.raises(ns.NeurosimError):
        make_component()


@pytest.mark.parametrize(
    ("after", "expected"), [("repeat", [1, 2, 1, 2]), ("hold", [1, 2, 2, 2]), ("zero", [1, 2, 0, 0])]
)
def test_after_selects_the_output_after_the_last_row(after, expected):
    values = np.uint8([1, 2])
    source = SequenceSource(values, after=after)
    values[:] = 9
    trace = make_scheduler(source).run(4, record="a.x")
    assert (get_flat_values(trace, "a.x"), trace["a.x"].dtype) == (expected, np.uint8)


@pytest.mark.parametrize(("distribution", "kurtosis"), [("normal", 3), ("uniform", 1.8)])
def test_noise_has_its_moments_and_is_the_same_in_both_modes(distribution, kurtosis):
    compiled_values, interpreted_values = (
        make_scheduler(NoiseSource(100, mean=2, std=3, distribution=distribution, rng=0), compiled=mode)
        .run(200, record="a.x")["a.x"]
        .values
        for mode in (True, False)
    )
    np.testing.assert_array_equal(compiled_values, interpreted_values)
    standardised = (compiled_values - 2) / 3
    np.testing.assert_allclose(
        [standardised.mean(), standardised.var(), (standardised**4).mean()], [0, 1, kurtosis], atol=0.15
    )


def test_a_function_may_be_any_python_with_another_output_size():
    trace = make_scheduler(Function(lambda u: sorted(u)[1], 3, 1)).run(
        inputs={"a.u": [[3, 1, 2], [9, 7, 5]]}, record="a.x"
    )
    assert get_flat_values(trace, "a.x") == [2, 7]


@pytest.mark.parametrize(
    ("function", "message"), [(np.sum, r"shape \(\)"), (print, "returned None"), (lambda u: u * 1j, "can't hold")]
)
def test_a_function_result_of_the_wrong_shape_or_dtype_is_rejected(function, message):
    with pytest.raises(ns.NeurosimError, match=message):
        make_scheduler(Function(function, 3)).step()


@pytest.mark.parametrize(("cls", "port"), [(LIFCells, "drive"), (PoissonSource, "rate")])
def test_a_constructors_value_for_an_input_is_never_dropped(cls, port):
    def connect_source(component):
        net = make_network(source=ConstantSource(5.0), a=component)
        net.connect("source", f"a.{port}")
        return net

    with pytest.raises(ns.NeurosimError, match=f"a was created with {port}=10, .* would replace"):
        ns.Scheduler(net := connect_source(cls(**{port: 10})))
    setattr(net["a"], port, 0)
    for network in connect_source(cls()), net:
        ns.Scheduler(network).step()
        ns.Scheduler(network).step()
        assert getattr(network["a"], port).tolist() == [5]
