"""Fits, calibrates and tests a model, and serializes it."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fraudstream.errors import UserError
from fraudstream.model.baseline import Baseline
from fraudstream.model.calibration import Calibration
from fraudstream.model.file import Metadata, serialize_model
from fraudstream.model.model import Model
from fraudstream.model.session import OnnxSession, Scores
from fraudstream.model.training import TrainingSummary
from fraudstream_trainer.data.dataset import Dataset
from fraudstream_trainer.data.split import sample_rows
from fraudstream_trainer.estimators.base import FitContext
from fraudstream_trainer.estimators.fitting import fit_model
from fraudstream_trainer.evaluation.evaluator import evaluate_held_out
from fraudstream_trainer.evaluation.metrics import Evaluation
from fraudstream_trainer.progress import log_progress
from fraudstream_trainer.recipe import Recipe
from fraudstream_trainer.thresholds import choose_threshold

_MAX_BASELINE_ROWS = 200_000


class TrainingResult(NamedTuple):
    content: bytes
    """The model file."""
    evaluation: Evaluation
    """The result of `evaluate_held_out`."""
    validation_scores: Scores
    """Of the legitimate validation rows."""


def train_and_evaluate_model(
    dataset: Dataset,
    recipe: Recipe,
    logdir: Path | None = None,
    validation_ap: dict[str, float] | None = None,
) -> TrainingResult:
    """`validation_ap` is that of an earlier comparison, which selected `recipe.kind`."""
    split, roles = dataset.split, dataset.roles
    log_progress(f"Fitting on {len(split.fit):,} rows")
    fitted = fit_model(FitContext(dataset, recipe, logdir))
    onnx_model = fitted.onnx_model

    log_progress(f"Calibrating on {len(split.validation):,} validation rows")
    scores = OnnxSession(onnx_model.SerializeToString()).run(dataset.matrix)
    training = split.training
    for row in training[~np.isfinite(scores[training])][:1]:
        raise UserError(f"Row {row + 1:,} has a value so large that it overflows the model.")
    validation_scores = scores[dataset.select_legitimate(split.validation)]
    calibration = Calibration.fit(validation_scores)
    fraud_scores = scores[dataset.select_frauds(split.validation)]
    baseline_rows = sample_rows(training, _MAX_BASELINE_ROWS)
    risk = np.searchsorted(calibration.get_risk_steps(), scores[baseline_rows])
    identifier, amount = roles.get_column("identifier"), roles.get_column("amount")
    metadata = Metadata(
        kind=fitted.kind,
        features=dataset.features,
        history=dataset.history,
        id_path=identifier.path if identifier else None,
        threshold=choose_threshold(recipe, calibration, fraud_scores),
        calibration=calibration,
        baseline=Baseline.fit(dataset.matrix[baseline_rows], risk),
        training=TrainingSummary(
            rows=len(training),
            frauds=len(dataset.select_frauds(training)),
            recipe=recipe.name,
            seed=recipe.seed,
            label_column=roles.label.name if roles.label else None,
            time_column=next((column.name for column in roles.time_columns.values()), None),
            amount_column=amount.name if amount else None,
            validation_ap=validation_ap or fitted.validation_ap,
            period=dataset.row_metadata.select_rows(training).period,
            losses=fitted.losses,
        ),
    )
    evaluation = evaluate_held_out(Model(serialize_model(onnx_model, metadata)), dataset)
    if len(split.test):
        held_out = {name: value for name, value in evaluation.metrics.items() if value is not None}
        metadata = replace(metadata, training=replace(metadata.training, held_out=held_out))
    content = serialize_model(onnx_model, metadata)
    evaluation = dataclasses.replace(evaluation, model=Model(content))
    return TrainingResult(content, evaluation, validation_scores)
