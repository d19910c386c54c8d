"""Synthetic tables for the trainer's tests."""

import numpy as np
import pandas as pd

from fraudstream.columns.frames import read_frame
from fraudstream.decision.policy import DecisionPolicy
from fraudstream.model.features import FeatureEncoder
from fraudstream.tables.table import Table
from fraudstream_trainer.data.preparation import prepare_dataset, read_dataset
from fraudstream_trainer.data.roles import RoleOptions
from fraudstream_trainer.recipe import load_recipe

SIGNALS = ["a", "b", "c", "d"]
CARDS = ["4111111111111111", "5555555555554444", "378282246310005"]


def generate_payments(rows=10_000, fraud_rate=0.03, seed=0):
    """Every type of column. In a fraud, one of SIGNALS is an outlier."""
    rng = np.random.default_rng(seed)
    frauds = rng.random(rows) < fraud_rate
    signals = rng.normal(size=(rows, 4)) + 0.5 * rng.normal(size=(rows, 1))
    signals[frauds, rng.integers(4, size=frauds.sum())] += rng.uniform(5, 9, frauds.sum())
    return pd.DataFrame(
        {
            "transaction_id": [f"t{row}" for row in range(rows)],
            "time": np.arange(rows) * 10,
            "card_number": rng.choice(CARDS, rows),
            **dict(zip(SIGNALS, signals.T.round(4), strict=True)),
            "amount": rng.lognormal(3, 1, rows).round(2),
            "country": rng.choice(["NL", "DE", "FR"], rows, p=[0.6, 0.3, 0.1]),
            "mcc": rng.choice(np.arange(5400, 5440), rows),
            "online": rng.random(rows) < 0.4,
            "age": np.where(rng.random(rows) < 0.1, np.nan, rng.integers(18, 80, rows)),
            "currency": "EUR",
            "is_fraud": frauds.astype(int),
        }
    )


def generate_export(rows=3000, seed=0):
    """The columns that most raw exports share. Frauds have higher amounts."""
    rng = np.random.default_rng(seed)
    is_fraud = rng.random(rows) < 0.05
    return pd.DataFrame(
        {
            "timestamp": pd.date_range("2025-03-01", periods=rows, freq="47min"),
            "channel": rng.choice(["web", "shop", "app"], rows),
            "amount": rng.lognormal(3 + 1.5 * is_fraud, 0.7).round(2),
            "is_fraud": is_fraud.astype(int),
        }
    )


def list_features(dataset):
    return [feature.name for feature in dataset.features]


def get_reason(dataset, name):
    return next(reason for column, _, reason in dataset.roles.assignments if column.name == name)


def build_dataset(frame, directory, blank=None, recipe=None, **columns):
    """Of the table's own columns, without history features."""
    frame.to_csv(directory / "table.csv", index=False)
    options = RoleOptions(use_history=False, **columns)
    raw = read_dataset(Table(directory / "table.csv"), options, blank)
    return prepare_dataset(raw, recipe or load_recipe(kind="autoencoder"))


def encode_frame(model, frame):
    encoder = FeatureEncoder(model.metadata.features)
    return encoder.encode(read_frame(frame, encoder.fields))


def predict_frame(model, frame):
    return model.predict(encode_frame(model, frame))


def decide_alerts(model, frame):
    scores = predict_frame(model, frame).scores
    return DecisionPolicy.from_metadata(model.metadata).decide(scores).alerts
