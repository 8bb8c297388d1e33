"""Generated steps leave the same state, and raise the same errors, compiled and interpreted."""

import warnings

import numpy as np
from hypothesis import assume, event, given, note, settings

import neurosim as ns
from neurosim.core.compiler.arithmetic.integers import OVERFLOW_MESSAGE
from tests.components import make_scheduler
from tests.core.compiler.programs import generate_programs, make_fields

TICK_COUNT = 3


def run_program(program_class, *, compiled):
    """The component after the run, and the error that ended the run, if any."""
    component = program_class(make_fields())
    scheduler = make_scheduler(component, compiled=compiled)
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            scheduler.run(TICK_COUNT)
    except (ArithmeticError, ValueError, TypeError) as error:
        return component, error
    return component, None


def assert_modes_agree(source):
    namespace = {"__name__": "generated"}
    exec(source, namespace)
    expected, expected_error = run_program(namespace["Program"], compiled=False)
    assume(not isinstance(expected_error, TypeError))  # On some path a variable has a type that Python rejects.
    actual, actual_error = run_program(namespace["Program"], compiled=True)
    assume(OVERFLOW_MESSAGE not in str(actual_error))  # The documented limit of Python's integers.
    event(f"outcome: {'error' if expected_error else 'result'}")
    assert not isinstance(actual_error, ns.CompileError), actual_error
    assert (actual_error is None) == (expected_error is None), (actual_error, expected_error)
    for name in make_fields():
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), err_msg=name, strict=True)


@settings(max_examples=max(12, settings().max_examples // 2))
@given(generate_programs())
def test_generated_step_matches_interpreted_mode(source):
    note(source)
    assert_modes_agree(source)
