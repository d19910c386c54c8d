import json
from unittest.mock import patch

import pytest

from fraudstream.history.definition import HistoryFeature
from fraudstream.model.model import Model
from fraudstream.serving.label_files import LabelFile
from tests.support.history import DAY, build_transaction, write_csv, write_history_model
from tests.support.rules import write_rules_file


@pytest.fixture
def arguments(tmp_path):
    payments = [("invalid", 1), (10, 0), (100, 1), (20, 0), (30, 1), (200, 0)]
    rows = [
        build_transaction(f"t{index}", index, amount=amount, is_fraud=label)
        for index, (amount, label) in enumerate(payments)
    ]
    path, model = write_csv(tmp_path / "rows.csv", rows), write_history_model(tmp_path / "m.onnx")
    rules = write_rules_file(
        tmp_path,
        {"name": "velocity", "when": "merchant_count_1h >= 1", "shadow": True},
        {"name": "trusted", "when": "amount = 200", "action": "allow"},
    )
    return "evaluate", path, "--model", model, "--history", path, "--rules", rules


def test_the_backtest_in_each_output(cli, arguments, tmp_path):
    result = json.loads(cli(*arguments, "--json").stdout)
    velocity, trusted = result["backtest"]["rules"]
    keys = ("match_count", "precision", "changed_count", "changed_fraud_count", "overlap_counts")
    assert [velocity[key] for key in keys] == [4, 0.5, 1, 1, {"trusted": 1}]
    assert [trusted[key] for key in keys] == [1, 1, 1, 0, {"velocity": 1}]
    assert (result["rejected"], result["alerts"]) == (1, 3)
    output = cli(*arguments, "--report", tmp_path / "report.html").stdout
    for text in (output, (tmp_path / "report.html").read_text()):
        assert "decline (shadow)" in text
        assert "4 (80.00%)" in text


def test_the_alert_rate_moves_the_threshold_of_the_metrics_and_the_backtest(cli, arguments):
    result = json.loads(cli(*arguments, "--json", "--alert-rate", 0.01).stdout)
    assert (result["alerts"], result["weeks"][0]["alerts"]) == (5, 5)
    assert result["backtest"]["rules"][0]["changed_count"] == 0


def test_rows_are_scored_once_and_the_label_file_is_read_once(cli, tmp_path):
    feature = HistoryFeature("merchant_fraud_count_7d", "fraud_count", "merchant", 7 * DAY)
    model = write_history_model(tmp_path / "m.onnx", features=(feature,), label_delay=DAY)
    rows = [build_transaction(f"t{index}", 2 * index * DAY) for index in range(3)]
    path = write_csv(tmp_path / "rows.csv", rows)
    labels = write_csv(tmp_path / "labels.csv", [{"transaction_id": "t0", "is_fraud": 1}])
    rules = write_rules_file(tmp_path, {"name": "reported", "when": f"{feature.name} > 0"})
    options = ("--history", path, "--labels", labels, "--rules", rules, "--json")
    with (
        patch.object(LabelFile, "read", wraps=LabelFile.read) as read,
        patch.object(Model, "predict", autospec=True, side_effect=Model.predict) as predict,
    ):
        result = json.loads(cli("evaluate", path, "--model", model, *options).stdout)
    assert (result["frauds"], result["backtest"]["rules"][0]["match_count"]) == (1, 2)
    assert (read.call_count, predict.call_count) == (1, 1)
