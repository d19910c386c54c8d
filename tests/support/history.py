"""A history model whose score depends on every feature, and raw transactions for it."""

import csv
import json
from datetime import UTC, datetime

import numpy as np
from msgspec.structs import replace

from fraudstream.cli.terminal import open_progress
from fraudstream.history.definition import (
    EventSchema,
    HistoryDefinition,
    HistoryFeature,
    InputField,
)
from fraudstream.model.features import Feature
from fraudstream.model.model import Model
from fraudstream.model.training import TrainingSummary
from fraudstream.serving.batch_scoring import score_table
from fraudstream.serving.file_history import HistoryOptions, compute_file_history
from fraudstream.serving.served_model import ServedModel
from fraudstream.tables.table import Table
from fraudstream.tools.backfill import backfill_file
from tests.support.models import build_number_feature, write_model

HOUR, DAY = 3600, 86_400
START = int(datetime(2025, 1, 1, tzinfo=UTC).timestamp())


def build_input(name, value_type="text", **settings):
    return InputField(name, (name,), value_type, **settings)


SCHEMA = EventSchema(
    time={"date": build_input("time", "time")},
    is_unix_time=True,
    entities={"card": build_input("card"), "merchant": build_input("merchant", optional=True)},
    identifier=build_input("transaction_id", "identifier", optional=True),
    amount=build_input("amount", "number"),
    category=build_input("category"),
)
CARD_FEATURES = (
    HistoryFeature("hour_of_day", "hour_of_day"),
    HistoryFeature("card_count_1h", "count", "card", HOUR),
    HistoryFeature("card_count_7d", "count", "card", 7 * DAY),
    HistoryFeature("card_amount_to_mean_7d", "amount_to_mean", "card", 7 * DAY),
    HistoryFeature("card_previous_amount", "previous_amount", "card", 7 * DAY),
    HistoryFeature("card_category_share_7d", "category_share", "card", 7 * DAY),
)
DEFINITION = HistoryDefinition(schema=SCHEMA, features=CARD_FEATURES)


def write_history_model(path, threshold=6000.0, **changes):
    """`changes` replace fields of DEFINITION."""
    definition = replace(DEFINITION, **changes)
    derived = [Feature(name=f.name, path=(), type="number") for f in definition.features]
    return write_model(
        path,
        [build_number_feature("amount"), *derived],
        threshold,
        history=definition,
        id_path=("transaction_id",),
        training=TrainingSummary(rows=1000, label_column="is_fraud", time_column="time"),
    )


def format_time(seconds):
    return datetime.fromtimestamp(int(seconds), UTC).isoformat()


def build_transaction(name, seconds, card="4111111111111111", amount=10.0, **fields):
    return {
        "transaction_id": name,
        "time": format_time(START + seconds),
        "card": card,
        "merchant": "shop",
        "category": "fuel",
        "amount": amount,
    } | fields


def generate_transactions(count, days=30, card_count=20, seed=0):
    """In time order, with ties."""
    rng = np.random.default_rng(seed)
    times = np.sort(rng.integers(days * DAY // 600, size=count)) * 600
    return [
        build_transaction(
            f"t-{index}",
            seconds,
            card=str(4111111111110000 + rng.integers(card_count)),
            amount=round(rng.lognormal(2.5, 0.8), 2),
            merchant=f"shop {rng.integers(10)}",
            category=["fuel", "food", "travel"][rng.integers(3)],
        )
        for index, seconds in enumerate(times)
    ]


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def backfill(model, rows, location, until=None):
    table = Table(write_csv(model.with_name("backfill.csv"), rows))
    metadata = Model.load(model).metadata
    return backfill_file(table, metadata, HistoryOptions(), until, str(location), open_progress())


def score_offline(model, rows):
    """The scores of `score`, by transaction id, with `rows` as their own history."""
    table = Table(write_csv(model.with_name("offline.csv"), rows))
    served, output_path = ServedModel(Model.load(model)), model.with_name("offline.jsonl")
    history = compute_file_history(table, served, HistoryOptions(history=table))
    score_table(table, served, None, output_path, history.columns)
    scores = [json.loads(line)["score"] for line in output_path.read_text().splitlines()]
    return {row["transaction_id"]: np.float32(s) for row, s in zip(rows, scores, strict=True)}
