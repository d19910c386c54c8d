"""A denoising autoencoder of legitimate rows. Its anomaly score is the reconstruction error."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fraudstream.model.features import Matrix
from fraudstream_trainer.data.rows import Indexes
from fraudstream_trainer.data.split import sample_rows
from fraudstream_trainer.estimators import distance
from fraudstream_trainer.estimators.base import ExportedEstimator, FitContext
from fraudstream_trainer.estimators.export import convert_function
from fraudstream_trainer.estimators.network import Network
from fraudstream_trainer.preprocessing import Preprocessor, Tensor, map_blocks, sum_rows
from fraudstream_trainer.progress import log_progress
from fraudstream_trainer.recipe import DEFAULT_ALERT_RATE

_MAX_ROWS = 250_000
_DISTANCE_WEIGHT = 2.0
_JOINT_EXCESS_WEIGHT = 3.0
_MAX_FLOOR_RATIO = 1.5
_HALF_SATURATION_EXCESS = 0.15
_ONE_HOT_WEIGHT = 0.2


class Autoencoder:
    def __init__(self, context: FitContext) -> None:
        self._context, recipe = context, context.recipe
        inputs, targets = _select_inputs(context)
        training = inputs
        if recipe.fraud_repeats and len(context.frauds):
            repeated = context.transform_rows(context.frauds).repeat(recipe.fraud_repeats, 0)
            training = np.concatenate([inputs, repeated])
        # Keras adds no noise in validation, where the identity function would then be optimal.
        noise = np.random.default_rng(recipe.seed).normal(0, recipe.noise, targets.shape)
        validation = (targets + noise.astype(np.float32), targets)
        width = inputs.shape[1]
        self._network = Network(context, width, width, recipe.output_activation)
        self.losses = self._network.fit("autoencoder", "mse", (training, training), validation)
        self._score: Callable[[Tensor, Tensor], Tensor] = _compute_mean_squared_error
        if recipe.score == "blend":
            reconstruction = map_blocks(lambda block: self._network.run(block)[0], inputs)
            self._score = _BlendedScore(inputs, inputs - reconstruction, context)

    def __call__(self, inputs: Tensor) -> dict[str, Tensor]:
        reconstruction, latent = self._network.run(inputs)
        return {"score": self._score(inputs, inputs - reconstruction), "latent": latent}

    def score_rows(self, rows: Indexes) -> Matrix:
        return self._score_matrix(self._context.dataset.matrix[rows])

    def export(self) -> ExportedEstimator:
        context = self._context
        width = len(context.dataset.features)
        graph = convert_function(lambda raw: self(context.preprocessor(raw)), width)
        return ExportedEstimator("autoencoder", graph, self._score_matrix, (self.losses,))

    def _score_matrix(self, matrix: Matrix) -> Matrix:
        return map_blocks(lambda raw: self(self._context.preprocessor(raw))["score"], matrix)


def _compute_mean_squared_error(inputs: Tensor, errors: Tensor) -> Tensor:
    return sum_rows(errors * errors, 1 / errors.shape[1])


class _BlendedScore:
    """Reconstruction error ranks the top rows best, and Mahalanobis distance the others.

    Both are means over columns, which dilute one extreme value. So an out-of-range value sets a
    lower bound on the score: above the default threshold, but below multivariate outliers.
    """

    def __init__(self, inputs: Matrix, errors: Matrix, context: FitContext) -> None:
        preprocessor = context.preprocessor
        # Trees learn the interactions of one-sided columns from the labels.
        has_joint_excess = preprocessor.directions.any() and not context.recipe.is_supervised
        self._directions = preprocessor.directions if has_joint_excess else None
        column_weights = _get_column_weights(preprocessor)
        variances = errors.var(axis=0) + distance.compute_ridge(inputs)
        self._weights = column_weights / variances / preprocessor.width
        self._distance = distance.MahalanobisDistance(inputs, column_weights)
        self._range_excess = distance.RangeExcess(inputs, preprocessor.number_columns)
        scores = self._compute_anomaly_score(inputs, errors)
        self._max_floor = float(_MAX_FLOOR_RATIO * np.quantile(scores, 1 - DEFAULT_ALERT_RATE))

    def __call__(self, inputs: Tensor, errors: Tensor) -> Tensor:
        excess = self._range_excess(inputs)
        floor = self._max_floor * excess / (excess + _HALF_SATURATION_EXCESS)
        return tf.maximum(self._compute_anomaly_score(inputs, errors), floor)

    def _compute_anomaly_score(self, inputs: Tensor, errors: Tensor) -> Tensor:
        score = sum_rows(errors * errors, self._weights) + _DISTANCE_WEIGHT * self._distance(inputs)
        if self._directions is None:
            return score
        return score + _JOINT_EXCESS_WEIGHT * distance.compute_joint_excess(
            inputs, self._directions
        )


def _get_column_weights(preprocessor: Preprocessor) -> NDArray[np.float64]:
    """One-hot columns get a low weight, as a category's surprisal has its own column."""
    column_weights = np.ones(preprocessor.width)
    column_weights[preprocessor.one_hot_columns] = _ONE_HOT_WEIGHT
    return column_weights


def _select_inputs(context: FitContext) -> tuple[Matrix, Matrix]:
    """The fit and validation inputs, without frauds and unlabelled outliers."""
    fit = sample_rows(context.legitimate, _MAX_ROWS, context.recipe.seed)
    rows = np.concatenate([fit, context.legitimate_validation])
    inputs = context.transform_rows(rows)
    is_inlier = context.dataset.row_metadata.labels[rows] == 0
    if not context.recipe.trim:
        is_inlier[:] = True
    elif not is_inlier.all():
        is_inlier |= distance.select_inliers(inputs, _get_column_weights(context.preprocessor))
        log_progress(f"  excluding {(~is_inlier).sum():,} unlabelled outliers")
    is_fit_row = np.arange(len(rows)) < len(fit)
    return inputs[is_inlier & is_fit_row], inputs[is_inlier & ~is_fit_row]
