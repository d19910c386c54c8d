"""Decodes label records into the records of the entities' label lists and of the journal."""

import re
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fraudstream.columns.batch import ColumnBatch, Field
from fraudstream.columns.errors import RecordError, RejectReason, RowErrors
from fraudstream.columns.times import MIN_UNIX_SECONDS
from fraudstream.feedback.journal import LABEL_RECORD
from fraudstream.feedback.times import NO_TIME, convert_times
from fraudstream.history.definition import EventSchema
from fraudstream.history.events import (
    MILLISECONDS_PER_DAY,
    Events,
    Hasher,
    Integers,
    build_events,
)
from fraudstream.history.labels import NO_LABELS, LabelBatch
from fraudstream.history.state import Manifest
from fraudstream.kafka.protocols import RecordBatch
from fraudstream.model.file import Metadata
from fraudstream.serving.model_loader import ModelLoader

_DATE_WITHOUT_TIME = re.compile(r"\w+[-/. ]+\w+,?[-/. ]+\d+")
_IMPLAUSIBLE_TIME = RecordError(RejectReason.OUT_OF_RANGE, "reported_at is not a plausible time")


class DecodedLabels(NamedTuple):
    entity_labels: LabelBatch
    journal_records: Events
    errors: RowErrors


class LabelDecoder:
    def __init__(
        self,
        metadata: Metadata,
        manifest: Manifest | None,
        loader: ModelLoader,
        hasher: Hasher,
        delay_seconds: int,
    ) -> None:
        self._loader, self._hasher, self._delay_seconds = loader, hasher, delay_seconds
        field_map, definition = loader.field_map, metadata.history
        schema = _build_label_schema(definition.schema if definition else None, manifest)
        self._schema = schema and field_map.map_schema(schema)
        self._is_event_required = bool(definition and definition.uses_labels)
        self._is_id_required = not (self._is_event_required and schema and not schema.identifier)
        self._min_seconds = MIN_UNIX_SECONDS if schema and schema.is_unix_time else 0

        def build_field(name: str) -> Field:
            return Field(name, field_map.paths.get(name, (name,)), "time")

        identifier = field_map.get_output_fields(metadata).identifier
        self._identifier = identifier._replace(type="identifier")
        self._is_fraud = build_field("is_fraud")._replace(type="label")
        self._reported_at = build_field("reported_at")
        self._reported_text = self._reported_at._replace(type="text")
        fields = [self._identifier, self._is_fraud, self._reported_at, self._reported_text]
        self._deserializer = loader.create_deserializer(
            [*fields, *(self._schema.fields if self._schema else ())]
        )

    def decode_batch(self, batch: RecordBatch) -> DecodedLabels:
        columns = self._deserializer.deserialize_batch(self._loader.extract_values(batch))
        errors = self._find_errors(columns)
        reported_at = self._read_report_times(columns, batch)
        for row in np.flatnonzero(reported_at == NO_TIME).tolist():
            errors.setdefault(row, _IMPLAUSIBLE_TIME)
        events = self._schema and build_events(self._schema, columns, self._hasher, True)
        if events and self._is_event_required:
            errors = events.errors | errors
        is_valid = np.ones(columns.row_count, np.bool_)
        is_valid[list(errors)] = False

        records = np.zeros(columns.row_count, LABEL_RECORD)
        is_fraud = columns.columns[self._is_fraud].values == 1
        records["report"] = 2 * reported_at + is_fraud
        records["time"] = reported_at - 1000 * self._delay_seconds
        entity_labels = NO_LABELS
        if events:
            rows = np.flatnonzero(is_valid & events.is_valid)
            entity_labels = LabelBatch.from_events(events, rows, is_fraud[rows], reported_at[rows])
            records["time"][rows] = events.events["time"][rows]
        ids, has_id, _ = columns.columns[self._identifier]
        records["id"][has_id] = self._hasher.hash_texts("id", ids[has_id].tolist())
        return DecodedLabels(entity_labels, records[is_valid & has_id], errors)

    def _find_errors(self, columns: ColumnBatch) -> RowErrors:
        errors = columns.columns[self._reported_at].errors | columns.errors
        for field in [self._is_fraud, *([self._identifier] if self._is_id_required else [])]:
            column = columns.columns[field]
            missing_error = field.build_missing_error()
            for row in np.flatnonzero(~column.is_valid).tolist():
                errors.setdefault(row, column.errors.get(row, missing_error))
        return errors

    def _read_report_times(self, columns: ColumnBatch, batch: RecordBatch) -> Integers:
        column, texts = columns.columns[self._reported_at], columns.columns[self._reported_text]
        times = convert_times(column, self._min_seconds)
        for row in np.flatnonzero(times % MILLISECONDS_PER_DAY == 0).tolist():
            if _DATE_WITHOUT_TIME.fullmatch(texts.values[row] or ""):
                times[row] += MILLISECONDS_PER_DAY - 1
        timestamps = column._replace(values=np.fromiter(batch.timestamps, np.int64) / 1000)
        return np.where(column.is_valid, times, convert_times(timestamps))


def _build_label_schema(own: EventSchema | None, manifest: Manifest | None) -> EventSchema | None:
    """The model's entities, and those that the store records for other models."""
    stored = manifest.schema if manifest else None
    if (schema := own or stored) is None:
        return None
    schema = manifest.extend_schema(schema) if manifest else schema
    # Without an identifier, the amount is part of the event id that `backfill` stores.
    amount = None if schema.identifier else schema.amount
    return replace(
        schema,
        amount=amount and replace(amount, optional=True),
        category=None,
    )
