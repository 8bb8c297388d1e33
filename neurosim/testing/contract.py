"""The contract that lets runs be split, saved, rewound and debugged. Each clause of it is called a law."""

import random
import tempfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.io.checkpoint import load
from neurosim.core.model.annotations import Role
from neurosim.core.model.component import get_port_names, get_raw_fields, iter_subcomponents
from neurosim.core.runtime.run import Run
from neurosim.core.runtime.scheduler import Scheduler
from neurosim.core.runtime.state.comparison import Difference, are_equal, find_mismatches, iter_leaves
from neurosim.core.runtime.state.snapshot import Snapshot
from neurosim.core.util.errors import BadValueError, NeurosimError, StateError
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import lookup_option, spawn_generator, validate_float, validate_int
from neurosim.layers import check_gradients
from neurosim.testing.harness import BrokenLaw, ComponentHarness, Factory, assert_snapshots_equal

_HIDDEN_STATE_HINT = "Does it keep state outside its fields?"


def check_component(
    factory: Factory,
    *,
    inputs: Mapping[str, ArrayLike | None] | None = None,
    ticks: int | None = None,
    tolerance: float | None = None,
    skip: Collection[str] = (),
    rng: Seed = 0,
) -> None:
    """Raise `BrokenLaw`, an ``AssertionError``, unless a component obeys every law.

    The laws are "determinism", "inputs" (a tick leaves them unchanged), "splitting", "snapshot", "checkpoint",
    "compiled" (plain Python agrees) and, for a class with ``backward``, "gradients", by `layers.check_gradients`.

    Parameters
    ----------
    factory
        Returns a new component at each call, with a fixed seed. For a component that depends on others it may
        return a network, and the keys of `inputs` are then full paths.
    inputs
        Maps an input's name to an array of shape (ticks, *port shape), or to None for no external input. The other
        unconnected inputs get random rows: standard normal for floats, and 0 or 1 for other dtypes. A scalar integer,
        such as a count, keeps its value.
    ticks
        By default as many as `inputs` has rows, or 12.
    tolerance
        Relative and absolute, for compiled against interpreted code after one tick.
        By default 1e-9, or 1e-4 if a field is float32.
    skip
        The names of the laws to omit.
    rng
        The seed of the random inputs.
    """
    harness = ComponentHarness(
        factory, inputs or {}, None if ticks is None else validate_int("ticks", ticks, 2), spawn_generator(rng)
    )
    checked_tolerance = None if tolerance is None else validate_float("tolerance", tolerance, 0)
    laws: dict[str, Callable[[], None]] = {
        "determinism": lambda: _check_determinism(harness),
        "inputs": lambda: _check_inputs_unchanged(harness),
        "splitting": lambda: _check_splitting(harness),
        "snapshot": lambda: _check_snapshot(harness),
        "checkpoint": lambda: _check_checkpoint(harness),
        "compiled": lambda: _check_compiled(harness, checked_tolerance),
        "gradients": lambda: _check_gradients(harness),
    }
    skipped = [lookup_option("skip", law, laws) for law in ([skip] if isinstance(skip, str) else skip)]
    try:
        harness.create_scheduler().snapshot()
        for check in laws.values():
            if check not in skipped:
                check()
    except StateError as error:
        raise BrokenLaw("snapshot", str(error)) from None


def _get_global_generator_states() -> object:
    return np.random.get_state(), random.getstate()  # noqa: NPY002


def _check_determinism(harness: ComponentHarness) -> None:
    first, second = harness.create_scheduler(), harness.create_scheduler()
    assert_snapshots_equal(
        "determinism", first.snapshot(), second.snapshot(), "two new components differ. Give rng= a seed."
    )
    for tick in range(1, harness.ticks + 1):
        generator_states = _get_global_generator_states()
        first_state = harness.run(first, tick)
        if not are_equal(generator_states, _get_global_generator_states()):
            raise BrokenLaw("determinism", "a step drew from a global generator. Keep a numpy Generator in a field.")
        assert_snapshots_equal(
            "determinism", first_state, harness.run(second, tick), f"two equal runs differ. {_HIDDEN_STATE_HINT}"
        )


def _capture_next_stage_inputs(sim: Scheduler) -> dict[str, Array]:
    """The inputs of the next stage's method. Connections are summed within the stage, so this is a dry run."""
    node, state, inputs = sim.next_stage.node, sim.snapshot(), dict[str, Array]()

    def capture_inputs(_: object) -> None:
        component = sim.network[node]
        inputs.update({port: get_raw_fields(component)[port].copy() for port in get_port_names(component, Role.INPUT)})

    Run(sim.engine).step_stage(capture_inputs)
    sim.restore(state)
    return inputs


