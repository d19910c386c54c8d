"""Classification metrics and drift of a model on scored rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score, roc_auc_score

from fraudstream.decision.policy import DecisionPolicy
from fraudstream.model.features import Matrix
from fraudstream.model.model import Model
from fraudstream.model.session import Scores
from fraudstream_trainer.data.rows import Mask, RowMetadata

EvaluationMetrics = dict[str, float | None]

METRIC_FORMATS = {
    "average_precision": ("average precision", ".3f"),
    "roc_auc": ("ROC AUC", ".3f"),
    "threshold": ("threshold", ".4g"),
    "alerts": ("alerts", ","),
    "alert_rate": ("alert rate", ".3%"),
    "frauds_caught": ("frauds detected", ","),
    "frauds_caught_alone": ("detected by it alone", ","),
    "precision": ("precision", ".1%"),
    "recall": ("recall", ".1%"),
    "amount_caught": ("fraud amount detected", ".1%"),
}
"""The display name and the format specification of each metric."""


@dataclass(frozen=True)
class ConfusionMatrix:
    """The result of one threshold. Unlabelled rows count only in `row_count` and `alert_count`."""

    threshold: float
    row_count: int
    alert_count: int
    true_positives: int
    false_negatives: int
    false_positives: int
    true_negatives: int
    amount_recall: float | None
    """The detected fraction of the total fraud amount."""

    @property
    def alert_rate(self) -> float:
        return self.alert_count / self.row_count

    @property
    def fraud_count(self) -> int:
        return self.true_positives + self.false_negatives

    @property
    def legitimate_count(self) -> int:
        return self.false_positives + self.true_negatives

    @property
    def recall(self) -> float | None:
        return _compute_ratio(self.true_positives, self.fraud_count)

    @property
    def precision(self) -> float | None:
        if not (self.fraud_count and self.legitimate_count):
            return None
        return _compute_ratio(self.true_positives, self.true_positives + self.false_positives)

    @property
    def metrics(self) -> EvaluationMetrics:
        return {
            "alerts": self.alert_count,
            "alert_rate": self.alert_rate,
            "frauds_caught": self.true_positives,
            "false_alerts": self.false_positives,
            "precision": self.precision,
            "recall": self.recall,
            "amount_caught": self.amount_recall,
        }


@dataclass(frozen=True)
class Evaluation:
    """The arrays exclude rejected rows."""

    model: Model
    matrix: Matrix
    row_metadata: RowMetadata
    scores: Scores
    risk: NDArray[np.intp]
    rejected_count: int
    alert_rate: float | None = None
    """Moves the threshold, as `--alert-rate` does."""

    @cached_property
    def is_fraud(self) -> Mask:
        return np.equal(self.row_metadata.labels, 1)

    @cached_property
    def is_legitimate(self) -> Mask:
        return np.equal(self.row_metadata.labels, 0)

    @property
    def has_both_classes(self) -> bool:
        return bool(self.is_fraud.any() and self.is_legitimate.any())

    @property
    def labelled_scores(self) -> tuple[Mask, Scores]:
        """`y_true` and `y_score` of the labelled rows."""
        is_labelled = self.is_fraud | self.is_legitimate
        return self.is_fraud[is_labelled], self.scores[is_labelled]

    @property
    def policy(self) -> DecisionPolicy:
        return DecisionPolicy.from_metadata(self.model.metadata, self.alert_rate)

    @cached_property
    def confusion(self) -> ConfusionMatrix:
        return self.compute_confusion(self.policy)

    def compute_confusion(self, policy: DecisionPolicy) -> ConfusionMatrix:
        alerts = policy.decide(self.scores).alerts
        amount_recall = None
        if self.row_metadata.amounts is not None:
            amounts = np.abs(np.nan_to_num(self.row_metadata.amounts[self.is_fraud]))
            amount_recall = _compute_ratio(amounts[alerts[self.is_fraud]].sum(), amounts.sum())
        return ConfusionMatrix(
            policy.threshold,
            row_count=len(alerts),
            alert_count=int(alerts.sum()),
            true_positives=int(alerts[self.is_fraud].sum()),
            false_negatives=int((~alerts)[self.is_fraud].sum()),
            false_positives=int(alerts[self.is_legitimate].sum()),
            true_negatives=int((~alerts)[self.is_legitimate].sum()),
            amount_recall=amount_recall,
        )

    @cached_property
    def metrics(self) -> EvaluationMetrics:
        """A metric that the labels leave undefined is None."""
        confusion = self.confusion
        ranking = {"average_precision": average_precision_score, "roc_auc": roc_auc_score}
        return {
            "rows": confusion.row_count + self.rejected_count,
            "rejected": self.rejected_count,
            "labelled": confusion.fraud_count + confusion.legitimate_count,
            "frauds": confusion.fraud_count,
            **{
                name: float(metric(*self.labelled_scores)) if self.has_both_classes else None
                for name, metric in ranking.items()
            },
            **confusion.metrics,
        }

    @cached_property
    def drift(self) -> tuple[dict[str, float], float] | None:
        """The PSI of each feature, in descending order, and of the risk."""
        metadata = self.model.metadata
        if (drift := metadata.baseline.measure_drift(self.matrix, self.risk)) is None:
            return None
        pairs = zip((feature.name for feature in metadata.features), drift.features, strict=True)
        return dict(sorted(pairs, key=lambda pair: -pair[1])), drift.risk

    def select_rows(self, mask: Mask) -> Evaluation:
        """The other rows count as rejected."""
        return Evaluation(
            self.model,
            self.matrix[mask],
            self.row_metadata.select_rows(mask),
            self.scores[mask],
            self.risk[mask],
            self.rejected_count + int((~mask).sum()),
            self.alert_rate,
        )


def format_metric(value: float | None, spec: str = ",.0f") -> str:
    return "-" if value is None else format(value, spec)


def _compute_ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None
