import random

import pytest

from fraudstream.kafka import batching
from fraudstream.kafka.reading import read_latest_records
from tests.support.memory_client import MemoryConsumer
from tests.support.memory_cluster import MemoryCluster


@pytest.fixture(autouse=True)
def limit_batch_size(monkeypatch):
    """So that the byte limit is reached before the end of a partition."""
    monkeypatch.setattr(batching, "MAX_BATCH_RECORDS", 5)


def create_cluster(record_counts, get_size):
    cluster = MemoryCluster()
    cluster.create_topic("input", len(record_counts))
    for index, count in enumerate(record_counts):
        for _ in range(count):
            cluster.append("input", None, bytes(get_size()), None, index)
    return cluster


def list_partition_records(cluster):
    return [list(log.iter_committed()) for log in cluster.topics["input"].logs]


def read_latest(cluster, count, max_bytes):
    consumer = MemoryConsumer(cluster, "input", None)
    indexes = range(len(cluster.topics["input"].logs))
    return read_latest_records(consumer, indexes, count, max_bytes, lambda batch: batch.values)


@pytest.mark.parametrize("seed", range(40))
def test_each_partition_is_read_to_its_end_within_both_limits(seed):
    rng = random.Random(seed)
    record_counts = [rng.choice([0, 3, 200, 2000]) for _ in range(rng.randint(1, 6))]
    cluster = create_cluster(record_counts, lambda: rng.randint(1, 100))
    count, max_bytes = rng.choice([10, 500, 100_000]), rng.choice([2000, 20_000, 10**9])

    records = read_latest(cluster, count, max_bytes)

    assert len(records) <= count
    assert sum(len(record.value) for record in records) <= max_bytes
    for index, partition in enumerate(list_partition_records(cluster)):
        selected = [record for record in records if record.partition == index]
        assert selected == partition[-max(len(selected), 1) :]
    if max_bytes == 10**9:
        assert len(records) == min(count, sum(record_counts))


@pytest.mark.parametrize("record_counts", [[1000] * 4, [1000, 0, 0, 0], [1000, 5, 5, 5]])
@pytest.mark.parametrize("count", [2000, 100_000])
def test_most_of_the_byte_limit_is_used(record_counts, count):
    records = read_latest(create_cluster(record_counts, lambda: 100), count, 20_000)
    assert 150 <= len(records) <= 200


def test_a_record_over_the_byte_limit_is_returned():
    cluster = create_cluster([50], lambda: 100)
    assert read_latest(cluster, 20, 10) == list_partition_records(cluster)[0][-1:]
