"""The quality gate: rejects a model that is no better than chance, or alerts far too often."""

from collections import Counter

import numpy as np
from scipy import stats

from fraudstream.errors import UserError
from fraudstream.model.baseline import PSI_DRIFT_THRESHOLD
from fraudstream.model.session import Scores
from fraudstream_trainer.data.split import sample_rows
from fraudstream_trainer.evaluation.metrics import Evaluation

_SIGNIFICANCE = 0.01
_MAX_ALERT_RATE_RATIO = 3
_MIN_TEST_FRAUDS = 5
_TOP_FRACTION = 0.01
_USEFUL_ROC_AUC = 0.7
_MAX_EXPLAINED_ROWS = 200


def check_quality(validation_scores: Scores, test: Evaluation) -> None:
    """`validation_scores` are those of the legitimate validation rows."""
    failure = _describe_excess_alerts(validation_scores, test) or _describe_chance_ranking(test)
    if failure:
        raise UserError(
            f"Quality check failed: {failure} No model was written; --skip-checks writes it."
        )


def is_better_than_chance(test: Evaluation) -> bool:
    """Whether frauds rank significantly high: overall, or among the highest scores."""
    is_fraud, scores = test.is_fraud, test.scores
    overall = stats.mannwhitneyu(scores[is_fraud], scores[~is_fraud], alternative="greater")
    is_top = scores >= np.quantile(scores, 1 - _TOP_FRACTION)
    top = stats.hypergeom.sf(is_fraud[is_top].sum() - 1, len(scores), is_fraud.sum(), is_top.sum())
    return bool(overall.pvalue < _SIGNIFICANCE or top < _SIGNIFICANCE)


def _describe_excess_alerts(validation_scores: Scores, test: Evaluation) -> str | None:
    expected = test.policy.decide(validation_scores).alerts
    actual = test.policy.decide(test.scores).alerts[~test.is_fraud]
    # Given the total alert count, the test rows' part of it is binomial.
    exposure = _MAX_ALERT_RATE_RATIO * len(actual)
    total, probability = expected.sum() + actual.sum(), exposure / (exposure + len(expected))
    if stats.binom.sf(actual.sum() - 1, total, probability) >= _SIGNIFICANCE:
        return None
    rows = sample_rows(np.flatnonzero(~test.is_fraud)[actual], _MAX_EXPLAINED_ROWS)
    counts = Counter(each[0].feature for each in test.model.explain(test.matrix[rows]) if each)
    psi = _compute_feature_psi(test)
    name = max(psi, key=lambda name: (counts[name], psi[name]))
    subject = "legitimate test rows" if test.is_legitimate.any() else "test rows"
    cause, alternative = f"'{name}'", "more rows"
    if psi[name] > PSI_DRIFT_THRESHOLD:
        cause, alternative = f"drift in {cause} (PSI {psi[name]:.2f})", "rows from after the change"
    return (
        f"the model alerts on {actual.mean():.2%} of the {subject}, against {expected.mean():.2%} "
        f"in validation. The likely cause is {cause}, the most frequent reason for these alerts. "
        f"{_describe_exclusion(test, name)}, or train on {alternative}."
    )


def _describe_chance_ranking(test: Evaluation) -> str | None:
    is_fraud, scores = test.is_fraud, test.scores
    fraud_count, other_count = int(is_fraud.sum()), int((~is_fraud).sum())
    if min(fraud_count, other_count) < _MIN_TEST_FRAUDS or is_better_than_chance(test):
        return None
    rank_sum = stats.mannwhitneyu(scores[is_fraud], scores[~is_fraud]).statistic
    roc_auc = rank_sum / (fraud_count * other_count)
    standard_error = np.sqrt((len(scores) + 1) / (12 * fraud_count * other_count))
    if roc_auc + stats.norm.ppf(0.95) * standard_error >= _USEFUL_ROC_AUC:
        return None  # Too few frauds to rule out a useful model.
    psi = _compute_feature_psi(test)
    name = max(psi, key=psi.__getitem__)
    if psi[name] > PSI_DRIFT_THRESHOLD:
        cause = f"drift in '{name}' (PSI {psi[name]:.2f}). {_describe_exclusion(test, name)}"
    else:
        label = test.model.metadata.training.label_column
        cause = f"that the features do not predict '{label}'. Check --label and the ignored columns"
        if test.model.metadata.kind == "autoencoder":
            cause += ", or try --kind trees, as frauds need not be outliers"
    return (
        f"the model is no better than chance on the test rows (ROC AUC {roc_auc:.2f}, "
        f"{fraud_count:,} frauds). The likely cause is {cause}."
    )


def _describe_exclusion(test: Evaluation, name: str) -> str:
    """`--drop` takes only the table's columns."""
    history = test.model.metadata.history
    if history and any(feature.name == name for feature in history.features):
        return "Exclude the history features with --no-history"
    return "Exclude it with --drop"


def _compute_feature_psi(test: Evaluation) -> dict[str, float]:
    metadata = test.model.metadata
    columns = zip(metadata.features, metadata.baseline.features, test.matrix.T, strict=True)
    return {feature.name: bins.compute_psi(values) for feature, bins, values in columns}
