"""The kinds `trees` and `hybrid`: boosted trees, optionally blended with a logistic regression."""

from typing import Any

import numpy as np
import tensorflow as tf
from msgspec.structs import replace
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from fraudstream.model.features import Matrix
from fraudstream_trainer.estimators import export
from fraudstream_trainer.estimators.autoencoder import Autoencoder
from fraudstream_trainer.estimators.base import ExportedEstimator, FitContext
from fraudstream_trainer.estimators.supervised import (
    TargetEncoder,
    WeightedSample,
    compute_prior_shift,
)
from fraudstream_trainer.estimators.trees import Trees
from fraudstream_trainer.preprocessing import Tensor, map_blocks
from fraudstream_trainer.progress import log_progress

# With history features, there is more to learn, and a split in the tail of an amount matters.
_HISTORY_TREE_COUNT, _HISTORY_BIN_COUNT = 300, 1023
_L2_PENALTY = 10.0
# The folds favour the trees, which generalize to later rows worse than the linear model, except
# on history features.
_AP_TOLERANCE = 0.01
# A value within rounding of a tree's split may go either way.
_MAX_MISMATCH_RATE = 0.005


class TreeModel:
    """The constructor cross-validates; `export` fits on all rows of `sample`."""

    def __init__(
        self,
        context: FitContext,
        sample: WeightedSample,
        autoencoder: Autoencoder | None = None,
        split_method: str | None = None,
    ) -> None:
        self._context, self._sample, self._autoencoder = context, sample, autoencoder
        self._kind = "hybrid" if autoencoder else "trees"
        self._target_encoder = TargetEncoder(context)
        dataset, recipe = context.dataset, context.recipe
        inputs = map_blocks(lambda raw: self._embed(raw)["inputs"], dataset.matrix, sample.rows)
        self._inputs = self._target_encoder.append_out_of_fold(inputs, sample.rows)
        if dataset.history:
            tree_count, bin_count = (
                recipe.trees or _HISTORY_TREE_COUNT,
                recipe.tree_bins or _HISTORY_BIN_COUNT,
            )
            recipe = replace(recipe, trees=tree_count, tree_bins=bin_count)
        self._trees = Trees(self._inputs, sample, recipe, split_method or recipe.tree_splits)
        self.split_method = self._trees.method
        self.fold_logits = self._trees.predict_out_of_fold(self._inputs)
        self._regression = LogisticRegression(alpha=_L2_PENALTY, solver="newton-cholesky")
        self._linear_weight = 0.0
        if recipe.linear_share:
            self._blend_regression(recipe.linear_share)

    def export(self) -> ExportedEstimator:
        context, (_, is_fraud, weights, _) = self._context, self._sample
        self._trees.refit(context.logdir)
        shift = compute_prior_shift(context, weights[is_fraud].sum(), weights[~is_fraud].sum())
        coefficients = np.zeros((self._inputs.shape[1], 1), np.float32)
        if self._linear_weight:
            self._regression.fit(self._inputs, is_fraud, sample_weight=weights)
            coefficients[:] = self._linear_weight * self._regression.coef_.T
            shift += self._linear_weight * self._regression.intercept_.item()
        tree_weight = 1 - self._linear_weight

        def predict_reference(raw: Matrix) -> NDArray[Any]:
            inputs = map_blocks(lambda block: self._build_inputs(block)["inputs"], raw)
            linear_logits = inputs @ coefficients[:, 0] + shift
            return tree_weight * self._trees.predict_logits(inputs) + linear_logits

        graph = export.convert_function(self._build_inputs, len(context.dataset.features))
        graph.node.extend(self._trees.build_nodes("inputs", "trees"))
        export.add_linear_term(graph, coefficients, tree_weight)
        export.add_probability(graph, shift)
        losses = tuple(part.losses for part in (self._autoencoder, self._trees) if part)
        return ExportedEstimator(self._kind, graph, predict_reference, losses, _MAX_MISMATCH_RATE)

    def _embed(self, raw: Tensor) -> dict[str, Tensor]:
        inputs = self._context.preprocessor(raw)
        if self._autoencoder is None:
            return {"inputs": inputs}
        outputs = self._autoencoder(inputs)
        log_score = tf.math.log(1 + outputs["score"][:, tf.newaxis])
        joined = tf.concat([inputs, outputs["latent"], log_score], axis=1)
        return {"inputs": joined, "latent": outputs["latent"]}

    def _build_inputs(self, raw: Tensor) -> dict[str, Tensor]:
        outputs = self._embed(raw)
        return outputs | {"inputs": self._target_encoder.append_columns(outputs["inputs"], raw)}

    def _blend_regression(self, weight: float) -> None:
        """The regression breaks ties within leaves. It is omitted if it lowers the precision."""
        _, is_fraud, weights, folds = self._sample
        linear_logits = cross_val_predict(
            self._regression,
            self._inputs,
            is_fraud,
            cv=folds,
            params={"sample_weight": weights},
            method="decision_function",
        )
        blended = (1 - weight) * self.fold_logits + weight * linear_logits
        compute_ap = self._sample.compute_average_precision
        tolerance = -_AP_TOLERANCE if self._context.dataset.history else _AP_TOLERANCE
        if compute_ap(blended) >= compute_ap(self.fold_logits) - tolerance:
            log_progress(f"  trees: blended with {weight:.0%} of a logistic regression")
            self._linear_weight, self.fold_logits = weight, blended
