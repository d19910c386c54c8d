"""Alerts or labels in the history store, in one list per day of transaction time."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from fraudstream.history.events import MAX_TIME, MILLISECONDS_PER_DAY, Events, Integers
from fraudstream.history.online import History
from fraudstream.history.state import StoreState

# The store's sweep reads 32-byte records, and takes the first field for the event time. So that
# field holds the expiry, which is later than any time at which the record is needed.
_COMMON_FIELDS = [("expiry", "<i8"), ("time", "<i8"), ("id", "<i8")]
ALERT_RECORD = np.dtype([*_COMMON_FIELDS, ("version", "S8")])
LABEL_RECORD = np.dtype([*_COMMON_FIELDS, ("report", "<i8")])
"""`report` is twice `reported_at`, plus 1 for a fraud."""


def get_report_times(labels: Events) -> Integers:
    return np.asarray(labels["report"] >> 1)


def select_frauds(labels: Events) -> Events:
    return labels.compress(labels["report"] & 1)


class JournalIndex(msgspec.Struct, frozen=True):
    days: frozenset[int] = frozenset()
    """Those that have a list, counted from the epoch."""
    start: int = MAX_TIME
    """The earliest transaction time that was ever appended."""
    clock: int = 0
    """The latest `reported_at` of a label, or transaction time of an alert."""


class StoreUpdate(NamedTuple):
    changes: dict[str, bytes]
    appends: dict[int, bytes]


class Journal:
    def __init__(
        self, history: History, name: str, dtype: np.dtype[np.void], retention_seconds: int
    ) -> None:
        self._history, self._name, self._dtype = history, f"journal/{name}", dtype
        self._retention = 1000 * retention_seconds

    def get_index(self, state: StoreState) -> JournalIndex:
        return msgspec.json.decode(state.entries.get(self._name, b"{}"), type=JournalIndex)

    def build_update(self, state: StoreState, records: Events) -> StoreUpdate:
        if not len(records):
            return StoreUpdate({}, {})
        records["expiry"] = records["time"] + self._retention
        days = records["time"] // MILLISECONDS_PER_DAY
        lists = {day: records[days == day].tobytes() for day in np.unique(days).tolist()}
        times = get_report_times(records) if self._dtype == LABEL_RECORD else records["time"]
        index = self.get_index(state)
        index = JournalIndex(
            index.days.union(lists),
            min(index.start, int(records["time"].min())),
            max(index.clock, int(times.max())),
        )
        appends = {self._compute_key(day): data for day, data in lists.items()}
        return StoreUpdate({self._name: msgspec.json.encode(index)}, appends)

    def iter_days(self, state: StoreState) -> Iterator[Events]:
        """One list at a time, to bound memory. There is at least one array."""
        yield np.empty(0, self._dtype)
        for day in sorted(self.get_index(state).days):
            [data] = self._history.store.read_lists([self._compute_key(day)])
            yield np.frombuffer(data, self._dtype)

    def delete_expired(self, state: StoreState, clock: int, ttl_seconds: int) -> None:
        index, store = self.get_index(state), self._history.store
        first_day = (clock - self._retention) // MILLISECONDS_PER_DAY
        if expired := {day for day in index.days if day < first_day}:
            for key in map(self._compute_key, expired):
                store.replace_prefixes({key: (store.read_lists([key])[0], b"")})
            encoded = msgspec.json.encode(replace(index, days=index.days - expired))
            expected = {self._name: state.entries[self._name]}
            store.write(expected, {self._name: encoded}, {}, ttl_seconds)

    def _compute_key(self, day: int) -> int:
        return int(self._history.hasher.hash_texts(self._name, [str(day)])[0])
