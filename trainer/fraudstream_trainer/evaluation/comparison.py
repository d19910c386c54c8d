"""Compares two models on the same rows, at the same alert rate."""

from dataclasses import dataclass

import numpy as np

from fraudstream.decision.policy import DecisionPolicy
from fraudstream.errors import UserError
from fraudstream_trainer.evaluation.metrics import (
    METRIC_FORMATS,
    Evaluation,
    EvaluationMetrics,
    format_metric,
)


@dataclass(frozen=True)
class ComparedModel:
    evaluation: Evaluation
    metrics: EvaluationMetrics


Comparison = list[ComparedModel]


def compare_models(first: Evaluation, second: Evaluation) -> Comparison:
    """`first` keeps its threshold; that of `second` gives at most as many alerts."""
    common = np.intersect1d(first.row_metadata.row_numbers, second.row_metadata.row_numbers)
    if not len(common):
        raise UserError("--against: there is no row that both models can score.")
    first, second = (
        evaluation.select_rows(np.isin(evaluation.row_metadata.row_numbers, common))
        for evaluation in (first, second)
    )
    descending = np.append(np.sort(second.scores)[::-1], np.nextafter(second.scores.min(), -np.inf))
    matched_policy = DecisionPolicy(float(descending[first.confusion.alert_count]))
    pairs = [(first, first.policy), (second, matched_policy)]
    detected = [each.is_fraud & policy.decide(each.scores).alerts for each, policy in pairs]
    comparison = []
    for index, (evaluation, policy) in enumerate(pairs):
        metrics = evaluation.metrics | evaluation.compute_confusion(policy).metrics
        metrics["threshold"] = policy.threshold
        metrics["frauds_caught_alone"] = int((detected[index] & ~detected[1 - index]).sum())
        comparison.append(ComparedModel(evaluation, {key: metrics[key] for key in METRIC_FORMATS}))
    return comparison


def format_comparison(comparison: Comparison) -> list[list[str]]:
    """One row per metric: its name, then its value for each model."""
    table = [["model", *(each.evaluation.model.metadata.version for each in comparison)]]
    for key, (name, spec) in METRIC_FORMATS.items():
        values = [each.metrics[key] for each in comparison]
        table.append([name, *(format_metric(value, spec) for value in values)])
    return table


def count_training_period_rows(evaluation: Evaluation) -> int | None:
    """None if the model or the file has no times."""
    period, times = evaluation.model.metadata.training.period, evaluation.row_metadata.times
    if period is None or times is None:
        return None
    return int(((times >= period[0]) & (times <= period[1])).sum())
