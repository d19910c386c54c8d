"""The terminal and JSON output of `train` and `evaluate`."""

from collections.abc import Iterator
from typing import Any

from fraudstream.cli.terminal import print_lines, print_table
from fraudstream.columns.names import format_names
from fraudstream.columns.times import format_time
from fraudstream.model.baseline import MIN_DRIFT_ROWS, PSI_DRIFT_THRESHOLD
from fraudstream.model.file import Metadata
from fraudstream_trainer.data.dataset import Dataset
from fraudstream_trainer.data.roles import Role, Roles
from fraudstream_trainer.data.rows import describe_missing_label
from fraudstream_trainer.evaluation.backtest import Backtest
from fraudstream_trainer.evaluation.comparison import (
    Comparison,
    count_training_period_rows,
    format_comparison,
)
from fraudstream_trainer.evaluation.gate import is_better_than_chance
from fraudstream_trainer.evaluation.metrics import METRIC_FORMATS, Evaluation
from fraudstream_trainer.evaluation.periods import PeriodResults
from fraudstream_trainer.recipe import MIN_AUTO_FRAUDS, Recipe

_OVERRIDE_OPTIONS: dict[Role, str] = {
    "label": "--label",
    "time": "--time",
    "identifier": "--id",
    "card": "--card",
    "merchant": "--merchant",
    "entity": "--entity",
    "amount": "--amount",
    "feature": "--drop",
    "ignored": "--allow-column",
}
_EMBARGO_NOTES = (
    "There is no gap of one label delay before the test or validation rows: too few would remain.",
    "A gap of one label delay precedes the test rows. There is none before the validation rows.",
    "A gap of one label delay precedes the validation rows, and another the test rows.",
)
_SUSPICIOUS_AP = 0.995


def print_roles(roles: Roles) -> None:
    groups: dict[Role, dict[str, list[str]]] = {role: {} for role in _OVERRIDE_OPTIONS}
    for column, role, reason in (*roles.assignments, *roles.secondary):
        groups[role].setdefault(reason, []).append(column.name)
    rows = [
        (role, f"{', '.join(names)} ({reason})", _OVERRIDE_OPTIONS[role])
        for role, group in groups.items()
        for reason, names in group.items()
    ]
    print_table("Columns, with the option that overrides each role", rows)


def describe_history(dataset: Dataset) -> list[str]:
    if not (history := dataset.history):
        return [f"No history features: {note}." for note in filter(None, [dataset.history_note])]
    split = dataset.split
    lines = [
        f"History: {len(history.features)} features of {history.describe()}",
        "  Scoring needs earlier transactions: --history for a file, `backfill` for a topic.",
        "  --no-history trains a model that scores each record alone.",
    ]
    used_count = sum(map(len, (split.fit, split.validation, split.test, split.immature)))
    if unused_count := len(dataset.matrix) - used_count:
        lines.append(f"  {unused_count:,} rows serve only as history.")
    return [*lines, *([f"  {_EMBARGO_NOTES[split.embargo_count]}"] if history.label_delay else [])]


def print_metrics(evaluation: Evaluation, source: str) -> None:
    metrics, metadata = evaluation.metrics, evaluation.model.metadata
    threshold = evaluation.policy.threshold
    print_lines(
        f"Model {metadata.version} ({metadata.kind})",
        f"  threshold {threshold:.4g}, which {metadata.calibration.get_alert_rate(threshold):.3%} "
        "of legitimate validation rows exceed",
    )
    rows = [
        (name, f"{metrics[key]:{spec}}")
        for key, (name, spec) in METRIC_FORMATS.items()
        if metrics.get(key) is not None and (metrics["frauds"] or key.startswith("alert"))
    ]
    print_table(f"On {source}: {metrics['rows']:,} rows, {metrics['frauds']:,} known frauds", rows)


def print_periods(periods: PeriodResults) -> None:
    if periods.card_precision is not None:
        print_lines(f"Daily card precision at {periods.k:,}: {periods.card_precision:.3f}")
    if rows := periods.format_weeks():
        print_table("By week", rows)


def print_backtest(backtest: Backtest) -> None:
    title = "Each rule alone, as if live. Alerts, frauds and fraud amount: change from the model's"
    print_table(title, backtest.format_rules())


def print_comparison(comparison: Comparison) -> None:
    header = ["", "--model", "--against"]
    print_table("At the same alert rate", [header, *format_comparison(comparison)])


def describe_test_rows(dataset: Dataset) -> str:
    if not len(dataset.split.test):
        return "the training rows, as none were held out"
    is_temporal = dataset.row_metadata.has_time_order
    return "the latest rows, held out" if is_temporal else "a held-out sample"


