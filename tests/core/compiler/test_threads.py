import os
import threading

import numpy as np
import pytest
import scipy.sparse
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from neurosim.core.compiler import choose_chunk_count, get_chunk_bounds, thread_count
from neurosim.core.numerics.matvec import csr_matvecs


def count_visit(index, visits):
    visits[index] += 1


@ns.kernel
def visit_all(chunk_count, visits):
    ns.spread(count_visit, chunk_count, visits)


def visit_row(index, table):
    ns.spread(count_visit, table.shape[1], table[index])


@ns.kernel
def visit_table(table):
    ns.spread(visit_row, len(table), table)


@given(st.integers(-1, 300), st.integers(1, 9))
def test_every_chunk_runs_exactly_once(chunk_count, threads):
    visits = np.zeros(300, int)
    with ns.threads(threads):
        visit_all(chunk_count, visits)
    assert visits.tolist() == [int(i < chunk_count) for i in range(300)]


def test_spread_can_be_nested():
    table = np.zeros((7, 5), int)
    with ns.threads(3):
        visit_table(table)
    assert (table == 1).all()


def wait_at_barrier(index, arrived, passed):
    arrived[index] = 1
    for _ in range(20_000_000):
        if arrived.copy().all():  # The allocation keeps the read inside the loop.
            passed[index] = True
            return


@ns.kernel
def run_barrier(chunk_count):
    passed = np.zeros(chunk_count, np.bool_)
    ns.spread(wait_at_barrier, chunk_count, np.zeros(chunk_count, np.int64), passed)
    return passed


def test_chunks_run_concurrently():
    with ns.threads(3):
        assert run_barrier(3).all()


@pytest.mark.parametrize("threads", [1, 4])
def test_an_error_in_a_chunk_propagates_and_the_pool_remains_usable(threads):
    with ns.threads(threads):
        with pytest.raises(IndexError):
            visit_all(50, np.zeros(40, int))
        assert run_barrier(threads).all()


def test_python_threads_can_call_spread_concurrently():
    visits = np.zeros((4, 64), int)

    def visit_repeatedly(row):
        for _ in range(300):
            visit_all(64, row)

    with ns.threads(2):
        callers = [threading.Thread(target=visit_repeatedly, args=[row]) for row in visits]
        for caller in callers:
            caller.start()
        for caller in callers:
            caller.join()
    assert (visits == 300).all()


def square_row(index, rows):
    rows.x[index] = rows.u[index] ** 2


class Squares(ns.Component):
    u: ns.Input
    x: ns.Output

    def __init__(self, u):
        self.u, self.x = u, np.zeros_like(u)

    def step(self):
        ns.spread(square_row, len(self.u), self)


@pytest.mark.parametrize("compiled", [True, False])
def test_a_step_can_spread_over_its_own_fields(compiled):
    net, u = ns.Network(), np.arange(12.0).reshape(4, 3)
    squares = net.add("squares", Squares(u))
    with ns.threads(2):
        ns.Scheduler(net, compiled=compiled).step()
    assert (squares.x == u**2).all()


def test_a_function_that_returns_a_value_is_rejected():
    def double_index(index):
        return 2 * index

    with pytest.raises(ns.CompileError, match="return nothing"):
        ns.kernel(lambda: ns.spread(double_index, 2))()


def test_the_wrong_number_of_arguments_is_rejected():
    with pytest.raises(ns.CompileError, match=r"the index and 0 more for \(index, visits\)"):
        ns.kernel(lambda: ns.spread(count_visit, 2))()


def test_a_non_integer_number_of_parts_is_rejected():
    with pytest.raises(ns.CompileError, match="an integer for parts, not float64"):
        ns.kernel(lambda visits: ns.spread(count_visit, 2.0, visits))(np.zeros(2))


