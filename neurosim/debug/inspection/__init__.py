"""Reading, explaining and comparing the values of a paused simulation."""
