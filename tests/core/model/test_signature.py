import inspect

import neurosim as ns


def test_help_shows_the_constructor_of_a_component():
    class Cell(ns.Component):
        def __init__(self, size, *, rate=0.1) -> None:
            self.rate = rate

    class Subclass(Cell):
        pass

    assert str(inspect.signature(Cell)) == str(inspect.signature(Subclass)) == "(size, *, rate=0.1)"
