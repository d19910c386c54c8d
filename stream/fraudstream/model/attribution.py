"""Explains any model's score by occlusion: set one feature to its typical value and rescore."""

import math
from collections.abc import Mapping

import msgspec
import numpy as np
from numpy.typing import NDArray

from fraudstream.history.definition import HistoryFeature
from fraudstream.model.features import Feature, Matrix
from fraudstream.model.file import Metadata
from fraudstream.model.session import OnnxSession

MAX_REASONS = 3
_MIN_SUM_SHARE = 0.05
_CELLS_PER_BLOCK = 1_000_000


class Reason(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    feature: str
    value: float | None
    """None for text, which may be sensitive, and for a missing value."""
    share: float
    """This feature's fraction of the summed effects of all features on the score."""
    description: str | None = None
    """For a history feature, its value in words."""

    def describe(self) -> str:
        return f"{self.description} ({self.share:.0%})" if self.description else self.format(4)

    def format(self, digits: int) -> str:
        value = "" if self.value is None else f"={self.value:.{digits}g}"
        return f"{self.feature}{value} ({self.share:.0%})"


def compute_reasons(session: OnnxSession, metadata: Metadata, matrix: Matrix) -> list[list[Reason]]:
    features = metadata.features
    derived = {f.name: f for f in metadata.history.features} if metadata.history else {}
    # Earlier spending is correlated with the amount, so an ordinary sum moves an anomaly score.
    is_sum = [f.name in derived and derived[f.name].statistic == "amount_sum" for f in features]
    typical = np.array([feature.typical for feature in features], np.float32)
    block_size = max(1, _CELLS_PER_BLOCK // len(features) ** 2)
    reasons = []
    for start in range(0, len(matrix), block_size):
        rows = matrix[start : start + block_size]
        shares = _compute_shares(session, rows, np.broadcast_to(typical, rows.shape))
        if metadata.kind == "autoencoder" and any(is_sum):
            shares[_find_negligible_reasons(rows, typical, shares) & is_sum] = 0
        top = np.argsort(-shares, axis=1, kind="stable")[:, :MAX_REASONS]
        top_shares = np.take_along_axis(shares, top, axis=1).round(3).tolist()
        top_values = np.take_along_axis(rows, top, axis=1).tolist()
        for row in zip(top.tolist(), top_values, top_shares, strict=True):
            reasons.append(
                [
                    _build_reason(features[index], value, share, derived)
                    for index, value, share in zip(*row, strict=True)
                    if share > 0
                ]
            )
    return reasons


def _find_negligible_reasons(
    rows: Matrix, typical: Matrix, shares: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Values that are low or have a small share, unless that is the largest share in the row."""
    is_negligible = (np.abs(rows) <= np.abs(typical)) | (shares < _MIN_SUM_SHARE)
    return np.asarray(is_negligible & (shares < shares.max(axis=1, keepdims=True)))


def _compute_shares(session: OnnxSession, rows: Matrix, typical: Matrix) -> NDArray[np.float64]:
    effects = (-_measure_effects(session, rows, typical)).clip(min=0)
    # Where features are anomalous only jointly, no single substitution lowers the score. Then
    # measure which of them raises the score of a typical row.
    if (is_joint := ~effects.any(axis=1)).any():
        effects[is_joint] = _measure_effects(session, typical[is_joint], rows[is_joint]).clip(min=0)
    shares: NDArray[np.float64] = effects / effects.sum(axis=1, keepdims=True).clip(min=1e-300)
    return shares


def _measure_effects(
    session: OnnxSession, rows: Matrix, substitutes: Matrix
) -> NDArray[np.float64]:
    """The change in each row's score when one feature at a time takes its substitute value."""
    row_count, width = rows.shape
    variants = np.repeat(rows[:, np.newaxis, :], width + 1, axis=1)  # The last is unchanged.
    variants[:, np.arange(width), np.arange(width)] = substitutes
    # A probability saturates, and then no single feature moves it; its logit does not.
    output = "logit" if "logit" in session.outputs else "score"
    scores = session.run(variants.reshape(-1, width), output).reshape(row_count, -1).astype(float)
    # Substituting an equal value can still move the score, by rounding.
    return np.where(rows == substitutes, 0, np.nan_to_num(scores[:, :-1] - scores[:, -1:]))


def _build_reason(
    feature: Feature, value: float, share: float, derived: Mapping[str, HistoryFeature]
) -> Reason:
    is_hidden = feature.type == "text" or math.isnan(value)
    description = derived[feature.name].describe(value) if feature.name in derived else None
    # A 32-bit float holds seven significant digits.
    return Reason(feature.name, None if is_hidden else float(f"{value:.7g}"), share, description)
