"""The event lists of many entity values, as one array that is sorted by list and time.

A busy entity's old events are replaced by one summary per time bucket. So that no feature depends
on when that happens, a window of at least EXACT_EVENTS events starts at a bucket boundary.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fraudstream.history.events import MILLISECONDS_PER_DAY, Events, Integers

EXACT_EVENTS = 512
TIME_BITS = 44
BUCKET_SIZES = {3_600_000: 300_000, MILLISECONDS_PER_DAY: 3_600_000}
"""In milliseconds, for a window boundary up to each age. Each size divides the next."""
LARGEST_BUCKET = 6 * 3_600_000


def get_bucket_size(age: int) -> int:
    return next((size for limit, size in BUCKET_SIZES.items() if age <= limit), LARGEST_BUCKET)


def compute_prefix_sums(values: NDArray[np.integer]) -> Integers:
    """Element i is the sum of the first i values. Overflow cancels in a difference."""
    return np.asarray(np.cumulative_sum(values, dtype=np.int64, include_initial=True))


def expand_ranges(starts: Integers, stops: Integers) -> tuple[Integers, Integers]:
    """Every index in each range, and the index of the range that it is in."""
    lengths = stops - starts
    ranges = np.repeat(np.arange(len(lengths)), lengths)
    return np.arange(len(ranges)) + (stops - lengths.cumsum())[ranges], ranges


class Timeline:
    """Events with equal times keep their stored order, and only an event's first copy remains.

    A summary has the time of its first event, the negated end of its period as `id`, its event
    count as `merchant` and their total as `amount`.
    """

    def __init__(self, events: Events, lists: Integers) -> None:
        """`lists` is ascending, and has the list index of each event."""
        keys = lists << TIME_BITS | events["time"]
        self._stored_count, self.is_reordered = len(keys), bool((keys[1:] < keys[:-1]).any())
        self._order = self._originals = None
        if self.is_reordered:
            self._order = np.argsort(keys, kind="stable")
            keys, events = keys[self._order], events.take(self._order)
        copies, originals = _find_copies(keys, events["id"])
        if len(copies):
            order = self.stored_indexes
            self._originals = np.arange(len(keys))
            self._originals[order[copies]] = order[originals]
            kept = np.delete(np.arange(len(keys)), copies)
            self._order, keys, events = order[kept], keys[kept], events.take(kept)
        self.keys, self.events = keys, events
        self.counts: Integers | None = None
        """None if every event counts once."""
        self.amounts: Integers = np.ascontiguousarray(events["amount"])
        if len(events) and events["id"].min() < 0:
            self._apply_summaries()

    @property
    def stored_indexes(self) -> Integers:
        return np.arange(self._stored_count) if self._order is None else self._order

    def is_copy(self, stored_indexes: Integers) -> NDArray[np.bool_]:
        originals = stored_indexes if self._originals is None else self._originals[stored_indexes]
        return np.not_equal(originals, stored_indexes)

    def find_first_copies(self, stored_indexes: Integers) -> Integers:
        if self._order is None:
            return stored_indexes
        indexes = np.empty(self._stored_count, np.int64)
        indexes[self._order] = np.arange(len(self._order))
        originals = self._originals
        return indexes[stored_indexes if originals is None else originals[stored_indexes]]

    def count_events(self, starts: Integers, stops: Integers) -> Integers:
        if self.counts is None:
            return stops - starts
        return self._count_sums[stops] - self._count_sums[starts]

    def sum_amounts(self, starts: Integers, stops: Integers) -> Integers:
        return self._amount_sums[stops] - self._amount_sums[starts]

    @cached_property
    def _count_sums(self) -> Integers:
        assert self.counts is not None
        return compute_prefix_sums(self.counts)

    @cached_property
    def _amount_sums(self) -> Integers:
        return compute_prefix_sums(self.amounts)

    def _apply_summaries(self) -> None:
        """An event within a summary's period may be a copy of one that it includes."""
        events, is_summary = self.events, self.events["id"] < 0
        ends = np.where(is_summary, self.keys - events["time"] - events["id"], 0)
        is_counted = is_summary | (self.keys >= np.maximum.accumulate(ends))
        self.counts = np.where(is_summary, events["merchant"], is_counted).astype(np.int64)
        self.amounts = self.amounts * is_counted


def _find_copies(keys: Integers, ids: Integers) -> tuple[Integers, Integers]:
    """The indexes of repeated events, and of the first copy of each."""
    tied = (keys[1:] == keys[:-1]).nonzero()[0]
    if not len(tied):
        return tied, tied
    is_candidate = np.zeros(len(keys), np.bool_)
    is_candidate[tied] = is_candidate[tied + 1] = True
    indexes = is_candidate.nonzero()[0]
    indexes = indexes[np.lexsort((ids[indexes], keys[indexes]))]
    is_first = np.append(True, (np.diff(keys[indexes]) != 0) | (np.diff(ids[indexes]) != 0))
    return indexes[~is_first], indexes[is_first][is_first.cumsum() - 1][~is_first]
