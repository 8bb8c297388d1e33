"""The time-travel debugger, its terminal prompt, and the replay page."""

from neurosim.debug.breakpoints.breakpoint_types import Breakpoint, Stop
from neurosim.debug.debugger import Debugger
from neurosim.debug.inspection.divergence import Divergence
from neurosim.debug.inspection.provenance import Origin
from neurosim.debug.replay.page import write_replay

__all__ = ["Breakpoint", "Debugger", "Divergence", "Origin", "Stop", "write_replay"]
