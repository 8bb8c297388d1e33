"""Writes CSV whose text cells a spreadsheet does not evaluate as formulas."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def _escape_formula(cell: Any) -> Any:
    is_formula = not isinstance(cell, numbers.Number) and str(cell).lstrip().startswith(_FORMULA_PREFIXES)
    return f"'{cell}" if is_formula else cell


def format_csv(table: DataFrame) -> str:
    """Format `table` without its index. A cell or header that would be evaluated gets a leading apostrophe."""
    import pandas as pd

    escaped = table.rename(columns=_escape_formula)
    for index, dtype in enumerate(table.dtypes):
        if dtype.kind not in "biufcM":
            cells = [_escape_formula(cell) for cell in table.iloc[:, index]]
            escaped.isetitem(index, pd.Series(cells, table.index, object))
    # With this terminator, the writer quotes a cell that contains either character.
    return str(escaped.to_csv(index=False, lineterminator="\r\n"))
