"""Detects immature labels: a last period whose frauds have not been reported yet."""

import numpy as np
from scipy.special import rel_entr

from fraudstream_trainer.data.rows import Indexes, Mask, Numbers, RowMetadata

_MIN_MATURE_FRACTION = 0.25
_REFERENCE_BLOCKS = 5
_DISPERSION_BLOCKS = 20
# Fraud rates relative to the earlier rows: of the whole period, and of its last quarter.
_MAX_RATE_RATIO, _MAX_FINAL_RATE_RATIO = 0.5, 0.25
_MIN_LOG_LIKELIHOOD_RATIO = 9.0
# Labels arrive gradually, so the period extends backwards on weaker evidence.
_MAX_PARTIAL_RATE_RATIO, _MIN_PARTIAL_LOG_LIKELIHOOD_RATIO = 0.75, 5.0


def find_immature_rows(metadata: RowMetadata) -> Indexes:
    """The rows after a significant final drop in the fraud rate, if there is one."""
    if metadata.times is None or not metadata.has_time_order:
        return np.arange(0)
    order = metadata.sort_by_time(np.flatnonzero(~np.isnan(metadata.times)))
    is_fraud, times = metadata.labels[order] == 1, metadata.times[order]
    start = _find_rate_drop(is_fraud, times, _MAX_RATE_RATIO, _MIN_LOG_LIKELIHOOD_RATIO)
    if start is None:
        return np.arange(0)
    final_rate = is_fraud[(start + 3 * len(order)) // 4 :].mean()
    if final_rate > _MAX_FINAL_RATE_RATIO * is_fraud[:start].mean():
        return np.arange(0)
    partial = _find_rate_drop(
        is_fraud[:start], times[:start], _MAX_PARTIAL_RATE_RATIO, _MIN_PARTIAL_LOG_LIKELIHOOD_RATIO
    )
    start = partial if partial and 2 * partial > start else start
    return np.flatnonzero(metadata.times > times[start - 1])


def _find_rate_drop(
    is_fraud: Mask, times: Numbers, max_ratio: float, min_evidence: float
) -> int | None:
    """The maximum likelihood change point to a lower Poisson rate, if it is significant."""
    row_count, cumulative = len(is_fraud), is_fraud.cumsum()
    starts = np.arange(max(_DISPERSION_BLOCKS, int(row_count * _MIN_MATURE_FRACTION)), row_count)
    elapsed = (times - times[row_count // 100]).clip(min=0)  # One wrong date must not count.
    if not (len(starts) and cumulative[-1] and elapsed[-1]):
        return None
    total, before = cumulative[-1], cumulative[starts - 1]
    # Per row and per second: a seasonal peak in volume lowers only the first.
    expected = total * np.array([starts / row_count, elapsed[starts] / elapsed[-1]])
    log_ratios = rel_entr(before, expected) + rel_entr(total - before, total - expected)
    evidence = np.where(before > expected, log_ratios, 0).min(axis=0)
    start = int(starts[evidence.argmax()])
    # The median ignores an earlier attack, after which the rate only returned to normal.
    rate = np.median([b.mean() for b in np.array_split(is_fraud[:start], _REFERENCE_BLOCKS)])
    if not rate or is_fraud[start:].mean() > max_ratio * rate:
        return None
    # Frauds come in bursts, which makes a period without any more likely.
    dispersion = max(1.0, *map(_estimate_dispersion, np.split(is_fraud, [start])))
    return start if evidence.max() >= min_evidence * dispersion else None


def _estimate_dispersion(is_fraud: Mask) -> float:
    """The variance of the fraud count over its mean, from differences so that a trend adds none."""
    counts = np.array([block.sum() for block in np.array_split(is_fraud, _DISPERSION_BLOCKS)])
    return float(np.mean(np.diff(counts) ** 2) / (2 * counts.mean())) if counts.any() else 0.0