def describe_drift(evaluation: Evaluation) -> str:
    if evaluation.drift is None:
        return f"Drift: not measured on fewer than {MIN_DRIFT_ROWS:,} rows"
    feature_psi, risk_psi = evaluation.drift
    drifted = format_names(_select_drifted(feature_psi)) or "no feature"
    name, max_psi = next(iter(feature_psi.items()))
    return (
        f"Drift (PSI above {PSI_DRIFT_THRESHOLD}): {drifted}; "
        f"highest {name} {max_psi:.2f}, risk {risk_psi:.2f}"
    )


def iter_training_notes(dataset: Dataset, recipe: Recipe, evaluation: Evaluation) -> Iterator[str]:
    metadata = evaluation.model.metadata
    fraud_count, row_count = metadata.training.frauds, metadata.calibration.rows
    if dataset.roles.label is None:
        yield describe_missing_label(dataset.roles)
    if scores := metadata.training.validation_ap:
        ranking = sorted(scores, key=lambda kind: -scores[kind])
        yield (
            f"--kind auto selected {metadata.kind}, for the highest average precision on "
            f"validation rows: {', '.join(f'{kind} {scores[kind]:.3f}' for kind in ranking)}."
        )
    elif recipe.kind == "auto":
        cause = (
            f"{fraud_count} known frauds are too few"
            if fraud_count
            else "there are no fraud labels"
        )
        yield f"--kind auto selected the autoencoder, as {cause} for a supervised model."
    elif metadata.kind == "autoencoder" and fraud_count >= MIN_AUTO_FRAUDS:
        yield f"With {fraud_count:,} known frauds, --kind hybrid or --kind auto may detect more."
    if period := dataset.row_metadata.select_rows(dataset.split.immature).period:
        yield (
            f"Excluded the last {len(dataset.split.immature):,} rows, from "
            f"{' to '.join(map(format_time, period))}: their fraud rate is so low that their "
            "labels have probably not arrived. --keep-immature-labels includes them."
        )
    if evaluation.has_both_classes and not is_better_than_chance(evaluation):
        yield "The test rows do not show that the model is better than chance."
    elif metadata.training.held_out.get("average_precision", 0) >= _SUSPICIOUS_AP:
        yield "The result is almost perfect. Check that each feature is known at transaction time."
    if row_count * _get_alert_rate(metadata) < 10:
        yield f"With only {row_count:,} calibration rows, the alert rate is imprecise."
    yield from _iter_label_notes(evaluation)


def iter_evaluation_notes(roles: Roles, *evaluations: Evaluation) -> Iterator[str]:
    if roles.label is None:
        yield describe_missing_label(roles)
    yield from _iter_label_notes(evaluations[0])
    for evaluation in evaluations:
        version = evaluation.model.metadata.version
        if overlap := count_training_period_rows(evaluation):
            yield (
                f"The file overlaps the training period of model {version} by {overlap:,} rows. "
                "If it was trained on them, its metrics are optimistic."
            )
        elif overlap is None and len(evaluations) > 1:
            yield f"Without times, overlap with the training rows of model {version} is unknown."


def build_json_summary(
    evaluation: Evaluation,
    comparison: Comparison | None,
    periods: PeriodResults,
    backtest: Backtest | None,
) -> dict[str, Any]:
    def describe_model(evaluation: Evaluation) -> dict[str, Any]:
        return {
            "version": evaluation.model.metadata.version,
            "rows_in_training_period": count_training_period_rows(evaluation),
        }

    result: dict[str, Any] = describe_model(evaluation) | evaluation.metrics
    result |= {"threshold": evaluation.policy.threshold, "drift": None} | periods.convert_to_json()
    if evaluation.drift:
        features, risk = evaluation.drift
        result["drift"] = {"features": features, "risk": risk, "drifted": _select_drifted(features)}
    if backtest:
        result["backtest"] = backtest.convert_to_json()
    if comparison:
        result["comparison"] = {
            key: describe_model(compared.evaluation) | compared.metrics
            for key, compared in zip(("model", "against"), comparison, strict=True)
        }
    return result


def _iter_label_notes(evaluation: Evaluation) -> Iterator[str]:
    labelled_count = evaluation.metrics["labelled"]
    if labelled_count and labelled_count < evaluation.confusion.row_count:
        yield f"Precision and recall count only the {labelled_count:,} rows that have a label."


def _select_drifted(feature_psi: dict[str, float]) -> list[str]:
    return [name for name, psi in feature_psi.items() if psi > PSI_DRIFT_THRESHOLD]


def _get_alert_rate(metadata: Metadata) -> float:
    return metadata.calibration.get_alert_rate(metadata.threshold)
