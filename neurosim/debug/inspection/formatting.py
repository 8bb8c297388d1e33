"""Formats values and changes compactly, for the prompt."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from neurosim.core.runtime.state.comparison import Difference

_MAX_LISTED_VALUES, _MAX_LISTED_CHANGES = 6, 12


def format_values(values: Any) -> str:
    """Return one line. A mostly zero vector is shown by its nonzero indices, since its ends would show only zeros."""
    array = np.asarray(values)
    is_long_vector = array.ndim == 1 and array.dtype.kind in "biuf" and len(array) > _MAX_LISTED_VALUES
    if is_long_vector and 0 < 4 * np.count_nonzero(array) < len(array):
        indices = np.flatnonzero(array)
        listed = ", ".join(map(str, indices[:_MAX_LISTED_VALUES])) + ", ..." * (len(indices) > _MAX_LISTED_VALUES)
        return f"[{len(indices):,} of {len(array):,} nonzero, at {listed}]"
    return " ".join(np.array2string(array, precision=4, threshold=_MAX_LISTED_VALUES, edgeitems=2).split())


def format_first_items(
    items: Sequence[Any], max_count: int, format_item: Callable[[Any], str] = repr, remainder: str = "and {} more"
) -> list[str]:
    """Format up to `max_count` items. If there are more, append `remainder` with their number."""
    omitted_count = len(items) - max_count
    return [*map(format_item, items[:max_count]), *[remainder.format(omitted_count)] * (omitted_count > 0)]


class Changes(dict[str, Difference]):
    """Differences by path. Each has the earlier value in ``first`` and the later one in ``second``."""

    def __repr__(self) -> str:
        """Private fields and those of sub-components are listed last."""
        changes = sorted(self.values(), key=lambda change: "." in change.field or change.field.startswith("_"))
        lines = format_first_items(changes, _MAX_LISTED_CHANGES, lambda change: change.format_line("→"))
        return "\n".join(lines) or "Nothing changed."
