"""Decomposes the value of an input into the contributions of its connections."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from neurosim.core.graph.connection import Connection
from neurosim.core.link.plan import END, Stage
from neurosim.core.model import storage
from neurosim.core.model.annotations import Role
from neurosim.core.util.errors import BadValueError, StateError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import format_subscript
from neurosim.debug.history.timeline import Timeline
from neurosim.debug.inspection.formatting import format_first_items, format_values

_MAX_LISTED_TERMS, _MAX_LISTED_PRODUCTS = 12, 3


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class InputTerm:
    """One addend of an input.

    Attributes
    ----------
    connection
        The connection, or None for a row of ``inputs``.
    source
        The source's value, as the connection read it.
    weights
        The connection's weights at that time.
    contribution
        The addend, in the input's shape; or its row, for a `Neighbours` input.
    """

    connection: Connection | None
    source: Array
    weights: Any
    contribution: Array

    def list_products(self, index: tuple[int, ...]) -> list[tuple[tuple[int, ...], Any, Any]]:
        """Return the source index, weight and source value of each product in the element `index`, largest first."""
        if np.ndim(self.weights) == 0:
            source_index = index if self.source.shape == self.contribution.shape else (0,) * self.source.ndim
            return [(source_index, self.weights, self.source[source_index])]
        *batch_index, row = index or (0,)
        weights = self.weights[[row]].toarray()[0] if storage.is_sparse(self.weights) else self.weights[row]
        values = np.atleast_1d(self.source)[tuple(batch_index)]
        magnitudes = np.abs(weights * values)
        columns = np.argsort(-magnitudes, kind="stable")
        return [((*batch_index, int(j)), weights[j], values[j]) for j in columns if magnitudes[j] != 0]

    def format_line(self, index: tuple[int, ...] | None = None) -> str:
        values = self.contribution if index is None else self.contribution[index]
        return f"{format_values(values)} from {self.connection or 'the row of inputs'}"

    def format_details(self, index: tuple[int, ...] | None) -> str:
        """Return `format_line`, followed by the source's value or, for one element, the largest products."""
        lines = [self.format_line(index)]
        if self.connection and index is None:
            lines.append(f"{self.connection.source} was {format_values(self.source)}")
        elif self.connection and index is not None:
            products = [
                f"{weight:.4g} × {self.connection.source}{format_subscript(source_index)}, which was {value:.4g}"
                for source_index, weight, value in self.list_products(index)
            ]
            lines += format_first_items(products, _MAX_LISTED_PRODUCTS, str, "and {} smaller")
        return "\n      ".join(lines)

    def __repr__(self) -> str:
        return self.format_line()


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Origin:
    """The decomposition of an input, ``value = Σ term.contribution``, as returned by `Debugger.explain`.

    Attributes
    ----------
    path : str
        The path of the input.
    tick : int
        The input was last summed in the step from this tick.
    value : ndarray
        The sum, in the shape of the input.
    terms : tuple
        One term for each connection and for a row of ``inputs``. Each has ``connection`` (None for such a row),
        ``source``, ``weights`` and ``contribution``.
    index : tuple of int or None
        The element that the repr shows, or None for all.
    listed : bool
        True for a `Neighbours` input, whose `value` has one row for each term instead of their sum.
    """

    path: str
    tick: int
    value: Array
    terms: tuple[InputTerm, ...]
    index: tuple[int, ...] | None = None
    listed: bool = False

    def __repr__(self) -> str:
        index = self.index if self.index is not None or self.value.size != 1 else (0,) * self.value.ndim
        selection: Any = ... if index is None else index
        heading = f"{self.path}{format_subscript(self.index or ())} = {format_values(self.value[selection])}"
        if not self.terms:
            return f"{heading}, which was assigned directly: it has no connection, and received no row of inputs"
        if self.listed:
            rows = [f"row {i}: {term!r}" for i, term in enumerate(self.terms) if not self.index or self.index[0] == i]
            lines = format_first_items(rows, _MAX_LISTED_TERMS, str)
        else:
            terms = sorted(self.terms, key=lambda term: -np.abs(term.contribution[selection]).max(initial=0))
            lines = format_first_items(
                terms, _MAX_LISTED_TERMS, lambda term: term.format_details(index), "and {} smaller terms"
            )
        verb = "listed" if self.listed else "summed"
        return "\n  ".join([f"{heading}, {verb} in the step from tick {self.tick}", *lines])


def _compute_terms(timeline: Timeline, path: str, shape: tuple[int, ...]) -> list[InputTerm]:
    """Return the terms that the input at `path` would have if it were summed now."""
    engine, terms = timeline.engine, []
    delay_history = engine.linked.delays.copy_history()
    for connection in engine.graph.incoming.get(path, ()):
        if connection.delay:
            source = np.array(delay_history[connection.source][connection.delay - 1])
        else:
            source = np.array(engine.linked.ports[connection.source].array)
        weights = connection.weights.copy() if np.ndim(connection.weights) else connection.weights
        if path in engine.graph.neighbour_ports:
            contribution = source.reshape(shape[1:])
        elif np.ndim(weights):
            contribution = np.reshape((weights @ source.reshape(-1, weights.shape[1]).T).T, shape)
        else:
            contribution = np.reshape(weights * source, shape)
        terms.append(InputTerm(connection, source, weights, contribution))
    if (rows := timeline.history.inputs.get_segment(engine.clock.tick).rows.get((Role.INPUT, path))) is not None:
        terms.append(InputTerm(None, rows[0].reshape(shape).copy(), 1.0, rows[0].reshape(shape).copy()))
    return terms


def explain_input(timeline: Timeline, path: str, index: Any) -> Origin:
    """Replay to just before the input was last summed, since its sources may have changed since then."""
    engine, history = timeline.engine, timeline.history
    port = engine.network.port(path, Role.INPUT)
    graph, tick = engine.graph, engine.clock.tick
    stage, every = Stage(graph.get_input_phase(path), port.node), graph.members[port.node].every
    tick = (tick if stage in engine.completed_stages else tick - 1) // every * every
    not_summed_message = f"{path} hasn't been summed since it was connected; step first"
    with timeline.preserve_position():
        if path not in graph.incoming and (Role.INPUT, path) not in history.inputs.get_segment(tick).rows:
            return _select_element(Origin(path, tick, port.array.copy(), ()), index)
        if tick < history.earliest_tick:
            raise StateError(f"{path} hasn't been summed since tick {history.earliest_position[0]}; step first")
        timeline.go_to_tick(tick)
        while next(timeline.iter_pending_stages()) != stage:
            if timeline.advance_stage() is END:
                raise StateError(not_summed_message)
        port = engine.network.port(path, Role.INPUT)
        terms = _compute_terms(timeline, path, port.array.shape)
    if not terms:
        raise StateError(not_summed_message)
    is_listed, contributions = path in graph.neighbour_ports, np.array([term.contribution for term in terms])
    value = np.asarray(contributions if is_listed else contributions.sum(axis=0)).astype(port.array.dtype)
    return _select_element(Origin(path, tick, value, tuple(terms), listed=is_listed), index)


def _select_element(origin: Origin, index: Any) -> Origin:
    if index is None:
        return origin
    shape, index = origin.value.shape, tuple(np.ravel(index).tolist())
    if len(index) != len(shape) or not all(type(i) is int and -n <= i < n for i, n in zip(index, shape, strict=True)):
        raise BadValueError(f"{origin.path} has shape {shape}, so it has no element {list(index)}")
    return dataclasses.replace(origin, index=tuple(i % n for i, n in zip(index, shape, strict=True)))
