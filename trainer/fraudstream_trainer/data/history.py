"""Decides whether a table gets history features, and from which columns and periods."""

import math
from dataclasses import dataclass

import numpy as np

from fraudstream.columns.times import SECONDS_PER_DAY, UNITS_PER_SECOND, is_unix_time
from fraudstream.errors import UserError
from fraudstream.history.definition import (
    CARD,
    MERCHANT,
    EventSchema,
    HistoryDefinition,
    InputField,
)
from fraudstream.history.events import NO_KEY, EventBatch
from fraudstream.history.labels import NO_LABELS, LabelBatch
from fraudstream.history.offline import find_warm_rows
from fraudstream.serving.file_history import FileEvents, HistoryOptions, list_tables, read_events
from fraudstream.serving.label_files import LabelFile
from fraudstream.tables.inference import ColumnInfo
from fraudstream.tables.table import Table
from fraudstream_trainer.data import names
from fraudstream_trainer.data.history_features import list_history_features
from fraudstream_trainer.data.roles import Roles
from fraudstream_trainer.data.rows import Mask, RowMetadata
from fraudstream_trainer.data.split import select_immature_rows
from fraudstream_trainer.recipe import Recipe

_HOUR = 3600
_LONGEST_WINDOWS = (*(days * SECONDS_PER_DAY for days in (30, 14, 7, 3, 1)), 6 * _HOUR, _HOUR)
_MIN_WARM_FRACTION, _MAX_COLD_TRAINING_FRACTION = 0.6, 0.75
_MIN_REPEAT_FRACTION = 0.1


@dataclass(frozen=True)
class TrainingHistory:
    definition: HistoryDefinition
    """With every candidate feature."""
    events: EventBatch
    """Of `--history`, then of the table."""
    labels: LabelBatch
    is_warm: Mask
    """For each row of the table, whether it has an event and a full window before it."""


def read_training_history(
    table: Table,
    roles: Roles,
    metadata: RowMetadata,
    options: HistoryOptions,
    label_file: LabelFile | None,
    recipe: Recipe,
) -> TrainingHistory | str:
    """Returns the history, or the reason why there is none."""
    if isinstance(schema := _build_schema(table, roles, metadata), str):
        return schema
    events = read_events(list_tables(options.history, table), schema)
    batch, first_row = events.batch, events.starts[-1]
    labels, delay = _read_labels(events, roles, options, label_file)
    is_valid = batch.is_valid
    cards = batch.keys[CARD][batch.keys[CARD] != NO_KEY]
    if len(np.unique(cards)) >= (1 - _MIN_REPEAT_FRACTION) * len(cards):
        return "few cards occur more than once"
    immature = select_immature_rows(metadata, recipe)
    # The test rows are the latest, so they take up warm rows first.
    min_warm_fraction = max(
        _MIN_WARM_FRACTION, 1 - _MAX_COLD_TRAINING_FRACTION * (1 - recipe.test_share)
    )
    for window in _LONGEST_WINDOWS:
        is_warm = (is_valid & find_warm_rows(batch.events["time"], window + (delay or 0)))[
            first_row:
        ]
        if np.delete(is_warm, immature).mean() >= min_warm_fraction:
            features = list_history_features(schema, window, delay is not None, table.names)
            definition = HistoryDefinition(
                schema=schema,
                features=features,
                label_delay=delay,
                label_time_column=options.label_time,
            )
            return TrainingHistory(definition, batch, labels, is_warm)
    return "the period is too short" + (" for the label delay" if delay else "")


def _build_schema(table: Table, roles: Roles, metadata: RowMetadata) -> EventSchema | str:
    card, merchant = roles.get_column("card"), roles.get_column("merchant")
    amount, identifier = roles.get_column("amount"), roles.get_column("identifier")
    if not card:
        return "no card column was found (--card)"
    if metadata.times is None or not metadata.has_time_order or _has_no_date(roles):
        return "no column with a date was found (--time)"
    has_unix_times = is_unix_time(float(np.nanmedian(metadata.times)))

    def build_input(column: ColumnInfo, optional: bool | None = None) -> InputField:
        time_format = table.get_field(column).time_format
        if has_unix_times and time_format in UNITS_PER_SECOND:
            time_format = "s"  # Each record's unit follows from its magnitude.
        optional = column.has_missing if optional is None else optional
        return InputField(
            column.name, column.path, column.type, optional, column.currency, time_format
        )

    entities = {CARD: card} | ({MERCHANT: merchant} if merchant else {})
    for column in (each.column for each in roles.secondary if each.role == "entity"):
        name = names.to_snake_case(column.name) or "entity"
        while name in entities or name == "id" or name == "category":
            name += "_entity"
        entities[name] = column
    kept = [each.column for each in roles.assignments if each.role == "feature"]
    category = names.find_by_name(kept, names.CATEGORIES)
    return EventSchema(
        time={
            part: build_input(column, column.has_missing and part not in ("date", "year", "month"))
            for part, column in roles.time_columns.items()
        },
        is_unix_time=has_unix_times,
        entities={name: build_input(column) for name, column in entities.items()},
        identifier=build_input(identifier, optional=True) if identifier else None,
        amount=build_input(amount) if amount else None,
        category=build_input(category.as_type("text")) if category else None,
    )


def _has_no_date(roles: Roles) -> bool:
    return "date" in roles.time_columns and roles.time_columns["date"].is_clock


def _read_labels(
    events: FileEvents, roles: Roles, options: HistoryOptions, label_file: LabelFile | None
) -> tuple[LabelBatch, int | None]:
    """Label features need to know when each label arrived. The delay defaults to the median."""
    has_times = label_file and not np.isnan(label_file.reported_at).all()
    if not (has_times or options.label_time or options.label_delay is not None):
        return NO_LABELS, None
    label = roles.label.name if roles.label else None
    if (labels := events.read_labels(label_file, label, options.label_time)) is None:
        raise UserError(
            f"Label features need labels, and {events.tables[0].path} has none. "
            "Name their column with --label, or a file of them with --labels."
        )
    delay = options.label_delay
    if delay is None:
        delays = (labels.reported_at - events.batch.events["time"][labels.rows] / 1000)[
            labels.is_fraud
        ]
        if np.isnan(delays).all():
            raise UserError("No fraud has a report time. Give the usual delay with --label-delay.")
        median = max(float(np.nanmedian(delays)), 0)
        unit = SECONDS_PER_DAY if median > SECONDS_PER_DAY else _HOUR
        delay = unit * math.ceil(median / unit)
    return events.build_labels(labels, delay), delay