def test_a_view_stored_in_a_list_by_a_chunk_references_its_array():
    def store_row(index, table, rows):
        rows[index] = table[index]

    @ns.kernel
    def store_rows():
        rows = [np.zeros(1), np.zeros(1)]
        ns.spread(store_row, 2, np.ones((2, 1000)), rows)
        return np.full((2, 1000), 7.0), rows[1].sum()  # The new array would reuse the memory of a freed one.

    assert store_rows()[1] == 1000


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_cached_code_spreads_in_a_forked_child_and_while_memory_is_traced(run_script):
    script = """
        import os, tracemalloc, numpy as np, neurosim as ns
        from neurosim.core.compiler import statistics

        def fill_sum(index, sums):
            sums[index] = np.ones(100_000).sum()

        @ns.kernel
        def compute_total():
            sums = np.zeros(50)
            ns.spread(fill_sum, 50, sums)
            return sums.sum()

        compute_total()
        if not os.fork():
            tracemalloc.start()
            os._exit(int(compute_total() != 5e6))
        print(os.wait()[1], statistics["compiled"])
    """
    run_script(script, NUMBA_NUM_THREADS="3")
    assert run_script(script, NUMBA_NUM_THREADS="3") == "0 0"


def test_limits_nest_and_apply_to_compiled_code_and_blas():
    def get_limits():
        blas = {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}
        return thread_count(), compiled_count(), blas

    compiled_count = ns.kernel(lambda: thread_count())
    before = get_limits()
    with ns.threads(2):
        with ns.threads(1):
            assert get_limits() == (1, 1, {1})
        assert get_limits() == (2, 2, {2})
    assert get_limits() == before


@given(st.integers(0, 10**9), st.floats(0, 1e9))
def test_chunks_partition_the_items(count, cost):
    chunk_count = choose_chunk_count(count, cost)
    starts, stops = zip(*(get_chunk_bounds(index, chunk_count, count) for index in range(chunk_count)), strict=True)
    assert (0, *stops) == (*starts, count)
    assert 1 <= chunk_count <= max(count, 1)


class TanhCell(ns.Component):
    u: ns.Input
    x: ns.Output

    def __init__(self, x):
        self.u, self.x = np.zeros_like(x), x

    def step(self):
        self.x += 0.5 * (np.tanh(self.u) - self.x)


@pytest.mark.parametrize(
    ("shape", "density", "dtype"),
    [((601,), 1, "d"), ((2, 601), 1, "d"), ((600_001,), 4e-6, "d"), ((301, 1003), 0.01, "f"), ((5, 37), 0.2, "d")],
)
def test_a_large_network_matches_numpy_on_any_number_of_threads(shape, density, dtype):
    rng, n = np.random.default_rng(0), shape[-1]
    start = rng.normal(size=shape).astype(dtype)
    weights = scipy.sparse.random_array((n, n), density=density, dtype=dtype, rng=rng) / max(1, n * density)
    weights, traces = weights.toarray() if density == 1 else weights.tocsr(), []
    for threads in 1, 3:
        net = ns.Network()
        net.add("a", TanhCell(start))
        net.connect("a", "a", -0.25, delay=1)
        net.connect("a", "a", weights, delay=1)
        with ns.threads(threads):
            traces.append(ns.Scheduler(net).run(2, record="a.x")["a.x"].values)
    assert (traces[0] == traces[1]).all()
    x = start
    for row in traces[0]:
        x = x + 0.5 * (np.tanh((weights @ x.T).T - 0.25 * x) - x)
        np.testing.assert_allclose(row, x, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("index", [0, 2**17, 600_000])
def test_a_nan_anywhere_in_a_long_field_is_found(index):
    net = ns.Network()
    net.add("a", TanhCell(np.zeros(600_001))).x[index] = np.nan
    with ns.threads(2), pytest.raises(ns.NonFiniteError) as caught:
        ns.Scheduler(net).step()
    assert caught.value.index == (index,)


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 40), st.booleans(), st.sampled_from("fd"))
def test_a_sparse_matrix_multiplies_a_batch_of_any_shape(batch, rows, columns, add, dtype):
    rng = np.random.default_rng(0)
    matrix = scipy.sparse.random_array((rows, columns), density=0.3, dtype=dtype, rng=rng).tocsr()
    x, y = rng.random((batch, columns), dtype), rng.random((batch + 1, rows), dtype)
    expected = np.vstack([x @ matrix.T + add * y[:-1], y[-1]])
    csr_matvecs(matrix.indptr, matrix.indices, matrix.data, x, y[:-1], add)
    np.testing.assert_allclose(y, expected, rtol=1e-5)
