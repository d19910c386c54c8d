"""Loads models with the options of `run`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fraudstream.columns.batch import ColumnBatch, Field
from fraudstream.decision.scored_batch import ScoredBatch
from fraudstream.history.blocks import HistoryColumns, add_history
from fraudstream.kafka.protocols import RecordBatch
from fraudstream.model.model import Model
from fraudstream.serde.deserializer import Deserializer, FramedReader
from fraudstream.serde.envelopes import Envelope
from fraudstream.serde.framing import apply_schema_headers
from fraudstream.serving.field_map import FieldMap
from fraudstream.serving.history_access import HistoryAccess
from fraudstream.serving.served_model import ServedModel


class Sample(NamedTuple):
    values: Sequence[bytes | None]
    earlier_values: Sequence[bytes | None] = ()
    """Count as the history of `values`, since the store lacks what no scorer has consumed."""


@dataclass(frozen=True)
class ModelLoader:
    field_map: FieldMap = field(default_factory=FieldMap)
    alert_rate: float | None = None
    read_framed: FramedReader | None = None
    envelope: Envelope | None = None
    history_access: HistoryAccess = field(default_factory=HistoryAccess)

    def load(self, path: Path) -> ServedModel:
        return ServedModel(Model.load(path), self.alert_rate, self.field_map)

    def create_deserializer(self, fields: Iterable[Field]) -> Deserializer:
        return Deserializer(fields, self.read_framed, self.envelope)

    def extract_values(self, batch: RecordBatch) -> Sequence[bytes | None]:
        return apply_schema_headers(batch) if self.read_framed else batch.values

    def read_sample(
        self, model: ServedModel, sample: Sample
    ) -> tuple[ColumnBatch, HistoryColumns | None]:
        """The columns of `sample.values` with their history features, and the history features of
        all the sample's records. Nothing is added to the history store."""
        columns = self.create_deserializer(model.fields).deserialize_batch(sample.values)
        if not model.history:
            return columns, None
        values = [*sample.earlier_values, *sample.values]
        events = self.create_deserializer(model.history.schema.fields).deserialize_batch(values)
        history = self.history_access.compute_columns(model, events)
        assert history
        latest = history.slice_rows(len(sample.earlier_values), len(values))
        return add_history(columns, latest), history

    def score_sample(self, model: ServedModel, sample: Sample) -> ScoredBatch:
        return model.score(self.read_sample(model, sample)[0])
