"""Fits the recipe's kind of model, or selects the best kind, and checks the export for parity."""

from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import NDArray

from fraudstream.errors import FraudstreamError
from fraudstream.model.session import OnnxSession
from fraudstream.model.training import LossCurve
from fraudstream_trainer.data.split import sample_rows
from fraudstream_trainer.estimators.autoencoder import Autoencoder
from fraudstream_trainer.estimators.base import ExportedEstimator, FitContext
from fraudstream_trainer.estimators.classifier import Classifier
from fraudstream_trainer.estimators.export import build_model
from fraudstream_trainer.estimators.supervised import sample_weighted_rows
from fraudstream_trainer.estimators.tree_model import TreeModel

_MAX_PARITY_ROWS = 5_000
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class FittedModel:
    kind: str
    onnx_model: onnx.ModelProto
    losses: tuple[LossCurve, ...]
    validation_ap: dict[str, float]
    """The average precision of each kind that `auto` compared."""


def fit_model(context: FitContext) -> FittedModel:
    kind, validation_ap = context.recipe.kind, dict[str, float]()
    if kind == "auto":
        exported, validation_ap = _select_kind(context)
    elif kind == "autoencoder":
        exported = Autoencoder(context).export()
    elif kind == "classifier":
        exported = Classifier(context).export()
    else:
        autoencoder = Autoencoder(context) if kind == "hybrid" else None
        exported = TreeModel(context, sample_weighted_rows(context), autoencoder).export()
    onnx_model = build_model(exported.graph, len(context.dataset.features))
    check_parity(onnx_model, exported, context)
    return FittedModel(exported.kind, onnx_model, exported.losses, validation_ap)


def _select_kind(context: FitContext) -> tuple[ExportedEstimator, dict[str, float]]:
    """Compare on the trees' validation folds, which together contain every known fraud."""
    sample, autoencoder = sample_weighted_rows(context), Autoencoder(context)
    trees = TreeModel(context, sample)
    hybrid = TreeModel(context, sample, autoencoder, trees.split_method)
    candidates: dict[str, Autoencoder | TreeModel]
    candidates = {"autoencoder": autoencoder, "trees": trees, "hybrid": hybrid}
    scores: list[NDArray[np.floating]]
    scores = [autoencoder.score_rows(sample.rows), trees.fold_logits, hybrid.fold_logits]
    validation_ap = dict(
        zip(candidates, map(sample.compute_average_precision, scores), strict=True)
    )
    return candidates[max(validation_ap, key=validation_ap.__getitem__)].export(), validation_ap


def check_parity(model: onnx.ModelProto, exported: ExportedEstimator, context: FitContext) -> None:
    rows = context.dataset.matrix[sample_rows(context.dataset.split.training, _MAX_PARITY_ROWS)]
    session = OnnxSession(model.SerializeToString())
    actual = session.run(rows, "logit" if "logit" in session.outputs else "score")
    is_mismatch = ~np.isclose(actual, exported.predict_reference(rows), _TOLERANCE, _TOLERANCE)
    if is_mismatch.mean() > exported.max_mismatch_rate:
        raise FraudstreamError(
            f"ONNX Runtime and the training framework disagree on {is_mismatch.sum():,} of "
            f"{len(rows):,} rows, so no model was written."
        )
