"""Reads a table whose rows are patterns, as numbers or as bit strings."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.data.tables.readers import get_matrix, open_table
from neurosim.data.tables.value_parsing import make_cell_error


def read_pattern_rows(path: Path, has_shape: bool, options: dict[str, Any]) -> Array:
    """A pattern for each row. `has_shape` says whether the caller has passed ``shape=``."""
    # 2 is not a spin, so 0,1,2,... is the header that pandas writes for unnamed columns.
    with open_table(path, ["2"], **options) as table:
        last, width = len(table.names) - 1, len(table.names)
        if (
            re.fullmatch("[01]{2,}", table.head[last].iloc[0])
            and width <= 2
            and not (width == 2 and table.head[0].str.fullmatch("[01]{2,}").all())
        ):
            strings = table.get_text(last)
            strings = strings[strings != ""] if width == 1 else strings
            size = len(strings.iloc[0])
            if not (valid := strings.str.fullmatch("[01]+") & (strings.str.len() == size)).all():
                raise make_cell_error(strings, valid.argmin(), f"is not a string of {size} bits, as the first row is")
            return np.frombuffer("".join(strings).encode(), np.uint8).reshape(-1, size) - ord("0")
        if not (has_shape or any(table.names)) and width > 1 and table.sample and table.sample[0].width > width:
            raise BadValueError(
                f"line {table.sample[0].line}, column {width + 1}: the cell is empty, which is ambiguous without a "
                f"header: the column's values are missing, or each row ends in a delimiter. For the latter, give "
                f"shape=({width},)"
            )
        matrix = get_matrix(table, np.float64)
    if matrix.shape[1] == 3 and len(matrix) > 1 and np.array_equal(matrix[0], range(3)):
        matrix = matrix[1:]
    return matrix.T if matrix.shape[1] == 1 else matrix  # numpy.savetxt writes a single pattern as a column.
