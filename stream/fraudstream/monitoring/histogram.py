"""A Prometheus histogram that takes a whole batch of observations at once."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString


class BatchHistogram(Collector):
    def __init__(self, name: str, documentation: str, bounds: Sequence[float]) -> None:
        self._name, self._documentation = name, documentation
        self._bounds = np.array([*bounds, np.inf])
        self._state = (np.zeros(len(self._bounds), np.int64), 0.0)

    def observe(self, values: NDArray[Any], weight: int = 1) -> None:
        """Each of `values` counts as `weight` observations."""
        counts, total = self._state
        # One vectorized sort is faster than a binary search for each value.
        added = np.sort(values).searchsorted(self._bounds, side="right")
        # Replaced atomically, so that a scrape never reads a partial update.
        self._state = (counts + weight * added, total + weight * float(values.sum()))

    def collect(self) -> Iterator[HistogramMetricFamily]:
        counts, total = self._state
        labels = map(floatToGoString, self._bounds)
        buckets = list(zip(labels, counts.tolist(), strict=True))
        yield HistogramMetricFamily(self._name, self._documentation, buckets, total)
