"""The numba types of frames, modules and elementwise functions."""
