"""Readers and generators of data. Each type of data has its own module."""
