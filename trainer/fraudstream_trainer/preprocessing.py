"""Scaling, one-hot encoding and imputation, as operations that are exported with the graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fraudstream.columns.names import normalize_name
from fraudstream.history.definition import HistoryDefinition
from fraudstream.model.features import Feature, Matrix
from fraudstream_trainer.data.features import MIN_CATEGORY_ROWS
from fraudstream_trainer.data.one_sided import fit_one_sided_scales
from fraudstream_trainer.data.rows import Indexes
from fraudstream_trainer.recipe import Recipe

Tensor = Any

_SPREADS_PER_IQR = (5.6, 4.0, 2.8, 2.0, 1.4, 1.0, 0.7)
# A normal distribution trimmed by 1% on each side has a kurtosis of 2.54.
_TRIMMED_FRACTION, _MAX_KURTOSIS = 0.01, 2.6
_MAX_KURTOSIS_ROWS = 30_000
_MIN_SKEW_RATIO = 2.0
_LOG_SCALE_QUANTILE = 0.05
# Standardised, a rare flag would be dozens of standard deviations out and dominate the score.
_MIN_DEVIATION = 0.35
_SURPRISAL_WEIGHT = 0.18
# Far beyond any real value, and low enough that its square fits a 32-bit float.
_MAX_SPREADS = 1e15
_ROWS_PER_BLOCK = 16_384


def map_blocks(
    function: Callable[[Tensor], Tensor], matrix: Matrix, rows: Indexes | None = None
) -> Matrix:
    """Apply `function` to `matrix[rows]`, copying only one block at a time."""
    rows = np.arange(len(matrix)) if rows is None else rows
    blocks = np.split(rows, range(_ROWS_PER_BLOCK, len(rows), _ROWS_PER_BLOCK))
    return np.concatenate([function(tf.constant(matrix[block])).numpy() for block in blocks])


def sum_rows(values: Tensor, weights: NDArray[Any] | float) -> Tensor:
    """Uses MatMul, as ONNX Runtime's reductions round differently by row index."""
    column = np.broadcast_to(weights, values.shape[1]).astype(np.float32)[:, np.newaxis]
    return tf.reshape(tf.matmul(values, column), [-1])


def select_columns(values: Tensor, indexes: Sequence[int] | NDArray[np.intp]) -> Tensor:
    """Slices each run of columns, as ONNX Runtime's Gather copies one element at a time."""
    runs = np.split(np.asarray(indexes), np.flatnonzero(np.diff(indexes) != 1) + 1)
    return tf.concat([values[:, int(run[0]) : int(run[-1]) + 1] for run in runs], axis=1)


def get_category_indexes(column: Tensor, feature: Feature) -> Tensor:
    """The index in the vocabulary. The next two indexes mean unseen and missing."""
    size = float(len(feature.vocabulary))
    indexes = tf.where((column >= 0) & (column < size), column, size)
    return tf.cast(tf.where(tf.math.is_nan(column), size + 1, indexes), tf.int32)


