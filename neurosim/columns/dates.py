"""The encoder of dates and times."""

import datetime
import math
from collections.abc import Iterable, Set
from typing import Any

import numpy as np

from neurosim.columns.encoders import Encoder, set_ring_bits, validate_odd
from neurosim.core.model.annotations import Constant
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_int

_SECONDS_PER_DAY = 86_400
_DAYS_PER_YEAR = 365.2425


class DateEncoder(Encoder):
    """Encodes features of a date and time, and concatenates their codes in the order of these parameters.

    The input `u` is seconds since 1970 in local time, to which `numbers` converts dates.

    Parameters
    ----------
    time_of_day, day_of_week, season
        (size, active), in bits, of a periodic code for the time within the day, the week from Monday, or the year; or
        None. `active` is odd and less than `size`.
    weekend, holiday
        The number of active bits of a code with one block for false and one for true; or 0. The weekend is Saturday and
        Sunday.
    holidays
        The dates of the holidays.
    """

    holidays: Constant
    _layout: Constant

    def __init__(
        self,
        *,
        time_of_day: tuple[int, int] | None = (168, 21),
        day_of_week: tuple[int, int] | None = None,
        season: tuple[int, int] | None = None,
        weekend: int = 0,
        holiday: int = 0,
        holidays: Iterable[Any] = (),
    ) -> None:
        layout = []
        for name, ring in {"time_of_day": time_of_day, "day_of_week": day_of_week, "season": season}.items():
            if ring is not None and (
                np.shape(ring) != (2,) or validate_int(name, ring[0], 1) <= validate_odd(f"{name}[1]", ring[1])
            ):
                raise BadValueError(f"{name} must be None, or (size, active) with size above active, not {ring!r}")
            layout.append((0, 0) if ring is None else ring)
        for name, active in {"weekend": weekend, "holiday": holiday}.items():
            layout.append((2 * validate_int(name, active, 1), active) if active else (0, 0))
        self._layout = np.array(layout, np.int64)
        dates = sorted(holidays) if isinstance(holidays, Set) else holidays
        self.holidays = np.ravel(self.numbers(dates)) // _SECONDS_PER_DAY
        if bool(holiday) != bool(len(self.holidays)):
            raise BadValueError(
                "holiday, the number of active bits, and holidays, the dates, must be given together, "
                f"but holiday={holiday} and holidays has {len(self.holidays)} dates"
            )
        if not self._layout.any():
            raise BadValueError(
                "a DateEncoder requires at least one of time_of_day, day_of_week, season, weekend and holiday"
            )
        super().__init__(self._layout[:, 0].sum())

    def numbers(self, values: Any) -> Array:
        """Convert dates, or ISO 8601 text, to seconds since 1970. A date with a time zone is read in its local time."""
        if isinstance(values, datetime.datetime):  # Single dates are common, and pandas is ten times slower.
            return np.array((values.replace(tzinfo=None) - datetime.datetime(1970, 1, 1)).total_seconds())
        import pandas as pd

        from neurosim.data.tables.value_parsing import OFFSET  # That module imports pandas.

        if np.size(values) and (values if hasattr(values, "dtype") else np.asarray(values)).dtype.kind in "biuf":
            return super().numbers(values)
        try:
            flat = pd.Index(values if np.ndim(values) == 1 else np.ravel(values))
            if flat.dtype.kind != "M":  # Summer time gives two offsets, which pandas can't hold in one array.
                flat = flat.astype("string").str.replace(OFFSET, r"\1", regex=True)
            dates = pd.DatetimeIndex(pd.to_datetime(flat, format="ISO8601")).tz_localize(None)
        except (TypeError, ValueError) as error:
            raise BadValueError(f"a DateEncoder takes dates, or text like 2024-12-31 23:59: {error}") from None
        return np.asarray((dates - pd.Timestamp(0).as_unit("s")) / pd.Timedelta(seconds=1)).reshape(np.shape(values))

    def _write_bits(self, value: float, bits: Array) -> bool:
        if not math.isfinite(value):
            return False
        time_of_week = (value + 3 * _SECONDS_PER_DAY) % (7 * _SECONDS_PER_DAY)  # 1970 began on a Thursday.
        is_holiday = False
        for day in self.holidays:
            is_holiday |= day == value // _SECONDS_PER_DAY
        rings = (
            (value, 1.0 * _SECONDS_PER_DAY),
            (time_of_week, 7.0 * _SECONDS_PER_DAY),
            (value, _DAYS_PER_YEAR * _SECONDS_PER_DAY),
        )
        flags = time_of_week >= 5 * _SECONDS_PER_DAY, is_holiday
        offset = 0
        for feature in range(len(self._layout)):
            size, active = self._layout[feature, 0], self._layout[feature, 1]
            if size and feature < len(rings):
                set_ring_bits(bits[offset : offset + size], rings[feature][0], rings[feature][1], active)
            elif size:
                start = offset + active * flags[feature - len(rings)]
                bits[start : start + active] = 1
            offset += size
        return True
