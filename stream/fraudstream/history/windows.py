"""The window function, for files, topics and the Python API."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fraudstream.history.definition import HistoryDefinition, HistoryFeature
from fraudstream.history.events import AMOUNT_SCALE, MILLISECONDS_PER_DAY, Events, Integers
from fraudstream.history.reports import FraudReports
from fraudstream.history.timeline import (
    EXACT_EVENTS,
    TIME_BITS,
    Timeline,
    compute_prefix_sums,
    expand_ranges,
    get_bucket_size,
)

type Values = Any
"""An array with one number for each record."""

# A longer list is not copied for each redelivered record.
_MAX_COPIED_EVENTS = 4 * EXACT_EVENTS
_COPIES_PER_BLOCK = 500
_MAX_RATIO = 1e6
_NIGHT_START, _NIGHT_DURATION = 22 * 3_600_000, 8 * 3_600_000


class EventLists(NamedTuple):
    """The events and labels of one entity, grouped by list and in stored order."""

    events: Events
    lists: Integers
    labels: Events
    label_lists: Integers


class _Boundary(NamedTuple):
    indexes: Integers
    """Of the first event after the boundary."""
    is_rounded: NDArray[np.bool_]


class Windows:
    """A record's history is the events of its list that are stored ahead of its first copy, with
    a time in (t - window, t]."""

    def __init__(self, source: EventLists, rows: Integers) -> None:
        """`rows` has the index in `source.events` of each record."""
        self._source, self._rows, self._records = source, rows, source.events.take(rows)
        self._timeline = Timeline(source.events, source.lists)
        self._stops = self._timeline.find_first_copies(rows)
        self._keys = self._timeline.keys[self._stops]
        self._amounts = self._records["amount"] / AMOUNT_SCALE
        self._boundaries: dict[int, _Boundary] = {}
        self._matches: dict[tuple[str, int], tuple[Integers, Integers]] = {}

    def compute(self, definition: HistoryDefinition, features: Sequence[HistoryFeature]) -> Values:
        """One row for each feature, with a value for each record."""
        values = np.empty((len(features), len(self._stops)), np.float32)
        longest, delay = 1000 * definition.longest_window, 1000 * (definition.label_delay or 0)
        for index, feature in enumerate(features):
            window = 1000 * feature.window
            if feature.uses_labels:
                values[index] = self._compute_from_labels(feature, window, max(delay, 1))
            else:
                values[index] = self._compute_from_events(feature, window, longest)
        if self._timeline.is_reordered:
            self._exclude_later_arrivals(values, definition, features)
        return values

    def count_late_records(self) -> int:
        """Records that were stored after an event with a later time."""
        if not self._timeline.is_reordered:
            return 0
        order = self._timeline.stored_indexes
        earliest_later = np.minimum.accumulate(order[::-1])[::-1]
        return int((earliest_later[self._stops] < order[self._stops]).sum())

    @property
    def is_copy(self) -> NDArray[np.bool_]:
        """Whether each record's event was in its list already."""
        return self._timeline.is_copy(self._rows)

    @property
    def is_first(self) -> NDArray[np.bool_]:
        """Whether each record's list has no earlier event."""
        previous = self._timeline.keys[self._stops - 1]
        return np.asarray((self._stops == 0) | (previous >> TIME_BITS != self._keys >> TIME_BITS))

    def _compute_from_events(self, feature: HistoryFeature, window: int, longest: int) -> Values:
        timeline, stops = self._timeline, self._stops
        starts = self._find_boundary(window).indexes
        match feature.statistic:
            case "count":
                return timeline.count_events(starts, stops)
            case "amount_sum":
                return timeline.sum_amounts(starts, stops) / AMOUNT_SCALE
            case "amount_mean":
                return self._compute_mean(window)
            case "amount_to_mean":
                return _compute_ratio(self._amounts, self._compute_mean(window))
            case "amount_trend":  # Includes the record, so that it is defined for a quiet card.
                total = timeline.sum_amounts(starts, stops) / AMOUNT_SCALE + self._amounts
                mean = total / (timeline.count_events(starts, stops) + 1)
                return _compute_ratio(mean, self._compute_mean(longest))
            case "seconds_since_previous":
                intervals = self._keys - timeline.keys[stops - 1]
                return np.where(starts < stops, intervals, window) / 1000
            case "previous_amount":
                return np.where(starts < stops, self._event_amounts[stops - 1], 0) / AMOUNT_SCALE
        return self._compute_from_latest(feature, np.maximum(starts, stops - EXACT_EVENTS), window)

    def _compute_from_latest(
        self, feature: HistoryFeature, starts: Integers, window: int
    ) -> Values:
        """The statistics that a summary can't give cover the latest EXACT_EVENTS events."""
        if feature.statistic == "amount_max":
            return self._compute_max(starts)
        if feature.statistic == "amount_to_max":
            return _compute_ratio(self._amounts, self._compute_max(starts))
        if feature.statistic in ("night_count", "night_share"):
            counts = self._night_sums[self._stops] - self._night_sums[starts]
            is_count = feature.statistic == "night_count"
            return counts if is_count else counts / np.maximum(self._stops - starts, 1)
        attribute = "merchant" if feature.statistic == "merchant_count" else "category"
        if (attribute, window) not in self._matches:
            self._matches[attribute, window] = self._sum_matches(attribute, starts)
        counts, totals = self._matches[attribute, window]
        if feature.statistic == "category_share":
            return counts / np.maximum(self._stops - starts, 1)
        if feature.statistic == "amount_to_category_mean":
            means = totals / AMOUNT_SCALE / np.maximum(counts, 1)
            return _compute_ratio(
                self._amounts, np.where(counts, means, self._compute_mean(window))
            )
        return counts

    def _compute_from_labels(self, feature: HistoryFeature, window: int, delay: int) -> Values:
        reports, timeline, keys = self._reports, self._timeline, self._keys
        start, stop = self._find_boundary(delay + window), self._find_boundary(delay)
        if feature.statistic in ("fraud_count", "fraud_rate"):
            frauds = reports.count_older(keys, delay, stop.is_rounded)
            frauds -= reports.count_older(keys, delay + window, start.is_rounded)
            if feature.statistic == "fraud_count":
                return frauds
            return frauds / np.maximum(
                timeline.count_events(start.indexes, stop.indexes), frauds + (frauds == 0)
            )
        latest = reports.find_latest(keys, delay + window)
        if feature.statistic in ("first_fraud_age", "last_fraud_age"):
            times = latest.first if feature.statistic == "first_fraud_age" else latest.last
            return np.where(latest.counts, keys - times, delay + window) / MILLISECONDS_PER_DAY
        # Labelled events, of those that are never summarized.
        floor = self._stops - EXACT_EVENTS
        stops = np.maximum(timeline.keys.searchsorted(keys - delay, "right"), floor)
        if feature.statistic == "count_since_fraud":
            times = np.where(latest.counts, latest.last, keys - delay - window)
            return (stops - np.maximum(timeline.keys.searchsorted(times, "right"), floor)).clip(0)
        counts = stops - np.maximum(timeline.keys.searchsorted(latest.first), floor)
        return latest.counts / np.maximum(counts, latest.counts + (latest.counts == 0))

    @cached_property
    def _reports(self) -> FraudReports:
        return FraudReports(self._source.labels, self._source.label_lists)

    @cached_property
    def _night_sums(self) -> Integers:
        offsets = (self._timeline.events["time"] - _NIGHT_START) % MILLISECONDS_PER_DAY
        return compute_prefix_sums((offsets < _NIGHT_DURATION).view(np.int8))

    @cached_property
    def _event_amounts(self) -> Integers:
        """A record that is late by more than EXACT_EVENTS finds summaries among its latest."""
        timeline = self._timeline
        if timeline.counts is None:
            return timeline.amounts
        return np.asarray(timeline.events["amount"] // np.maximum(timeline.counts, 1))

    def _find_boundary(self, age: int) -> _Boundary:
        if age not in self._boundaries:
            timeline, keys = self._timeline, self._keys - age + 1
            indexes = timeline.keys.searchsorted(keys)
            is_busy = timeline.count_events(indexes, self._stops) >= EXACT_EVENTS
            if is_busy.any():
                remainders = (self._records["time"] - age + 1) % get_bucket_size(age)
                indexes = timeline.keys.searchsorted(keys - is_busy * remainders)
            self._boundaries[age] = _Boundary(indexes, is_busy)
        return self._boundaries[age]

    def _compute_mean(self, window: int) -> Values:
        bounds = self._find_boundary(window).indexes, self._stops
        counts = np.maximum(self._timeline.count_events(*bounds), 1)
        return self._timeline.sum_amounts(*bounds) / AMOUNT_SCALE / counts

    def _compute_max(self, starts: Integers) -> Values:
        # `reduceat` also reduces from each stop to the next start, which sorting keeps short.
        order = np.argsort(self._stops)
        bounds = np.column_stack([starts[order], self._stops[order]]).ravel()
        maxima = np.empty(len(order), np.int64)
        maxima[order] = np.maximum.reduceat(self._event_amounts, bounds)[::2]
        return np.where(starts < self._stops, maxima, 0) / AMOUNT_SCALE

    def _sum_matches(self, attribute: str, starts: Integers) -> tuple[Integers, Integers]:
        """The count and the total amount of the events with the record's value of `attribute`."""
        values = self._timeline.events[attribute].astype(np.int64)
        entries = np.sort(values << 31 | np.arange(len(values)))
        own = self._records[attribute].astype(np.int64) << 31
        first, last = entries.searchsorted(own | starts), entries.searchsorted(own | self._stops)
        sums = compute_prefix_sums(self._event_amounts[entries & (1 << 31) - 1])
        return last - first, sums[last] - sums[first]

    def _exclude_later_arrivals(
        self, values: Values, definition: HistoryDefinition, features: Sequence[HistoryFeature]
    ) -> None:
        """A redelivered record must not see a late event that was stored after its first copy.
        Such a record is computed again, on a copy of its list that ends with it."""
        source, order = self._source, self._timeline.stored_indexes
        ends = order[self._stops] + 1
        lengths = ends - source.lists.searchsorted(source.lists[ends - 1])
        is_affected = np.maximum.accumulate(order)[self._stops] >= ends
        affected = (is_affected & (lengths <= _MAX_COPIED_EVENTS)).nonzero()[0]
        for start in range(0, len(affected), _COPIES_PER_BLOCK):
            rows = affected[start : start + _COPIES_PER_BLOCK]
            indexes, lists = expand_ranges(ends[rows] - lengths[rows], ends[rows])
            originals = source.lists[ends[rows] - 1]
            label_indexes, label_lists = expand_ranges(
                *(source.label_lists.searchsorted(originals + step) for step in (0, 1))
            )
            copies = EventLists(
                source.events.take(indexes), lists, source.labels.take(label_indexes), label_lists
            )
            values[:, rows] = Windows(copies, lengths[rows].cumsum() - 1).compute(
                definition, features
            )


def compute_calendar_feature(feature: HistoryFeature, times: Integers) -> Integers:
    """In UTC, or in local time if times have no zone. Monday is day 1."""
    if feature.statistic == "hour_of_day":
        return times // 3_600_000 % 24
    return (times // MILLISECONDS_PER_DAY + 3) % 7 + 1


def _compute_ratio(numerators: Values, denominators: Values) -> Values:
    """Of magnitudes, because debits may be negative. 1 where there is nothing to compare with."""
    ratios = np.divide(numerators, denominators, np.ones(len(numerators)), where=denominators != 0)
    return np.asarray(np.minimum(np.abs(ratios), _MAX_RATIO))
