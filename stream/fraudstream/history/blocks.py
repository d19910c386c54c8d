"""Groups a batch's events by entity value, and computes features one block of lists at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fraudstream.columns.batch import Column, ColumnBatch
from fraudstream.columns.errors import RowErrors
from fraudstream.history.definition import HistoryDefinition
from fraudstream.history.events import NO_KEY, Events, Integers
from fraudstream.history.windows import Windows, compute_calendar_feature

type FeatureValues = NDArray[np.float32]
"""One row per record, and one column per feature of a `HistoryDefinition`."""


@dataclass(frozen=True, slots=True)
class HistoryColumns:
    definition: HistoryDefinition
    values: FeatureValues
    errors: RowErrors
    """Rows that gave no event."""
    times: Integers

    def slice_rows(self, start: int, stop: int) -> HistoryColumns:
        errors = (
            {row - start: self.errors[row] for row in self.errors.keys() & range(start, stop)}
            if self.errors
            else {}
        )
        return HistoryColumns(
            self.definition, self.values[start:stop], errors, self.times[start:stop]
        )


def add_history(batch: ColumnBatch, history: HistoryColumns | None) -> ColumnBatch:
    if history is None:
        return batch
    is_valid = np.ones(batch.row_count, np.bool_)
    added = {
        feature.to_field(): Column(values, is_valid, history.errors)
        for feature, values in zip(history.definition.features, history.values.T, strict=True)
    }
    return ColumnBatch(batch.row_count, batch.columns | added, batch.errors)


class Block(NamedTuple):
    rows: Integers
    """Ordered by key, then by time, then by row."""
    keys: Integers
    """One for each list, ascending. A row without the entity is a list of its own."""
    bounds: Integers
    """List i has `rows[bounds[i] : bounds[i + 1]]`."""

    def serialize_lists(self, records: Events) -> list[bytes]:
        data, bounds = records.take(self.rows).tobytes(), records.itemsize * self.bounds
        return [data[start:stop] for start, stop in pairwise(bounds.tolist())]


def iter_blocks(keys: Integers, times: Integers, row_count: int) -> Iterator[Block]:
    """Each block has about `row_count` rows. No list is split."""
    order = np.lexsort((times, keys))
    keys = keys[order]
    is_bound = np.ones(len(keys) + 1, np.bool_)
    is_bound[1:-1] = (keys[1:] != keys[:-1]) | (keys[1:] == NO_KEY)
    bounds = is_bound.nonzero()[0]
    cuts = bounds.searchsorted(np.arange(0, len(keys), row_count)).tolist()
    for first, last in pairwise(dict.fromkeys([*cuts, len(bounds) - 1])):
        starts = bounds[first : last + 1]
        yield Block(order[starts[0] : starts[-1]], keys[starts[:-1]], starts - starts[0])


def fill_features(
    outputs: Sequence[tuple[HistoryDefinition, FeatureValues]],
    times: Integers,
    iter_windows: Callable[[str], Iterator[tuple[Integers, Windows]]],
) -> None:
    """`iter_windows` yields an entity's windows, each with the output rows of its records."""
    columns: dict[str, list[list[int]]] = {}
    for output, (definition, values) in enumerate(outputs):
        for index, feature in enumerate(definition.features):
            if feature.entity:
                columns.setdefault(feature.entity, [[] for _ in outputs])[output].append(index)
            else:
                values[:, index] = compute_calendar_feature(feature, times)
    for entity, entity_columns in columns.items():
        for rows, windows in iter_windows(entity):
            for (definition, values), indexes in zip(outputs, entity_columns, strict=True):
                features = [definition.features[index] for index in indexes]
                values[rows[:, np.newaxis], indexes] = windows.compute(definition, features).T
