"""A `RecordBatch` in; its columns and the history features of each model out."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from fraudstream.columns.batch import ColumnBatch, Field
from fraudstream.errors import FraudstreamError
from fraudstream.history.blocks import HistoryColumns
from fraudstream.history.definition import HistoryDefinition
from fraudstream.history.markers import Progress
from fraudstream.kafka.protocols import RecordBatch
from fraudstream.monitoring.metrics import Metrics
from fraudstream.serving.history_recorder import HistoryRecorder
from fraudstream.serving.history_repair import HistoryBehindError
from fraudstream.serving.model_manager import ModelManager

log = logging.getLogger(__name__)

_SHADOW_RETRY_SECONDS = 30.0


class ModelInputs(NamedTuple):
    values: Sequence[bytes | None]
    columns: ColumnBatch
    history: HistoryColumns | None = None
    shadow_history: HistoryColumns | None = None


class BatchReader:
    def __init__(self, models: ModelManager, recorder: HistoryRecorder, metrics: Metrics) -> None:
        self._models, self._recorder, self._metrics = models, recorder, metrics
        self._get_deserializer = lru_cache(maxsize=1)(models.loader.create_deserializer)
        self._shadow_retry_time = 0.0

    def read_batch(
        self, batch: RecordBatch, get_progress: Callable[[], Progress]
    ) -> ModelInputs | None:
        """None for a batch without records."""
        models = self._models
        live, shadow = models.live.history, models.shadow.history if models.shadow else None
        if live:
            return self._read_with_history(batch, [live, *filter(None, [shadow])], get_progress())
        if shadow and time.monotonic() >= self._shadow_retry_time:
            try:
                inputs = self._read_with_history(batch, [shadow], get_progress())
                return inputs and inputs._replace(history=None, shadow_history=inputs.history)
            except FraudstreamError as error:  # A shadow model must not stop the live one.
                log.log(
                    logging.INFO if isinstance(error, HistoryBehindError) else logging.ERROR,
                    "The shadow model is paused: %s",
                    error,
                )
                self._shadow_retry_time = time.monotonic() + _SHADOW_RETRY_SECONDS
        return self._deserialize(batch, ()) if batch.values else None

    def _read_with_history(
        self, batch: RecordBatch, definitions: list[HistoryDefinition], progress: Progress
    ) -> ModelInputs | None:
        recorder = self._recorder
        while recorder.is_due(batch, progress):
            state = recorder.synchronize(definitions, progress)
            inputs = self._deserialize(batch, recorder.build_schema(state, definitions[0]).fields)
            start_time = time.perf_counter()
            histories = recorder.record(state, definitions, batch, inputs.columns, progress)
            if histories and batch.values:
                self._metrics.record_stage_time("history", start_time)
                return ModelInputs(inputs.values, inputs.columns, *histories)
        return None

    def _deserialize(self, batch: RecordBatch, history_fields: tuple[Field, ...]) -> ModelInputs:
        start_time = time.perf_counter()
        values = self._models.loader.extract_values(batch)
        deserializer = self._get_deserializer(self._models.fields + history_fields)
        inputs = ModelInputs(values, deserializer.deserialize_batch(values))
        if values:
            self._metrics.record_stage_time("decode", start_time)
        return inputs
