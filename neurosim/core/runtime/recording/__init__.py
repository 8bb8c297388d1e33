"""Recording fields during a run, in memory or in a Zarr store."""
