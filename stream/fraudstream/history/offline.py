"""History features of the rows of a file, which holds their history too."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fraudstream.history.blocks import FeatureValues, fill_features, iter_blocks
from fraudstream.history.definition import HistoryDefinition
from fraudstream.history.events import EventBatch, Integers
from fraudstream.history.labels import LabelBatch
from fraudstream.history.windows import EventLists, Windows

_ROWS_PER_BLOCK = 50_000


def fill_file_features(
    definition: HistoryDefinition, batch: EventBatch, labels: LabelBatch, values: FeatureValues
) -> None:
    """`values` is for the last events of `batch`. Those before them are history only."""
    first_row, times = len(batch.events) - len(values), batch.events["time"]

    def iter_windows(entity: str) -> Iterator[tuple[Integers, Windows]]:
        for rows, keys, bounds in iter_blocks(batch.keys[entity], times, _ROWS_PER_BLOCK):
            lists = np.repeat(np.arange(len(keys)), np.diff(bounds))
            source = EventLists(batch.events.take(rows), lists, *labels.select_lists(entity, keys))
            indexes = (rows >= first_row).nonzero()[0]
            yield rows[indexes] - first_row, Windows(source, indexes)

    fill_features([(definition, values)], times[first_row:], iter_windows)


def find_period_starts(times: Integers, lookback: int) -> Integers:
    """A gap of over `lookback` seconds starts a new period, so one wrong date covers nothing."""
    ordered = np.sort(times, stable=True)  # Linear for a file that is already in time order.
    return ordered[np.diff(ordered, prepend=-2000 * lookback) > 1000 * lookback]


def find_warm_rows(times: Integers, lookback: int) -> NDArray[np.bool_]:
    """Whether each time has `lookback` seconds of history."""
    starts = find_period_starts(times, lookback)
    return np.asarray(times - starts[starts.searchsorted(times, "right") - 1] >= 1000 * lookback)
