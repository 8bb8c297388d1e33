"""The summary of one scenario's run that ``neurosim run all`` prints and indexes."""

import dataclasses
from collections.abc import Sequence

from neurosim.lab.reports.report import Claim


@dataclasses.dataclass
class ScenarioResult:
    """Unlike a `Report`, it holds no figures or tables, so it is cheap to return from a worker process.

    Attributes
    ----------
    figure_name
        The name of the report's first figure, or "" if it has none.
    error, error_details
        The message of the exception that stopped the scenario, and its formatted form. Both are "" if it finished.
    captured_output
        Its standard output and standard error, if it ran in a worker process.
    """

    name: str
    summary: str = ""
    claims: Sequence[Claim] = ()
    figure_name: str = ""
    error: str = ""
    error_details: str = ""
    captured_output: str = ""

    @property
    def holds(self) -> bool:
        return not self.error and all(claim.holds for claim in self.claims)
