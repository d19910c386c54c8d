"""The Consumer protocol on kafka-python."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from time import monotonic
from typing import Any

from kafka import (
    ConsumerRebalanceListener,
    KafkaConsumer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)

from fraudstream.errors import FraudstreamError
from fraudstream.kafka.batching import RecordCollector
from fraudstream.kafka.config import REQUEST_TIMEOUT_SECONDS
from fraudstream.kafka.kafka_python.errors import translate_errors
from fraudstream.kafka.kafka_python.failover import (
    RangeAssignor,
    require_rejoin,
    wait_for_coordinator,
)
from fraudstream.kafka.kafka_python.settings import Arguments
from fraudstream.kafka.protocols import (
    EARLIEST,
    LATEST,
    CommittedOffsets,
    ConsumerRecord,
    Offsets,
    Rebalance,
    RecordBatch,
)
from fraudstream.kafka.timeouts import call_with_timeout, close_ignoring_errors

_SIZE_FIELDS = ("serialized_key_size", "serialized_value_size", "serialized_header_size")
# As in librdkafka. A whole fetch response must arrive within it, even on a slow connection.
_FETCH_TIMEOUT_SECONDS = 60
_GROUP_POLL_INTERVAL_SECONDS = 0.05
_MMAP_THRESHOLD_BYTES = 16 * 1024 * 1024


def to_commit_offsets(topic: str, offsets: Offsets, metadata: str) -> dict[Any, Any]:
    """confluent-kafka commits metadata with its C terminator, and reads past the end of any that
    has none. So both clients write one, and neither returns it."""
    return {
        TopicPartition(topic, partition): OffsetAndMetadata(offset, f"{metadata}\0", -1)
        for partition, offset in offsets.items()
    }


def _to_offsets(partitions: Iterable[Any], get_offset: Callable[[Any], int | None]) -> Offsets:
    return {tp.partition: offset for tp in partitions if (offset := get_offset(tp)) is not None}


def _raise_mmap_threshold() -> None:
    """The client copies each fetch response several times, and glibc would return each copy's
    pages to the kernel. Freeing one larger block raises its dynamic thresholds: see mallopt(3)."""
    bytes(_MMAP_THRESHOLD_BYTES)


class _PollInterruptError(Exception):
    """The client has no `wakeup`, and only a listener's exception ends a poll early."""


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, notify: Callable[[Rebalance], None]) -> None:
        self._notify = notify

    def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        self._notify(Rebalance("assigned", sorted(tp.partition for tp in assigned)))
        raise _PollInterruptError

    def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        self._notify(Rebalance("revoked", sorted(tp.partition for tp in revoked)))

    def on_partitions_lost(self, lost: Iterable[Any]) -> None:
        self._notify(Rebalance("lost", sorted(tp.partition for tp in lost)))


