"""File formats and simulators of particular data sets."""
