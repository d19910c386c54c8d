"""Reads the events and labels of files, for `train`, `evaluate`, `score` and `backfill`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fraudstream.columns.documents import DocumentReader
from fraudstream.columns.errors import RowErrors
from fraudstream.errors import UserError
from fraudstream.history.blocks import HistoryColumns
from fraudstream.history.definition import EventSchema, HistoryDefinition
from fraudstream.history.events import (
    MAX_TIME,
    EventBatch,
    Hasher,
    build_events,
    convert_to_milliseconds,
)
from fraudstream.history.labels import NO_LABELS, LabelBatch
from fraudstream.history.offline import fill_file_features, find_warm_rows
from fraudstream.serving.label_files import LabelFile, RowLabels, read_label_column
from fraudstream.serving.served_model import ServedModel
from fraudstream.tables.table import Table


@dataclass(frozen=True)
class HistoryOptions:
    """`--history`, `--allow-empty-history`, `--labels`, `--label-time` and `--label-delay`."""

    history: Table | None = None
    allow_empty: bool = False
    labels: Table | None = None
    label_time: str | None = None
    label_delay: int | None = None


class FileEvents(NamedTuple):
    """The rows of several tables, one table after another."""

    tables: Sequence[Table]
    starts: list[int]
    batch: EventBatch
    hasher: Hasher

    def read_labels(
        self, label_file: LabelFile | None, label: str | None, time: str | None
    ) -> RowLabels | None:
        """None unless the first table, which holds the history, has labels."""
        if label_file:
            return label_file.join(self.batch.events["id"], self.hasher)
        parts = [read_label_column(table, label, time) if label else None for table in self.tables]
        if parts[0] is None:
            return None
        shifted = (
            part._replace(rows=part.rows + start)
            for part, start in zip(parts, self.starts, strict=True)
            if part
        )
        return RowLabels(*map(np.concatenate, zip(*shifted, strict=True)))

    def build_labels(self, labels: RowLabels, delay: int) -> LabelBatch:
        """A label without a report time is reported `delay` seconds after its transaction."""
        seconds = np.nan_to_num(labels.reported_at).clip(0, MAX_TIME // 1000)
        expected = self.batch.events["time"][labels.rows] + 1000 * delay
        times = np.where(np.isnan(labels.reported_at), expected, convert_to_milliseconds(seconds))
        return LabelBatch.from_events(self.batch, labels.rows, labels.is_fraud, times)

    def read_model_labels(
        self,
        definition: HistoryDefinition,
        label: str | None,
        options: HistoryOptions,
        label_file: LabelFile | None = None,
    ) -> LabelBatch | None:
        """None if the model has label features and the files have no labels.

        `label_file` is `options.labels`, if the caller has read it.
        """
        if not definition.uses_labels:
            return NO_LABELS
        time = options.label_time or definition.label_time_column
        if options.labels and not label_file:
            identifier = definition.schema.identifier
            label_file = LabelFile.read(
                options.labels, identifier.name if identifier else None, label, time
            )
        elif options.label_time and not label_file:
            self.tables[0].get_column(options.label_time, "--label-time")
        delay = definition.label_delay if options.label_delay is None else options.label_delay
        labels = self.read_labels(label_file, label, time)
        return None if labels is None else self.build_labels(labels, delay or 0)


def read_events(
    tables: Sequence[Table],
    schema: EventSchema,
    hasher: Hasher | None = None,
    *,
    check_clock: bool = False,
    on_rows: Callable[[int], object] = int,
) -> FileEvents:
    hasher = hasher or Hasher()
    empty = DocumentReader(schema.fields).read([])
    batches, starts = [build_events(schema, empty, hasher)], []
    for table in tables:
        starts.append(sum(len(batch.events) for batch in batches))
        # Each file has its own spelling of times.
        time = {
            part: replace(field, time_format=table.detect_time_format(field.path))
            for part, field in schema.time.items()
            if field.type == "time"
        }
        local = replace(schema, time=schema.time | time)
        for columns in table.read_batches(local.fields):
            batches.append(build_events(local, columns, hasher, check_clock))
            on_rows(columns.row_count)
    batch = EventBatch.concatenate(batches)
    if len(tables) > 1 and not batch.is_valid[: starts[-1]].any():
        cause = batch.errors[0].detail if starts[-1] else "it is empty"
        raise UserError(f"No row of {tables[0].path} can serve as history: {cause}.")
    return FileEvents(tables, starts, batch, hasher)


class FileHistory(NamedTuple):
    columns: HistoryColumns
    cold_count: int
    """Rows with less history than the model's windows cover."""
    skipped_count: int
    """Rows of `--history` that gave no event."""

    def list_notes(self) -> list[str]:
        counts = {
            "Rows with less history than the model's windows cover": self.cold_count,
            "Rows of --history without a valid time, card or amount": self.skipped_count,
        }
        return [f"{subject}: {count:,}" for subject, count in counts.items() if count]


def compute_file_history(
    table: Table, model: ServedModel, options: HistoryOptions, label_file: LabelFile | None = None
) -> FileHistory | None:
    """Includes the features that only the rules name. None if there are no history features."""
    if (definition := model.history) is None:
        return None
    if not (options.history or options.allow_empty):
        raise UserError(
            "The model has history features. Name a file of earlier transactions with --history "
            f"(it may be {table.path} itself), or pass --allow-empty-history."
        )
    events = read_events(list_tables(options.history, table), definition.schema)
    label_column = model.metadata.training.label_column
    labels = events.read_model_labels(definition, label_column, options, label_file)
    if labels is None and not options.allow_empty:
        raise UserError(
            f"The model has label features, and {events.tables[0].path} has no column "
            f"'{label_column}'. Pass --labels, or --allow-empty-history."
        )
    batch, first_row = events.batch, events.starts[-1]
    values = np.empty((len(batch.events) - first_row, len(definition.features)), np.float32)
    fill_file_features(definition, batch, labels or NO_LABELS, values)
    errors: RowErrors = {row - first_row: e for row, e in batch.errors.items() if row >= first_row}
    is_cold = batch.is_valid & ~find_warm_rows(batch.events["time"], definition.lookback)
    return FileHistory(
        HistoryColumns(definition, values, errors, batch.events["time"][first_row:]),
        int(is_cold[first_row:].sum()),
        len(batch.errors) - len(errors),
    )


def list_tables(history: Table | None, table: Table) -> list[Table]:
    return [history, table] if history and not history.path.samefile(table.path) else [table]
