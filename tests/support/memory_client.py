"""The Kafka client protocols on a `MemoryCluster`. Polls never block."""

from itertools import chain, islice

from fraudstream.kafka.batching import RecordCollector
from fraudstream.kafka.protocols import (
    EARLIEST,
    LATEST,
    FatalKafkaError,
    OffsetOutOfRangeError,
    Rebalance,
    RecordBatch,
    RecordTooLargeError,
    RetriableKafkaError,
    estimate_size,
)
from tests.support.memory_cluster import Transaction


class MemoryClient:
    def __init__(self, cluster):
        cluster.record_request("connect")
        self._cluster = cluster

    def get_partition_count(self, topic):
        return len(self._cluster.topics[topic].logs) if topic in self._cluster.topics else 0

    def get_topic_id(self, topic):
        if topic not in self._cluster.topics:
            raise RetriableKafkaError(f"The topic {topic} does not exist")
        return self._cluster.topics[topic].topic_id if self._cluster.has_topic_ids else None

    def get_cluster_id(self):
        return self._cluster.cluster_id

    def create_topic(self, topic, partitions):
        if topic not in self._cluster.topics:
            self._cluster.create_topic(topic, max(partitions, 1))

    def get_max_message_bytes(self, topic):
        return self._cluster.topics[topic].max_message_bytes

    def create_consumer(self, topic, group):
        return MemoryConsumer(self._cluster, topic, group)

    def create_producer(self, transactional_id, batch_bytes, timeout_seconds):
        return MemoryProducer(self._cluster, transactional_id, timeout_seconds)

    def close(self):
        self._cluster.record_request("disconnect")


class MemoryConsumer:
    def __init__(self, cluster, topic, group):
        self._cluster, self._topic, self._group = cluster, topic, cluster.groups[group]
        self._on_rebalance = self._generation = None
        self._partitions, self._positions = [], {}

    @property
    def _logs(self):
        return self._cluster.topics[self._topic].logs

    def subscribe(self, on_rebalance):
        self._on_rebalance = on_rebalance
        self._group.set_members([*self._group.members, self])

    def seek(self, offsets):
        self._positions = dict(offsets)

    def poll(self, timeout):
        self._cluster.record_request("poll")
        if self._topic in self._cluster.unreadable_topics:
            raise FatalKafkaError("Topic authorization failed")
        if self._on_rebalance and self._generation != self._group.generation:
            self._join_group()
        if any(
            not self._logs[partition].start_offset <= offset <= len(self._logs[partition].entries)
            for partition, offset in self._positions.items()
        ):
            raise OffsetOutOfRangeError("Offset out of range")
        available = chain.from_iterable(
            self._logs[partition].iter_committed(offset)
            for partition, offset in self._positions.items()
        )
        records = []

        def add_chunk(chunk):
            records.extend(chunk)
            return sum(len(record.value or b"") for record in chunk)

        RecordCollector(lambda count, _: list(islice(available, count)), add_chunk).collect(timeout)
        if next(available, None):
            self._positions |= {record.partition: record.offset + 1 for record in records}
        else:
            self._positions = {
                index: self._logs[index].last_stable_offset for index in self._positions
            }
        return RecordBatch(
            self._topic,
            dict(self._positions),
            [record.value for record in records],
            [record.timestamp for record in records],
            records.__getitem__,
            lambda: [(record.partition, record.offset) for record in records],
        )

    def _join_group(self):
        group, is_evicted = self._group, self not in self._group.members
        self._on_rebalance(Rebalance("lost" if is_evicted else "revoked", self._partitions))
        if is_evicted:
            group.set_members([*group.members, self])
        partitions = range(group.members.index(self), len(self._logs), len(group.members))
        self._partitions, self._positions, self._generation = list(partitions), {}, group.generation
        self._on_rebalance(Rebalance("assigned", self._partitions))

    def get_committed_offsets(self, partitions, timeout):
        self._cluster.record_request("fetch_offsets")
        offsets = self._group.offsets[self._topic]
        return {partition: offsets[partition] for partition in partitions if partition in offsets}

    def list_offsets(self, partitions, time):
        logs = {partition: self._logs[partition] for partition in partitions}
        if time == EARLIEST:
            return {partition: log.start_offset for partition, log in logs.items()}
        if time == LATEST:
            return {partition: log.last_stable_offset for partition, log in logs.items()}
        return {
            partition: offsets[0]
            for partition, log in logs.items()
            if (offsets := [r.offset for r in log.iter_committed() if r.timestamp >= time])
        }

    def get_high_watermarks(self):
        return {partition: len(self._logs[partition].entries) for partition in self._positions}

    def commit(self, offsets, metadata):
        self._cluster.record_request("commit_offsets")
        commit_offsets(self._topic, offsets, metadata, self.get_group_metadata())

    def get_group_metadata(self):
        return self._group, self._generation

    def close(self):
        if self in self._group.members:
            self._group.set_members([member for member in self._group.members if member != self])


class MemoryProducer:
    def __init__(self, cluster, transactional_id, timeout_seconds):
        self.timeout_seconds = timeout_seconds
        self._cluster, self._transactional_id = cluster, transactional_id
        self.queue, self.transaction = [], None
        if transactional_id:
            predecessor = cluster.producers.get(transactional_id)
            if predecessor and predecessor.transaction:
                predecessor.transaction.finalize("aborted")
            cluster.producers[transactional_id] = self

    def begin(self):
        self._record_request("begin")
        assert self.transaction is None
        self.transaction = Transaction()

    def send(self, outputs):
        self._record_request("send")
        self.queue += outputs

    def flush(self):
        outputs, self.queue = self.queue, []
        for output in outputs:
            if estimate_size(output) > self._cluster.topics[output[0]].max_message_bytes:
                raise RecordTooLargeError(f"Can't write to the topic {output[0]}")
            self._cluster.append(*output, transaction=self.transaction)
        self._record_request("flush")

    def commit(self, request, precondition):
        if self.queue:
            self.flush()
        precondition()
        self._record_request("commit_transaction")
        commit_offsets(*request)
        self.transaction.finalize("committed")
        self.transaction = None
        self._cluster.record_request("commit_response")

    def close(self):
        self.queue = []

    def _record_request(self, request):
        self._cluster.record_request(request)
        if self._transactional_id and self._cluster.producers[self._transactional_id] is not self:
            raise RetriableKafkaError("The producer was fenced")


def commit_offsets(topic, offsets, metadata, group_metadata):
    group, generation = group_metadata
    if generation != group.generation:
        raise RetriableKafkaError("Illegal generation")
    group.commit(topic, offsets, metadata)
