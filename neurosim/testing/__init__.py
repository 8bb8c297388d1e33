"""Tools for testing components: `check_component`, and Hypothesis strategies in `neurosim.testing.strategies`."""

from neurosim.testing.contract import check_component
from neurosim.testing.harness import BrokenLaw

__all__ = ["BrokenLaw", "check_component"]
