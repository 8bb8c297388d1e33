"""Records the history of a simulation, and moves the simulation to any position in it."""