def _check_inputs_unchanged(harness: ComponentHarness) -> None:
    sim = harness.create_scheduler()
    for tick in range(harness.ticks):
        harness.write_current_inputs(sim)
        while sim.tick == tick:
            inputs = _capture_next_stage_inputs(sim) if sim.next_stage.node else {}
            stage = sim.step_stage()
            for port, before in inputs.items():
                after = get_raw_fields(sim.network[stage.node])[port]
                if after.shape != before.shape or find_mismatches(before, after).any():
                    index = (
                        tuple(np.argwhere(find_mismatches(before, after))[0]) if after.shape == before.shape else None
                    )
                    change = Difference(stage.node, port, before, after, index).format_line("became")
                    raise BrokenLaw("inputs", f"the {stage.phase} from tick {tick} changed an input.\n  {change}")


def _check_splitting(harness: ComponentHarness) -> None:
    unsplit_state, sim = harness.run(harness.create_scheduler()), harness.create_scheduler()
    for stop in [*sorted(harness.rng.integers(0, harness.ticks, 3)), harness.ticks]:
        for name in sim.network:
            sim.network[name].prepare()  # As any edit of the network would.
        split_state = harness.run(sim, int(stop))
    assert_snapshots_equal(
        "splitting",
        unsplit_state,
        split_state,
        f"a run in segments, with prepare() between them, differs. {_HIDDEN_STATE_HINT}",
    )


def _check_snapshot(harness: ComponentHarness) -> None:
    sim = harness.create_scheduler()
    middle_state, final_state = harness.run(sim, harness.ticks // 2), harness.run(sim)
    for description, target in ("the same", sim), ("a new", harness.create_scheduler()):
        target.restore(middle_state)
        message = f"the run diverges after a snapshot is restored into {description} component. {_HIDDEN_STATE_HINT}"
        assert_snapshots_equal("snapshot", final_state, harness.run(target), message)
    sim.reset()
    assert_snapshots_equal(
        "snapshot", final_state, harness.run(sim), f"the run differs after Scheduler.reset(). {_HIDDEN_STATE_HINT}"
    )


def _check_checkpoint(harness: ComponentHarness) -> None:
    sim = harness.create_scheduler()
    states = harness.run(sim, harness.ticks // 2).states
    # Lambdas and local classes can't be imported, so a user would pass them as using= too.
    definitions = {
        f"{name}.{path}": v for name, state in states.items() for path, v in iter_leaves(state) if callable(v)
    }
    classes = {type(member) for state in states.values() for _, member in iter_subcomponents(state.component)}
    definitions |= {f"{cls.__module__}.{cls.__qualname__}": cls for cls in classes}
    with tempfile.TemporaryDirectory() as directory:
        try:
            sim.save(path := Path(directory) / "checkpoint.npz")
            loaded = load(path, using=definitions)
        except NeurosimError as error:
            raise BrokenLaw("checkpoint", str(error)) from None
    assert_snapshots_equal(
        "checkpoint", harness.run(sim), harness.run(loaded), f"a loaded run diverges. {_HIDDEN_STATE_HINT}"
    )


def _get_default_tolerance(snapshot: Snapshot) -> float:
    dtypes = {getattr(value, "dtype", None) for state in snapshot.states.values() for _, value in iter_leaves(state)}
    return 1e-4 if dtypes & {np.dtype(np.float32), np.dtype(np.complex64)} else 1e-9


def _check_compiled(harness: ComponentHarness, tolerance: float | None) -> None:
    """Each tick starts from one state in both modes, so that chaotic dynamics can't amplify rounding errors."""
    compiled_sim, interpreted_sim = harness.create_scheduler(), harness.create_scheduler(compiled=False)
    state = compiled_sim.snapshot()
    tolerance = _get_default_tolerance(state) if tolerance is None else tolerance
    for tick in range(1, harness.ticks + 1):
        interpreted_sim.restore(state)
        state = harness.run(compiled_sim, tick)
        assert_snapshots_equal(
            "compiled", state, harness.run(interpreted_sim, tick), "compiled code and plain Python disagree.", tolerance
        )


def _check_gradients(harness: ComponentHarness) -> None:
    sim = harness.create_scheduler()
    if any(hasattr(sim.network[name], "backward") for name in sim.network):
        harness.run(sim, harness.ticks // 2)
        harness.write_current_inputs(sim)
        try:
            check_gradients(sim.network, rng=harness.rng)
        except BadValueError as error:
            raise BrokenLaw("gradients", str(error)) from None
