"""Renders the report's tables and charts into the HTML template."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from fraudstream.decision.policy import DecisionPolicy
from fraudstream.model.attribution import Reason
from fraudstream.model.baseline import PSI_DRIFT_THRESHOLD
from fraudstream.text import escape_control_characters
from fraudstream_trainer.data.pii import contains_card_number
from fraudstream_trainer.evaluation.backtest import Backtest
from fraudstream_trainer.evaluation.comparison import Comparison, format_comparison
from fraudstream_trainer.evaluation.intervals import compute_confidence_intervals
from fraudstream_trainer.evaluation.metrics import (
    METRIC_FORMATS,
    ConfusionMatrix,
    Evaluation,
    format_metric,
)
from fraudstream_trainer.evaluation.periods import PeriodResults, compute_period_results
from fraudstream_trainer.report.data_charts import plot_features, plot_rows
from fraudstream_trainer.report.score_charts import plot_loss, plot_ranking
from fraudstream_trainer.report.style import set_style

_ALERT_RATES = (0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05)
_TOP_ALERTS = 15


@dataclass(frozen=True)
class TopAlert:
    row: int
    id: str | None
    score: float
    risk: int
    label: str
    reasons: list[Reason]


def render_report(
    evaluation: Evaluation,
    source: str,
    notes: Sequence[str],
    comparison: Comparison | None = None,
    periods: PeriodResults | None = None,
    backtest: Backtest | None = None,
) -> str:
    """`source` describes the evaluated rows."""
    model = evaluation.model
    with set_style():
        sections = {
            "Ranking quality": list(plot_ranking(evaluation)),
            "Features": list(plot_features(evaluation)),
            "Data and training": [
                *plot_rows(evaluation),
                *map(plot_loss, model.metadata.training.losses),
            ],
        }
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": format_metric, "printable": escape_control_characters}
    return environment.get_template("page.html").render(
        source=source,
        notes=notes,
        model=model.metadata,
        confusion=evaluation.confusion,
        metrics=evaluation.metrics,
        metric_formats=METRIC_FORMATS,
        intervals=compute_confidence_intervals(evaluation),
        alert_rates=_evaluate_alert_rates(evaluation),
        comparison=format_comparison(comparison) if comparison else None,
        periods=periods or compute_period_results(evaluation),
        backtest=backtest.format_rules() if backtest else None,
        sections=sections,
        alerts=_select_top_alerts(evaluation),
        drift=evaluation.drift,
        psi_threshold=PSI_DRIFT_THRESHOLD,
    )


def _evaluate_alert_rates(evaluation: Evaluation) -> list[tuple[float | None, ConfusionMatrix]]:
    """The confusion matrix at several values of --alert-rate, and at the model's threshold."""
    calibration = evaluation.model.metadata.calibration
    rates: dict[float, float | None] = {evaluation.policy.threshold: None}
    rates |= {calibration.get_threshold(rate): rate for rate in _ALERT_RATES}
    return [
        (rates[threshold], evaluation.compute_confusion(DecisionPolicy(threshold)))
        for threshold in sorted(rates, reverse=True)
    ]


def _select_top_alerts(evaluation: Evaluation) -> list[TopAlert]:
    model, row_metadata = evaluation.model, evaluation.row_metadata
    count = min(_TOP_ALERTS, evaluation.confusion.alert_count)
    rows = np.argsort(-evaluation.scores, kind="stable")[:count]
    alerts = []
    for row, reasons in zip(rows, model.explain(evaluation.matrix[rows]), strict=True):
        id = None if row_metadata.ids is None else row_metadata.ids[row]
        alerts.append(
            TopAlert(
                int(row_metadata.row_numbers[row]),
                None if id is None or contains_card_number(id) else id,
                float(evaluation.scores[row]),
                int(evaluation.risk[row]),
                {1: "fraud", 0: "legitimate"}.get(row_metadata.labels[row], ""),
                reasons,
            )
        )
    return alerts
