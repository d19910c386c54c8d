"""Every model kind with history features, from `train` to the Python API."""

import json

import numpy as np
import pandas as pd
import pytest

from fraudstream import Scorer
from fraudstream.model.model import Model
from fraudstream.tables.table import Table
from fraudstream.tools.datasets.raw_synthetic import write_raw_synthetic
from fraudstream_trainer.data.preparation import prepare_dataset, read_dataset
from fraudstream_trainer.data.roles import RoleOptions
from fraudstream_trainer.recipe import load_recipe
from fraudstream_trainer.training import train_and_evaluate_model
from tests.support.environment import run_cli

pytestmark = pytest.mark.tensorflow


@pytest.mark.parametrize("kind", ["autoencoder", "hybrid", "trees", "classifier"])
def test_every_interface_reproduces_the_held_out_result(cli, quick_options, tmp_path, kind):
    raw, held_out, path = (tmp_path / name for name in ("raw.csv", "held-out.csv", "model.onnx"))
    write_raw_synthetic(raw, 40_000, 0)
    options = ["--kind", kind, *quick_options[:2], "--held-out", held_out]
    options += ["--label-delay", "2d", "--report", tmp_path / "report.html"] * (kind == "trees")
    cli("train", raw, "--out", path, *options)
    metadata = Model.load(path).metadata
    assert (metadata.format, metadata.history.uses_labels) == (2, kind == "trees")

    shared = (held_out, "--model", path, "--history", raw)
    metrics = json.loads(cli("evaluate", *shared, "--json").stdout)
    assert metrics["average_precision"] == metadata.training.held_out["average_precision"] > 0.1
    cli("score", *shared, "--out", tmp_path / "scores.parquet")
    offline = pd.read_parquet(tmp_path / "scores.parquet")
    assert offline["reasons"].str.contains("card_").any()

    run_cli("backfill", raw, "--model", path, "--history-store", tmp_path / "store")
    online = Scorer(path, history_store=tmp_path / "store").score_frame(pd.read_csv(held_out))
    np.testing.assert_array_equal(online["score"], offline["score"])


@pytest.mark.parametrize("sign", [1, -1], ids=["positive debits", "negative debits"])
def test_the_autoencoder_ranks_a_burst_of_large_payments_above_a_single_larger_one(tmp_path, sign):
    write_raw_synthetic(path := tmp_path / "raw.parquet", 20_000, 0)
    frame = pd.read_parquet(path)
    frame.assign(amount=sign * frame["amount"]).to_parquet(path)
    recipe = load_recipe(kind="autoencoder", epochs=2)
    dataset = prepare_dataset(read_dataset(Table(path), RoleOptions()), recipe)
    model = train_and_evaluate_model(dataset, recipe).evaluation.model

    def build_row(ratio, trend, earlier_sum):
        values = {
            "amount": sign * 40 * ratio,
            "card_amount_to_mean_30d": ratio,
            "card_amount_trend_1d": trend,
            "card_amount_sum_1d": sign * earlier_sum,
        }
        return [values.get(feature.name, feature.typical) for feature in dataset.features]

    burst, single = model.session.run(np.float32([build_row(6, 6, 960), build_row(9, 5, 40)]))
    assert burst > single
    assert burst > model.metadata.threshold
