"""The results of a scenario, and the writers of their files."""
