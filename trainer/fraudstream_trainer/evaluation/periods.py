"""Metrics over time: card precision at k per day, and results by week."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np

from fraudstream.columns.times import SECONDS_PER_DAY, format_time
from fraudstream_trainer.data.rows import Numbers
from fraudstream_trainer.evaluation.metrics import (
    METRIC_FORMATS,
    Evaluation,
    EvaluationMetrics,
    format_metric,
)

DEFAULT_TOP_CARDS = 100
_WEEK_METRICS = ("alerts", "average_precision", "precision", "recall", "amount_caught")


@dataclass(frozen=True)
class PeriodResults:
    k: int
    card_precision: float | None
    """The mean over days. None without times, cards or labels."""
    weeks: dict[str, EvaluationMetrics]
    """By first day. Weeks count from the first day that has a row."""

    def convert_to_json(self) -> dict[str, object]:
        weeks = [{"start": start, **metrics} for start, metrics in self.weeks.items()]
        return {"card_precision_at_k": self.card_precision, "k": self.k, "weeks": weeks}

    def format_weeks(self) -> list[list[str]]:
        """A header and one row per week, without undefined metrics. Empty for a single week."""
        if len(self.weeks) < 2:
            return []
        formats = {"rows": ("rows", ","), "frauds": ("frauds", ",")}
        formats |= {key: METRIC_FORMATS[key] for key in _WEEK_METRICS}
        formats["card_precision_at_k"] = (f"card precision at {self.k:,}", ".3f")
        keys = [k for k in formats if any(week[k] is not None for week in self.weeks.values())]
        return [
            ["week from", *(formats[key][0] for key in keys)],
            *(
                [start, *(format_metric(metrics[key], formats[key][1]) for key in keys)]
                for start, metrics in self.weeks.items()
            ),
        ]


def compute_period_results(evaluation: Evaluation, k: int = DEFAULT_TOP_CARDS) -> PeriodResults:
    """A day is a UTC day. Rows without a time are excluded."""
    times = evaluation.row_metadata.times
    if times is None or np.isnan(times).all():
        return PeriodResults(k, None, {})
    days = times // SECONDS_PER_DAY
    precisions, first_day = _compute_card_precisions(evaluation, days, k), np.nanmin(days)
    week_starts = days - (days - first_day) % 7
    weeks = {}
    for start in np.unique(week_starts[~np.isnan(days)]).tolist():
        selected = evaluation.select_rows(week_starts == start)
        daily = [value for day, value in precisions.items() if start <= day < start + 7]
        weeks[format_time(start * SECONDS_PER_DAY).removesuffix(" 00:00")] = {
            "rows": selected.confusion.row_count,
            **{key: selected.metrics[key] for key in ("frauds", "frauds_caught", *_WEEK_METRICS)},
            "card_precision_at_k": fmean(daily) if daily else None,
        }
    return PeriodResults(k, fmean(precisions.values()) if precisions else None, weeks)


def _compute_card_precisions(evaluation: Evaluation, days: Numbers, k: int) -> dict[float, float]:
    """For each day, the compromised cards among the `k` with the highest score, divided by `k`.

    A card that was detected on an earlier day is blocked, so it is not ranked again.
    """
    cards, is_fraud = evaluation.row_metadata.cards, evaluation.is_fraud
    if cards is None or not evaluation.has_both_classes:
        return {}
    rows = np.flatnonzero((is_fraud | evaluation.is_legitimate) & ~np.isnan(days))
    rows = rows[np.lexsort((-evaluation.scores[rows], days[rows]))]
    distinct_days, starts = np.unique(days[rows], return_index=True)
    is_detected, precisions = np.zeros(cards.max() + 1, np.bool_), {}
    for day, day_rows in zip(distinct_days.tolist(), np.split(rows, starts)[1:], strict=True):
        ranked = cards[day_rows][~is_detected[cards[day_rows]]]
        top_cards = ranked[np.sort(np.unique(ranked, return_index=True)[1])[:k]]
        detected = np.intersect1d(top_cards, cards[day_rows[is_fraud[day_rows]]])
        is_detected[detected] = True
        precisions[day] = len(detected) / k
    return precisions
