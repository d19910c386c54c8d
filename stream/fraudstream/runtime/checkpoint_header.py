"""A copy of each commit's offsets in the headers of its outputs, which outlives the group."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field

import msgspec

from fraudstream.kafka.protocols import (
    EARLIEST,
    LATEST,
    Client,
    Consumer,
    FatalKafkaError,
    Offsets,
    ProducerRecord,
    RecordBatch,
    estimate_header_size,
)
from fraudstream.kafka.reading import iter_batches
from fraudstream.kafka.topics import list_partitions
from fraudstream.runtime.commit_metadata import CommitMetadata
from fraudstream.runtime.settings import Settings

HEADER_NAME = "fraudstream.checkpoint"
# On every score record, the header would more than double the size of the topic.
_SCORE_STRIDE = 64
_INITIAL_SCAN_RECORDS = 8
_SCAN_TIMEOUT_SECONDS = 10.0


class CheckpointHeader(msgspec.Struct, frozen=True):
    group: str
    topic: str
    offsets: Offsets
    metadata: CommitMetadata

    def attach(self, outputs: list[ProducerRecord], scores_topic: str | None) -> int:
        """In place. Returns an upper bound on the bytes added."""
        header = (HEADER_NAME, msgspec.json.encode(self))
        indexes = {index for index, output in enumerate(outputs) if output[0] != scores_topic}
        indexes.update(range(0, len(outputs), _SCORE_STRIDE))
        for index in indexes:
            topic, key, value, headers = outputs[index]
            # A dead letter that is rejected again has the header of the previous group.
            other_headers = [pair for pair in headers or () if pair[0] != HEADER_NAME]
            outputs[index] = topic, key, value, [*other_headers, header]
        return len(indexes) * estimate_header_size(*header)


def compute_max_header_bytes(settings: Settings, partition_count: int) -> int:
    return 360 + len(settings.group.encode()) + len(settings.topics.input) + 24 * partition_count


@dataclass
class OutputScan:
    """Reads the output topics backwards for the last checkpoint of each input partition."""

    settings: Settings
    current: CommitMetadata
    input_partitions: range
    offsets: Offsets = field(default_factory=dict)
    metadata: set[CommitMetadata] = field(default_factory=set)
    last_timestamp: int = -1
    has_records: bool = False
    is_truncated: bool = False
    """Whether retention may have deleted a later checkpoint than those found."""
    unread_topics: list[str] = field(default_factory=list)
    """Topics without the Read permission, or too long to read within the timeout."""

    def run(self, client: Client) -> None:
        for topic in self.settings.topics.outputs:
            with closing(client.create_consumer(topic, self.settings.group)) as consumer:
                try:
                    self._scan_topic(consumer, list_partitions(client, topic))
                except FatalKafkaError, TimeoutError:
                    self.unread_topics.append(topic)

    def _scan_topic(self, consumer: Consumer, partitions: range) -> None:
        deadline, depth = time.monotonic() + _SCAN_TIMEOUT_SECONDS, _INITIAL_SCAN_RECORDS
        earliest, end = (consumer.list_offsets(partitions, time) for time in (EARLIEST, LATEST))
        self.has_records |= earliest != end
        # For each output partition, the input partitions whose last checkpoint is still unknown.
        missing = {partition: set(self.input_partitions) for partition in partitions}
        while start := {
            partition: max(earliest[partition], end[partition] - depth)
            for partition in partitions
            if missing[partition] and earliest[partition] < end[partition]
        }:
            for batch in iter_batches(consumer, start, end):
                # A stalled fetch is an outage, and says nothing about the length of the topic.
                if batch.values and depth > _INITIAL_SCAN_RECORDS and time.monotonic() > deadline:
                    raise TimeoutError
                for partition, header in self._iter_headers(batch):
                    missing[partition] -= header.offsets.keys()
            end, depth = end | start, 8 * depth
        self.is_truncated |= any(missing[index] and earliest[index] for index in partitions)

    def _iter_headers(self, batch: RecordBatch) -> Iterator[tuple[int, CheckpointHeader]]:
        source = (self.settings.group, self.settings.topics.input)
        for record in map(batch.get_record, range(len(batch.values))):
            if not (data := dict(record.headers).get(HEADER_NAME)):
                continue
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                header = msgspec.json.decode(data, type=CheckpointHeader)
                if (header.group, header.topic) == source:
                    self._add_header(header, record.timestamp)
                    yield record.partition, header

    def _add_header(self, header: CheckpointHeader, timestamp: int) -> None:
        self.metadata.add(header.metadata)
        self.last_timestamp = max(self.last_timestamp, timestamp)
        if not header.metadata.is_topic_recreated(self.current):
            for partition, offset in header.offsets.items():
                self.offsets[partition] = max(offset, self.offsets.get(partition, 0))
