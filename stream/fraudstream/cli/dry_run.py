"""Reports whether a topic fits a model, without joining a group or writing anything."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.table import Table

from fraudstream.columns.errors import SKIPPED
from fraudstream.columns.times import format_time
from fraudstream.errors import UserError
from fraudstream.history.blocks import HistoryColumns
from fraudstream.kafka.config import ClientConfig
from fraudstream.kafka.reading import open_reader, read_latest_records
from fraudstream.model.baseline import MIN_DRIFT_ROWS, PSI_DRIFT_THRESHOLD, Bins
from fraudstream.model.features import UNSEEN, Feature, Matrix
from fraudstream.model.file import Metadata
from fraudstream.serving.model_loader import ModelLoader, Sample
from fraudstream.serving.recent_sample import read_earlier_values
from fraudstream.serving.served_model import ServedModel
from fraudstream.text import escape_control_characters

_MAX_SAMPLE_BYTES = 128 * 1024 * 1024
_MAX_MISSING_MILLISECONDS = 3_600_000


def print_dry_run(
    config: ClientConfig, topic: str, record_count: int, model: ServedModel, loader: ModelLoader
) -> None:
    with open_reader(config, topic) as (consumer, partitions):
        records = read_latest_records(
            consumer, partitions, record_count, _MAX_SAMPLE_BYTES, loader.extract_values
        )
        if not records:
            raise UserError(f"The topic {topic} is empty, so there is nothing to try the model on")
        earlier = (
            read_earlier_values(consumer, partitions, loader, records) if model.history else []
        )
    values = [record.value for record in records]
    columns, history = loader.read_sample(model, Sample(values, earlier))
    if model.policy.rules:
        from fraudstream.decision.checks import check_fields

        check_fields(model.evaluator, columns)
    scored = model.score(columns)
    matrix = scored.matrix[scored.predictions.is_scored]
    errors = Counter(scored.predictions.errors.values())
    alert_count = int(scored.decisions.model_alerts.sum())
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print(f"Read the newest {len(values):,} records of {topic}. Nothing was written.")
    console.print(
        f"Alerts: {alert_count:,} of {len(matrix):,} scored "
        f"({alert_count / max(len(matrix), 1):.2%}); "
        f"the model is calibrated for {model.calibrated_alert_rate:.2%}."
    )
    if history:
        store_end = loader.history_access.history.read_state().end
        if missing_period := _describe_missing_period(history, store_end):
            console.print(missing_period)
    for rule, count in zip(
        scored.decisions.rules, scored.decisions.matches.sum(axis=1), strict=True
    ):
        console.print(f"Rule {rule.name}: {count:,} matches ({count / max(len(matrix), 1):.2%})")
    if skipped_count := errors.pop(SKIPPED, 0):
        console.print(f"Skipped change events: {skipped_count:,}")
    console.print(f"Rejected: {errors.total():,}")
    for error, count in errors.most_common(10):
        console.print(f"  {count:>7,}  {escape_control_characters(str(error))}")
    if len(matrix):
        console.print(_build_feature_table(model.metadata, matrix))


def _describe_missing_period(history: HistoryColumns, store_end: int | None) -> str | None:
    """A period that neither the history store nor the records of `history` cover."""
    times = np.delete(history.times, list(history.errors))
    if not (store_end and len(times) and times.min() - store_end > _MAX_MISSING_MILLISECONDS):
        return None
    return (
        f"History features lack the transactions from {format_time(store_end / 1000)}, where the "
        f"store ends, to {format_time(times.min() / 1000)}. Load them with `backfill`."
    )


def _build_feature_table(metadata: Metadata, matrix: Matrix) -> Table:
    table = Table("feature", "training", "topic", "drift", box=None, caption_justify="left")
    table.caption = "Numbers: median (10th to 90th percentile). Drift: PSI."
    columns = zip(metadata.features, metadata.baseline.features, matrix.T, strict=True)
    for feature, bins, column in columns:
        psi = bins.compute_psi(column)
        # On few rows, sampling noise alone gives a large PSI.
        has_drifted = psi > PSI_DRIFT_THRESHOLD * max(1, (MIN_DRIFT_ROWS / len(column)) ** 0.7)
        table.add_row(
            escape_control_characters(feature.name),
            _describe_training(feature, bins) + _format_missing(bins.shares[-1]),
            _describe_topic(feature, column),
            f"{psi:.2f}" + (" DIFFERS" if has_drifted else ""),
        )
    return table


def _describe_training(feature: Feature, bins: Bins) -> str:
    if feature.type == "text":
        return f"{len(feature.vocabulary):,} known values"
    edges = bins.edges or (feature.typical,)
    return _format_quantiles(edges[0], feature.typical, edges[-1])


def _describe_topic(feature: Feature, column: NDArray[np.float32]) -> str:
    present = column[~np.isnan(column)]
    if not len(present):
        return "never present"
    missing = _format_missing(1 - len(present) / len(column))
    if feature.type == "text":
        return f"{np.mean(present == UNSEEN):.0%} unseen{missing}"
    return _format_quantiles(*np.quantile(present, [0.1, 0.5, 0.9], method="lower")) + missing


def _format_quantiles(*quantiles: float) -> str:
    low, median, high = (float(f"{value:.3g}") if abs(value) > 1e-30 else 0 for value in quantiles)
    return f"{median:g} ({low:g} to {high:g})"


def _format_missing(fraction: float) -> str:
    return f", {fraction:.0%} missing" if fraction else ""
