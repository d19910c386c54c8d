"""Distance measures for the anomaly score, and outlier removal for unlabelled rows."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fraudstream.model.features import Matrix
from fraudstream_trainer.preprocessing import Tensor, map_blocks, sum_rows

_RIDGE = 0.01
_CORE_FRACTION = 0.85
# In multiples of the distance at the quantile _CORE_FRACTION.
_CUTOFFS = (1, 1, 1, 2, 2)
_EXTREME_DISTANCE = 6
_NOISE_ROW_COUNT = 10
_BASE_CONTAMINATION = 0.01
_RANGE_QUANTILE = 1e-4
# In standard deviations. Ranges drift slightly from day to day, which must raise no alerts.
_RANGE_MARGIN = 0.8
# In standard deviations.
_EXCESS_THRESHOLD, _MAX_EXCESS = 0.75, 2.0


def compute_ridge(inputs: Matrix) -> NDArray[np.float64]:
    """Variance to add to each column, so that a near-constant column gets no extra weight."""
    return np.asarray(np.maximum(1 - inputs.var(axis=0, dtype=np.float64), 0) + _RIDGE)


class MahalanobisDistance:
    """The squared Mahalanobis distance, divided by the column count."""

    def __init__(self, inputs: Matrix, column_weights: NDArray[np.float64]) -> None:
        covariance = np.cov(inputs, rowvar=False) + np.diag(compute_ridge(inputs))
        self._mean = inputs.mean(axis=0, dtype=np.float64).astype(np.float32)
        # Cholesky whitening: each column becomes its residual given the preceding columns.
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
        self._whitening = (whitening * np.sqrt(column_weights)).astype(np.float32)

    def __call__(self, inputs: Tensor) -> Tensor:
        whitened = tf.matmul(inputs - self._mean, self._whitening)
        return sum_rows(whitened * whitened, 1 / len(self._mean))


class RangeExcess:
    """The total by which a row's numbers exceed the range of the legitimate rows."""

    def __init__(self, inputs: Matrix, numbers: slice) -> None:
        low, high = np.quantile(inputs, [_RANGE_QUANTILE, 1 - _RANGE_QUANTILE], axis=0)
        self._midpoint = ((low + high) / 2).astype(np.float32)
        self._radius = np.full(len(low), np.finfo(np.float32).max)
        self._radius[numbers] = ((high - low) / 2 + _RANGE_MARGIN)[numbers]

    def __call__(self, inputs: Tensor) -> Tensor:
        return sum_rows(tf.nn.relu(tf.abs(inputs - self._midpoint) - self._radius), 1)


def compute_joint_excess(inputs: Tensor, directions: NDArray[np.float32]) -> Tensor:
    """The sum of the pairwise products of the one-sided columns' excesses, per column.

    Mahalanobis distance discounts correlated columns that are high together, as in a burst of
    large payments. Each excess is clipped, so that one large purchase does not outrank a burst.
    """
    excess = tf.clip_by_value(inputs * directions - _EXCESS_THRESHOLD, 0.0, _MAX_EXCESS)
    total = sum_rows(excess, 1)
    return (total * total - sum_rows(excess * excess, 1)) / len(directions)


def select_inliers(inputs: Matrix, column_weights: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Exclude outliers, which may be unlabelled frauds, without a given contamination rate.

    The covariance is estimated on the core rows, so that a cluster of frauds can't mask itself.
    """
    distances: NDArray[Any] = np.square(inputs - np.median(inputs, axis=0)) @ column_weights
    for cutoff in _CUTOFFS:
        is_inlier = distances <= cutoff * np.quantile(distances, _CORE_FRACTION)
        distances = map_blocks(MahalanobisDistance(inputs[is_inlier], column_weights), inputs)
    fraction = max(1 - _estimate_contamination(distances), _CORE_FRACTION)
    return np.asarray(distances <= np.quantile(distances, fraction))


def _estimate_contamination(distances: NDArray[Any]) -> float:
    """The density of inliers decreases with distance, so rows past a minimum are outliers."""
    multiples = distances / max(np.quantile(distances, _CORE_FRACTION), 1e-9)
    counts, edges = np.histogram(multiples, np.geomspace(1, _EXTREME_DISTANCE, 12))
    max_later_count = np.maximum.accumulate(counts[::-1])[::-1]
    local_minima = edges[:-1][max_later_count > 2 * counts + _NOISE_ROW_COUNT]
    return max(
        float(np.mean(multiples > local_minima.min(initial=np.inf))),
        # Assumes that half of the frauds are at an extreme distance.
        2 * float(np.mean(multiples > _EXTREME_DISTANCE)),
        min(float(np.mean(multiples > _CUTOFFS[-1])), _BASE_CONTAMINATION),
    )
