"""`Scheduler` and the run loop."""
