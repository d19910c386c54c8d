"""A `RecordBatch` in; its alerts, dead letters and score records out."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from fraudstream.columns.batch import ColumnBatch
from fraudstream.columns.errors import SKIPPED, RecordError
from fraudstream.decision.scored_batch import ScoredBatch
from fraudstream.history.blocks import HistoryColumns, add_history
from fraudstream.history.markers import Progress
from fraudstream.kafka.protocols import ProducerRecord, RecordBatch
from fraudstream.monitoring.metrics import Metrics
from fraudstream.serde.alerts import OutputBuilder
from fraudstream.serde.dead_letters import build_dead_letter
from fraudstream.serving.batch_reader import BatchReader
from fraudstream.serving.model_manager import ModelManager
from fraudstream.serving.topics import Topics

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class ProcessedBatch:
    record_count: int = 0
    outputs: list[ProducerRecord] = field(default_factory=list)
    alert_timestamps: list[int] = field(default_factory=list)
    errors: list[RecordError] = field(default_factory=list)
    """One for each dead letter in `outputs`, and SKIPPED for each skipped record."""


class ScoringProcessor:
    def __init__(
        self,
        topics: Topics,
        keep_key: bool,
        models: ModelManager,
        reader: BatchReader,
        metrics: Metrics,
    ) -> None:
        self._topics, self._keep_key = topics, keep_key
        self._models, self._reader, self._metrics = models, reader, metrics
        self._is_shadow_failing = False

    def process_batch(
        self, batch: RecordBatch, get_progress: Callable[[], Progress], max_dead_letter_bytes: int
    ) -> ProcessedBatch:
        models, topics = self._models, self._topics
        models.validate_rules(batch)
        if (inputs := self._reader.read_batch(batch, get_progress)) is None:
            return ProcessedBatch()
        values, columns, history, shadow_history = inputs
        start_time = time.perf_counter()
        live_columns = add_history(columns, history)
        matrix, predictions = models.live.predict(live_columns)
        rules_start_time = time.perf_counter()
        scored = models.live.decide(live_columns, matrix, predictions)
        if models.rules:  # Moves `start_time`, so that the score stage excludes the rules.
            start_time += (
                self._metrics.record_stage_time("rules", rules_start_time) - rules_start_time
            )
        reasons, errors = models.live.explain_alerts(scored), scored.predictions.errors
        self._metrics.record_stage_time("score", start_time)
        self._metrics.record_predictions(batch.timestamps, scored)
        shadow = self._score_shadow(columns, shadow_history, scored)

        builder = OutputBuilder(
            batch, columns, models.output_fields, scored, history.times if history else None
        )
        outputs = builder.build_alerts(reasons, topics.alerts, self._keep_key) if reasons else []
        outputs += (
            build_dead_letter(
                batch.get_record(row),
                batch.topic,
                error,
                topics.dead_letters,
                max_dead_letter_bytes,
            )
            for row, error in sorted(errors.items())
            if error is not SKIPPED
        )
        if topics.scores:
            outputs += builder.build_score_records(shadow, topics.scores)
        models.recent.add(values, scored)
        alert_timestamps = [batch.timestamps[row] for row in reasons]
        return ProcessedBatch(len(batch.values), outputs, alert_timestamps, list(errors.values()))

    def _score_shadow(
        self, columns: ColumnBatch, history: HistoryColumns | None, live: ScoredBatch
    ) -> ScoredBatch | None:
        if self._models.shadow is None:
            return None
        if self._models.shadow.history and history is None:
            self._metrics.shadow_failures.inc()
            return None
        try:
            shadow = self._models.shadow.score(columns, history)
        except Exception as error:  # A shadow model must never affect the live results.
            self._metrics.shadow_failures.inc()
            if not self._is_shadow_failing:
                # Only the type, because the message might quote a record.
                log.error("The shadow model fails with %s", type(error).__name__)
            self._is_shadow_failing = True
            return None
        self._is_shadow_failing = False
        self._metrics.record_shadow_predictions(live, shadow)
        return shadow
