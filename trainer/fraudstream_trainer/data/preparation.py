"""Reads, validates, splits and encodes a table, so that input errors precede any fitting."""

import dataclasses
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from fraudstream.columns.batch import ColumnBatch, wrap_values
from fraudstream.errors import UserError
from fraudstream.history.offline import fill_file_features
from fraudstream.model.features import Feature, FeatureEncoder, Matrix
from fraudstream.serving.file_history import HistoryOptions
from fraudstream.tables.inference import ColumnInfo
from fraudstream.tables.table import Table
from fraudstream_trainer.data import roles as column_roles
from fraudstream_trainer.data.counters import detect_counter
from fraudstream_trainer.data.dataset import Dataset, RawDataset
from fraudstream_trainer.data.features import build_feature
from fraudstream_trainer.data.history import TrainingHistory, read_training_history
from fraudstream_trainer.data.leakage import detect_target_leakage
from fraudstream_trainer.data.one_sided import select_anomaly_features
from fraudstream_trainer.data.roles import RoleOptions, Roles, assign_roles
from fraudstream_trainer.data.rows import (
    BlankLabel,
    Indexes,
    RowMetadata,
    describe_missing_label,
    encode_ordinal,
    get_metadata_columns,
    read_label_file,
)
from fraudstream_trainer.data.selection import select_features
from fraudstream_trainer.data.split import sample_rows, split_rows
from fraudstream_trainer.recipe import Recipe

MIN_TRAINING_ROWS = 50
MIN_FRAUDS = 5
_MIN_LEGITIMATE_ROWS = 5
_ROWS_PER_BLOCK = 50_000
_MAX_LEAKAGE_ROWS = 500_000
_MAX_COUNTER_ROWS = 20_000


def read_dataset(
    table: Table,
    options: RoleOptions,
    blank_label: BlankLabel | None = None,
    history_options: HistoryOptions | None = None,
    recipe: Recipe | None = None,
) -> RawDataset:
    if not table.row_count:
        raise UserError(f"{table.path} has no rows.")
    history_options = history_options or HistoryOptions()
    if history_options.labels:  # Its column is in that file.
        options = dataclasses.replace(
            options, label_time=options.label_time if table.find(options.label_time or "") else None
        )
    roles, label_file = read_label_file(assign_roles(table, options), history_options)
    _check_features(roles)
    columns, extra = [*roles.features, *_find_outcome_columns(roles)], get_metadata_columns(roles)
    selected = list(dict.fromkeys([*columns, *extra.values()]))
    values = dict(zip(selected, table.read(selected), strict=True))
    row_metadata = RowMetadata.from_columns(
        table.row_count,
        {field: values[c] for field, c in extra.items()},
        roles,
        blank_label,
        label_file,
    )
    raw = RawDataset(roles, {column.name: values[column] for column in columns}, row_metadata)
    allowed = {table.get_column(name, "").name for name in (*options.features, *options.allow)}
    _check_leakage(raw, [column for column in columns if column.name not in allowed])
    del values  # Frees the card column.
    history: TrainingHistory | str = "--no-history or --feature is given"
    if options.use_history:
        history = read_training_history(
            table, roles, row_metadata, history_options, label_file, recipe or Recipe()
        )
    if isinstance(history, TrainingHistory):
        return dataclasses.replace(raw, history=history)
    requested = {
        "--history": history_options.history,
        "--entity": options.entities,
        "--label-delay": history_options.label_delay,
    }
    for option in filter(requested.get, requested):
        raise UserError(f"{option} is for history features, and there are none: {history}.")
    has_note = options.use_history and roles.get_column("card")
    return dataclasses.replace(raw, history_note=history if has_note else None)


def prepare_dataset(raw: RawDataset, recipe: Recipe, test: Indexes | None = None) -> Dataset:
    """Split and encode the rows, and select the features. `test` overrides the test set."""
    dataset, recipe = _encode_dataset(raw, recipe, test)
    history = raw.history
    del raw  # Unless the caller keeps it, its columns are freed before the matrix is widened.
    return _add_history(dataset, history, recipe) if history else dataset


def _encode_dataset(
    raw: RawDataset, recipe: Recipe, test: Indexes | None
) -> tuple[Dataset, Recipe]:
    """The returned recipe is for the autoencoder if `auto` has too few frauds."""
    is_warm = raw.history.is_warm if raw.history else None
    label_delay = (raw.history.definition.label_delay or 0) if raw.history else 0
    split = split_rows(raw.row_metadata, recipe, test, is_warm, label_delay)
    if (resolved := recipe.resolve_kind(np.nansum(raw.row_metadata.labels[split.fit]))) != recipe:
        recipe = resolved
        split = split_rows(raw.row_metadata, recipe, test, is_warm, label_delay)
    training = split.training
    if len(training) < MIN_TRAINING_ROWS:
        raise UserError(
            f"Only {len(training)} training rows remain, and {MIN_TRAINING_ROWS} are required. "
            "Provide more rows, or a smaller --test-share."
        )
    exempt_names = raw.roles.exempt_names
    built = {
        c.name: build_feature(c, raw.values[c.name], training, allow_pii=c.name in exempt_names)
        for c in raw.roles.features
    }
    roles = raw.roles.exclude_columns({k: v for k, v in built.items() if isinstance(v, str)})
    roles = roles.exclude_columns(_find_counters(raw, roles, training))
    if raw.history and (raw.history.definition.uses_labels or not recipe.is_supervised):
        # As a category, a merchant has a stale fraud rate, and a rare one is no anomaly.
        entities = {field.name for field in raw.history.definition.schema.entities.values()}
        replaced = entities & {column.name for column in roles.features} - exempt_names
        roles = roles.exclude_columns(dict.fromkeys(replaced, "an identifier"))
    _check_features(roles)
    features = tuple(f for c in roles.features if isinstance(f := built[c.name], Feature))
    matrix = _encode_matrix(FeatureEncoder(features), [raw.values[f.name] for f in features])
    dataset = Dataset(
        roles, features, matrix, raw.row_metadata, split, history_note=raw.history_note
    )
    _check_labels(dataset, recipe)
    dataset = select_features(dataset, recipe.seed)
    _check_features(dataset.roles)
    return dataset, recipe


