"""Numerics that the engine and several families share."""
