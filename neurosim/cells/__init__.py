"""Rate and spiking cells, their synapses, the sources that drive them, and a wrapper for any function."""

from neurosim.cells.connectivity import fixed_indegree
from neurosim.cells.function import Function
from neurosim.cells.lif import LIFCells
from neurosim.cells.plasticity import OjaCells, STDPSynapses
from neurosim.cells.rate import RateCells
from neurosim.cells.recorder import SpikeRecorder
from neurosim.cells.sources import ConstantSource, NoiseSource, SequenceSource
from neurosim.cells.spike_sources import PoissonSource, SpikeSource
from neurosim.cells.synapses import Synapses

__all__ = [
    "ConstantSource",
    "Function",
    "LIFCells",
    "NoiseSource",
    "OjaCells",
    "PoissonSource",
    "RateCells",
    "STDPSynapses",
    "SequenceSource",
    "SpikeRecorder",
    "SpikeSource",
    "Synapses",
    "fixed_indegree",
]
