"""The contract of a backend: both real clients on Apache Kafka, and the in-memory client."""

from contextlib import ExitStack, closing

import pytest

from fraudstream.kafka.clients import connect
from fraudstream.kafka.config import ClientConfig
from fraudstream.kafka.protocols import (
    EARLIEST,
    LATEST,
    MAX_BATCH_BYTES,
    ConsumerRecord,
    OffsetCommit,
    OffsetOutOfRangeError,
    RecordTooLargeError,
    RetriableKafkaError,
)
from fraudstream.kafka.reading import iter_batches
from fraudstream.kafka.timeouts import call_with_timeout
from fraudstream.runtime.commit_metadata import CommitMetadata
from tests.support.environment import wait_until
from tests.support.kafka import CLIENTS, Cluster, make_unique_name
from tests.support.memory_client import MemoryClient
from tests.support.memory_cluster import MemoryCluster


@pytest.fixture
def close_later():
    with ExitStack() as stack:
        yield lambda resource: stack.enter_context(closing(resource))


@pytest.fixture(params=["memory", *(pytest.param(c, marks=pytest.mark.server) for c in CLIENTS)])
def backend(request):
    return request.param


@pytest.fixture
def cluster(request, backend):
    return (
        MemoryCluster()
        if backend == "memory"
        else Cluster(request.getfixturevalue("kafka").bootstrap)
    )


@pytest.fixture
def kafka_client(cluster, backend, close_later):
    if backend == "memory":
        return MemoryClient(cluster)
    return close_later(connect(ClientConfig(cluster.bootstrap, backend)))


@pytest.fixture
def topic(cluster):
    return cluster.create_topic(make_unique_name("topic"), 3, max_message_bytes=5000)


def join_group(consumer):
    events = []
    consumer.subscribe(events.append)
    wait_until(lambda: consumer.poll(1) and "assigned" in dict(events), "the assignment")
    assert [event for event in events if event != ("revoked", [])] == [("assigned", [0, 1, 2])]
    return consumer


def test_a_poll_returns_once_partitions_are_assigned(kafka_client, close_later, topic):
    consumer, events = close_later(kafka_client.create_consumer(topic, make_unique_name("g"))), []
    consumer.subscribe(events.append)

    def poll_until_assigned():
        while "assigned" not in dict(events):
            consumer.poll(timeout=3600)

    call_with_timeout(poll_until_assigned, 60)
    assert dict(events)["assigned"] == [0, 1, 2]


def test_topics(kafka_client, topic):
    new_topic = make_unique_name("new")
    assert (
        kafka_client.get_partition_count(new_topic),
        kafka_client.get_partition_count(topic),
    ) == (0, 3)
    assert kafka_client.get_max_message_bytes(topic) == 5000
    kafka_client.create_topic(new_topic, 2)
    kafka_client.create_topic(new_topic, 2)
    wait_until(lambda: kafka_client.get_partition_count(new_topic) == 2, "the new topic")


def test_a_recreated_topic_has_another_id(kafka_client, cluster, topic):
    with pytest.raises(RetriableKafkaError):
        kafka_client.get_topic_id(make_unique_name("missing"))
    topic_id = kafka_client.get_topic_id(topic)
    assert (len(topic_id), kafka_client.get_topic_id(topic)) == (22, topic_id)
    cluster.recreate_topic(topic)
    assert kafka_client.get_topic_id(topic) != topic_id


def test_both_clients_agree_on_ids_and_offset_metadata(kafka, close_later):
    topic = Cluster(kafka.bootstrap).create_topic(make_unique_name("topic"), 3)
    clients = [close_later(connect(ClientConfig(kafka.bootstrap, name))) for name in CLIENTS]
    assert len({(client.get_cluster_id(), client.get_topic_id(topic)) for client in clients}) == 1
    assert clients[0].get_cluster_id() == kafka.cluster_id
    metadata = CommitMetadata(topic_id="id")
    for writer, reader in (clients, clients[::-1]):
        group = make_unique_name("group")
        join_group(close_later(writer.create_consumer(topic, group))).commit(
            {1: 0}, metadata.encode()
        )
        consumer = close_later(reader.create_consumer(topic, group))
        ((offset, text),) = consumer.get_committed_offsets(range(3), 30).values()
        assert (offset, CommitMetadata.decode(text)) == (0, metadata)


def test_metadata_of_any_length_crosses_clients_unchanged(kafka, close_later):
    topic = Cluster(kafka.bootstrap).create_topic(make_unique_name("topic"), 3)
    clients = [close_later(connect(ClientConfig(kafka.bootstrap, name))) for name in CLIENTS]
    for writer, reader in (clients, clients[::-1]):
        group = make_unique_name("group")
        member = join_group(close_later(writer.create_consumer(topic, group)))
        consumer = close_later(reader.create_consumer(topic, group))
        for length in range(0, 200, 4):
            member.commit({1: 0}, "x" * length)
            assert consumer.get_committed_offsets([1], 30) == {1: (0, "x" * length)}


def test_a_batch_is_bounded_in_uncompressed_bytes(kafka_client, close_later, cluster):
    topic = cluster.create_topic(make_unique_name("topic"))
    cluster.send(topic, [b"x" * 400_000] * 100, {"compression_type": "zstd"})
    consumer = close_later(kafka_client.create_consumer(topic, None))
    sizes = [sum(map(len, batch.values)) for batch in iter_batches(consumer, {0: 0}, {0: 100})]
    assert sum(sizes) == 40_000_000
    assert max(sizes) <= 2 * MAX_BATCH_BYTES + 400_000


