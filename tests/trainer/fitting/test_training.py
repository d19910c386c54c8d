"""Estimator behaviour, each on a table generated for it."""

from dataclasses import replace as replace_fields

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from sklearn.metrics import average_precision_score

from fraudstream.errors import FraudstreamError
from fraudstream_trainer.estimators import fitting
from fraudstream_trainer.recipe import load_recipe
from fraudstream_trainer.training import train_and_evaluate_model
from tests.trainer.datasets import (
    SIGNALS,
    build_dataset,
    decide_alerts,
    generate_payments,
    predict_frame,
)

pytestmark = pytest.mark.tensorflow


def load_short_recipe(**settings):
    return load_recipe(
        **{"kind": "autoencoder", "epochs": 2, "steps_per_epoch": 200, "trees": 40} | settings
    )


def train_on_frame(frame, directory, recipe, **columns):
    dataset = build_dataset(frame, directory, recipe=recipe, **columns)
    return train_and_evaluate_model(dataset, recipe).evaluation.model


def compute_average_precision(model, frame):
    return average_precision_score(frame["is_fraud"], predict_frame(model, frame).scores)


@pytest.mark.parametrize("fraud_rate", [0.02, 0.05])
def test_frauds_hidden_among_unlabelled_rows_are_not_learned_as_normal(tmp_path, fraud_rate):
    rng = np.random.default_rng(0)
    frauds = rng.random(12_000) < fraud_rate
    values = rng.standard_t(5, (len(frauds), 12))
    values[frauds, :6] = rng.normal(7, 0.5, (frauds.sum(), 6))
    frame = pd.DataFrame(values).add_prefix("v").assign(is_fraud=frauds)
    unlabelled, test = frame[:8000].drop(columns="is_fraud"), frame[8000:]
    assert (
        compute_average_precision(train_on_frame(unlabelled, tmp_path, load_short_recipe()), test)
        > 0.9
    )
    assert (
        compute_average_precision(
            train_on_frame(unlabelled, tmp_path, load_short_recipe(trim=False)), test
        )
        < 0.6
    )


def test_a_few_known_frauds_among_unknown_rows_are_enough_for_hybrid(tmp_path):
    frame = generate_payments(fraud_rate=0.01)
    frame["is_fraud"] = frame["is_fraud"].where((frame["is_fraud"] == 1) & (frame.index % 3 == 0))
    model = train_on_frame(
        frame, tmp_path, load_short_recipe(kind="hybrid", trees=200), blank="unknown"
    )
    assert compute_average_precision(model, generate_payments(fraud_rate=0.01, seed=1)) > 0.8
    assert "average_precision" not in model.metadata.training.held_out


def test_trees_learn_which_of_very_many_merchants_are_risky(tmp_path):
    rng, rows = np.random.default_rng(0), 100_000
    merchant = np.where(
        rng.random(rows) < 0.4,
        rng.integers(300, size=rows),
        rng.integers(300, 500_000, rows),
    )
    frauds = rng.random(rows) < np.where((merchant < 300) & (merchant % 30 == 7), 0.5, 0.001)
    frame = pd.DataFrame({"merchant_id": merchant, "a": rng.normal(size=rows), "is_fraud": frauds})
    assert frame["merchant_id"].nunique() > 50_000
    model = train_on_frame(frame, tmp_path, load_short_recipe(kind="trees"))
    assert len(model.metadata.features[0].vocabulary) == 300
    assert model.metadata.training.held_out["average_precision"] > 0.38


@pytest.mark.parametrize("columns", [["a"], ["country"], ["online"]])
def test_one_feature_and_few_rows_make_a_model(tmp_path, columns):
    frame = generate_payments(120)[columns]
    assert not predict_frame(
        train_on_frame(frame, tmp_path, load_short_recipe(steps_per_epoch=5)), frame
    ).errors


def test_held_out_rows_affect_neither_model_nor_threshold(tmp_path):
    frame, recipe = generate_payments(3000), load_short_recipe(recall=0.8, steps_per_epoch=20)
    changed = frame.copy()
    changed.loc[2400:, SIGNALS] *= 50
    changed.loc[2400:, "country"] = "ZZ"
    first, second = (train_on_frame(each, tmp_path, recipe) for each in (frame, changed))
    assert first.metadata.training.held_out != second.metadata.training.held_out
    assert first.metadata.threshold == second.metadata.threshold
    assert (predict_frame(first, frame).scores == predict_frame(second, frame).scores).all()
    assert decide_alerts(first, frame[:2400].query("is_fraud == 1")).mean() == pytest.approx(
        0.8, abs=0.02
    )


def test_the_best_epoch_is_kept_rather_than_the_last(tmp_path):
    recipe = load_short_recipe(kind="classifier", epochs=15, steps_per_epoch=50, noise=0, dropout=0)
    frame = generate_payments(400).assign(is_fraud=np.arange(400) % 4 == 0)
    dataset = build_dataset(frame, tmp_path, recipe=recipe)
    model = train_and_evaluate_model(dataset, recipe).evaluation.model
    [curve] = model.metadata.training.losses
    rows = dataset.split.validation
    scores, frauds = model.session.run(dataset.matrix[rows]), dataset.row_metadata.labels[rows] == 1
    assert curve.validation[-1] > 1.5 * min(curve.validation)
    loss = -np.log(np.where(frauds, scores, 1 - scores)).mean()
    assert loss == pytest.approx(min(curve.validation), rel=0.02)


@pytest.mark.parametrize(
    ("name", "latent"),
    [
        ("classic", 7),
        ("sparse-hybrid", 40),
        ("small-classifier", 6),
        ("two-d", 2),
        ("two-d-deep", 2),
    ],
)
def test_every_shipped_recipe_runs_on_any_table(tmp_path, name, latent):
    recipe = replace(load_recipe(name), epochs=1, steps_per_epoch=20, trees=5)
    dataset = build_dataset(generate_payments(1000), tmp_path, recipe=recipe)
    evaluation = train_and_evaluate_model(dataset, recipe).evaluation
    model = evaluation.model
    assert model.metadata.training.recipe == name
    assert model.metadata.threshold == (recipe.threshold or model.metadata.threshold)
    assert model.session.run(dataset.matrix, "latent").shape == (1000, latent)
    assert evaluation.rejected_count == 0


def test_contiguous_test_rows_are_evaluated_without_a_copy(tmp_path):
    recipe = load_short_recipe(kind="trees")
    dataset = build_dataset(generate_payments(1000), tmp_path, recipe=recipe)
    evaluation = train_and_evaluate_model(dataset, recipe).evaluation
    assert np.shares_memory(evaluation.matrix, dataset.matrix)
    assert np.array_equal(evaluation.matrix, dataset.matrix[dataset.split.test], equal_nan=True)


def test_an_export_that_fails_the_parity_check_is_rejected(tmp_path, monkeypatch):
    check_parity = fitting.check_parity

    def check_shifted_export(model, exported, context):
        predict = exported.predict_reference
        shifted = replace_fields(exported, predict_reference=lambda rows: predict(rows) + 0.1)
        check_parity(model, shifted, context)

    monkeypatch.setattr(fitting, "check_parity", check_shifted_export)
    with pytest.raises(FraudstreamError, match="disagree"):
        train_on_frame(generate_payments(1000), tmp_path, load_short_recipe(kind="trees"))