class Preprocessor:
    def __init__(
        self,
        features: Sequence[Feature],
        sample: Matrix,
        recipe: Recipe,
        history: HistoryDefinition | None = None,
    ) -> None:
        self._features = features
        self._robust = recipe.scaling == "robust"
        self._one_hot = recipe.one_hot
        self._numbers = [i for i, feature in enumerate(features) if feature.type != "text"]
        self._optional = [i for i, feature in enumerate(features) if feature.optional]
        self._typical = np.array([features[i].typical for i in self._numbers], np.float32)
        one_sided = (
            fit_one_sided_scales(features, sample, history, is_supervised=recipe.is_supervised)
            if history and self._robust
            else {}
        )
        parameters = [
            (0, one_sided[i].spread, 1)
            if i in one_sided
            else _fit_centre_and_spread(sample[:, i], features[i].typical)
            for i in self._numbers
        ]
        centres, spreads, spread_factor = np.array(parameters).reshape(-1, 3).T
        self._centre = centres.astype(np.float32)
        self._inverse_spread = (1 / spreads.clip(min=1e-30)).astype(np.float32)
        self._surprisal = {
            i: _compute_surprisal(sample[:, i], f)
            for i, f in enumerate(features)
            if f.type == "text"
        }
        expanded = map_blocks(self._expand_columns, sample)
        self._mean = expanded.mean(axis=0, dtype=np.float64).astype(np.float32)
        deviation = expanded.std(axis=0, dtype=np.float64)
        self.width = expanded.shape[1]
        start = self.width - len(self._numbers)
        floor = _MIN_DEVIATION / np.append(np.ones(start), spread_factor.clip(min=1))
        floor = floor if self._robust else np.where(deviation > 0, 0, 1)
        self._scale = (1 / np.maximum(deviation, floor)).astype(np.float32)
        self.number_columns = slice(start, None)
        self.one_hot_columns = slice(
            start - sum(len(self._get_one_hot_indexes(f)) for f in features), start
        )
        self.directions = np.zeros(self.width, np.float32)
        """For each column, the sign of a suspicious value, or 0 unless it is one-sided."""
        unscaled = set(map(normalize_name, recipe.unscaled))
        for column, index in enumerate(self._numbers, start):
            if scale := one_sided.get(index):
                self._scale[column] = scale.weight * (1 if scale.is_count else self._scale[column])
                self.directions[column] = scale.direction
            if normalize_name(features[index].name) in unscaled:
                self._mean[column], self._scale[column] = 0, 1

    def __call__(self, raw: Tensor) -> Tensor:
        return (self._expand_columns(raw) - self._mean) * self._scale

    def _expand_columns(self, raw: Tensor) -> Tensor:
        """Surprisals and missing-value indicators, then one-hot columns, then numbers."""
        leading, one_hot = [], []
        for index, surprisal in self._surprisal.items():
            feature = self._features[index]
            indexes = get_category_indexes(raw[:, index : index + 1], feature)
            if len(one_hot_indexes := self._get_one_hot_indexes(feature)):
                one_hot.append(tf.cast(indexes == one_hot_indexes, tf.float32))
            if self._robust or not len(one_hot_indexes):
                leading.append(tf.gather(surprisal, indexes))
        if self._optional:
            is_missing = tf.math.is_nan(select_columns(raw, self._optional))
            leading.append(tf.cast(is_missing, tf.float32))
        numbers = [self._transform_numbers(raw)] if self._numbers else []
        return tf.concat([*leading, *one_hot, *numbers], axis=1)

    def _get_one_hot_indexes(self, feature: Feature) -> NDArray[np.int32]:
        """The most frequent category is the reference level, and has no column."""
        return np.arange(1, min(len(feature.vocabulary), self._one_hot), dtype=np.int32)

    def _transform_numbers(self, raw: Tensor) -> Tensor:
        numbers = select_columns(raw, self._numbers) if self._surprisal else raw
        if self._optional:
            numbers = tf.where(tf.math.is_nan(numbers), self._typical, numbers)
        return (
            _compute_asinh((numbers - self._centre) * self._inverse_spread)
            if self._robust
            else numbers
        )


def _compute_asinh(values: Tensor) -> Tensor:
    """Built from Log and Sqrt, as ONNX Runtime's Asinh takes longer than the whole network."""
    size = tf.clip_by_value(tf.abs(values), 0.0, _MAX_SPREADS)
    return tf.sign(values) * tf.math.log(size + tf.sqrt(size * size + 1))


def _fit_centre_and_spread(values: NDArray[np.float32], typical: float) -> tuple[float, ...]:
    """asinh is nearly linear within one spread of the centre, and logarithmic beyond it.

    Returns the centre, the spread, and the ratio of the spread to the column's own scale.
    """
    present, median = values[~np.isnan(values)].astype(np.float64), float(np.float32(typical))
    if (present == median).all():
        return median, 1, 1
    lowest, low, high, highest = np.quantile(present, [0.05, 0.25, 0.75, 0.95])
    # Amounts, distances and ages vary multiplicatively, so they get a log scale.
    if (
        present.min() >= 0
        and low < median
        and highest - median > _MIN_SKEW_RATIO * (median - lowest)
    ):
        return 0.0, float(np.quantile(present[present > 0], _LOG_SCALE_QUANTILE)), 1
    # If the interquartile range is zero, the rows that differ from the median give the scale.
    spread = high - low or np.median(np.abs(present[present != median] - median))
    spread_factor = _fit_spread_factor((present - median) / spread)
    return median, float(spread * spread_factor), spread_factor


def _fit_spread_factor(offsets: NDArray[np.float64]) -> float:
    """The widest spread that leaves the tails no heavier than a normal distribution's.

    Compressing light tails would only hide outliers.
    """
    offsets = offsets[:: 1 + len(offsets) // _MAX_KURTOSIS_ROWS]
    # The extremes may be unlabelled frauds.
    low, high = np.quantile(offsets, [_TRIMMED_FRACTION, 1 - _TRIMMED_FRACTION], method="nearest")
    offsets = offsets[(offsets >= low) & (offsets <= high)]
    for spread in _SPREADS_PER_IQR:
        squares = np.square((transformed := np.arcsinh(offsets / spread)) - transformed.mean())
        if np.mean(squares**2) <= _MAX_KURTOSIS * squares.mean() ** 2:
            break
    return spread


def _compute_surprisal(values: NDArray[np.float32], feature: Feature) -> NDArray[np.float32]:
    indexes = get_category_indexes(tf.constant(values), feature).numpy()
    counts = np.bincount(indexes, minlength=len(feature.vocabulary) + 2)
    # Each unseen category is rare, however many rows share the unseen index.
    counts[-2] = 0
    surprisal = -np.log(np.maximum(counts, MIN_CATEGORY_ROWS / 2) / len(values))
    return np.asarray(_SURPRISAL_WEIGHT * surprisal, np.float32)
