"""Finds the columns that hold the transaction time."""

from collections.abc import Mapping, Sequence

import numpy as np

from fraudstream.columns.times import SECONDS_PER_PART, convert_time_part
from fraudstream.tables.inference import ColumnInfo
from fraudstream_trainer.data import names
from fraudstream_trainer.data.samples import ColumnSample

TimeColumns = dict[str, ColumnInfo]
"""Keyed by part, as `combine_times` takes them."""

_PARTS = {
    "year": ("year|yr|yyyy", range(2200)),
    "month": ("month|mon", range(1, 13)),
    "day": ("day|day_of_(the_)?month", range(1, 32)),
    "hour": ("hour|hr|hour_of_(the_)?day", range(25)),
    "minute": ("minute|min", range(60)),
    "second": ("second|sec", range(61)),
}


def find_time_columns(
    columns: Sequence[ColumnInfo], samples: Mapping[str, ColumnSample], named: ColumnInfo | None
) -> TimeColumns:
    """`named` is the column of --time, which the other parts of its time then join."""
    parts = _find_numeric_parts([*columns, named] if named else columns, samples)
    clocks = [column for column in (named, *columns) if column and column.is_clock]
    clock = names.find_by_name(clocks, [*names.TIMES, rf"{names.EVENT}\w*"])
    clock = clock or (clocks[0] if len(clocks) == 1 else None)
    time_of_day = {"clock": clock} if clock else {}
    dates = [column for column in columns if column.type == "time" and not column.is_clock]
    counts = [c for c in columns if c.type == "number" or c.is_code]
    counts = [c for c in counts if not (c.is_binary or c.is_empty)]
    others = [c for c in dates if not (c.has_missing or names.matches_name(c, names.OTHER_DATES))]
    date = (
        (named if named != clock else None)
        or names.find_by_name(dates, names.TIMES)
        or names.find_by_name(counts, names.DATES)
        or names.find_by_name(others, [rf"(\w+_)?{names.EVENT}\w*"])
    )
    if {"year", "month"} <= parts.keys() and (date is None or date in parts.values()):
        return {
            k: v for k, v in parts.items() if not (clock and k in SECONDS_PER_PART)
        } | time_of_day
    date = date or (None if named else names.find_by_name(counts, names.TIMES))
    if date := date or next(iter(others), None):
        return {"date": date.as_type("time")} | time_of_day
    clock = named or names.find_by_name(clocks, names.TIMES)
    return {"date": clock} if clock else {}


def _find_numeric_parts(
    columns: Sequence[ColumnInfo], samples: Mapping[str, ColumnSample]
) -> TimeColumns:
    parts = {}
    for part, (pattern, valid) in _PARTS.items():
        column = names.find_by_name(columns, [f"({names.EVENT}_?)?({pattern})"])
        if column and (values := samples[column.name].values):
            numbers = convert_time_part(np.array(values, object))
            if np.isin(numbers, valid).mean() > 0.9:
                parts[part] = column
    return parts