def test_records_offsets_and_times(kafka_client, close_later, cluster, topic):
    cluster.send(topic, [b"early"], partition=1, timestamp=1000)
    cluster.send(topic, [None], partition=1, timestamp=2000, key=b"k", headers=[("h", None)])
    consumer = close_later(kafka_client.create_consumer(topic, None))
    assert consumer.list_offsets([0, 1], EARLIEST) == {0: 0, 1: 0}
    assert consumer.list_offsets([0, 1], LATEST) == {0: 0, 1: 2}
    assert consumer.list_offsets([0, 1], 1500) == {1: 1}
    (batch,) = (batch for batch in iter_batches(consumer, {1: 1}, {1: 2}) if batch.values)
    assert (batch.values, list(batch.timestamps), list(batch.offsets())) == (
        [None],
        [2000],
        [(1, 1)],
    )
    assert batch.get_record(0) == ConsumerRecord(1, 1, 2000, b"k", None, [("h", None)])
    assert batch.next_offsets == consumer.get_high_watermarks() == {1: 2}
    with pytest.raises(OffsetOutOfRangeError):
        list(iter_batches(consumer, {1: 50}, {1: 51}))


def test_an_offset_deleted_by_retention_is_out_of_range(kafka_client, close_later, cluster, topic):
    cluster.send(topic, [b"x"] * 10, partition=1)
    cluster.delete_records(topic, 1, 7)
    consumer = close_later(kafka_client.create_consumer(topic, None))
    assert consumer.list_offsets([1], EARLIEST) == {1: 7}
    with pytest.raises(OffsetOutOfRangeError):
        list(iter_batches(consumer, {1: 0}, {1: 10}))


def test_a_key_goes_to_the_partition_that_java_clients_choose(
    kafka_client, close_later, cluster, topic
):
    keys = [str(number).encode() for number in range(30)]
    producer = close_later(kafka_client.create_producer(None, 2000, 10))
    producer.send((topic, key, b"tested", None) for key in keys)
    producer.flush()
    for key in keys[:3]:
        cluster.send(topic, [b"reference"], {"partitioner": "murmur2"}, key=key)
    messages = cluster.read(topic)
    assert len(messages) == 33
    assert len({(message.key(), message.partition()) for message in messages}) == 30


def test_a_failed_send_fails_the_flush(kafka_client, close_later, topic):
    producer = close_later(kafka_client.create_producer(None, 2000, 10))
    producer.send([(topic, None, b"x" * 10_000, None)])
    with pytest.raises(RecordTooLargeError):
        producer.flush()


def commit_transaction(producer, consumer, topic, offsets, precondition=lambda: None):
    request = OffsetCommit(topic, offsets, "metadata", consumer.get_group_metadata())
    producer.commit(request, precondition)


def test_a_failed_precondition_commits_neither_outputs_nor_offsets(
    kafka_client, close_later, cluster, topic
):
    def fail_precondition():
        raise RetriableKafkaError("The topic was recreated")

    group = make_unique_name("group")
    consumer = join_group(close_later(kafka_client.create_consumer(topic, group)))
    with closing(kafka_client.create_producer(group, 2000, 10)) as producer:
        producer.begin()
        producer.send([(topic, b"key", b"aborted", None)])
        with pytest.raises(RetriableKafkaError, match="recreated"):
            commit_transaction(producer, consumer, topic, {0: 7}, fail_precondition)

    successor = close_later(kafka_client.create_producer(group, 2000, 10))
    successor.begin()
    successor.send([(topic, b"key", b"committed", None)])
    commit_transaction(successor, consumer, topic, {1: 1})
    assert consumer.get_committed_offsets(range(3), 30) == {1: (1, "metadata")}
    messages = wait_until(lambda: cluster.read(topic), "the record")
    assert [message.value() for message in messages] == [b"committed"]


def test_a_commit_fails_if_an_unflushed_output_is_rejected(kafka_client, close_later, topic):
    group = make_unique_name("group")
    consumer = join_group(close_later(kafka_client.create_consumer(topic, group)))
    with closing(kafka_client.create_producer(group, 2000, 10)) as producer:
        producer.begin()
        producer.send([(topic, None, b"x" * 10_000, None)])
        with pytest.raises(RecordTooLargeError):
            commit_transaction(producer, consumer, topic, {0: 7})
    close_later(kafka_client.create_producer(group, 2000, 10))
    assert consumer.get_committed_offsets(range(3), 30) == {}


def test_outputs_and_offsets_commit_together_or_not_at_all(
    kafka_client, close_later, cluster, topic
):
    group = make_unique_name("group")
    consumer = join_group(close_later(kafka_client.create_consumer(topic, group)))
    fenced = close_later(kafka_client.create_producer(group, 2000, 10))
    fenced.begin()
    fenced.send([(topic, None, b"aborted", None)])
    fenced.flush()

    successor = close_later(kafka_client.create_producer(group, 2000, 10))
    with pytest.raises(RetriableKafkaError):
        commit_transaction(fenced, consumer, topic, {0: 7})
    successor.begin()
    successor.send([(topic, None, b"committed", None)])
    commit_transaction(successor, consumer, topic, {1: 1})
    assert consumer.get_committed_offsets(range(3), 30) == {1: (1, "metadata")}
    assert [
        message.value() for message in wait_until(lambda: cluster.read(topic), "the record")
    ] == [b"committed"]


def test_a_former_member_cannot_commit(kafka_client, close_later, topic):
    group = make_unique_name("group")
    with closing(join_group(kafka_client.create_consumer(topic, group))) as former:
        pass
    producer = close_later(kafka_client.create_producer(group, 2000, 10))
    producer.begin()
    with pytest.raises(RetriableKafkaError):
        commit_transaction(producer, former, topic, {0: 1})
