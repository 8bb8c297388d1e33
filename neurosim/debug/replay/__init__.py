"""Writes a recorded run as a single HTML file, which plays offline."""
