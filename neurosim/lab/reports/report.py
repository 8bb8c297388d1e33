"""A scenario's results: metrics, claims that can fail, and the text, tables and figures that present them."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.validation import lookup_option, validate_float

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Source = Literal["published", "theory", "measured"]
_DEFAULT_DIGITS = 4
#: This many significant digits represent every float64 exactly.
_MAX_DIGITS = 17


@dataclasses.dataclass(frozen=True)
class Claim:
    """The result of comparing a measurement with its expected range. `Report.claim` creates it.

    Attributes
    ----------
    name : str
        The statement that is checked.
    source : {"published", "theory", "measured"}
        The origin of the expected range.
    expected : str
        The expected range as text, such as ``"≥ 0.9"`` or ``"0.875 ± 0.01"``.
    measured : float or None
        The measurement, or None if it was NaN or infinite.
    holds : bool
        Whether the measurement is finite and in the expected range.
    shown : str
        The measurement as text, with enough digits that comparing it with `expected` gives `holds`.
    """

    name: str
    source: Source
    expected: str
    measured: float | None
    holds: bool
    shown: str


class ReportBlock(NamedTuple):
    """One element of the page. `content` is (header, rows) for a table, and (name, object) for a figure or CSV file."""

    block_type: Literal["heading", "text", "table", "figure", "csv"]
    text: str
    content: Any = None


def format_value(value: Any, digits: int = _DEFAULT_DIGITS) -> str:
    """Format a float with `digits` significant digits, None as "not finite", and any other value with ``str``."""
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(value, float):
        return f"{value:,.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"
    return "not finite" if value is None else str(value)


class _ExpectedRange(NamedTuple):
    """Either `near` and `within` are set, or at least one of the other two is."""

    near: float | None
    within: float | None
    at_least: float | None
    at_most: float | None

    def contains_value(self, value: float, digits: int = _MAX_DIGITS) -> bool:
        """Compare after rounding `value` and the bounds to `digits` significant digits."""
        value = float(f"{value:.{digits}g}")
        near, within, at_least, at_most = (None if bound is None else float(f"{bound:.{digits}g}") for bound in self)
        if near is not None and within is not None:
            return abs(value - near) <= within
        return (at_least is None or value >= at_least) and (at_most is None or value <= at_most)

    def format_bounds(self, digits: int) -> str:
        prefixed_bounds = zip(("", "± ", "≥ ", "≤ "), self, strict=True)
        texts = [prefix + format_value(bound, digits) for prefix, bound in prefixed_bounds if bound is not None]
        return (" and " if self.near is None else " ").join(texts)


class Report:
    """The results of a scenario. The page shows its elements in the order in which they were added.

    All text is plain text: it is escaped in HTML.

    Parameters
    ----------
    title : str
        The page's title.
    data : str
        A sentence that describes the run's input data.

    Attributes
    ----------
    metrics : dict of str to float
        The values recorded with `metric`.
    claims : list of Claim
        The claims checked with `claim`.
    blocks : list
        The page's headings, paragraphs, tables, figures and CSV files. A figure's ``content`` is (name, figure).
    """

    def __init__(self, title: str, data: str = "") -> None:
        self.title = title
        self.data = data
        self.metrics: dict[str, float] = {}
        self.claims: list[Claim] = []
        self.blocks: list[ReportBlock] = []

    @property
    def holds(self) -> bool:
        """Whether every claim holds."""
        return all(claim.holds for claim in self.claims)

    def metric(self, name: str, value: float) -> float:
        """Record a number for ``results.json``, and return it as a float.

        Parameters
        ----------
        name : str
            Its key, which must be unique in the report.
        value : float
            A finite scalar.
        """
        if name in self.metrics:
            raise BadValueError(f"the metric {name!r} has been recorded already")
        self.metrics[name] = validate_float(f"the metric {name!r}", float(value))
        return self.metrics[name]

    def claim(
        self,
        name: str,
        measured: float,
        *,
        source: Source,
        at_least: float | None = None,
        at_most: float | None = None,
        near: float | None = None,
        within: float | None = None,
    ) -> Claim:
        """Check ``at_least <= measured <= at_most``, or ``abs(measured - near) <= within``, and record the result.

        Parameters
        ----------
        name : str
            The statement that is checked.
        measured : float
            The measurement. The claim fails if it is NaN or infinite.
        source : {"published", "theory", "measured"}
            The origin of the expected range.
        at_least, at_most : float, optional
            Inclusive bounds, of which one may be omitted.
        near, within : float, optional
            The expected value and an absolute tolerance, instead of bounds.
        """
        lookup_option("source", source, dict.fromkeys(get_args(Source)))
        has_bounds = at_least is not None or at_most is not None
        if (near is None) != (within is None) or has_bounds == (near is not None):
            raise BadValueError(f"the claim {name!r} needs at_least or at_most, or else near with within")
        expected = _ExpectedRange(near, within, at_least, at_most)
        value = float(measured) if math.isfinite(measured) else None
        holds = value is not None and expected.contains_value(value)
        # Show enough digits that comparing the printed numbers gives the same result.
        digits = _DEFAULT_DIGITS
        while value is not None and expected.contains_value(value, digits) != holds:
            digits += 1
        claim = Claim(name, source, expected.format_bounds(digits), value, holds, format_value(value, digits))
        self.claims.append(claim)
        return claim

    def section(self, heading: str) -> None:
        """Start a section of the page, with the title `heading`."""
        self.blocks.append(ReportBlock("heading", heading))

    def say(self, paragraph: str) -> None:
        """Add the text `paragraph` to the page."""
        self.blocks.append(ReportBlock("text", paragraph))

    def table(self, rows: Iterable[Mapping[str, Any]], caption: str = "") -> None:
        """Add a table to the page.

        Parameters
        ----------
        rows : iterable of mappings, or pandas.DataFrame
            The keys are the columns. A row that lacks a key has an empty cell there.
        caption : str
            The text below the table.
        """
        rows = rows.to_dict("records") if hasattr(rows, "to_dict") else list(rows)
        header = list(dict.fromkeys(key for row in rows for key in row))
        cells = [[format_value(row.get(key, "")) for key in header] for row in rows]
        self.blocks.append(ReportBlock("table", caption, (header, cells)))

    def figure(self, name: str, figure: Figure, caption: str = "") -> None:
        """Add a figure to the page, and save it as ``name.png``.

        Parameters
        ----------
        name : str
            The file name without its suffix: letters, digits, spaces, ``-`` and ``_``. It must be unique among the
            figures, ignoring case.
        figure : matplotlib.figure.Figure
            Usually from `subplots`.
        caption : str
            The text below the figure.
        """
        self._add_file_block(ReportBlock("figure", caption, (name, figure)))

    def csv(self, name: str, frame: DataFrame, caption: str = "") -> None:
        """Save a table that is too long for the page as ``name.csv``, and add a link to it.

        Parameters
        ----------
        name : str
            The file name without its suffix, as for `figure`.
        frame : pandas.DataFrame
            The table. Its index is not saved.
        caption : str
            The text after the link.
        """
        self._add_file_block(ReportBlock("csv", caption, (name, frame)))

    def _add_file_block(self, block: ReportBlock) -> None:
        name = block.content[0]
        used_names = [other.content[0].casefold() for other in self.blocks if other.block_type == block.block_type]
        if not re.fullmatch(r"\w[\w -]*", name) or name.casefold() in used_names:
            raise BadValueError(
                f"the name of a {block.block_type} must be unique, and consist of letters, digits, spaces, - and _, "
                f"but name is {name!r}"
            )
        self.blocks.append(block)
