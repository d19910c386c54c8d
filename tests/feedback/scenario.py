"""Transactions, their labels, and the precision and recall that follow from the files."""

from datetime import datetime

from fraudstream.history.definition import HistoryFeature
from tests.support.history import (
    CARD_FEATURES,
    DAY,
    format_time,
    generate_transactions,
    write_history_model,
)

DELAY, THRESHOLD, BACKFILL_COUNT = 2 * DAY, 500.0, 300
ROWS = [
    row | {"is_fraud": int(index % 11 == 0 or row["amount"] > 40)}
    for index, row in enumerate(generate_transactions(900))
]
STREAMED_ROWS = ROWS[BACKFILL_COUNT:]


def write_label_model(path):
    features = (
        CARD_FEATURES[2],
        HistoryFeature("card_fraud_count_7d", "fraud_count", "card", 7 * DAY),
        HistoryFeature("merchant_fraud_count_7d", "fraud_count", "merchant", 7 * DAY),
    )
    return write_history_model(path, THRESHOLD, features=features, label_delay=DELAY)


def get_seconds(row):
    return datetime.fromisoformat(row["time"]).timestamp()


def build_label(row, **changes):
    fields = {name: row[name] for name in ("transaction_id", "time", "card", "merchant")}
    reported_at = format_time(get_seconds(row) + DELAY)
    return fields | {"is_fraud": True, "reported_at": reported_at} | changes


def build_labels(rows):
    return [build_label(row) for row in rows if row["is_fraud"]]


def count_outcomes(scores, window=30 * DAY):
    """True positives, alerts and frauds, once every label of STREAMED_ROWS has been reported."""
    end = max(get_seconds(row) for row in STREAMED_ROWS if row["is_fraud"])
    rows = [row for row in STREAMED_ROWS if end - window < get_seconds(row) <= end]
    alerts = [row for row in rows if scores[row["transaction_id"]] > THRESHOLD]
    counts = sum(r["is_fraud"] for r in alerts), len(alerts), sum(r["is_fraud"] for r in rows)
    assert 0 < counts[0] < min(counts[1:])
    return counts
