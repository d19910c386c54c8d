"""One-sided features: those in which a high value suggests fraud, and a low value does not."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fraudstream.history.definition import (
    CARD,
    MERCHANT,
    HistoryDefinition,
    HistoryFeature,
    Statistic,
)
from fraudstream.history.labels import NO_LABELS
from fraudstream.history.offline import fill_file_features
from fraudstream.model.features import Feature, Matrix
from fraudstream_trainer.data.history import TrainingHistory
from fraudstream_trainer.data.history_features import SHORT_WINDOWS
from fraudstream_trainer.data.rows import Indexes

_HOUR, _DAY, _WEEK = SHORT_WINDOWS
# Puts a count at this quantile at about two standard deviations.
_USUAL_COUNT_QUANTILE, _COUNT_WEIGHT = 0.999, 4.5
# A ratio to the mean of fewer amounts is mostly noise, which an anomaly score ranks first.
_MIN_EVENTS_PER_MEAN = 15


class _Scaling(NamedTuple):
    weights: Mapping[Statistic, float]
    """Of the card's amount features. Under 1 for those that a later payment inherits."""
    spread_factor: float
    """An amount's spread, as a multiple of its median."""


_ANOMALY_SCALING = _Scaling({"amount_to_mean": 1, "amount_trend": 0.55, "amount_sum": 0.65}, 1)
_SUPERVISED_SCALING = _Scaling(
    {"amount_to_mean": 1, "amount_trend": 0.55, "previous_amount": 0.5}, 2
)


class OneSidedScale(NamedTuple):
    spread: float
    weight: float
    is_count: bool = False
    direction: int = 1
    """-1 for an amount in a table whose debits are negative."""


def select_anomaly_features(history: TrainingHistory, rows: Indexes) -> tuple[HistoryFeature, ...]:
    """An autoencoder takes any rare value for an anomaly, such as a quiet card's, so it gets only
    one-sided features. `rows` are the fit rows."""
    has_stable_mean = _compute_median_event_count(history, rows) >= _MIN_EVENTS_PER_MEAN
    return tuple(
        feature
        for feature in history.definition.features
        if _get_weight(feature, _ANOMALY_SCALING)
        or (feature.statistic == "fraud_rate" and feature.window == _WEEK)
        if has_stable_mean or feature.statistic not in ("amount_to_mean", "amount_trend")
    )


def _compute_median_event_count(history: TrainingHistory, rows: Indexes) -> float:
    """Of a card's earlier events in the longest window."""
    count = HistoryFeature("count", "count", CARD, history.definition.longest_window)
    counts = np.empty((len(history.is_warm), 1), np.float32)
    definition = replace(history.definition, features=(count,))
    fill_file_features(definition, history.events, NO_LABELS, counts)
    return float(np.median(counts[rows]))


def fit_one_sided_scales(
    features: Sequence[Feature], sample: Matrix, history: HistoryDefinition, *, is_supervised: bool
) -> dict[int, OneSidedScale]:
    """By feature index. On a log scale, a small amount would be as anomalous as a large one.
    Standardized, so would a card's third payment in an hour."""
    scaling = _SUPERVISED_SCALING if is_supervised else _ANOMALY_SCALING
    weights = {feature.name: _get_weight(feature, scaling) for feature in history.features}
    if history.schema.amount:
        weights[history.schema.amount.name] = 1
    count_names = {feature.name for feature in history.features if feature.statistic == "count"}
    scales = {}
    for index, feature in enumerate(features):
        if not (weight := weights.get(feature.name)) or feature.type == "text":
            continue
        values = np.nan_to_num(sample[:, index])
        if feature.name in count_names:
            usual_limit = max(float(np.quantile(values, _USUAL_COUNT_QUANTILE)), 1)
            scales[index] = OneSidedScale(2 * usual_limit, weight, is_count=True)
        elif len(nonzero := values[values != 0]):
            spread = scaling.spread_factor * float(np.median(np.abs(nonzero)))
            direction = -1 if np.median(nonzero) < 0 else 1
            scales[index] = OneSidedScale(spread, weight, direction=direction)
    return scales


def _get_weight(feature: HistoryFeature, scaling: _Scaling) -> float:
    """0 unless `feature` is one-sided."""
    if feature.statistic == "count":
        return _COUNT_WEIGHT if feature.entity != MERCHANT and feature.window == _HOUR else 0
    if feature.entity != CARD or (feature.statistic == "amount_trend" and feature.window != _DAY):
        return 0
    return scaling.weights.get(feature.statistic, 0)
