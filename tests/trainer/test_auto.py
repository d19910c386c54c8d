"""`--kind auto` and the quality gate, through the command."""

import numpy as np
import pandas as pd
import pytest

from fraudstream.errors import UserError
from fraudstream.model.model import Model
from fraudstream.tools.datasets.raw_synthetic import write_raw_synthetic
from tests.trainer.datasets import generate_export, generate_payments

pytestmark = pytest.mark.tensorflow


@pytest.fixture
def train(cli, quick_options, tmp_path):
    def run(frame, *options, kind="auto", use_history=False):
        frame.to_csv(tmp_path / "t.csv", index=False)
        out = tmp_path / "model.onnx"
        base_options = quick_options[:2] if use_history else quick_options
        arguments = [*base_options, "--kind", kind, "--out", out, "--force", *options]
        stdout = cli("train", tmp_path / "t.csv", *arguments).stdout
        return Model.load(out).metadata, stdout

    return run


def test_a_supervised_kind_wins_where_frauds_are_inliers(train):
    frame = generate_export()
    frame["amount"] = np.where(frame["is_fraud"], 20 + frame["amount"] % 2, frame["amount"])
    frame.loc[2200:, "is_fraud"] = 0
    metadata, stdout = train(frame)
    scores = metadata.training.validation_ap
    assert set(scores) == {"autoencoder", "trees", "hybrid"}
    assert metadata.kind == max(scores, key=scores.get) != "autoencoder"
    assert f"selected {metadata.kind}, for the highest average precision" in stdout
    last_time = f"{frame['timestamp'].max():%Y-%m-%d %H:%M}"
    assert f"to {last_time}: their fraud rate is so low" in stdout


def test_the_autoencoder_wins_where_each_fraud_is_a_new_outlier(train):
    frame, rng = generate_export(), np.random.default_rng(0)
    values, frauds = rng.normal(size=(len(frame), 40)), np.arange(50, len(frame), 80)
    values[frauds, np.arange(len(frauds))] = 15 * (-1) ** np.arange(len(frauds))
    frame = frame.assign(**{f"v{index}": column for index, column in enumerate(values.T)})
    metadata, _ = train(frame.assign(is_fraud=frame.index.isin(frauds)))
    scores = metadata.training.validation_ap
    assert scores["autoencoder"] > scores["trees"]
    assert metadata.training.held_out["average_precision"] > 0.9


def test_few_frauds_select_the_autoencoder_and_do_not_fail_the_gate(train):
    metadata, stdout = train(generate_export().assign(is_fraud=np.arange(3000) % 200 == 0))
    assert metadata.kind == "autoencoder"
    assert "as 12 known frauds are too few" in stdout
    assert "do not show that the model is better than chance" in stdout


@pytest.fixture
def raw_frame(tmp_path):
    write_raw_synthetic(tmp_path / "raw.parquet", 30_000, 0)
    return pd.read_parquet(tmp_path / "raw.parquet")


@pytest.mark.parametrize("dropped", [[], ["is_fraud"]], ids=["labels", "no labels"])
def test_with_history_the_selected_autoencoder_equals_that_of_its_kind(
    train, raw_frame, monkeypatch, dropped
):
    # In a tie, the autoencoder is selected.
    monkeypatch.setattr(
        "fraudstream_trainer.estimators.supervised.WeightedSample.compute_average_precision",
        lambda *_: 0.5,
    )
    frame = raw_frame.drop(columns=dropped)
    selected, expected = (
        train(frame, kind=kind, use_history=True)[0] for kind in ("auto", "autoencoder")
    )
    assert selected.history
    assert (selected.features, selected.calibration) == (expected.features, expected.calibration)
    assert selected.training.validation_ap.get("autoencoder") == (None if dropped else 0.5)


def test_excess_alerts_from_a_history_feature_name_an_option_that_excludes_it(train, raw_frame):
    frame = raw_frame.drop(columns="is_fraud")
    frame.loc[24_000:, "card_id"] = frame["card_id"][0]
    frame.loc[24_000:, "timestamp"] = frame["timestamp"].max()
    with pytest.raises(UserError, match=r"drift in 'card_.*--no-history"):
        train(frame, kind="autoencoder", use_history=True)
    assert train(frame, "--no-history", kind="autoencoder", use_history=True)[0].history is None


def test_a_model_no_better_than_chance_replaces_nothing(train, tmp_path):
    frame = generate_export().assign(is_fraud=generate_export(seed=1)["is_fraud"])
    (tmp_path / "model.onnx").write_text("in use")
    with pytest.raises(UserError, match=r"no better than chance.*do not predict 'is_fraud'"):
        train(frame, "--held-out", tmp_path / "rows.csv", kind="trees")
    assert (tmp_path / "model.onnx").read_text() == "in use"
    assert not (tmp_path / "rows.csv").exists()
    assert train(frame, "--skip-checks", kind="trees")[0].kind == "trees"


@pytest.mark.parametrize("dropped", [[], ["is_fraud"]])
def test_excess_alerts_name_the_drifting_feature(train, tmp_path, dropped):
    frame = generate_payments(3000).drop(columns=dropped)
    frame.loc[2400:, "c"] += 1000
    with pytest.raises(UserError, match=r"alerts on .* drift in 'c'"):
        train(frame, kind="autoencoder")
    assert not (tmp_path / "model.onnx").exists()


def test_a_recipe_and_the_option_both_allow_columns(cli, tmp_path):
    frame = generate_export(300).assign(Gender=["f", "m"] * 150, religion=["a", "b", "c"] * 100)
    frame.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "r.toml").write_text('epochs = 1\nallow_column = ["gender", "absent"]')
    options = ["--recipe", tmp_path / "r.toml", "--allow-column", "religion"]
    cli("train", tmp_path / "t.csv", "--out", tmp_path / "model.onnx", *options)
    features = Model.load(tmp_path / "model.onnx").metadata.features
    assert [feature.name for feature in features] == ["channel", "amount", "Gender", "religion"]
