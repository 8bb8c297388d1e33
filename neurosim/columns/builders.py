"""Builds the standard network of this family's components."""

from neurosim.columns.classifier import NearestNeighbour
from neurosim.columns.memory import TemporalMemory
from neurosim.columns.sequence_source import SequencePlayer
from neurosim.columns.union import UnionPooler
from neurosim.core.graph.network import Network


def union_network(
    player: SequencePlayer, memory: TemporalMemory, pooler: UnionPooler, classifier: NearestNeighbour | None = None
) -> Network:
    """Connect player → memory → pooler (→ classifier), under those names, with a reset before each sequence.

    Parameters
    ----------
    player
        Its patterns have `memory.columns` bits.
    memory
        The temporal memory.
    pooler
        It has an input for each cell of `memory`.
    classifier
        If given, it reads the union, and gets the index of the sequence as its target.
    """
    net = Network()
    net.add("player", player)
    net.add("memory", memory)
    net.add("pooler", pooler)
    net.connect("player", "memory")
    net.connect("memory.active_cells", "pooler.active_cells")
    net.connect("memory.predicted_active_cells", "pooler.predicted_active_cells")
    net.connect("player.first", "memory.reset")
    net.connect("player.first", "pooler.reset")
    if classifier is not None:
        net.add("classifier", classifier)
        net.connect("pooler", "classifier")
        net.connect("player.target", "classifier.target")
    return net
