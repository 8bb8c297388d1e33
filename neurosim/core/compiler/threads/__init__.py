"""The thread pool and the parallel loop."""
