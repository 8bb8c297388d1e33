"""Scenarios: scripts that run an experiment, check claims about it, and write a report."""

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.progress import ProgressBar
from neurosim.lab.cli import script
from neurosim.lab.reports.figures import subplots
from neurosim.lab.reports.report import Claim, Report
from neurosim.lab.scenarios.scenario import Options, Scenario
from neurosim.lab.terminal import status

__all__ = ["BadValueError", "Claim", "Options", "ProgressBar", "Report", "Scenario", "script", "status", "subplots"]
