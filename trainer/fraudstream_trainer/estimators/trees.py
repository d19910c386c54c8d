"""Gradient-boosted trees. Cross-validation selects the tree count and the split method."""

from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnx
import tensorflow as tf
from numpy.typing import NDArray
from onnxmltools import convert_lightgbm
from onnxmltools.convert.common.data_types import FloatTensorType

from fraudstream.model.features import Matrix
from fraudstream.model.training import LossCurve
from fraudstream_trainer.estimators.network import round_losses
from fraudstream_trainer.estimators.supervised import WeightedSample
from fraudstream_trainer.progress import log_progress
from fraudstream_trainer.recipe import Recipe

_TREE_COUNT, _BIN_COUNT = 150, 255
_EARLY_STOPPING_ROUNDS = 50
# With few frauds, greedy splits overfit in a way that random folds do not reveal.
_MIN_GREEDY_FRAUDS = 100
# With little L2, the first Newton step on a leaf of rare frauds is 1 / fraud rate, and diverges.
_MAX_LEAF_STEP = 30
_VALIDATION_LOSS = "valid binary_logloss-mean"
_CONVERTER_OPSET = 15


class Trees:
    def __init__(
        self, inputs: Matrix, sample: WeightedSample, recipe: Recipe, split_method: str
    ) -> None:
        self._width = inputs.shape[1]
        _, is_fraud, weights, folds = sample
        data = lightgbm.Dataset(
            inputs, is_fraud, weight=weights, params=_build_parameters(recipe, "random")
        )
        methods: list[str] = [split_method]
        if split_method == "best":
            methods = ["random", "greedy"] if is_fraud.sum() >= _MIN_GREEDY_FRAUDS else ["random"]
        self._folds = folds
        results = {method: _cross_validate(data, folds, recipe, method) for method in methods}
        method = min(results, key=lambda method: min(results[method][_VALIDATION_LOSS]))
        result = results[method]
        self._tree_count = int(np.argmin(result[_VALIDATION_LOSS])) + 1
        self._fold_boosters = result["cvbooster"].boosters
        self._boosters = self._fold_boosters
        self._data, self._recipe, self.method = data, recipe, method
        curves = (result["train binary_logloss-mean"], result[_VALIDATION_LOSS])
        self.losses = LossCurve("trees", *map(round_losses, curves))

    def refit(self, logdir: Path | None = None) -> None:
        """Fit on all rows, unless the recipe averages the folds' boosters."""
        if not self._recipe.average_folds:
            parameters = _build_parameters(self._recipe, self.method)
            self._boosters = [lightgbm.train(parameters, self._data, self._tree_count)]
        if logdir:
            _write_events(self.losses, logdir)

    def predict_logits(self, inputs: Matrix) -> NDArray[np.float64]:
        fold_logits = [self._predict(booster, inputs) for booster in self._boosters]
        return np.asarray(np.mean(fold_logits, axis=0))

    def predict_out_of_fold(self, inputs: Matrix) -> NDArray[np.float64]:
        """Each training row's logit from the booster of the fold that held it out."""
        logits = np.empty(len(inputs))
        for booster, (_, rows) in zip(self._fold_boosters, self._folds, strict=True):
            logits[rows] = self._predict(booster, inputs[rows])
        return logits

    def _predict(self, booster: lightgbm.Booster, inputs: Matrix) -> NDArray[np.float64]:
        return np.asarray(
            booster.predict(inputs, 0, self._tree_count, raw_score=True, num_threads=1)
        )

    def build_nodes(self, source: str, target: str) -> list[onnx.NodeProto]:
        """ONNX nodes that give the logit, as a column."""
        nodes = []
        for index, booster in enumerate(self._boosters):
            # Converted as a classifier, the trees would give only the probability.
            text = booster.model_to_string(self._tree_count)
            text = text.replace("objective=binary sigmoid:1", "objective=regression")
            converted = convert_lightgbm(
                lightgbm.Booster(model_str=text),
                initial_types=[(source, FloatTensorType([None, self._width]))],
                target_opset=_CONVERTER_OPSET,
            )
            [node] = (n for n in converted.graph.node if n.op_type == "TreeEnsembleRegressor")
            node.input[0], node.output[0] = source, f"{target}_{index}"
            nodes.append(node)
        return [*nodes, onnx.helper.make_node("Mean", [n.output[0] for n in nodes], [target])]


def _build_parameters(recipe: Recipe, method: str) -> dict[str, Any]:
    return {
        "objective": "binary",
        "learning_rate": recipe.tree_learning_rate,
        "max_depth": recipe.tree_depth,
        "num_leaves": 2**recipe.tree_depth,
        "max_bin": recipe.tree_bins or _BIN_COUNT,
        "lambda_l2": recipe.tree_l2,
        "max_delta_step": _MAX_LEAF_STEP,
        "feature_fraction_bynode": recipe.tree_feature_share,
        "extra_trees": method == "random",
        "feature_pre_filter": False,
        "seed": recipe.seed,
        "deterministic": True,
        "force_row_wise": True,
        # OpenMP threads busy-wait, which is 100 times slower on shared cores.
        "num_threads": 1,
        "verbose": -1,
    }


def _cross_validate(
    data: lightgbm.Dataset, folds: list[Any], recipe: Recipe, method: str
) -> dict[str, Any]:
    result: dict[str, Any] = lightgbm.cv(
        _build_parameters(recipe, method),
        data,
        recipe.trees or _TREE_COUNT,
        folds=folds,
        callbacks=[lightgbm.early_stopping(_EARLY_STOPPING_ROUNDS, verbose=False)],
        eval_train_metric=True,
        return_cvbooster=True,
    )
    losses = result[_VALIDATION_LOSS]
    log_progress(
        f"  trees: {len(losses)} with {method} splits, cross-validation loss {min(losses):.5f}"
    )
    return result


def _write_events(losses: LossCurve, logdir: Path) -> None:
    for name, curve in (("train", losses.training), ("validation", losses.validation)):
        writer = tf.summary.create_file_writer(str(logdir / losses.name / name))
        with writer.as_default():
            for step, loss in enumerate(curve):
                tf.summary.scalar("loss", loss, step)
        writer.close()
