"""The passes that are added to numba's pipeline."""
