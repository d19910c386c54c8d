"""Shortens a stored list without changing the features of any record from `safe_time` on."""

import numpy as np

from fraudstream.history.events import EVENT, Events, Integers
from fraudstream.history.timeline import BUCKET_SIZES, EXACT_EVENTS, LARGEST_BUCKET, Timeline

LATENESS_MILLISECONDS = 60_000
"""A record on an idle partition may be this much older than those on other partitions."""


def find_compactable_lists(
    records: Events, lists: Integers, safe_time: int, expiry: int
) -> list[int]:
    """The lists that would shrink by a third, so that a list is seldom rewritten."""
    times = _get_expiry_times(records)
    sizes = np.bincount(lists)
    removable = np.bincount(lists[times < expiry], minlength=len(sizes))
    if records.dtype == EVENT and sizes.max(initial=0) > EXACT_EVENTS:
        is_old = (times >= expiry) & (times < safe_time) & (records["id"] >= 0)
        removable += (np.bincount(lists[is_old], minlength=len(sizes)) - EXACT_EVENTS).clip(0)
    return list((3 * removable > sizes).nonzero()[0].tolist())


def compact_list(records: Events, safe_time: int, expiry: int) -> Events:
    """Drops records before `expiry`, and summarizes all but the latest events before
    `safe_time`."""
    records = records.compress(_get_expiry_times(records) >= expiry)
    if records.dtype != EVENT or len(records) <= EXACT_EVENTS:
        return records
    timeline = Timeline(records, np.zeros(len(records), np.int64))
    counts = np.ones(len(timeline.keys), np.int64) if timeline.counts is None else timeline.counts
    is_exact = (timeline.events["id"] >= 0) & (counts > 0)
    old_times = timeline.keys[is_exact & (timeline.keys < safe_time)]
    # Events with equal times stay together, as a summary's period could not separate them.
    cut = (
        timeline.keys.searchsorted(old_times[-EXACT_EVENTS]) if old_times[EXACT_EVENTS:].size else 0
    )
    summaries = _summarize(timeline.events[:cut], counts[:cut], timeline.amounts[:cut], safe_time)
    kept = np.sort(timeline.stored_indexes[cut:][counts[cut:] > 0])
    return np.concatenate([summaries, records.take(kept)])


def _get_expiry_times(records: Events) -> Integers:
    """A late label is among the last reported ones, even if its transaction is too old to count."""
    if records.dtype == EVENT:
        return records["time"]
    return np.asarray(np.maximum(records["time"], records["reported_at"]))


def _summarize(events: Events, counts: Integers, amounts: Integers, safe_time: int) -> Events:
    """An event goes into the largest bucket that no window boundary will fall within."""
    times = events["time"]
    sizes = [*BUCKET_SIZES.values(), LARGEST_BUCKET]
    buckets = times - times % sizes[0]
    for age, size in zip(BUCKET_SIZES, sizes[1:], strict=True):
        starts = times - times % size
        buckets = np.where(starts + size <= safe_time - age, starts, buckets)
    first = np.diff(buckets, prepend=-1).nonzero()[0]
    summaries = np.zeros(len(first), EVENT)
    summaries["time"] = times[first]
    summaries["id"] = -np.maximum.reduceat(np.maximum(times + 1, -events["id"]), first)
    summaries["merchant"] = np.add.reduceat(counts, first)
    summaries["amount"] = np.add.reduceat(amounts, first)
    return summaries
