"""One consumer group membership: the assigned partitions and their fetch offsets."""

import logging
import time
from collections.abc import Callable, Iterator

from fraudstream.errors import FraudstreamError
from fraudstream.history.markers import Progress
from fraudstream.kafka.batching import split_batch
from fraudstream.kafka.protocols import (
    EARLIEST,
    LATEST,
    OffsetOutOfRangeError,
    Offsets,
    Rebalance,
    RecordBatch,
)
from fraudstream.monitoring.metrics import Metrics
from fraudstream.runtime.offset_resolver import OffsetResolver, OffsetsPendingError

log = logging.getLogger(__name__)

# kafka-python discards a join that completes between two polls, so these polls are long.
_JOIN_POLL_SECONDS = 1.0
_PROBE_INTERVAL_SECONDS = 2.0
_SEEK_RETRY_SECONDS = 0.1
_STORE_CHECK_INTERVAL_SECONDS = 30.0
# Longer than a killed scorer's open transaction can keep the committed offsets unstable.
_STABLE_OFFSETS_TIMEOUT_SECONDS = 45.0


class PartitionAssignment:
    def __init__(
        self, resolver: OffsetResolver, get_max_bytes: Callable[[], int], metrics: Metrics
    ) -> None:
        self._resolver, self._get_max_bytes, self._metrics = resolver, get_max_bytes, metrics
        self._consumer, self._checkpoint = resolver.consumer, resolver.checkpoint
        self._topic, self._settings = resolver.topic, resolver.settings
        self._rebalances: list[Rebalance] = []
        self._partitions: list[int] | None = None
        self._slices: Iterator[RecordBatch] = iter(())
        self._retried_batch: RecordBatch | None = None
        self._probe_time = self._rebalance_time = self._activity_time = time.monotonic()
        self.is_active, self._store_check_time = False, 0.0
        self._consumer.subscribe(self._rebalances.append)

    def poll(self, timeout: float) -> RecordBatch:
        """Return the next slice of at most `get_max_bytes()`, and poll when none is left."""
        batch, self._retried_batch = self._retried_batch or next(self._slices, None), None
        if batch is None:
            self._slices = split_batch(self._poll_consumer(timeout), self._get_max_bytes)
            batch = next(self._slices)
        return batch

    def retry_batch(self, batch: RecordBatch) -> None:
        self._retried_batch = batch

    def get_lag(self) -> Offsets:
        watermarks = self._consumer.get_high_watermarks() if self.is_active else {}
        offsets = self._checkpoint.offsets
        return {
            partition: max(0, end - offsets[partition]) for partition, end in watermarks.items()
        }

    def get_progress(self) -> Progress:
        if self.is_active and time.monotonic() >= self._store_check_time:
            self._store_check_time = time.monotonic() + _STORE_CHECK_INTERVAL_SECONDS
            self._resolver.observe_history_stores()
        checkpoint, topic = self._checkpoint, self._topic
        offsets = dict(checkpoint.offsets), checkpoint.committed_offsets, self.get_lag()
        return Progress(self._settings.group, topic.name, topic.topic_id, *offsets)

    def is_idle(self) -> bool:
        """Whether --until-idle has elapsed without a record, and the lag is zero."""
        timeout, offsets = self._settings.until_idle, self._checkpoint.offsets
        if (
            timeout is None
            or not self.is_active
            or time.monotonic() - self._activity_time < timeout
        ):
            return False
        if self._consumer.list_offsets(offsets, LATEST) != offsets:
            return False
        self._topic.verify_id()
        return True

    def _poll_consumer(self, timeout: float) -> RecordBatch:
        """Return an empty batch during a rebalance, which also discards the checkpoint."""
        batch = RecordBatch(self._topic.name)
        if not self.is_active:
            timeout = _JOIN_POLL_SECONDS if self._partitions is None else _SEEK_RETRY_SECONDS
        try:
            batch = self._consumer.poll(timeout)
        except OffsetOutOfRangeError:
            if self.is_active and not self._rebalances:
                self._skip_deleted_offsets()
        while self._rebalances:
            self._handle_rebalance(self._rebalances.pop(0))
        if batch.values:
            self._activity_time = self._probe_time = time.monotonic()
        elif time.monotonic() - self._probe_time > _PROBE_INTERVAL_SECONDS:
            # An empty poll does not distinguish an idle topic from an unreachable broker.
            self._topic.verify_id()
            self._probe_time = time.monotonic()
        if self.is_active:
            return batch
        if self._partitions is not None:
            self._seek_to_committed(self._partitions)
        return RecordBatch(self._topic.name)

    def _handle_rebalance(self, rebalance: Rebalance) -> None:
        event, partitions = rebalance
        self._checkpoint.reset({})
        self._metrics.set_lag({})
        self._partitions = partitions if event == "assigned" else None
        self.is_active, self._rebalance_time = False, time.monotonic()
        if partitions or event == "assigned":
            self._metrics.rebalances.labels(event).inc()
            level = logging.WARNING if event == "lost" else logging.INFO
            log.log(level, "Partitions %s of %s %s", partitions, self._topic.name, event)

    def _seek_to_committed(self, partitions: list[int]) -> None:
        self._topic.verify_id()
        try:
            self._resolver.restore_checkpoint(partitions)
        except OffsetsPendingError:
            if time.monotonic() - self._rebalance_time > _STABLE_OFFSETS_TIMEOUT_SECONDS:
                raise
            return
        self._consumer.seek(self._checkpoint.offsets)
        self.is_active, self._activity_time = True, time.monotonic()

    def _skip_deleted_offsets(self) -> None:
        offsets = self._checkpoint.offsets
        end_offsets = self._consumer.list_offsets(offsets, LATEST)
        earliest_offsets = self._consumer.list_offsets(offsets, EARLIEST)
        self._topic.verify_id()
        for partition, earliest in earliest_offsets.items():
            if (offset := offsets[partition]) > (end := end_offsets[partition]):
                raise FraudstreamError(
                    f"Committed offset {offset} of group {self._settings.group} exceeds log end "
                    f"offset {end} of {self._topic.name}[{partition}]. The topic was truncated "
                    "or recreated. Reset the group's offsets or use another --group."
                )
            if (count := earliest - offset) > 0:
                log.error(
                    "Retention deleted %d unconsumed offsets of %s[%d]; resuming at offset %d",
                    *(count, self._topic.name, partition, earliest),
                )
                self._metrics.retention_lost.inc(count)
                offsets[partition] = earliest
        self._consumer.seek(offsets)
