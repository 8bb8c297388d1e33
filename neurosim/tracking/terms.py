"""What the losses share: a term with its gradients, the grouping of hits by object, and the mean over events."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.util.type_aliases import Array
from neurosim.tracking.validation import validate_per_hit


@dataclasses.dataclass(frozen=True)
class Term:
    """A term of a loss, with its gradients.

    Attributes
    ----------
    value
        The value of the term.
    grad_x
        Its gradient with respect to the coordinates, of shape (hits, dimensions).
    grad_beta, grad_prediction
        Its gradients with respect to β and to the payload's prediction, of shape (hits,).
    """

    value: float
    grad_x: Array
    grad_beta: Array
    grad_prediction: Array


def create_term(x: Array, value: float, **gradients: Array) -> Term:
    """The gradients that aren't given are zero."""
    shapes = {"grad_x": x.shape, "grad_beta": (len(x),), "grad_prediction": (len(x),)}
    arrays = (gradients[name] if name in gradients else np.zeros(shape, x.dtype) for name, shape in shapes.items())
    return Term(float(value), *(array.astype(x.dtype, copy=False) for array in arrays))


class ObjectIndex(NamedTuple):
    """Object k has the hits ``members[bounds[k] : bounds[k + 1]]``, in no particular order."""

    members: Array
    bounds: Array


def group_by_object(object_id: Array, mask: Array) -> ObjectIndex:
    rows = np.flatnonzero(mask)
    members = rows[np.argsort(object_id[rows])]
    ids, is_boundary = object_id[members], np.ones(len(rows) + 1, bool)
    is_boundary[1:-1] = ids[1:] != ids[:-1]
    return ObjectIndex(members, np.flatnonzero(is_boundary))


def average_over_events(
    x: Array, event: ArrayLike | None, compute_terms: Callable[[Array | slice], dict[str, Term]]
) -> dict[str, Term]:
    """The mean of ``compute_terms(rows)`` over the events."""
    if event is None or not len(x):
        return compute_terms(slice(None))
    members, bounds = group_by_object(validate_per_hit("event", event, len(x), np.int64), np.ones(len(x), bool))
    events = [np.sort(rows) for rows in np.split(members, bounds[1:-1])]
    event_terms = [compute_terms(rows) for rows in events]
    inverse_order = np.argsort(np.concatenate(events))

    def average_terms(terms: list[Term]) -> Term:
        values, *gradients = zip(*(vars(term).values() for term in terms), strict=True)
        return Term(sum(values) / len(terms), *(np.concatenate(rows)[inverse_order] / len(terms) for rows in gradients))

    return {name: average_terms([terms[name] for terms in event_terms]) for name in event_terms[0]}
