"""A table's rows, before and after splitting and encoding."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedKFold

from fraudstream.history.definition import HistoryDefinition
from fraudstream.model.features import Feature, Matrix
from fraudstream_trainer.data.history import TrainingHistory
from fraudstream_trainer.data.roles import Roles
from fraudstream_trainer.data.rows import Indexes, RowMetadata
from fraudstream_trainer.data.split import Split

Folds = list[tuple[Indexes, Indexes]]


@dataclass(frozen=True)
class RawDataset:
    roles: Roles
    values: dict[str, NDArray[Any]]
    row_metadata: RowMetadata
    history: TrainingHistory | None = None
    history_note: str | None = None
    """Why a table with a card column has no history features."""


@dataclass(frozen=True)
class Dataset:
    roles: Roles
    features: tuple[Feature, ...]
    matrix: Matrix
    row_metadata: RowMetadata
    split: Split
    history: HistoryDefinition | None = None
    history_note: str | None = None

    def select_frauds(self, rows: Indexes) -> Indexes:
        return rows[np.flatnonzero(self.row_metadata.labels[rows] == 1)]

    def select_legitimate(self, rows: Indexes) -> Indexes:
        """Unlabelled rows count as legitimate."""
        return rows[np.flatnonzero(self.row_metadata.labels[rows] != 1)]

    def split_folds(self, rows: Indexes, count: int, seed: int) -> Folds:
        """Stratified folds, as indexes into the sorted `rows`.

        With times, each fold is contiguous, so that a burst of frauds is not on both sides.
        """
        ordered = self.row_metadata.sort_by_time(np.random.default_rng(seed).permutation(rows))
        indexes = np.searchsorted(rows, ordered)
        folds = StratifiedKFold(count).split(ordered, self.row_metadata.labels[ordered] == 1)
        return [(np.sort(indexes[others]), np.sort(indexes[fold])) for others, fold in folds]

    def exclude_features(self, reasons: Mapping[int, str]) -> Dataset:
        """`reasons` is keyed by feature index."""
        roles = self.roles.exclude_columns({self.features[i].name: reasons[i] for i in reasons})
        features = tuple(f for index, f in enumerate(self.features) if index not in reasons)
        matrix = np.ascontiguousarray(np.delete(self.matrix, list(reasons), axis=1))
        return replace(self, roles=roles, features=features, matrix=matrix)