def _add_history(dataset: Dataset, history: TrainingHistory, recipe: Recipe) -> Dataset:
    definition = history.definition
    if not recipe.is_supervised:
        definition = replace(
            definition, features=select_anomaly_features(history, dataset.split.fit)
        )
    width = len(dataset.features)
    matrix = np.empty((len(dataset.matrix), width + len(definition.features)), np.float32)
    matrix[:, :width] = dataset.matrix
    fill_file_features(definition, history.events, history.labels, matrix[:, width:])
    sample = matrix[sample_rows(dataset.split.fit, _ROWS_PER_BLOCK), width:]
    typical = np.quantile(sample, 0.5, axis=0, method="lower").tolist()
    derived = (
        Feature(name=feature.name, path=(), type="number", typical=value)
        for feature, value in zip(definition.features, typical, strict=True)
    )
    features = (*dataset.features, *derived)
    return dataclasses.replace(dataset, features=features, matrix=matrix, history=definition)


def _find_outcome_columns(roles: Roles) -> list[ColumnInfo]:
    """Ignored columns, such as a chargeback date, that are checked for leakage all the same."""
    return [
        column.as_type("text")
        for column, _, reason in roles.assignments
        if (reason == column_roles.OTHER_TIME and column.has_missing)
        or (reason == column_roles.LABEL_LIKE and not column_roles.has_label_name(column))
    ]


def _find_counters(raw: RawDataset, roles: Roles, training: Indexes) -> dict[str, str]:
    metadata = raw.row_metadata
    rows = metadata.sort_by_time(sample_rows(training, _MAX_COUNTER_ROWS))
    times = metadata.times[rows] if metadata.times is not None and metadata.has_time_order else None
    reasons = {
        column.name: detect_counter(column, encode_ordinal(raw.values[column.name][rows]), times)
        for column in roles.features
        if column.name not in roles.exempt_names
    }
    return {name: reason for name, reason in reasons.items() if reason}


def _check_features(roles: Roles) -> None:
    if not roles.features:
        lines = [f"  {column.name}: {role}, {reason}" for column, role, reason in roles.assignments]
        message = "No feature column remains. --allow-column adds an ignored one."
        raise UserError("\n".join([message, *lines[:30]]))


def _encode_matrix(encoder: FeatureEncoder, columns: list[NDArray[Any]]) -> Matrix:
    matrix = np.empty((len(columns[0]), len(columns)), np.float32)
    for start in range(0, len(matrix), _ROWS_PER_BLOCK):
        block = slice(start, start + _ROWS_PER_BLOCK)
        parsed = (wrap_values(column[block]) for column in columns)
        encoded = encoder.encode(
            ColumnBatch(len(matrix[block]), dict(zip(encoder.fields, parsed, strict=True)), {})
        )
        for row, error in sorted(encoded.errors.items())[:1]:
            raise UserError(
                f"In row {start + row + 1:,}, {error.detail}. "
                "Correct it, or exclude the column with --drop."
            )
        matrix[block] = encoded.matrix
    return matrix


def _check_leakage(raw: RawDataset, columns: list[ColumnInfo]) -> None:
    labels = raw.row_metadata.labels
    rows = sample_rows(np.flatnonzero(~np.isnan(labels)), _MAX_LEAKAGE_ROWS)
    if not (labels == 0).any():
        rows = np.arange(len(labels))  # Unlabelled rows are then the negative class.
    is_fraud = labels[rows] == 1
    leaks = []
    for column in columns if is_fraud.any() else []:
        values = encode_ordinal(raw.values[column.name][rows])
        if leak := detect_target_leakage(values, is_fraud, is_text=column.type == "text"):
            leaks.append(f"'{column.name}' {leak}")
    if leaks:
        raise UserError(
            f"Target leakage: {'; '.join(leaks)}. A model that uses a value written after the "
            "transaction never alerts in production. Exclude the column with --drop or, if it is "
            "known at transaction time, add it with --allow-column."
        )


def _check_labels(dataset: Dataset, recipe: Recipe) -> None:
    split = dataset.split
    counts = [len(dataset.select_legitimate(rows)) for rows in (split.fit, split.validation)]
    if min(counts) < _MIN_LEGITIMATE_ROWS:
        raise UserError(
            f"Only {sum(counts)} of {len(split.training):,} training rows are legitimate, too few "
            "to fit and validate on. Provide more, or check that 1 means fraud in --label."
        )
    requirements = []
    if recipe.is_supervised:
        requirements.append((f"--kind {recipe.kind}", split.fit, "fit"))
    if recipe.recall is not None:
        requirements.append(("--recall", split.validation, "validation"))
    for option, rows, set_name in requirements:
        if dataset.roles.label is None:
            raise UserError(f"{option} needs labels. {describe_missing_label(dataset.roles)}")
        if (fraud_count := len(dataset.select_frauds(rows))) < MIN_FRAUDS:
            raise UserError(
                f"{option} needs {MIN_FRAUDS} known frauds in the {set_name} rows, which have "
                f"{fraud_count} of the file's {int(np.nansum(dataset.row_metadata.labels))}. "
                "Label more frauds, or omit the option."
            )
