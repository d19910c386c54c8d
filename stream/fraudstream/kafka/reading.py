"""Reading a topic without joining a group or committing anything."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from time import monotonic, sleep

from fraudstream.kafka.clients import connect
from fraudstream.kafka.config import ClientConfig
from fraudstream.kafka.protocols import (
    EARLIEST,
    LATEST,
    Consumer,
    ConsumerRecord,
    Offsets,
    RecordBatch,
    RetriableKafkaError,
)
from fraudstream.kafka.topics import list_partitions

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_STALL_TIMEOUT_SECONDS = 45


@contextmanager
def open_reader(
    config: ClientConfig, topic: str, wait_for_topic: bool = False
) -> Iterator[tuple[Consumer, range]]:
    with closing(connect(config)) as client:
        if wait_for_topic and not client.get_partition_count(topic):
            log.warning("Waiting for the topic %s", topic)
            while not client.get_partition_count(topic):
                sleep(_POLL_SECONDS)
        partitions = list_partitions(client, topic)
        with closing(client.create_consumer(topic, None)) as consumer:
            yield consumer, partitions


def find_start_offsets(consumer: Consumer, partitions: Collection[int], time: int) -> Offsets:
    """The first offset at or after `time`, or the end offset if a partition has none."""
    return consumer.list_offsets(partitions, LATEST) | consumer.list_offsets(partitions, time)


def iter_batches(
    consumer: Consumer, start: Offsets, end: Offsets | None = None
) -> Iterator[RecordBatch]:
    """Consume from the `start` offsets until `end` is reached, or indefinitely."""
    positions, progress_time = dict(start), monotonic()
    consumer.seek(start)
    while end is None or any(positions[partition] < end[partition] for partition in start):
        batch = consumer.poll(_POLL_SECONDS)
        if not batch.next_offsets.items() <= positions.items():
            progress_time = monotonic()
        elif end and monotonic() - progress_time > _STALL_TIMEOUT_SECONDS:
            raise RetriableKafkaError(
                f"No record of {batch.topic} arrived within {_STALL_TIMEOUT_SECONDS} s"
            )
        positions |= batch.next_offsets
        yield batch


def read_latest_records(
    consumer: Consumer,
    partitions: range,
    count: int,
    max_bytes: int,
    extract_values: Callable[[RecordBatch], Sequence[bytes | None]],
) -> list[ConsumerRecord]:
    """Up to `count` of the latest records, sampled evenly from the partitions. The oldest are
    omitted to stay within `max_bytes`."""
    earliest, end = (consumer.list_offsets(partitions, time) for time in (EARLIEST, LATEST))
    depth, is_truncated = -(-count // len(partitions)), False
    while True:
        start = {index: max(earliest[index], end[index] - depth) for index in partitions}
        records, total_bytes = list[ConsumerRecord](), 0
        for batch in iter_batches(consumer, start, end):
            values = extract_values(batch)
            records += (
                batch.get_record(row)._replace(value=value) for row, value in enumerate(values)
            )
            if (total_bytes := total_bytes + sum(map(len, filter(None, values)))) > max_bytes:
                break
        if total_bytes > max_bytes and depth > 1:
            # The latest records come last, so read again from offsets that leave room for them.
            offset_count = sum(end[index] - start[index] for index in partitions)
            fraction = max_bytes / total_bytes * len(records) / max(offset_count, len(records))
            depth, is_truncated = max(1, int(0.9 * fraction * depth)), True
        elif is_truncated or total_bytes > max_bytes or len(records) >= count or start == earliest:
            return sorted(records, key=lambda each: each.offset - end[each.partition])[-count:]
        else:
            depth *= 2  # Some partitions are short, or their offsets are transaction markers.
