"""The commit protocols. In both, outputs are durable before offsets are committed."""

import time
import uuid
from typing import Self, override

from fraudstream.kafka.protocols import (
    Client,
    Consumer,
    FatalKafkaError,
    OffsetCommit,
    Offsets,
    Producer,
    ProducerRecord,
    RecordTooLargeError,
    RetriableKafkaError,
)
from fraudstream.kafka.timeouts import CLOSE_TIMEOUT_SECONDS, close_ignoring_errors
from fraudstream.kafka.topics import compute_batch_bytes, ensure_topic
from fraudstream.monitoring.metrics import Metrics
from fraudstream.runtime.checkpoint_header import CheckpointHeader, compute_max_header_bytes
from fraudstream.runtime.commit_metadata import CommitMetadata
from fraudstream.runtime.commit_policy import CommitLimits
from fraudstream.runtime.input_topic import InputTopic
from fraudstream.runtime.settings import Settings

AT_LEAST_ONCE_HINT = "For a broker without transactions, use --delivery at-least-once."
_MIN_MESSAGE_BYTES = 4096
# A failed producer's close can block on the same broker, and the recovery does not depend on it.
_FAILED_CLOSE_TIMEOUT_SECONDS = 0.1


class Committer:
    """At-least-once delivery. `open` replaces the producer after every failure."""

    _max_pipelined_bytes = 0

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._topics, self._metrics = settings, settings.topics, metrics
        self._transactional_id = f"{settings.group}-{uuid.uuid4().hex}"
        self._failed_limit_bytes = self._dead_letter_limit_bytes = self.max_dead_letter_bytes = 0
        self.limits = CommitLimits(settings.transaction_timeout_seconds)

    def open(self, client: Client, input_partition_count: int) -> Self:
        limits = {topic: ensure_topic(client, topic) for topic in self._topics.outputs}
        # Without the DescribeConfigs permission, halving finds max.message.bytes.
        if 0 < self._failed_limit_bytes <= limits[self._topics.dead_letters]:
            limits[self._topics.dead_letters] = self._failed_limit_bytes // 2
        header_bytes = compute_max_header_bytes(self._settings, input_partition_count)
        if min(limits.values()) < (min_bytes := max(_MIN_MESSAGE_BYTES, 2 * header_bytes)):
            raise FatalKafkaError(
                f"max.message.bytes of {', '.join(limits)} must be at least {min_bytes}"
            )
        self._dead_letter_limit_bytes = limits[self._topics.dead_letters]
        self.max_dead_letter_bytes = self._dead_letter_limit_bytes - header_bytes
        self._producer = self._create_producer(client, compute_batch_bytes(min(limits.values())))
        self._close_timeout_seconds = CLOSE_TIMEOUT_SECONDS
        return self

    def close(self) -> None:
        close_ignoring_errors(self._producer.close, self._close_timeout_seconds)

    def commit(
        self,
        topic: InputTopic,
        consumer: Consumer,
        outputs: list[ProducerRecord],
        output_bytes: int,
        previous_offsets: Offsets,
        offsets: Offsets,
        metadata: CommitMetadata,
    ) -> None:
        safe_offsets = self._select_header_offsets(previous_offsets, offsets)
        header = CheckpointHeader(
            self._settings.group, self._topics.input, safe_offsets, metadata.truncate_history()
        )
        output_bytes += header.attach(outputs, self._topics.scores)
        self._metrics.health.extend_timeout(2 * self.limits.timeout_seconds)
        start_time = time.perf_counter()
        try:
            self._begin(topic)
            produce_end_time = self._produce(outputs, output_bytes) if outputs else start_time
            self._commit_offsets(topic, consumer, offsets, metadata.encode())
        except RetriableKafkaError as error:
            self._close_timeout_seconds = _FAILED_CLOSE_TIMEOUT_SECONDS
            if isinstance(error, RecordTooLargeError):
                self._failed_limit_bytes = self._dead_letter_limit_bytes
            self.limits.record_failure(outputs, time.perf_counter() - start_time)
            raise
        end_time = self._metrics.record_stage_time("commit", produce_end_time)
        if offsets != previous_offsets:
            self.limits.record_success(output_bytes, end_time - start_time)

    def _produce(self, outputs: list[ProducerRecord], output_bytes: int) -> float:
        start_time = time.perf_counter()
        self._producer.send(outputs)
        if output_bytes > self._max_pipelined_bytes:
            self._producer.flush()
        return self._metrics.record_stage_time("produce", start_time)

    def _select_header_offsets(self, previous_offsets: Offsets, offsets: Offsets) -> Offsets:
        # Without a transaction, one output does not prove that the others were written.
        return previous_offsets

    def _create_producer(self, client: Client, batch_bytes: int) -> Producer:
        return client.create_producer(None, batch_bytes, self.limits.timeout_seconds)

    def _begin(self, topic: InputTopic) -> None:
        topic.verify_id()

    def _commit_offsets(
        self, topic: InputTopic, consumer: Consumer, offsets: Offsets, metadata: str
    ) -> None:
        consumer.commit(offsets, metadata)


class TransactionalCommitter(Committer):
    """Exactly-once delivery. A failed transaction is aborted by replacing its producer, because
    kafka-python would commit its offsets with the next transaction."""

    # Offsets are sent while smaller outputs are in flight. Behind larger ones, they could time out.
    _max_pipelined_bytes = 16 * 1024

    @override
    def _select_header_offsets(self, previous_offsets: Offsets, offsets: Offsets) -> Offsets:
        return offsets

    @override
    def _create_producer(self, client: Client, batch_bytes: int) -> Producer:
        timeout_seconds = self.limits.timeout_seconds
        try:
            return client.create_producer(self._transactional_id, batch_bytes, timeout_seconds)
        except (FatalKafkaError, RetriableKafkaError) as error:
            raise type(error)(f"{error}. {AT_LEAST_ONCE_HINT}") from error

    @override
    def _begin(self, topic: InputTopic) -> None:
        self._producer.begin()

    @override
    def _commit_offsets(
        self, topic: InputTopic, consumer: Consumer, offsets: Offsets, metadata: str
    ) -> None:
        request = OffsetCommit(topic.name, offsets, metadata, consumer.get_group_metadata())
        self._producer.commit(request, topic.verify_id)
