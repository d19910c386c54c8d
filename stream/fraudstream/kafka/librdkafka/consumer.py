"""The Consumer protocol on librdkafka."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import call, itemgetter
from typing import Any

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from fraudstream.kafka.batching import RecordCollector
from fraudstream.kafka.config import REQUEST_TIMEOUT_SECONDS, ClientConfig
from fraudstream.kafka.librdkafka.fetch_size import (
    LARGE_FETCH_BYTES,
    SMALL_FETCH_BYTES,
    STATISTICS_INTERVAL_MS,
    FetchMeter,
)
from fraudstream.kafka.librdkafka.handle import Handle
from fraudstream.kafka.librdkafka.membership import leave_group
from fraudstream.kafka.protocols import (
    CommittedOffsets,
    ConsumerRecord,
    Offsets,
    Rebalance,
    RecordBatch,
)
from fraudstream.kafka.timeouts import call_with_timeout, close_ignoring_errors

# A rebalance callback does not end the poll that runs it.
_UNASSIGNED_POLL_SECONDS = 0.05


def to_topic_partitions(topic: str, offsets: Offsets, metadata: str = "") -> list[TopicPartition]:
    return [TopicPartition(topic, index, offset, metadata) for index, offset in offsets.items()]


def _get_metadata(partition: TopicPartition) -> str:
    try:
        return partition.metadata or ""
    except UnicodeDecodeError:  # Another tool wrote no terminator, so arbitrary bytes follow.
        return ""


def _to_offsets(partitions: Iterable[TopicPartition]) -> Offsets:
    offsets = {}
    for tp in partitions:
        if tp.error:
            raise KafkaException(tp.error)
        if tp.offset >= 0:
            offsets[tp.partition] = tp.offset
    return offsets


def _read_headers(messages: list[Any]) -> list[Any]:
    headers = []
    for message in messages:
        try:
            # For a name that is not UTF-8, the binding sets an exception and still returns. A
            # direct call skips the interpreter's check, and the exception would surface later.
            headers.append(call(message.headers))
        except UnicodeDecodeError, SystemError:
            headers.append([("error.note", b"headers left out: a name is not UTF-8")])
            # The binding has cached a list with a null pointer, which a second read would crash on.
            message.set_headers(headers[-1])
    return headers


def _to_record(message: Any) -> ConsumerRecord:
    headers, time = _read_headers([message])[0] or (), message.timestamp()[1]
    return ConsumerRecord(
        message.partition(), message.offset(), time, message.key(), message.value(), headers
    )


def _raise_errors(messages: list[Message]) -> None:
    for error in filter(None, map(Message.error, messages)):
        raise KafkaException(error)


class _Timestamps(Sequence[int]):
    """Reads on access, because the binding builds a tuple for each timestamp."""

    def __init__(self, messages: list[Message]) -> None:
        self._messages = messages

    def __len__(self) -> int:
        return len(self._messages)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(itemgetter(1), map(Message.timestamp, self._messages[index])))
        return self._messages[index].timestamp()[1]

    def __iter__(self) -> Iterator[int]:
        yield from self[:]


class LibrdkafkaConsumer(Handle):
    """A handle's fetch size is fixed, so large fetches use a second handle outside the group."""

    def __init__(self, config: ClientConfig, topic: str, group: str | None) -> None:
        super().__init__(config)
        self._topic, self._group = topic, group
        self._action = f"read the topic {topic}" + (f" in the group {group}" if group else "")
        self._is_subscribed = False
        self._group_metadata: object = None
        self._assignment: list[TopicPartition] = []
        self._positions: Offsets = {}
        self._collector = RecordCollector(self._poll_chunk, self._unpack_chunk)
        self._messages: list[Message] = []
        self._values: list[bytes | None] = []
        self._meters: list[FetchMeter] = []
        self._handles: list[Consumer] = []
        self._large_fetch_bytes = int(config.properties.get("fetch.max.bytes", LARGE_FETCH_BYTES))
        self._consumer = self._fetcher = self._add_handle(SMALL_FETCH_BYTES)

    def _add_handle(self, fetch_bytes: int) -> Consumer:
        meter = FetchMeter()
        settings = self._build_settings(
            group_id=self._group or "fraudstream",  # Required even without `subscribe`.
            enable_auto_commit=False,
            enable_auto_offset_store=False,
            auto_offset_reset="error",
            isolation_level="read_committed",
            partition_assignment_strategy="range",
            fetch_max_bytes=min(fetch_bytes, self._large_fetch_bytes),
            message_max_bytes=1000,  # Unused by a consumer, but it must not exceed fetch.max.bytes.
            statistics_interval_ms=STATISTICS_INTERVAL_MS,
        )
        with self._translate_errors(self._action):
            self._handles.append(Consumer(settings | {"stats_cb": meter.record_statistics}))
        self._meters.append(meter)
        return self._handles[-1]

    def subscribe(self, on_rebalance: Callable[[Rebalance], None]) -> None:
        def notify(event: Any, consumer: Consumer, partitions: list[TopicPartition]) -> None:
            self._assignment, self._positions = [], {}
            if self._fetcher is not consumer:
                self._fetcher.assign([])
            if event == "assigned":
                # After an eviction the metadata is empty, and the broker would not fence it.
                self._group_metadata = consumer.consumer_group_metadata()
                consumer.assign([])  # Nothing is fetched before `seek`.
            on_rebalance(Rebalance(event, sorted(tp.partition for tp in partitions)))

        listeners = (partial(notify, event) for event in ("assigned", "revoked", "lost"))
        self._consumer.subscribe([self._topic], *listeners)
        self._is_subscribed = True

    def seek(self, offsets: Offsets) -> None:
        with self._translate_errors(self._action):
            self._assign(self._consumer, offsets)

    def _assign(self, fetcher: Consumer, offsets: Offsets) -> None:
        if fetcher is not self._fetcher:
            self._fetcher.assign([])
        self._fetcher, self._positions = fetcher, dict(offsets)
        self._assignment = to_topic_partitions(self._topic, offsets)
        for meter in self._meters:
            meter.reset()
        fetcher.assign(self._assignment)

    def _select_fetcher(self) -> None:
        are_large = self._fetcher is not self._consumer
        ends = self.get_high_watermarks()
        if not ends:
            return
        lag = sum(end - self._positions[partition] for partition, end in ends.items())
        if self._meters[are_large].should_use_large_fetches(are_large, lag) != are_large:
            if len(self._handles) == 1:
                self._add_handle(self._large_fetch_bytes)
            self._assign(self._handles[not are_large], self._positions)

    def _poll_chunk(self, max_records: int, timeout: float) -> list[Message]:
        if not timeout:
            return self._fetcher.consume(max_records, 0)
        # `consume` with a timeout would wait for all `max_records`.
        first = self._fetcher.poll(timeout)
        return [] if first is None else [first, *self._fetcher.consume(max_records - 1, 0)]

    def _unpack_chunk(self, messages: list[Message]) -> int:
        """Extracts the values while they are in cache. Returns the size in bytes."""
        _raise_errors(messages)
        self._messages += messages
        self._values += map(Message.value, messages)
        key, headers = messages[-1].key(), _read_headers(messages[-1:])[0] or ()
        # Reading every key and header would be slow.
        sample_bytes = len(key or b"") + sum(len(data or b"") for _, data in headers)
        return sum(map(len, messages)) + sample_bytes * len(messages)

    def poll(self, timeout: float) -> RecordBatch:
        with self._translate_errors(self._action):
            for handle in self._handles:
                # An unassigned handle still has rebalances, statistics and errors to deliver.
                if handle is not self._fetcher and (errors := handle.consume(1, 0)):
                    _raise_errors(errors)
            if not self._assignment:
                self._fetcher = self._consumer
                timeout = min(timeout, _UNASSIGNED_POLL_SECONDS)
            self._select_fetcher()
            self._values = []
            messages = self._messages = []
            self._collector.collect(timeout)
            if self._assignment:
                self._positions |= _to_offsets(self._fetcher.position(self._assignment))
        return RecordBatch(
            self._topic,
            dict(self._positions),
            values=self._values,
            timestamps=_Timestamps(messages),
            size_bytes=self._collector.size_bytes,
            read_headers=lambda rows: _read_headers([messages[row] for row in rows]),
            get_record=lambda row: _to_record(messages[row]),
            offsets=lambda: zip(
                map(Message.partition, messages),  # type: ignore[arg-type]
                map(Message.offset, messages),  # type: ignore[arg-type]
                strict=True,
            ),
        )

    def get_committed_offsets(self, partitions: Iterable[int], timeout: float) -> CommittedOffsets:
        request = [TopicPartition(self._topic, partition) for partition in partitions]
        with self._translate_errors(self._action):
            response = request and self._consumer.committed(request, timeout)
            offsets = _to_offsets(response)
        return {
            tp.partition: (tp.offset, _get_metadata(tp))
            for tp in response
            if tp.partition in offsets
        }

    def list_offsets(self, partitions: Iterable[int], time: int) -> Offsets:
        request = to_topic_partitions(self._topic, dict.fromkeys(partitions, time))
        with self._translate_errors(self._action):
            fetch = self._consumer.offsets_for_times
            return _to_offsets(request and fetch(request, REQUEST_TIMEOUT_SECONDS))

    def get_high_watermarks(self) -> Offsets:
        get_range = partial(self._fetcher.get_watermark_offsets, cached=True)
        return {tp.partition: end for tp in self._assignment if (end := get_range(tp)[1]) >= 0}

    def commit(self, offsets: Offsets, metadata: str) -> None:
        request = to_topic_partitions(self._topic, offsets, metadata)
        with self._translate_errors(self._action):
            commit = self._consumer.commit
            _to_offsets(call_with_timeout(lambda: commit(offsets=request, asynchronous=False)))

    def get_group_metadata(self) -> object:
        return self._group_metadata

    def close(self) -> None:
        if self._is_subscribed:
            close_ignoring_errors(
                lambda: leave_group(self._consumer, self._config, lambda: bool(self._assignment))
            )
        for handle in self._handles:
            close_ignoring_errors(handle.close)
