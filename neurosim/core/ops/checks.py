"""The base class of ops that validate state and raise to abort a tick."""

from neurosim.core.model.component import Component


class Check(Component):
    def explain_failure(self, error: BaseException) -> BaseException:
        """Convert the `error` that ``run`` raised into one with names and values, which compiled code can't format."""
        raise NotImplementedError
