"""The transaction time of each position. A position counts rows in time order, across passes."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fraudstream.columns.times import SECONDS_PER_DAY, SPREADSHEET, UNITS_PER_SECOND
from fraudstream.errors import UserError

MAX_POSITION = 2**53


class Timeline:
    def __init__(self, times: NDArray[np.float64], dates: NDArray[np.float64] | None) -> None:
        """Both are seconds, in file order. `dates` is the column that a pass shifts, which differs
        from `times` if another column has the time of day."""
        for row in np.flatnonzero(np.isnan(times))[:1]:
            raise UserError(f"Row {row + 1:,} has no time, so it can't be replayed in time order")
        self.order = times.argsort(stable=True) if (np.diff(times) < 0).any() else None
        """The row indices in time order, unless the file is in that order."""
        rows = slice(None) if self.order is None else self.order
        self.times, self.dates = times[rows], (times if dates is None else dates)[rows]
        span = self.times[-1] - self.times[0]
        # Whole days keep each row's time of day, which is a feature.
        is_daily = span >= SECONDS_PER_DAY or not np.array_equal(self.dates, self.times)
        unit = SECONDS_PER_DAY if is_daily else 1
        self.period_seconds = int(span // unit + 1) * unit

    def get_time(self, position: int) -> float:
        pass_index, row = divmod(position, len(self.times))
        return self.times.item(row) + pass_index * self.period_seconds

    def get_times(self, positions: range) -> NDArray[np.float64]:
        pass_indices, rows = np.divmod(positions, len(self.times))
        return np.asarray(self.times[rows] + pass_indices * self.period_seconds)

    def find_first_at(self, time: float) -> int:
        return bisect_left(range(MAX_POSITION), time, key=self.get_time)

    def find_first_after(self, time: float) -> int:
        return bisect_right(range(MAX_POSITION), time, key=self.get_time)


def format_times(seconds: NDArray[np.float64], time_format: str = "") -> list[str]:
    """With a `strptime` pattern, or else as ISO 8601, which every named format accepts."""
    if "%" in time_format:
        return [datetime.fromtimestamp(s, UTC).strftime(time_format) for s in seconds.tolist()]
    moments = np.rint(seconds * 1e6).astype("datetime64[us]")
    if not (seconds % 1).any():
        moments = moments.astype("datetime64[s]")
    return list(np.datetime_as_string(moments, timezone="UTC").tolist())


def shift_counts(counts: Sequence[Any], seconds: int, time_format: str) -> list[Any]:
    """Keeps each count's type. One with 16 digits or more is text."""
    if time_format == SPREADSHEET:
        return [count + seconds / SECONDS_PER_DAY for count in counts]
    shift = seconds * int(UNITS_PER_SECOND.get(time_format, 1))
    return [str(Decimal(c) + shift) if isinstance(c, str) else c + shift for c in counts]
