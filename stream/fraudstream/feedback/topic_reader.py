"""Reads every partition of a topic from the progress markers in the history store."""

import logging
import time
from typing import NamedTuple

import msgspec

from fraudstream.history.markers import Progress
from fraudstream.history.state import Marker, StoreState
from fraudstream.kafka.protocols import (
    EARLIEST,
    LATEST,
    Client,
    Offsets,
    RecordBatch,
    RetriableKafkaError,
)
from fraudstream.kafka.topics import list_partitions

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_TOPIC_CHECK_INTERVAL_SECONDS = 5.0


class PollResult(NamedTuple):
    batch: RecordBatch
    markers: dict[str, bytes]
    """The state entries to write atomically with the batch's records."""


class TopicReader:
    """It joins no consumer group. If a write fails or is lost, or another process moves the
    markers, the next poll seeks to them."""

    def __init__(self, client: Client, topic: str, group: str | None) -> None:
        self._client, self._topic = client, topic
        self.partitions, self._topic_id = self._describe_topic()
        self._checked_at = time.monotonic()
        self.consumer = client.create_consumer(topic, group)
        self.positions: Offsets = {}
        self._target: tuple[float, Offsets] | None = None
        self.read_at = 0.0
        """Every record that was committed before this wall-clock time has been polled."""

    def poll(self, state: StoreState, marker_group: str) -> PollResult:
        self._check_topic()
        offsets = dict.fromkeys(self.partitions, 0)
        progress = Progress(marker_group, self._topic, self._topic_id, offsets, {}, {})
        stored = offsets | {i: m.offset for i, m in progress.find_markers(state).items() if m}
        if stored != self.positions:
            self._seek(stored)
        # A fixed target, because the end of a busy topic keeps moving.
        if self._target is None:
            self._target = time.time(), self.consumer.list_offsets(self.partitions, LATEST)
        batch = self.consumer.poll(_POLL_SECONDS)
        self.positions |= batch.next_offsets
        target_time, end_offsets = self._target
        if all(self.positions[index] >= end for index, end in end_offsets.items()):
            self.read_at, self._target = target_time, None
        # With `updated_at` 0 a marker counts as expired, so it never holds back trimming.
        markers = {
            progress.get_marker_name(index): msgspec.json.encode(Marker(offset))
            for index, offset in self.positions.items()
        }
        return PollResult(batch, markers)

    def close(self) -> None:
        self.consumer.close()

    def _seek(self, offsets: Offsets) -> None:
        earliest, end = (self.consumer.list_offsets(offsets, each) for each in (EARLIEST, LATEST))
        self.positions, self._target, self.read_at = dict(offsets), None, 0.0
        for index, offset in offsets.items():
            if not earliest[index] <= offset <= end[index]:
                self.positions[index] = earliest[index]
                if offset:
                    log.error(
                        "Offset %d of %s[%d] is out of range, so records may be missing; "
                        "resuming at offset %d",
                        *(offset, self._topic, index, earliest[index]),
                    )
        self.consumer.seek(self.positions)

    def _describe_topic(self) -> tuple[range, str | None]:
        return list_partitions(self._client, self._topic), self._client.get_topic_id(self._topic)

    def _check_topic(self) -> None:
        if time.monotonic() - self._checked_at > _TOPIC_CHECK_INTERVAL_SECONDS:
            if self._describe_topic() != (self.partitions, self._topic_id):
                raise RetriableKafkaError(f"The id or partition count of {self._topic} changed")
            self._checked_at = time.monotonic()
