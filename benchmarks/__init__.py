"""Compares neurosim with its peers. Each module with ``measure_rows()`` is an area of ``python -m benchmarks``."""
