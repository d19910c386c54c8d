"""Reads the records on which to validate a model when none are in memory."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing

from fraudstream.kafka.protocols import Client, Consumer, ConsumerRecord
from fraudstream.kafka.reading import read_latest_records
from fraudstream.kafka.topics import list_partitions
from fraudstream.serving.model_loader import ModelLoader, Sample
from fraudstream.serving.model_validation import MAX_SAMPLE_BYTES, MIN_RECENT_RECORDS, SAMPLE_SIZE

type SampleReader = Callable[[bool], Sample]
"""The argument is `with_earlier_values`."""

_MAX_EARLIER_RECORDS, _MAX_EARLIER_BYTES = 100_000, 64 * 1024 * 1024


def select_sample(
    recent_values: Sequence[bytes | None], read_sample: SampleReader, with_earlier_values: bool
) -> Sample:
    """The values in memory or, if they are too few, the topic's latest."""
    if len(recent_values) >= MIN_RECENT_RECORDS:
        return Sample(recent_values)
    latest = read_sample(with_earlier_values)
    return latest if latest.values else Sample(recent_values)


def read_recent_sample(
    connect: Callable[[], Client],
    loader: ModelLoader,
    topic: str,
    group: str,
    with_earlier_values: bool,
) -> Sample:
    """Omits dead letters: they are not a sample of traffic, and any rate is plausible on them."""
    with closing(connect()) as client, closing(client.create_consumer(topic, group)) as consumer:
        partitions = list_partitions(client, topic)
        records = read_latest_records(
            consumer, partitions, SAMPLE_SIZE, MAX_SAMPLE_BYTES, loader.extract_values
        )
        values = [record.value for record in records if "error.reason" not in dict(record.headers)]
        if not (values and with_earlier_values):
            return Sample(values)
        return Sample(values, read_earlier_values(consumer, partitions, loader, records))


def read_earlier_values(
    consumer: Consumer, partitions: range, loader: ModelLoader, records: Sequence[ConsumerRecord]
) -> list[bytes | None]:
    """Those that precede `records`, which are the topic's latest."""
    start_offsets = {record.partition: record.offset for record in reversed(records)}
    latest = read_latest_records(
        consumer, partitions, _MAX_EARLIER_RECORDS, _MAX_EARLIER_BYTES, loader.extract_values
    )
    return [
        each.value for each in latest if each.offset < start_offsets.get(each.partition, math.inf)
    ]
