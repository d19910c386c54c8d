import json

import pytest

from tests.support.history import DAY, build_transaction, write_csv, write_history_model
from tests.support.models import build_number_feature, write_model

# Day, card, amount and label. The score is the square of the amount.
PAYMENTS = [
    (0, "a", 9, 0),
    (0, "a", 8, 1),
    (0, "b", 7, 0),
    (0, "c", 1, 1),
    (1, "a", 9, 1),
    (1, "b", 2, 0),
    (1, "d", 3, 0),
    (1, "c", 1, 1),
    (7, "c", 6, 1),
    (7, "b", 4, 1),
    (7, "d", 1, 0),
]


@pytest.fixture
def payments(tmp_path):
    rows = [
        build_transaction(f"t-{index}", day * DAY + index, card, amount, is_fraud=label)
        for index, (day, card, amount, label) in enumerate(PAYMENTS)
    ]
    return write_csv(tmp_path / "payments.csv", rows)


def test_card_precision_excludes_detected_cards_from_later_days(cli, payments, tmp_path):
    payments.write_text(payments.read_text().replace(",card,", ",card_id,"))
    model = write_model(tmp_path / "model.onnx", [build_number_feature("amount")])
    arguments = ["evaluate", payments, "--model", model, "--top-cards", 2]
    result = json.loads(cli(*arguments, "--json").stdout)
    assert (result["k"], result["card_precision_at_k"]) == (2, (0.5 + 0 + 1) / 3)
    keys = ("start", "rows", "frauds", "alerts", "recall", "card_precision_at_k")
    assert [[week[key] for key in keys] for week in result["weeks"]] == [
        ["2025-01-01", 8, 4, 4, 0.5, 0.25],
        ["2025-01-08", 3, 2, 1, 0.5, 1],
    ]
    output = cli(*arguments, "--report", tmp_path / "report.html").stdout
    for text in (output, (tmp_path / "report.html").read_text()):
        assert "card precision at 2" in text
        assert "2025-01-08" in text


def test_the_card_column_is_that_of_the_history_schema(cli, payments, tmp_path):
    plain = write_model(tmp_path / "plain.onnx", [build_number_feature("amount")])
    results = [
        json.loads(cli("evaluate", payments, "--model", m, "--history", payments, "--json").stdout)
        for m in (plain, write_history_model(tmp_path / "history.onnx"))
    ]
    assert [result["card_precision_at_k"] for result in results] == [None, pytest.approx(0.01)]
