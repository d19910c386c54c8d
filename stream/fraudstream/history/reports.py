"""Which frauds had been reported, and not yet cleared, at a record's time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fraudstream.history.events import MAX_TIME, Events, Integers
from fraudstream.history.timeline import TIME_BITS, expand_ranges, get_bucket_size

MAX_LATEST_REPORTS = 64


class LatestFrauds(NamedTuple):
    counts: Integers
    first: Integers
    """The earliest transaction time, as a `Timeline` key."""
    last: Integers


class FraudReports:
    """Each report holds from its `reported_at` until that of the transaction's next label."""

    def __init__(self, labels: Events, lists: Integers) -> None:
        order = np.lexsort((labels["reported_at"], labels["id"], labels["time"], lists))
        labels, bases = labels.take(order), lists[order] << TIME_BITS
        is_same = np.zeros(len(labels), np.bool_)
        is_same[1:] = (np.diff(bases | labels["time"]) == 0) & (np.diff(labels["id"]) == 0)
        is_fraud = labels["is_fraud"] == 1
        is_change = is_fraud != (is_same & np.roll(is_fraud, 1))
        labels, bases, is_fraud = labels[is_change], bases[is_change], is_fraud[is_change]
        # Changes alternate, so one that clears belongs to the report before it.
        cleared_at = np.where(np.roll(is_fraud, -1), MAX_TIME, np.roll(labels["reported_at"], -1))
        reported_at = np.maximum(labels["reported_at"], labels["time"] + 1)
        kept = (is_fraud & (reported_at < cleared_at)).nonzero()[0]
        kept = kept[np.argsort((bases | reported_at)[kept], kind="stable")]
        self._bases, self._times = bases[kept], labels["time"][kept]
        self._starts, self._ends = self._bases | reported_at[kept], self._bases | cleared_at[kept]
        self._latest: dict[int, LatestFrauds] = {}

    def count_older(self, keys: Integers, age: int, is_rounded: NDArray[np.bool_]) -> Integers:
        """The frauds before the window boundary at `age`."""
        counts = self._count_older(keys, age, 1)
        if is_rounded.any():
            counts = np.where(
                is_rounded, self._count_older(keys, age, get_bucket_size(age)), counts
            )
        return counts

    def find_latest(self, keys: Integers, max_age: int) -> LatestFrauds:
        """The frauds younger than `max_age` among the MAX_LATEST_REPORTS last reported."""
        if max_age not in self._latest:
            stops = self._starts.searchsorted(keys, "right")
            starts = self._starts.searchsorted(keys - max_age)
            indexes, rows = expand_ranges(np.maximum(starts, stops - MAX_LATEST_REPORTS), stops)
            times = (self._bases | self._times)[indexes]
            is_counted = (times > keys[rows] - max_age) & (self._ends[indexes] > keys[rows])
            rows, times = rows[is_counted], times[is_counted]
            first, last = keys.copy(), np.zeros_like(keys)
            np.minimum.at(first, rows, times)
            np.maximum.at(last, rows, times)
            counts = np.bincount(rows, minlength=len(keys))
            self._latest[max_age] = LatestFrauds(counts, first, last)
        return self._latest[max_age]

    def _count_older(self, keys: Integers, age: int, bucket_size: int) -> Integers:
        """A report counts during one interval of record times. Those of other lists cancel."""
        passed_at = (self._times // bucket_size + 1) * bucket_size + age - 1
        starts = np.maximum(self._starts, self._bases + passed_at)
        ends = np.maximum(self._ends, starts)
        started, ended = (np.sort(each).searchsorted(keys, "right") for each in (starts, ends))
        return np.asarray(started - ended)
