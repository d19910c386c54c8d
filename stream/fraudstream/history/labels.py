"""Labels as records in the lists of their transactions' entities."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fraudstream.history.events import LABEL, NO_KEY, EventBatch, Events, Integers


@dataclass(frozen=True, slots=True)
class LabelBatch:
    labels: Events
    keys: dict[str, Integers]

    @classmethod
    def from_events(
        cls, batch: EventBatch, rows: Integers, is_fraud: NDArray[np.bool_], reported_at: Integers
    ) -> Self:
        """One label for each of `rows`. `reported_at` is in milliseconds."""
        labels = np.empty(len(rows), LABEL)
        labels["time"], labels["id"] = batch.events["time"][rows], batch.events["id"][rows]
        labels["reported_at"], labels["is_fraud"] = reported_at, is_fraud
        return cls(labels, {entity: keys[rows] for entity, keys in batch.keys.items()})

    def select_rows(self, mask: NDArray[np.bool_]) -> Self:
        return type(self)(self.labels[mask], {k: keys[mask] for k, keys in self.keys.items()})

    def select_lists(self, entity: str, list_keys: Integers) -> tuple[Events, Integers]:
        """The labels of the ascending `list_keys`, grouped by key, and the index of each one's."""
        keys = self.keys.get(entity, np.empty(0, np.int64))
        lists = list_keys.searchsorted(keys).clip(max=len(list_keys) - 1)
        rows = ((list_keys[lists] == keys) & (keys != NO_KEY)).nonzero()[0]
        rows = rows[np.argsort(lists[rows], kind="stable")]
        return self.labels.take(rows), lists[rows]


NO_LABELS = LabelBatch(np.empty(0, LABEL), {})