class KafkaPythonConsumer:
    """Each poll of a group member is a round trip to the client's I/O thread, and a batch takes
    many polls. So a member's records are fetched by a second consumer, outside the group."""

    def __init__(self, arguments: Arguments, topic: str, group: str | None) -> None:
        self._topic = topic
        self._action = f"read the topic {topic}" + (f" in the group {group}" if group else "")
        self._group_metadata: object = None
        self._assignment: list[Any] = []
        self._positions: Offsets = {}
        self._collector = RecordCollector(self._poll_chunk, self._unpack_chunk)
        self._columns: dict[str, list[Any]] = {}
        _raise_mmap_threshold()
        self._arguments, self._group_poll_time = arguments, 0.0
        self._consumer = self._fetcher = self._create_consumer(group)

    def _create_consumer(self, group: str | None) -> Any:
        with translate_errors(self._action):
            return self._arguments.create(
                KafkaConsumer,
                group_id=group,
                partition_assignment_strategy=[RangeAssignor],
                enable_auto_commit=False,
                auto_offset_reset="none",
                isolation_level="read_committed",
                request_timeout_ms=_FETCH_TIMEOUT_SECONDS * 1000,
            )

    def subscribe(self, on_rebalance: Callable[[Rebalance], None]) -> None:
        def notify(rebalance: Rebalance) -> None:
            self._assignment = []
            if rebalance.event == "assigned":
                # After an eviction the metadata is empty, and the broker would not fence it.
                self._group_metadata = self._consumer.group_metadata()
                self._consumer.pause(*self._to_topic_partitions(rebalance.partitions))
            else:
                require_rejoin(self._consumer)
            on_rebalance(rebalance)

        self._fetcher = self._create_consumer(None)
        self._consumer.subscribe([self._topic], listener=_Listener(notify))
        with translate_errors(self._action):
            # A group leader without topic metadata would assign no partitions.
            call_with_timeout(lambda: self._consumer.partitions_for_topic(self._topic))

    def seek(self, offsets: Offsets) -> None:
        self._assignment = self._to_topic_partitions(offsets)
        self._fetcher.assign(self._assignment)
        # Without a position, the member would request the committed offsets on every poll.
        for consumer in {self._consumer, self._fetcher}:
            for partition in self._assignment:
                consumer.seek(partition, offsets[partition.partition])

    def poll(self, timeout: float) -> RecordBatch:
        self._positions = {}
        columns = self._columns = {name: [] for name in ConsumerRecord._fields}
        with translate_errors(self._action):
            self._poll_group(0 if self._assignment else timeout)
            if not self._assignment:
                return RecordBatch(self._topic)
            self._collector.collect(timeout)
            # `position` advances past transaction markers, but is too slow to call per batch.
            positions = self._positions or self._get_positions()
        return RecordBatch(
            self._topic,
            positions,
            values=columns["value"],
            timestamps=columns["timestamp"],
            size_bytes=self._collector.size_bytes,
            read_headers=lambda rows: [columns["headers"][row] for row in rows],
            get_record=lambda row: ConsumerRecord(*(column[row] for column in columns.values())),
            offsets=lambda: zip(columns["partition"], columns["offset"], strict=True),
        )

    def _poll_group(self, timeout: float) -> None:
        if self._consumer is self._fetcher:
            return
        if not self._assignment or monotonic() >= self._group_poll_time:
            try:
                with suppress(errors.NoOffsetForPartitionError):  # `seek` was not called yet.
                    self._consumer.poll(timeout * 1000)
            except errors.KafkaError as error:
                if not isinstance(error.__cause__, _PollInterruptError):
                    raise
            self._group_poll_time = monotonic() + _GROUP_POLL_INTERVAL_SECONDS

    def _unpack_chunk(self, records: list[Any]) -> int:
        """Transposes the records, so that they are freed while in cache. Returns their bytes."""
        chunk = dict(zip(records[0]._fields, zip(*records, strict=True), strict=True))
        for name, column in self._columns.items():
            column += chunk[name]
        return sum(sum(chunk[name]) for name in _SIZE_FIELDS)

    def _poll_chunk(self, max_records: int, timeout: float) -> list[Any]:
        try:
            fetched = self._fetcher.poll(timeout * 1000, max_records)
        except errors.CorruptRecordError as error:
            # The next poll would loop indefinitely, and skipping the record would lose it.
            positions = self._get_positions().items()
            locations = ", ".join(f"partition {p} offset {offset}" for p, offset in positions)
            raise FraudstreamError(
                f"kafka-python can't parse a record of {self._topic} at one of: {locations}. "
                "If a header name isn't UTF-8, use --client librdkafka."
            ) from error
        self._positions |= {tp.partition: records[-1].offset + 1 for tp, records in fetched.items()}
        return list(chain.from_iterable(fetched.values()))

    def _get_positions(self) -> Offsets:
        return _to_offsets(self._assignment, lambda tp: self._fetcher.position(tp, 0))

    def get_committed_offsets(self, partitions: Iterable[int], timeout: float) -> CommittedOffsets:
        with translate_errors(self._action):
            return {
                tp.partition: (committed.offset, (committed.metadata or "").removesuffix("\0"))
                for tp in self._to_topic_partitions(partitions)
                if (committed := self._consumer.committed(tp, True, timeout * 1000))
            }

    def list_offsets(self, partitions: Iterable[int], time: int) -> Offsets:
        request, consumer = self._to_topic_partitions(partitions), self._consumer
        timeout_ms = _FETCH_TIMEOUT_SECONDS * 1000  # The request queues behind a pending fetch.
        with translate_errors(self._action):
            if time in (EARLIEST, LATEST):
                fetch = consumer.end_offsets if time == LATEST else consumer.beginning_offsets
                return _to_offsets(request, fetch(request, timeout_ms).get)
            response = consumer.offsets_for_times(dict.fromkeys(request, time), timeout_ms)
        return {tp.partition: result.offset for tp, result in response.items() if result}

    def get_high_watermarks(self) -> Offsets:
        return _to_offsets(self._assignment, self._fetcher.highwater)

    def commit(self, offsets: Offsets, metadata: str) -> None:
        request = to_commit_offsets(self._topic, offsets, metadata)
        with translate_errors(self._action):
            self._consumer.commit(request, REQUEST_TIMEOUT_SECONDS * 1000)

    def get_group_metadata(self) -> object:
        return self._group_metadata

    def close(self) -> None:
        def close_consumer() -> None:
            if self._group_metadata:
                wait_for_coordinator(self._consumer, self._topic)
            self._consumer.close(autocommit=False, timeout_ms=2000)

        close_ignoring_errors(close_consumer)
        if self._fetcher is not self._consumer:
            close_ignoring_errors(lambda: self._fetcher.close(autocommit=False, timeout_ms=2000))

    def _to_topic_partitions(self, partitions: Iterable[int]) -> list[Any]:
        return [TopicPartition(self._topic, partition) for partition in partitions]
