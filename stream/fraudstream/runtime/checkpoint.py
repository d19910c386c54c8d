"""The outputs and input offsets that have accumulated since the last commit."""

import time
from collections.abc import Callable

from fraudstream.columns.errors import RecordError
from fraudstream.kafka.protocols import Consumer, Offsets, ProducerRecord, estimate_size
from fraudstream.monitoring.metrics import Metrics
from fraudstream.runtime.commit_metadata import CommitMetadata
from fraudstream.runtime.commit_policy import get_commit_delay
from fraudstream.runtime.committer import Committer
from fraudstream.runtime.input_topic import InputTopic
from fraudstream.serving.processor import ProcessedBatch


class Checkpoint:
    """Buffers outputs outside the transaction, so that none is open during a rebalance."""

    def __init__(
        self,
        topic: InputTopic,
        consumer: Consumer,
        committer: Committer,
        build_metadata: Callable[[], CommitMetadata],
        metrics: Metrics,
    ) -> None:
        self._topic, self._consumer, self._committer = topic, consumer, committer
        self.build_metadata, self._metrics = build_metadata, metrics
        self.reset({})

    def reset(self, offsets: Offsets, metadata: set[CommitMetadata] | None = None) -> None:
        """Start from `offsets`. Unless their `metadata` is current, they are committed again."""
        self.committed_offsets, self._committed_metadata = dict(offsets), metadata
        self.discard()

    def add(self, batch: ProcessedBatch, next_offsets: Offsets) -> None:
        self.offsets |= next_offsets
        self.record_count += batch.record_count
        self._outputs += batch.outputs
        self._output_bytes += estimate_size(*batch.outputs)
        self._alert_timestamps += batch.alert_timestamps
        self._errors += batch.errors

    def get_seconds_until_due(self, batch_record_count: int = 0) -> float:
        # The next slice can add as much as `max_bytes`.
        if 2 * self._output_bytes >= self._committer.limits.max_bytes:
            return 0.0
        has_alerts = bool(self._alert_timestamps)
        delay = get_commit_delay(self._output_bytes, has_alerts, batch_record_count)
        return max(self._start_time + delay - time.monotonic(), 0.0)

    def commit(self) -> None:
        metadata = self.build_metadata()
        has_changed = self.offsets != self.committed_offsets or self._committed_metadata != {
            metadata
        }
        if self.offsets and has_changed:
            self._committer.commit(
                self._topic,
                self._consumer,
                self._outputs,
                self._output_bytes,
                self.committed_offsets,
                self.offsets,
                metadata,
            )
        self._metrics.record_commit(self.record_count, self._alert_timestamps, self._errors)
        self.reset(self.offsets, {metadata})

    def discard(self) -> None:
        self.offsets = dict(self.committed_offsets)
        self.record_count = self._output_bytes = 0
        self._start_time = time.monotonic()
        self._outputs: list[ProducerRecord] = []
        self._alert_timestamps: list[int] = []
        self._errors: list[RecordError] = []
