"""Checkpoints and their migrations."""
