"""Reservoir computing: fixed recurrent populations, and readouts that learn.

The scikit-learn estimators are in `neurosim.reservoirs.estimators`.
"""

from neurosim.reservoirs import topologies
from neurosim.reservoirs.esn import ESN
from neurosim.reservoirs.metrics import memory_capacity, memory_curve, nmse, nrmse, valid_prediction_time
from neurosim.reservoirs.nvar import NVAR, Monomials
from neurosim.reservoirs.online import LMS, RLS
from neurosim.reservoirs.photonic import PhotonicReservoir
from neurosim.reservoirs.plastic import PlasticReservoir
from neurosim.reservoirs.readout import Readout, RidgeReadout
from neurosim.reservoirs.reservoir import Reservoir
from neurosim.reservoirs.ridge import Ridge, Solution
from neurosim.reservoirs.spectrum import spectral_radius

__all__ = [
    "ESN",
    "LMS",
    "NVAR",
    "RLS",
    "Monomials",
    "PhotonicReservoir",
    "PlasticReservoir",
    "Readout",
    "Reservoir",
    "Ridge",
    "RidgeReadout",
    "Solution",
    "memory_capacity",
    "memory_curve",
    "nmse",
    "nrmse",
    "spectral_radius",
    "topologies",
    "valid_prediction_time",
]
