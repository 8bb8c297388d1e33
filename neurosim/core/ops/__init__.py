"""Ops: the engine's own entries in a dispatch table. They are components that are compiled in both modes.

An op does its work in ``run(self, argument)``, where `argument` is an integer from its table row. It accesses ports
through an `ArrayReferenceList`.
"""
