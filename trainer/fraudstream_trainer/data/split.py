"""Splits rows into fit, validation and test sets."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils import resample

from fraudstream_trainer.data.maturity import find_immature_rows
from fraudstream_trainer.data.rows import Indexes, Mask, Numbers, RowMetadata
from fraudstream_trainer.recipe import Recipe


@dataclass(frozen=True)
class Split:
    fit: Indexes
    validation: Indexes
    """Selects the best epoch, and sets the threshold and the risk calibration."""
    test: Indexes
    immature: Indexes
    """Excluded, because their labels have not arrived."""
    embargo_count: int = 0
    """How many of the test and validation sets start one label delay after the earlier rows."""

    @property
    def training(self) -> Indexes:
        """Not cached, which would add to the peak memory of the fit."""
        rows = np.concatenate([self.fit, self.validation])
        rows.sort()  # The sets are disjoint, and `np.union1d` takes several times the memory.
        return rows


def select_immature_rows(metadata: RowMetadata, recipe: Recipe) -> Indexes:
    return np.arange(0) if recipe.keep_immature_labels else find_immature_rows(metadata)


def split_rows(
    metadata: RowMetadata,
    recipe: Recipe,
    test: Indexes | None = None,
    is_warm: Mask | None = None,
    label_delay: int = 0,
) -> Split:
    """Only the rows in `is_warm` are trained on. `label_delay` is in seconds."""
    labels = metadata.labels
    immature = select_immature_rows(metadata, recipe)
    all_rows = np.delete(np.arange(len(labels)), immature)
    if test is None and metadata.times is not None and metadata.has_time_order:
        test = all_rows[_select_latest(metadata.times[all_rows], recipe.test_share)]
    elif test is None:
        test = sample_stratified(all_rows, labels, recipe.test_share, recipe.seed)
    training = np.setdiff1d(all_rows, test)
    if is_warm is not None and metadata.times is not None:
        training, test = training[is_warm[training]], test[~np.isnan(metadata.times[test])]
    embargo_count = 0
    if label_delay and metadata.times is not None and len(training):
        times, min_count = metadata.times, len(training) / 2
        earlier = training[times[training] < times[test].min(initial=np.inf) - label_delay]
        if len(earlier):
            validation = earlier[_select_latest(times[earlier], recipe.validation_share)]
            fit = earlier[times[earlier] < times[validation].min(initial=np.inf) - label_delay]
            if len(fit) >= min_count:
                return Split(fit, validation, test, immature, embargo_count=2)
        if len(test) and len(earlier) * (1 - recipe.validation_share) >= min_count:
            training, embargo_count = earlier, 1
    validation = sample_stratified(training, labels, recipe.validation_share, recipe.seed)
    # Frauds are scarce, so all go to one set where the estimator does not use them in the other.
    if recipe.kind == "autoencoder" and not recipe.fraud_repeats:
        validation = np.union1d(validation, training[labels[training] == 1])
    elif recipe.kind != "classifier" and recipe.recall is None:
        validation = validation[labels[validation] != 1]
    return Split(np.setdiff1d(training, validation), validation, test, immature, embargo_count)


def _select_latest(times: Numbers, fraction: float) -> Indexes:
    """Rows with equal times stay in one set, unless that would halve `fraction`."""
    times = np.nan_to_num(times, nan=-np.inf)
    order = np.argsort(times, kind="stable")
    start = max(1, len(times) - round(len(times) * fraction))
    later = np.flatnonzero(times > times[order[start - 1]])
    return later if 2 * len(later) > len(times) - start else np.sort(order[start:])


def sample_stratified(rows: Indexes, labels: Numbers, fraction: float, seed: int) -> Indexes:
    """A sorted sample with the same `fraction` of fraud, legitimate and unlabelled rows."""
    if not (count := round(len(rows) * fraction)):
        return rows[:0]
    classes = np.nan_to_num(labels[rows], nan=-1)
    sample: Indexes = resample(
        rows, replace=False, n_samples=count, stratify=classes, random_state=seed
    )
    return np.sort(sample)


def sample_rows(rows: Indexes, max_count: int, seed: int = 0) -> Indexes:
    """A sorted random sample, or all `rows` if there are at most `max_count`."""
    if len(rows) <= max_count:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, max_count, replace=False))
