import json

import numpy as np

from fraudstream.decision.rule_set import Rule
from fraudstream_trainer.evaluation.backtest import compute_backtest

RULES = [Rule("block", "a", "decline", True), Rule("trust", "b", "allow"), Rule("x", "c", "review")]
MATCHES = np.array([[1, 1, 1, 1, 1, 0], [1, 0, 0, 0, 0, 1], [0] * 6], np.bool_)
MODEL_ALERTS = np.array([1, 0, 0, 0, 0, 1], np.bool_)
LABELS = np.array([1, 1, 1, 0, np.nan, 0])
AMOUNTS = np.array([10, 20, np.nan, 40, 80, 160])


def test_metrics_of_each_rule():
    backtest = compute_backtest(RULES, MATCHES, MODEL_ALERTS, LABELS, AMOUNTS)
    document = json.loads(json.dumps(backtest.convert_to_json(), allow_nan=False))
    assert (document["row_count"], document["labelled_count"]) == (6, 5)
    expected = {
        "match_count": [5, 2, 0],
        "match_rate": [5 / 6, 2 / 6, 0],
        "fraud_count": [3, 1, 0],
        "precision": [0.75, 0.5, None],
        "changed_count": [4, 2, 0],
        "changed_fraud_count": [2, 1, 0],
        "changed_fraud_amount": [20, 10, 0],
        "changed_legitimate_count": [1, 1, 0],
    }
    assert {key: [rule[key] for rule in document["rules"]] for key in expected} == expected
    assert backtest.rules[0].overlap_counts == {"trust": 1, "x": 0}


def test_metrics_without_labels_or_amounts_are_none():
    rule = compute_backtest(RULES, MATCHES, MODEL_ALERTS, None, AMOUNTS).rules[0]
    assert (rule.match_count, rule.changed_count) == (5, 4)
    assert {rule.precision, rule.changed_fraud_count, rule.changed_fraud_amount} == {None}
    rule = compute_backtest(RULES, MATCHES, MODEL_ALERTS, LABELS).rules[0]
    assert (rule.changed_fraud_count, rule.changed_fraud_amount) == (2, None)
