"""Runs a function over a grid of parameters, on this machine's cores or on a cluster."""

from neurosim.lab.sweeps.runner import read_store, sweep

__all__ = ["read_store", "sweep"]
